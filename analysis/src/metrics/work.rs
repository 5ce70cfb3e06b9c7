//! What one model call, tool call or trace adds to the metrics.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::{
    rows::{LlmCall, Outcome, Synopsis, ToolCall, Totals, rounded_usd},
    time::Timestamp,
};

use crate::facts::Label;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Call,
    Tool,
    Trace,
}

/// A label that is not known is empty, which to Prometheus is the same as absent.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Labels {
    pub kind: Kind,
    pub service: Label,
    pub environment: Label,
    pub version: Label,
    pub provider: Label,
    /// The model, the tool or the outcome.
    pub name: Label,
}

/// What a counter counts. It is also an index into [`Amounts`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Amount {
    Count,
    Errors,
    Unpriced,
    CostUsd,
    InputTokens,
    OutputTokens,
    CacheReadTokens,
    CacheWriteTokens,
    ReasoningTokens,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Amounts([f64; Amount::ReasoningTokens as usize + 1]);

impl Amounts {
    fn of(pairs: impl IntoIterator<Item = (Amount, f64)>) -> Self {
        let mut amounts = Self::default();
        pairs.into_iter().for_each(|(amount, value)| amounts.0[amount as usize] = value);
        amounts
    }

    pub(super) fn get(&self, amount: Amount) -> f64 {
        self.0[amount as usize]
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }

    /// What these amounts have beyond the others.
    pub(super) fn beyond(self, other: Self) -> Self {
        self.combine(other, |a, b| (a - b).max(0.0))
    }

    pub(super) fn at_most(self, other: Self) -> Self {
        self.combine(other, f64::min)
    }

    /// The cost is rounded, so that equal costs cancel out.
    fn combine(self, other: Self, combine: fn(f64, f64) -> f64) -> Self {
        let mut amounts = Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])));
        amounts.0[Amount::CostUsd as usize] = rounded_usd(amounts.get(Amount::CostUsd));
        amounts
    }
}

#[derive(Debug, Clone)]
pub struct Work {
    pub trace_id: Option<TraceId>,
    pub start_time: Option<Timestamp>,
    pub(super) span_id: Option<SpanId>,
    pub(super) labels: Labels,
    pub(super) amounts: Amounts,
    /// For a trace, its active time.
    pub(super) duration_ms: Option<f64>,
    pub(super) time_to_first_token_ms: Option<f64>,
}

fn label(text: Option<&str>) -> Label {
    const LONGEST_BYTES: usize = 128;
    let text = text.unwrap_or_default();
    text[..text.floor_char_boundary(LONGEST_BYTES)].into()
}

impl Work {
    pub fn of_call(call: &LlmCall) -> Self {
        let tokens = |count: Option<i64>| count.unwrap_or(0) as f64;
        Self {
            trace_id: call.trace_id,
            start_time: call.start_time,
            span_id: call.span_id,
            labels: Labels {
                kind: Kind::Call,
                service: label(call.service_name.as_deref()),
                environment: label(call.environment.as_deref()),
                version: label(call.version.as_deref()),
                provider: label(call.provider.as_deref()),
                name: label(call.model.as_deref()),
            },
            amounts: Amounts::of([
                (Amount::Count, 1.0),
                (Amount::Errors, call.is_error.into()),
                (Amount::Unpriced, Totals::of_call(call).unpriced_calls as f64),
                (Amount::CostUsd, call.cost_usd.unwrap_or(0.0)),
                (Amount::InputTokens, tokens(call.input_tokens)),
                (Amount::OutputTokens, tokens(call.output_tokens)),
                (Amount::CacheReadTokens, tokens(call.cache_read_tokens)),
                (Amount::CacheWriteTokens, tokens(call.cache_write_tokens)),
                (Amount::ReasoningTokens, tokens(call.reasoning_tokens)),
            ]),
            duration_ms: call.duration_ms,
            time_to_first_token_ms: call.time_to_first_token_ms,
        }
    }

    pub fn of_tool(tool: &ToolCall) -> Self {
        Self {
            trace_id: tool.trace_id,
            start_time: tool.start_time,
            span_id: tool.span_id,
            labels: Labels {
                kind: Kind::Tool,
                service: label(tool.service_name.as_deref()),
                environment: label(tool.environment.as_deref()),
                version: label(tool.version.as_deref()),
                provider: Label::default(),
                name: label(tool.tool_name.as_deref()),
            },
            amounts: Amounts::of([(Amount::Count, 1.0), (Amount::Errors, tool.is_error.into())]),
            duration_ms: tool.duration_ms,
            time_to_first_token_ms: None,
        }
    }

    /// For a trace that has settled. If it was still running, it has stalled.
    pub fn of_trace(trace_id: TraceId, service_name: Option<&str>, synopsis: &Synopsis) -> Self {
        let outcome =
            synopsis.outcome.filter(|outcome| *outcome != Outcome::Running).unwrap_or(Outcome::Stalled);
        Self {
            trace_id: Some(trace_id),
            start_time: None,
            span_id: None,
            labels: Labels {
                kind: Kind::Trace,
                service: label(service_name),
                environment: label(synopsis.environment.as_deref()),
                version: label(synopsis.version.as_deref()),
                provider: Label::default(),
                name: outcome.name().into(),
            },
            amounts: Amounts::of([(Amount::Count, 1.0)]),
            duration_ms: synopsis.active_ms,
            time_to_first_token_ms: None,
        }
    }

    pub fn all_in(analysis: &crate::Analysis) -> impl Iterator<Item = Self> {
        let traces = analysis
            .traces
            .iter()
            .map(|it| Self::of_trace(it.trace_id, it.service_name.as_deref(), &it.synopsis));
        let (calls, tools) =
            (analysis.llm_calls.iter().map(Self::of_call), analysis.tool_calls.iter().map(Self::of_tool));
        calls.chain(tools).chain(traces)
    }

    /// Stands for the row for as long as the same record gives it.
    pub(super) fn id(&self) -> u64 {
        let micros = self.start_time.map(|time| time.timestamp_micros());
        FixedState::default().hash_one((self.labels.kind, self.trace_id, self.span_id, micros))
    }
}
