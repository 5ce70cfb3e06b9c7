//! The rows of the views, as the API, MCP and the UI present them. An unknown value is `None`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use spanbook_otlp::{SpanId, TraceId};

use crate::{named_enum, time::Timestamp};

mod decisions;
mod points;
mod telemetry;

pub use decisions::{DecisionRow, Obstacle, Verdict};
pub use points::{PointNumbers, exemplar_json};
pub use telemetry::{EventRow, LinkRow, LogRow, SpanKind, SpanRow, SpanStatus};

pub type Attributes = Map<String, Json>;

/// Sums over calls. A sum is `None` when no call reported that number.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub llm_calls: i64,
    pub tool_calls: i64,
    /// Includes cached tokens.
    pub input_tokens: Option<i64>,
    /// Includes reasoning tokens.
    pub output_tokens: Option<i64>,
    pub cache_read_tokens: Option<i64>,
    pub cache_write_tokens: Option<i64>,
    pub reasoning_tokens: Option<i64>,
    /// The cost of the priced calls: a lower bound when `unpriced_calls` is above zero.
    pub cost_usd: Option<f64>,
    pub unpriced_calls: i64,
}

impl Totals {
    /// A request that failed before it used a token has no cost to miss, so it is not unpriced.
    pub fn of_call(call: &LlmCall) -> Self {
        let used_nothing = call.is_error && call.input_tokens.max(call.output_tokens) <= Some(0);
        Self {
            llm_calls: 1,
            tool_calls: 0,
            input_tokens: call.input_tokens,
            output_tokens: call.output_tokens,
            cache_read_tokens: call.cache_read_tokens,
            cache_write_tokens: call.cache_write_tokens,
            reasoning_tokens: call.reasoning_tokens,
            cost_usd: call.cost_usd,
            unpriced_calls: i64::from(call.cost_usd.is_none() && !used_nothing),
        }
    }

    /// Counts stop at the largest `i64`.
    pub fn add(&mut self, other: &Self) {
        fn sum<T: Copy>(total: &mut Option<T>, more: Option<T>, add: fn(T, T) -> T) {
            *total = total.zip(more).map(|(a, b)| add(a, b)).or(*total).or(more);
        }
        self.llm_calls += other.llm_calls;
        self.tool_calls += other.tool_calls;
        self.unpriced_calls += other.unpriced_calls;
        sum(&mut self.input_tokens, other.input_tokens, i64::saturating_add);
        sum(&mut self.output_tokens, other.output_tokens, i64::saturating_add);
        sum(&mut self.cache_read_tokens, other.cache_read_tokens, i64::saturating_add);
        sum(&mut self.cache_write_tokens, other.cache_write_tokens, i64::saturating_add);
        sum(&mut self.reasoning_tokens, other.reasoning_tokens, i64::saturating_add);
        sum(&mut self.cost_usd, other.cost_usd, |a, b| rounded_usd(a + b));
    }
}

/// To a millionth of a millionth, which drops the noise of binary fractions and nothing else.
pub fn rounded_usd(usd: f64) -> f64 {
    (usd * 1e12).round() / 1e12
}

