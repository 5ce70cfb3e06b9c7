//! The queries that a store answers. The API, MCP, the web UI and the commands only present the answers.
//!
//! This file declares each query: a variant of [`Request`], a typed method of [`Query`], and its [`Arguments`],
//! which name its answer and its HTTP route. The API and the commands' client are made from that.

mod answer;
mod arguments;
mod compare;
mod conversation;
mod cost;
mod empty;
mod export;
pub mod filters;
pub mod for_pages;
pub mod inventory;
mod lists;
pub mod manual;
mod overview;
mod problems;
mod prompt;
pub mod route;
mod search;
mod sql;
pub mod sql_dialect;
pub mod statements;
mod status;
mod suggestions;
mod text;
mod trace;

pub use answer::{Answer, read_json_reply};
pub use arguments::{AllFindings, ArrivalsAfter, ConversationId, CurrentStatus, TraceAsOtlp};
pub use compare::{
    CompareBy, CompareOptions, CompareVersions, Conditions, GateVerdict, Metric, Side, Undecided,
    VersionComparison, gate::SCORE_PREFIX,
};
pub use conversation::{Conversation, ConversationRow, TranscriptMessage, Turn};
pub use cost::{Cause, CauseChange, CostOptions, CostReport, ExplainCost, Saving, Spender, Spenders};
pub use empty::explained_search;
pub use export::{Export, ExportPage};
pub use lists::{Arrivals, FindingGroup, Thread, ThreadFilter, ThreadKind, ThreadPage};
pub use overview::{AgentSlice, Bucket, Measures, Overview, Period, Series, Slice, Timeline};
pub use problems::{ListProblems, OutcomeCounts, Problem, ProblemOptions, ProblemPage, ProblemState};
pub use prompt::{PromptChange, PromptDifference, excerpt_around};
pub use search::{Order, Position, Search, SearchPage, UnmatchedFilter, WhyEmpty};
pub use sql::{Column, Sql, SqlResult};
pub use status::{AnalysisStatus, Delivery, IngestCounts, ServerStatus, SignalStatus, Status};
pub use text::{TextForm, any_searched_word};
pub use trace::{CacheMiss, DeliveryState, Trace, TraceDelivery, TraceRef};

use self::route::{Arguments, HttpRequest, Route, ServedRoute, read_query_string, write_query_string};
use crate::{Listed, Reply};

/// Any query with its arguments, as one value that can be routed to a store or sent over HTTP.
#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    Sql(Sql),
    Search(Search),
    Trace(TraceRef),
    TraceOtlp(TraceAsOtlp),
    Conversation(ConversationId),
    Overview(Period),
    Threads(ThreadFilter),
    Findings(AllFindings),
    Arrivals(ArrivalsAfter),
    Export(Export),
    Status(CurrentStatus),
    Problems(ListProblems),
    Compare(CompareVersions),
    Cost(ExplainCost),
    Page(for_pages::PageRequest),
}

impl Request {
    /// Returns `None` for a query that has no route.
    pub fn to_http(&self) -> Option<HttpRequest> {
        Some(match self {
            Self::Sql(arguments) => HttpRequest::of(arguments),
            Self::Search(arguments) => HttpRequest::of(arguments),
            Self::Trace(arguments) => HttpRequest::of(arguments),
            Self::TraceOtlp(arguments) => HttpRequest::of(arguments),
            Self::Conversation(arguments) => HttpRequest::of(arguments),
            Self::Overview(arguments) => HttpRequest::of(arguments),
            Self::Threads(arguments) => HttpRequest::of(arguments),
            Self::Findings(arguments) => HttpRequest::of(arguments),
            Self::Arrivals(arguments) => HttpRequest::of(arguments),
            Self::Export(arguments) => HttpRequest::of(arguments),
            Self::Status(arguments) => HttpRequest::of(arguments),
            Self::Problems(arguments) => HttpRequest::of(arguments),
            Self::Compare(arguments) => HttpRequest::of(arguments),
            Self::Cost(arguments) => HttpRequest::of(arguments),
            Self::Page(_) => return None,
        })
    }

