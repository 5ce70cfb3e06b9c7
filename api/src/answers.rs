//! What a server adds to its stores' answers: it keeps to the caller's restriction, logs what they read, and puts its
//! own counters in the status.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::json;
use spanbook_schema::{
    Reply,
    access::Action,
    query::{
        Answer, ConversationId, CurrentStatus, Query, Request, Status, TraceAsOtlp,
        for_pages::{LooseRecordsOf, PageRequest},
    },
};

use crate::{Api, Caller, access::Restriction};

/// The server's own queries, which see everything and are not logged.
impl Query for Api {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        if !matches!(request, Request::Status(_)) {
            return self.query_router.ask(request);
        }
        Box::pin(async {
            let server = Some(self.server_status());
            Ok(Answer::to::<CurrentStatus>(Status { server, ..self.query_router.status().await? }))
        })
    }
}

/// The queries of one request. The API's query routes, the live tail, MCP and the web UI read only through this.
pub(crate) struct CallerQuery {
    api: Arc<Api>,
    caller: Caller,
    is_logged: bool,
    has_searched: AtomicBool,
}

impl CallerQuery {
    pub(crate) fn new(api: Arc<Api>, caller: Caller) -> Self {
        Self { api, caller, is_logged: true, has_searched: AtomicBool::new(false) }
    }

    pub(crate) fn unlogged(self) -> Self {
        Self { is_logged: false, ..self }
    }

    fn log_entry(&self, request: &Request) -> Option<(Action, String)> {
        let what = match request {
            Request::Sql(sql) if !sql.is_built_in => return Some((Action::Sql, sql.query.clone())),
            // Further searches only fetch the next page, or find out why the first found nothing.
            Request::Search(search) if !self.has_searched.swap(true, Ordering::Relaxed) => {
                format!("search {}", json!(search))
            }
            Request::Trace(id) | Request::TraceOtlp(TraceAsOtlp(id)) => format!("trace {id}"),
            Request::Conversation(ConversationId(id)) => format!("conversation {id}"),
            Request::Export(export) => format!("export {}", json!(export)),
            // Filters make these a search.
            Request::Problems(it) if !it.filters.is_empty() => format!("problems {}", json!(it)),
            Request::Compare(it) if !it.filters.is_empty() => format!("compare {}", json!(it)),
            Request::Cost(it) if !it.filters.is_empty() => format!("cost {}", json!(it)),
            Request::Page(PageRequest::ListCalls(it)) => format!("{} calls {}", it.kind, json!(it.filters)),
            Request::Page(PageRequest::BreakDownCost(it)) => format!("cost {}", json!(it.0)),
            Request::Page(PageRequest::LooseRecordsOf(it)) => match it {
                LooseRecordsOf::Trace(id) => format!("log records of trace {id}"),
                LooseRecordsOf::Finding { rule, .. } => format!("example of the finding {rule}"),
            },
            _ => return None,
        };
        Some((Action::Read, what))
    }
}

impl Query for CallerQuery {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        Box::pin(async move {
            let entry = self.is_logged.then(|| self.log_entry(&request)).flatten();
            let answer = match self.caller.restriction() {
                Some(restriction) => Box::pin(self.api.answer_within(restriction, request)),
                None => self.api.ask(request),
            };
            match entry {
                Some((action, what)) => {
                    self.api.access_log.run_and_record(&self.caller, action, &what, answer).await
                }
                None => answer.await,
            }
        })
    }

    fn hides_content(&self) -> bool {
        self.caller.restriction().is_some_and(|restriction| restriction.drops_content)
    }

    fn restriction(&self) -> Option<String> {
        self.caller.restriction().map(Restriction::describe)
    }
}
