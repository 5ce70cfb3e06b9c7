//! Lists across traces: conversations and runs, findings by kind, and what has just arrived.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    named_enum,
    rows::{Finding, RunStatus, Totals, TraceRow},
    time::Timestamp,
};

named_enum! {
    /// The two things that tie traces together.
    #[derive(Default)]
    ThreadKind {
        #[default]
        Conversation = "conversation",
        Run = "run",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ThreadFilter {
    pub kind: ThreadKind,
    /// Only the one with exactly this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Only the runs that this run started. No conversation passes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<String>,
    /// How many to skip.
    pub offset: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThreadPage {
    /// By `last_time`, the newest first, then by id.
    pub threads: Vec<Thread>,
    pub has_more: bool,
    /// How many pass the filter. It is 0 on a page past the last.
    #[serde(default)]
    pub total: usize,
}

impl ThreadPage {
    pub const SIZE: usize = 50;
}

/// A row of the view `conversations` or `runs`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Thread {
    pub id: String,
    pub service_name: Option<String>,
    pub user_id: Option<String>,
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    pub duration_ms: Option<f64>,
    pub trace_count: i64,
    pub error_count: i64,
    #[serde(flatten)]
    pub totals: Totals,
    pub history_complete: bool,
    /// A conversation's is its own id.
    pub conversation_id: Option<String>,
    /// Only runs have this, and a status.
    pub parent_run_id: Option<String>,
    pub status: Option<RunStatus>,
    /// Those of its traces that have a span. `trace_count` also counts those that only log records name.
    #[serde(default)]
    pub traces_with_spans: i64,
}

/// The findings of one service, rule, level and attribute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingGroup {
    pub count: i64,
    /// A recent one of them.
    #[serde(flatten)]
    pub example: Finding,
}

impl FindingGroup {
    pub const MOST_LISTED: usize = 300;
}

/// Traces that are new or have changed, in the order in which they did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Arrivals {
    pub traces: Vec<TraceRow>,
    /// What to pass as `after` next. It holds across restarts.
    pub position: u64,
}

impl Arrivals {
    /// A page may hold a few more traces than this, since traces that changed together stay on one page.
    pub const PAGE_SIZE: usize = 500;
}