    /// The route of every query. The API serves each to callers with the scope `read`.
    pub fn routes() -> Vec<ServedRoute<Self>> {
        vec![
            ServedRoute::of(Self::Sql),
            ServedRoute::of(Self::Search),
            ServedRoute::of(Self::Trace),
            ServedRoute::of(Self::TraceOtlp),
            ServedRoute::of(Self::Conversation),
            ServedRoute::of(Self::Overview),
            ServedRoute::of(Self::Threads),
            ServedRoute::of(Self::Findings),
            ServedRoute::of(Self::Arrivals),
            ServedRoute::of(Self::Export),
            ServedRoute::of(Self::Status),
            ServedRoute::of(Self::Problems),
            ServedRoute::of(Self::Compare),
            ServedRoute::of(Self::Cost),
        ]
    }
}

/// A store, or a way to reach one. Implement only [`Query::ask`], and call the typed methods.
///
/// Every answer covers all that was acknowledged before the call, or fails with `catching_up`.
pub trait Query: Send + Sync {
    fn ask(&self, request: Request) -> Reply<'_, Answer>;

    /// Says what the answers leave out, if the caller's token is restricted.
    fn restriction(&self) -> Option<String> {
        None
    }

    /// Whether prompts, answers and payloads are taken out of the answers.
    fn hides_content(&self) -> bool {
        false
    }

    /// Runs one statement that only reads, within limits on time, memory and size.
    fn sql(&self, sql: Sql) -> Reply<'_, SqlResult> {
        ask_typed(self, Request::Sql, sql)
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        ask_typed(self, Request::Search, search)
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        ask_typed(self, Request::Trace, id)
    }

    /// The trace's spans as they were stored, every version of each, as the text of one OTLP/JSON request.
    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        let answer = self.ask(Request::TraceOtlp(TraceAsOtlp(id)));
        Box::pin(async { Ok(String::from_utf8_lossy(&answer.await?.into_json()?).into_owned()) })
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        ask_typed(self, Request::Conversation, ConversationId(id))
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        ask_typed(self, Request::Overview, period)
    }

    /// Lists conversations or runs.
    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        ask_typed(self, Request::Threads, filter)
    }

    /// Lists the findings of the gravest level first, and within a level the commonest first.
    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        ask_typed(self, Request::Findings, AllFindings)
    }

    /// Lists what came after a position, without waiting for more. `None` asks only for the current position.
    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        ask_typed(self, Request::Arrivals, ArrivalsAfter { after })
    }

    fn export(&self, export: Export) -> Reply<'_, ExportPage> {
        ask_typed(self, Request::Export, export)
    }

    fn problems(&self, arguments: ListProblems) -> Reply<'_, ProblemPage> {
        ask_typed(self, Request::Problems, arguments)
    }

    fn compare(&self, arguments: CompareVersions) -> Reply<'_, VersionComparison> {
        ask_typed(self, Request::Compare, arguments)
    }

    fn cost(&self, arguments: ExplainCost) -> Reply<'_, CostReport> {
        ask_typed(self, Request::Cost, arguments)
    }

    /// This query does not wait for analysis, since it must answer when something is stuck.
    fn status(&self) -> Reply<'_, Status> {
        ask_typed(self, Request::Status, CurrentStatus)
    }
}

fn ask_typed<T: Arguments>(
    query: &(impl Query + ?Sized),
    make_request: fn(T) -> Request,
    arguments: T,
) -> Reply<'_, T::Answer> {
    let answer = query.ask(make_request(arguments));
    Box::pin(async { answer.await?.into_value() })
}

impl Arguments for Sql {
    type Answer = SqlResult;
    const ROUTE: Route<Self> = Route::post("/api/v1/sql", "Run one statement that only reads");
}

impl Arguments for Search {
    type Answer = SearchPage;
    const ROUTE: Route<Self> = Route::get("/api/v1/traces", "Search traces").with_encoding(
        |search| write_query_string(&search.to_parameters()),
        |text| Self::from_parameters(read_query_string::<Vec<(String, String)>>(text)?),
    );
}

impl Arguments for TraceRef {
    type Answer = Trace;
    const ROUTE: Route<Self> =
        Route::get_by_id("/api/v1/traces/{id}", "Read a trace, with its spans, findings and decisions");
}

impl Arguments for TraceAsOtlp {
    type Answer = serde_json::Value;
    const ROUTE: Route<Self> =
        Route::get_by_id("/api/v1/traces/{id}/otlp", "Read a trace's spans as OTLP/JSON");
}

