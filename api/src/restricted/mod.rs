//! What a restricted token gets. Every query of such a token passes through [`Api::answer_within`].
//!
//! A token with `services` is answered from an [extract](extracts), which holds nothing else. For a token without
//! content, the answer then goes through [`content`].

mod audit;
mod content;
mod extracts;
mod pages;

use std::sync::Arc;

use spanbook_audit::AuditLog;
use spanbook_schema::{
    Error, ErrorCode, extract,
    query::{
        AllFindings, AnalysisStatus, Answer, ArrivalsAfter, CompareVersions, ConversationId, CurrentStatus,
        ExplainCost, ListProblems, Period, Query, Request, Search, ServerStatus, Sql, Status, TraceRef,
        route::Arguments,
    },
};

use self::content::WithoutContent;
pub(crate) use self::extracts::Extracts;
use crate::{Api, Caller, access::Restriction};

pub(crate) fn refusal(what: &str) -> Error {
    Error::new(ErrorCode::Forbidden, format!("{what} is closed to a restricted token"))
        .with_hint("search, traces, conversations, runs, problems and comparisons work within its limits")
}

impl Restriction {
    /// The server's own words, so they name no service.
    pub(crate) fn describe(&self) -> String {
        let services = "This token sees only some services. Spans of others show only their time and status, and add no calls, tokens, cost or errors.";
        let content = "This token sees no content. Prompts, answers, tool payloads and error texts may be stored, but are hidden.";
        let sentences = [self.services.as_ref().map(|_| services), self.drops_content.then_some(content)];
        sentences
            .into_iter()
            .flatten()
            .chain(["SQL and the audit are closed to it."])
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Refuses what cannot be limited. It names every query, so that a new one must be opened on purpose.
    fn check(&self, request: &Request) -> Result<(), Error> {
        let filters = match request {
            Request::Sql(sql) if !sql.is_built_in => return Err(refusal("SQL")),
            Request::Export(_) => return Err(refusal("an export")),
            Request::TraceOtlp(_) if self.drops_content => return Err(refusal("a trace's OTLP")),
            Request::Search(search) => &search.filters,
            Request::Problems(request) => &request.filters,
            Request::Compare(request) => &request.filters,
            Request::Cost(request) => &request.filters,
            Request::Page(request) => match pages::filters_of(request)? {
                Some(filters) => filters,
                None => return Ok(()),
            },
            Request::Sql(_)
            | Request::Trace(_)
            | Request::TraceOtlp(_)
            | Request::Conversation(_)
            | Request::Overview(_)
            | Request::Threads(_)
            | Request::Findings(_)
            | Request::Arrivals(_)
            | Request::Status(_) => return Ok(()),
        };
        if self.drops_content { content::check_filters(filters) } else { Ok(()) }
    }

    async fn shown<T: Arguments<Answer: WithoutContent>>(
        &self,
        answer: impl Future<Output = Result<T::Answer, Error>>,
    ) -> Result<Answer, Error> {
        let mut answer = answer.await?;
        if self.drops_content {
            answer.drop_content();
        }
        Ok(Answer::to::<T>(answer))
    }
}

impl Api {
    pub(crate) async fn answer_within(
        &self,
        restriction: &Restriction,
        request: Request,
    ) -> Result<Answer, Error> {
        restriction.check(&request)?;
        let store: Arc<dyn Query> = match &restriction.services {
            Some(services) => self.extracts.up_to_date(services).await?,
            None => Arc::clone(&self.query_router) as _,
        };
        match request {
            Request::Sql(sql) => {
                let mut result = store.sql(sql).await?;
                result.rows.retain(|row| row.iter().all(|cell| cell != extract::STAND_IN));
                restriction.shown::<Sql>(async { Ok(result) }).await
            }
            Request::Search(search) => restriction.shown::<Search>(store.search(search)).await,
            Request::Trace(id) => {
                let mut trace = store.trace(id).await?;
                trace.spans.iter_mut().for_each(extract::show_status);
                (trace.decisions, trace.deliveries) = (Vec::new(), Vec::new());
                restriction.shown::<TraceRef>(async { Ok(trace) }).await
            }
            Request::Conversation(ConversationId(id)) => {
                restriction.shown::<ConversationId>(store.conversation(id)).await
            }
            Request::Findings(_) => restriction.shown::<AllFindings>(store.findings()).await,
            Request::Arrivals(ArrivalsAfter { after }) => {
                restriction.shown::<ArrivalsAfter>(store.arrivals(after)).await
            }
            Request::Problems(request) => restriction.shown::<ListProblems>(store.problems(request)).await,
            Request::Compare(request) => restriction.shown::<CompareVersions>(store.compare(request)).await,
            Request::Status(_) => Ok(Answer::to::<CurrentStatus>(self.only_counts(store.status().await?))),
            Request::Overview(period) => restriction.shown::<Period>(store.overview(period)).await,
            Request::Cost(request) => restriction.shown::<ExplainCost>(store.cost(request)).await,
            Request::Page(request) if restriction.drops_content => {
                pages::without_content(&*store, request).await
            }
            Request::Page(_) => store.ask(request).await,
            // A thread has only ids and numbers.
            Request::Threads(_) => store.ask(request).await,
            // The check has refused these wherever they would show too much.
            Request::TraceOtlp(_) | Request::Export(_) => store.ask(request).await,
        }
    }

    /// Upstreams, alerts, senders and their errors are the whole server's business.
    fn only_counts(&self, status: Status) -> Status {
        let Status { version, format_version, sql_dialect, size_bytes, signals, analysis, .. } = status;
        let server = ServerStatus {
            started: self.collector.status().started,
            ingest: Vec::new(),
            loop_detected: false,
            retention: None,
            alert_rules: Vec::new(),
            reload_error: None,
        };
        Status {
            version,
            format_version,
            sql_dialect,
            size_bytes,
            signals,
            analysis: AnalysisStatus { last_error: None, ..analysis },
            upstreams: Vec::new(),
            firing_alerts: Default::default(),
            audit_node: None,
            server: Some(server),
            damage: None,
            torn_commits: Vec::new(),
        }
    }

    /// The audit log as MCP and the web UI read it for the caller.
    pub(crate) fn audit_for(&self, caller: &Caller) -> Arc<dyn AuditLog> {
        if caller.restriction().is_some() { Arc::new(audit::HiddenAuditLog) } else { self.audit() }
    }
}