named_enum! {
    /// Why a trace's history is not complete.
    IncompleteReason {
        NoRoot = "no_root",
        MultipleRoots = "multiple_roots",
        MissingParent = "missing_parent",
        ParentCycle = "parent_cycle",
        DroppedData = "dropped_data",
        UnansweredToolCall = "unanswered_tool_call",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TraceRow {
    pub trace_id: TraceId,
    pub root_name: Option<String>,
    pub service_name: Option<String>,
    pub start_time: Option<Timestamp>,
    pub duration_ms: Option<f64>,
    pub span_count: i64,
    pub error_count: i64,
    #[serde(flatten)]
    pub totals: Totals,
    pub conversation_id: Option<String>,
    pub run_id: Option<String>,
    pub user_id: Option<String>,
    pub has_attachment: bool,
    pub history_complete: bool,
    pub incomplete_reasons: Vec<IncompleteReason>,
}

/// One thing that a trace's history lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub trace_id: TraceId,
    pub reason: IncompleteReason,
    /// The span that is missing, or the one where the gap shows.
    pub span_id: Option<SpanId>,
    pub explanation: String,
}

/// A real request to a model, counted once however often it was reported.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LlmCall {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub service_name: Option<String>,
    pub start_time: Option<Timestamp>,
    pub duration_ms: Option<f64>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub cache_read_tokens: Option<i64>,
    pub cache_write_tokens: Option<i64>,
    pub reasoning_tokens: Option<i64>,
    pub cost_usd: Option<f64>,
    pub is_error: bool,
    pub finish_reason: Option<String>,
    pub conversation_id: Option<String>,
    pub run_id: Option<String>,
    pub agent_name: Option<String>,
    pub dialect: String,
    pub is_rollup: bool,
    /// What a failed call said, cut to 1,000 characters. The view does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub service_name: Option<String>,
    pub start_time: Option<Timestamp>,
    pub duration_ms: Option<f64>,
    pub tool_name: Option<String>,
    pub call_id: Option<String>,
    pub arguments: Option<Arc<str>>,
    pub result: Option<Arc<str>>,
    pub is_error: bool,
    pub conversation_id: Option<String>,
    pub run_id: Option<String>,
}

/// A report of usage or of a tool that was left out of the totals, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Uncounted {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    /// A short code, such as `rollup` or `same_call`.
    pub reason: String,
    /// The span whose row stands for this report, where there is one.
    pub counted_span_id: Option<SpanId>,
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub explanation: String,
}

named_enum! {
    Direction {
        System = "system",
        Input = "input",
        Output = "output",
    }
}

/// One message in the conventions' shape. A history shares its messages among the calls that resend them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub role: Option<String>,
    /// A JSON array of parts, as serde_json writes it.
    pub parts: String,
    pub has_attachment: bool,
}

impl Message {
    /// The text parts of `parts`, a line apart. `None` when there are none.
    pub fn text_of(parts: &str) -> Option<String> {
        let parts: Vec<Json> = serde_json::from_str(parts).ok()?;
        let is_text = |part: &&Json| part["type"] == "text";
        let texts: Vec<&str> =
            parts.iter().filter(is_text).filter_map(|part| part["content"].as_str()).collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    }
}

/// The messages of one call in one direction. A message's position is its index here.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MessageList {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub conversation_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// When the call started, or when the agent ended whose answer this is.
    pub time: Option<Timestamp>,
    pub direction: Direction,
    pub messages: Vec<Arc<Message>>,
}

named_enum! {
    Level {
        Violation = "violation",
        Improvement = "improvement",
        Information = "information",
    }
}

/// A departure from the conventions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub service_name: Option<String>,
    pub rule: String,
    pub level: Level,
    /// The key as it was sent, or the missing one.
    pub attribute: Option<String>,
    pub message: String,
    pub fix: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evaluation {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub name: Option<String>,
    pub score: Option<f64>,
    pub label: Option<String>,
    pub explanation: Option<String>,
}

named_enum! {
    RunStatus {
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Interrupted = "interrupted",
    }
}

/// What one trace, or one conversation's untraced logs, adds to a run or a conversation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub trace_id: Option<TraceId>,
    pub service_name: Option<String>,
    pub user_id: Option<String>,
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    pub span_count: i64,
    pub error_count: i64,
    pub totals: Totals,
    /// Those of the trace as a whole.
    pub incomplete_reasons: Vec<IncompleteReason>,
}

/// The `runs` view sums these, and takes the status of the one with the latest `last_time`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunShare {
    pub run_id: String,
    pub parent_run_id: Option<String>,
    pub conversation_id: Option<String>,
    /// `None` when this share does not tell, as for a side trace that only carries the run's id.
    pub status: Option<RunStatus>,
    pub share: Share,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConversationShare {
    pub conversation_id: String,
    pub share: Share,
}
