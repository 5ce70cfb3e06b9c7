//! Problems: faults that recur, each known by a fingerprint.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::TraceId;

use super::filters::Filtered;
use crate::{
    named_enum,
    rows::{Outcome, ProblemKind},
    time::Timestamp,
};

named_enum! {
    ProblemState {
        Open = "open",
        Resolved = "resolved",
        Ignored = "ignored",
        /// It occurred again after it was resolved.
        Regressed = "regressed",
    }
}

pub type ListProblems = Filtered<ProblemOptions>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProblemOptions {
    pub state: Option<ProblemState>,
    /// 1000 at most.
    pub limit: Option<usize>,
    /// How many problems to skip.
    pub offset: Option<u32>,
    /// Only those that are open and new, or regressed.
    #[serde(skip)]
    pub only_news: bool,
}

impl ProblemOptions {
    pub const MAX_LIMIT: usize = 1000;

    pub(super) fn page_size(&self) -> usize {
        self.limit.unwrap_or(50).clamp(1, Self::MAX_LIMIT)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProblemPage {
    /// Open and regressed ones first, and among those the ones that failed the most traces.
    pub problems: Vec<Problem>,
    /// How many problems pass the filters.
    pub total: usize,
    /// The traces that pass the filters, by their outcome.
    pub outcomes: OutcomeCounts,
}

/// A problem, counted within the filters.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub problem_id: String,
    pub kind: ProblemKind,
    pub title: String,
    pub service_name: Option<String>,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    pub traces: i64,
    pub failed_traces: i64,
    pub users: i64,
    pub versions: Vec<String>,
    pub example_trace_id: Option<TraceId>,
    pub state: ProblemState,
    pub occurrences: i64,
    pub conversations: i64,
    /// It was never seen before the period.
    pub is_new: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutcomeCounts {
    pub ok: i64,
    pub recovered: i64,
    pub failed: i64,
    pub waiting: i64,
    pub running: i64,
    pub stalled: i64,
}

impl OutcomeCounts {
    pub fn of(&self, outcome: Outcome) -> i64 {
        match outcome {
            Outcome::Ok => self.ok,
            Outcome::Recovered => self.recovered,
            Outcome::Failed => self.failed,
            Outcome::Waiting => self.waiting,
            Outcome::Running => self.running,
            Outcome::Stalled => self.stalled,
        }
    }

    pub fn ended(&self) -> i64 {
        self.ok + self.recovered + self.failed
    }

    pub fn all(&self) -> i64 {
        self.ended() + self.waiting + self.running + self.stalled
    }
}