impl Arguments for ConversationId {
    type Answer = Conversation;
    const ROUTE: Route<Self> = Route::get_by_id("/api/v1/conversations/{id}", "Read a conversation");
}

impl Arguments for Period {
    type Answer = Overview;
    const ROUTE: Route<Self> = Route::get("/api/v1/overview", "Sum up a period");
}

impl Arguments for ThreadFilter {
    type Answer = ThreadPage;
    const ROUTE: Route<Self> = Route::get("/api/v1/threads", "List conversations or runs");
}

impl Arguments for AllFindings {
    type Answer = Listed<FindingGroup>;
    const ROUTE: Route<Self> =
        Route::get_without_parameters("/api/v1/findings", "List departures from the conventions");
}

impl Arguments for ArrivalsAfter {
    type Answer = Arrivals;
    const ROUTE: Route<Self> = Route::get("/api/v1/arrivals", "See what came after a position");
}

impl Arguments for Export {
    type Answer = ExportPage;
    const ROUTE: Route<Self> = Route::post("/api/v1/export", "Read stored records, a page at a time");
}

impl Arguments for CurrentStatus {
    type Answer = Status;
    const ROUTE: Route<Self> =
        Route::get_without_parameters("/api/v1/status", "See what arrived, and what each upstream has taken");
}

impl Arguments for ListProblems {
    type Answer = ProblemPage;
    const ROUTE: Route<Self> = Route::get("/api/v1/problems", "List recurring faults")
        .with_encoding(Self::to_query_string, Self::from_query_string);
}

impl Arguments for CompareVersions {
    type Answer = VersionComparison;
    const ROUTE: Route<Self> = Route::get("/api/v1/compare", "Compare two versions")
        .with_encoding(Self::to_query_string, Self::from_query_string);
}

impl Arguments for ExplainCost {
    type Answer = CostReport;
    const ROUTE: Route<Self> = Route::get("/api/v1/cost", "Explain a change in cost")
        .with_encoding(Self::to_query_string, Self::from_query_string);
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{route::Place, *};

    /// Released servers read requests in exactly this form, and released clients write them so.
    #[test]
    fn each_request_is_written_and_read_in_its_released_form() {
        let id = || "0xAB12".parse::<TraceRef>().unwrap();
        let search = from_value(json!({ "tags": { "env": ["a b", "c"] } })).unwrap();
        let period = from_value(json!({ "start_time": "24h" })).unwrap();
        let threads = from_value(json!({ "kind": "run", "offset": 50 })).unwrap();
        let export = r#"{"signals":["logs"],"search":null,"cursor":null}"#;
        let routes = Request::routes();
        for (request, path, place, arguments) in [
            (Request::Sql(Sql::new("FROM spans")), "sql", Place::Body, r#"{"query":"FROM spans"}"#),
            (Request::Search(search), "traces", Place::QueryString, "tag=env%3Da+b&tag=env%3Dc"),
            (Request::Trace(id()), "traces/{id}", Place::Path, "ab12"),
            (Request::TraceOtlp(TraceAsOtlp(id())), "traces/{id}/otlp", Place::Path, "ab12"),
            (Request::Conversation(ConversationId("a/é".into())), "conversations/{id}", Place::Path, "a/é"),
            (Request::Overview(period), "overview", Place::QueryString, "start_time=24h"),
            (Request::Threads(threads), "threads", Place::QueryString, "kind=run&offset=50"),
            (Request::Findings(AllFindings), "findings", Place::Nowhere, ""),
            (Request::Arrivals(ArrivalsAfter { after: None }), "arrivals", Place::QueryString, ""),
            (Request::Arrivals(ArrivalsAfter { after: Some(7) }), "arrivals", Place::QueryString, "after=7"),
            (Request::Export(serde_json::from_str(export).unwrap()), "export", Place::Body, export),
            (Request::Status(CurrentStatus), "status", Place::Nowhere, ""),
        ] {
            let (path, sent) = (format!("/api/v1/{path}"), request.to_http().unwrap());
            assert_eq!((sent.path, sent.place, &*sent.arguments), (&*path, place, arguments));
            let route = routes.iter().find(|route| route.path == path).expect("the route is served");
            assert_eq!((route.read)(arguments.as_bytes()), Ok(request));
        }
    }
}
