//! The rows and columns of the view `uncounted`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{SpanId, TraceId};

use super::{
    column::{Field, Getter::*, Variety::*, field},
    meanings,
};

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

pub(super) const FIELDS: &[Field<Uncounted>] = &[
    field("trace_id", OptionalTraceId(|report| report.trace_id), meanings::TRACE_ID),
    field("span_id", OptionalSpanId(|report| report.span_id), meanings::SPAN_ID),
    field("reason", Text(Few, |report| &report.reason), "Such as `rollup`, `same_call` or `same_tool_call`."),
    field(
        "counted_span_id",
        OptionalSpanId(|report| report.counted_span_id),
        "The span that was counted in its place.",
    ),
    field("input_tokens", OptionalInteger(|report| report.input_tokens), "What it reported."),
    field("output_tokens", OptionalInteger(|report| report.output_tokens), "What it reported."),
    field("explanation", Text(Unique, |report| &report.explanation), "The reason in words."),
];
