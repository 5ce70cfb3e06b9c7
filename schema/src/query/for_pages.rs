//! The queries that only the web UI asks. They have no HTTP route, so they are no part of the public interface.

use serde::Deserialize;
use spanbook_otlp::{Signal, SpanId, TraceId};

use super::{
    CauseChange, CompareBy, CostReport, Measures, Order, Period, Query, Request, Search, Timeline,
    filters::GivenFilters,
};
use crate::{
    Error, Listed,
    alerts::AlertRecord,
    named_enum,
    rows::{Approval, Evaluation, Finding, LogRow},
    time::Timestamp,
};

/// The arguments of such a query. Their type decides the type of the answer.
pub trait PageQuery {
    type Answer: Send + 'static;

    fn into_request(self) -> PageRequest;
}

impl dyn Query + '_ {
    pub async fn for_page<T: PageQuery>(&self, query: T) -> Result<T::Answer, Error> {
        self.ask(Request::Page(query.into_request())).await?.into_local()
    }
}

/// Each line names the arguments of a query, and its answer.
macro_rules! page_queries {
    ($($query:ident -> $answer:ty,)*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub enum PageRequest {
            $($query($query),)*
        }

        $(impl PageQuery for $query {
            type Answer = $answer;

            fn into_request(self) -> PageRequest {
                PageRequest::$query(self)
            }
        })*
    };
}

page_queries! {
    ChoicesWithin -> Choices,
    TraceTotals -> Measures,
    CursorAfter -> Option<String>,
    ListCalls -> CallPage,
    ScoresOf -> Vec<Evaluation>,
    ListReleases -> Vec<Release>,
    ProblemTrends -> Vec<TrendPoint>,
    ListOccurrences -> Occurrences,
    FindCostJump -> Option<CostJump>,
    BreakDownCost -> CostBreakdown,
    LooseRecordsOf -> LooseRecords,
    AlertHistory -> Listed<AlertRecord>,
}

/// How many rows a page of a list has.
pub const PAGE_ROWS: usize = 50;

#[derive(Debug, Clone, PartialEq)]
pub struct ChoicesWithin(pub Period);

/// A period with both ends known, and the values that its filters can take. Each list is sorted.
#[derive(Debug)]
pub struct Choices {
    pub timeline: Timeline,
    /// The start of the oldest trace or call in the store.
    pub stored_since: Option<Timestamp>,
    pub services: Vec<String>,
    pub environments: Vec<String>,
    pub versions: Vec<String>,
}

/// Sums up the traces that pass the filters, as the overview does.
#[derive(Debug, Clone, PartialEq)]
pub struct TraceTotals(pub GivenFilters);

/// Asks for the cursor that skips some traces of a search. There is none if it has fewer.
#[derive(Debug, Clone, PartialEq)]
pub struct CursorAfter {
    pub search: Search,
    pub skipped: usize,
}

named_enum! {
    CallKind {
        Model = "model",
        Tool = "tool",
    }
}

named_enum! {
    /// Calls that no search filter can choose.
    CallSubset {
        Failed = "failed",
        OfCodingAgents = "coding_agents",
        /// Those without the name of a model or a tool.
        Unnamed = "unnamed",
        WithoutAgent = "no_agent",
        WithoutUser = "no_user",
        WithoutVersion = "no_version",
    }
}

/// The filters on time apply to each call's own start.
#[derive(Debug, Clone, PartialEq)]
pub struct ListCalls {
    pub kind: CallKind,
    pub filters: GivenFilters,
    pub subsets: Vec<CallSubset>,
    pub order: Order,
    pub offset: usize,
}

#[derive(Debug)]
pub struct CallPage {
    /// These two cover all pages.
    pub totals: Measures,
    pub conversations: i64,
    pub calls: Vec<ListedCall>,
}

/// A model call or a tool call. It has only the fields of its kind.
#[derive(Debug, Deserialize)]
pub struct ListedCall {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub conversation_id: Option<String>,
    pub name: Option<String>,
    pub agent: Option<String>,
    pub start_time: Option<Timestamp>,
    pub duration_ms: Option<f64>,
    pub is_error: bool,
    pub input_tokens: Option<i64>,
    pub cache_read_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub cost_usd: Option<f64>,
    pub error: Option<String>,
    pub approval: Option<Approval>,
    pub approved_by: Option<String>,
}

