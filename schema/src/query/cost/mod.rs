//! What a period cost, why that differs from the period before, and what would save most.

pub(super) mod causes;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::TraceId;

use super::filters::Filtered;
use crate::{named_enum, rows::CacheMissReason, time::Timestamp};

pub type ExplainCost = Filtered<CostOptions>;

/// The period is given by the filters `start_time` and `end_time`, and is the last seven days by default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CostOptions {}

named_enum! {
    // In the description of the API, `Cause` is why a gate and the audit disagreed.
    #[schemars(rename = "CostCause")]
    Cause {
        /// There were more runs, or fewer.
        Volume = "volume",
        ModelMix = "model_mix",
        /// Another share of the input was read from the cache, or written to it.
        Cache = "cache",
        /// The input tokens of a run.
        Context = "context",
        /// The output tokens of a run.
        Output = "output",
        RetriesAndLoops = "retries_and_loops",
        /// Prices, and costs that a sender stated without the tokens to explain them.
        Other = "other",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostReport {
    pub start_time: Timestamp,
    pub end_time: Timestamp,
    /// Unknown if there were calls and none has a price.
    pub cost_usd: Option<f64>,
    /// The cost of the period of equal length before.
    pub previous_cost_usd: Option<f64>,
    /// They add up to the difference. The largest, up or down, comes first.
    pub causes: Vec<CauseChange>,
    pub calls: i64,
    pub previous_calls: i64,
    /// The share of the input that was read from a cache.
    pub cached_share: Option<f64>,
    pub previous_cached_share: Option<f64>,
    /// This and the next cover both periods. Above zero, the costs are lower bounds.
    pub unpriced_calls: i64,
    pub unread_reports: i64,
    pub top_spenders: Spenders,
    /// The largest first.
    pub savings: Vec<Saving>,
}

impl CostReport {
    pub fn is_lower_bound(&self) -> bool {
        self.unpriced_calls > 0 || self.unread_reports > 0
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CauseChange {
    pub cause: Cause,
    pub usd: f64,
}

/// In each list, the five that cost most in the period.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spenders {
    pub models: Vec<Spender>,
    /// An agent without a name goes by its service.
    pub agents: Vec<Spender>,
    pub versions: Vec<Spender>,
    pub users: Vec<Spender>,
    pub traces: Vec<Spender>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spender {
    pub name: String,
    pub cost_usd: f64,
    pub cached_share: Option<f64>,
}

/// What a change would have saved in the period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Saving {
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_miss: Option<CacheMissReason>,
    pub usd: f64,
    pub calls: Option<i64>,
    pub advice: String,
    /// The trace of the call that cost most in this way.
    pub example_trace_id: Option<TraceId>,
}

impl Saving {
    pub(super) fn advice(cache_miss: Option<CacheMissReason>) -> &'static str {
        match cache_miss {
            None => "Stop the retries and loops; the list of problems names them.",
            Some(CacheMissReason::ModelChanged) => {
                "Keep to one model within a conversation: each has its own cache."
            }
            Some(CacheMissReason::ToolsChanged) => {
                "Send the same tool definitions in the same order with every call."
            }
            Some(CacheMissReason::SystemChanged) => {
                "Keep the instructions the same from call to call: move times and ids to the last message."
            }
            Some(CacheMissReason::MessagesChanged) => "Only append to the history, or shorten it less often.",
            Some(CacheMissReason::Expired) => {
                "The cache expired between calls: ask for one that lasts longer."
            }
            Some(CacheMissReason::Unknown) => {
                "Check that caching is on. Where prompts are recorded, spanbook can name the reason."
            }
        }
    }
}