/// The evaluations of these traces and of this conversation, the oldest first.
#[derive(Debug, Clone, PartialEq)]
pub struct ScoresOf {
    pub trace_ids: Vec<TraceId>,
    pub conversation_id: Option<String>,
}

/// Lists the values that `by` has in each service, the last to appear first.
#[derive(Debug, Clone, PartialEq)]
pub struct ListReleases {
    pub by: CompareBy,
    pub filters: GivenFilters,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Release {
    pub service_name: Option<String>,
    pub name: String,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    /// The one that appeared before it in the same service.
    #[serde(skip)]
    pub previous: Option<String>,
}

/// Counts the occurrences of some problems in each bucket. Those after the end are in the last bucket.
#[derive(Debug, Clone, PartialEq)]
pub struct ProblemTrends {
    pub problem_ids: Vec<String>,
    pub filters: GivenFilters,
    pub timeline: Timeline,
}

#[derive(Debug)]
pub struct TrendPoint {
    pub problem_id: String,
    pub start: Timestamp,
    pub occurrences: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ListOccurrences {
    pub filters: GivenFilters,
    pub offset: usize,
}

#[derive(Debug)]
pub struct Occurrences {
    /// The newest first.
    pub page: Vec<Occurrence>,
    /// The commonest first, in both lists.
    pub by_version: Listed<OccurrenceCount>,
    pub by_user: Listed<OccurrenceCount>,
}

#[derive(Debug, Deserialize)]
pub struct Occurrence {
    pub time: Option<Timestamp>,
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub conversation_id: Option<String>,
    pub user_id: Option<String>,
    pub version: Option<String>,
    pub is_recovered: bool,
    pub message: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct OccurrenceCount {
    pub name: String,
    pub occurrences: i64,
}

/// The filters give the period, which is held against the one before it.
#[derive(Debug, Clone, PartialEq)]
pub struct FindCostJump(pub GivenFilters);

#[derive(Debug)]
pub struct CostJump {
    pub cost_usd: f64,
    pub previous_cost_usd: f64,
    pub is_lower_bound: bool,
    pub causes: Vec<CauseChange>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct BreakDownCost(pub GivenFilters);

/// In each list, the costliest comes first.
#[derive(Debug)]
pub struct CostBreakdown {
    /// Its `top_spenders` are empty, since the lists here say more.
    pub report: CostReport,
    pub previous_start: Timestamp,
    pub models: Listed<CostRow>,
    pub agents: Listed<CostRow>,
    pub versions: Listed<CostRow>,
    pub users: Listed<CostRow>,
    /// The model calls of the traces that used each tool, so a call counts under every tool of its trace.
    pub tools: Listed<CostRow>,
    /// The newest day comes first.
    pub coding_sessions: Listed<SessionsOfDay>,
}

#[derive(Debug, Deserialize)]
pub struct CostRow {
    pub name: Option<String>,
    pub calls: i64,
    pub cost_usd: Option<f64>,
    pub unpriced_calls: i64,
    pub previous_calls: i64,
    pub previous_cost_usd: Option<f64>,
    pub previous_unpriced_calls: i64,
}

/// What one user's coding agents did in one day.
#[derive(Debug, Deserialize)]
pub struct SessionsOfDay {
    /// Days are in UTC, and counted from the epoch.
    pub day: i64,
    pub user_id: Option<String>,
    pub sessions: i64,
    #[serde(flatten)]
    pub calls: Measures,
}

/// Asks for records that no trace's page shows.
#[derive(Debug, Clone, PartialEq)]
pub enum LooseRecordsOf {
    /// The log records of a trace that has no span.
    Trace(TraceId),
    /// One recent log record or data point that has this finding.
    Finding { service_name: Option<String>, rule: String, attribute: Option<String> },
}

#[derive(Debug, Default)]
pub struct LooseRecords {
    /// A data point has its metric's name as `event_name`, and its value as `body`.
    pub records: Listed<(Signal, LogRow)>,
    pub finding: Option<Finding>,
    pub conversation_ids: Vec<String>,
}

/// The alerts that fire come first, and then the newest.
#[derive(Debug, Clone, PartialEq)]
pub struct AlertHistory {
    pub rule: Option<String>,
    pub offset: usize,
}
