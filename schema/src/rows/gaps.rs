//! The rows and columns of the view `gaps`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{SpanId, TraceId};

use super::{
    column::{Field, Getter::*, Variety::*, field},
    meanings,
    traces::IncompleteReason,
};

/// One thing that a trace's history lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub trace_id: TraceId,
    pub reason: IncompleteReason,
    /// The span that is missing, or the one where the gap shows.
    pub span_id: Option<SpanId>,
    pub explanation: String,
}

pub(super) const FIELDS: &[Field<Gap>] = &[
    field("trace_id", RequiredTraceId(|gap| gap.trace_id), meanings::TRACE_ID),
    field(
        "span_id",
        OptionalSpanId(|gap| gap.span_id),
        "The span that is missing, or the one where the gap shows.",
    ),
    field(
        "reason",
        Text(Few, |gap| gap.reason.name()),
        "`no_root`, `multiple_roots`, `missing_parent`, `parent_cycle`, `dropped_data` or \
         `unanswered_tool_call`.",
    ),
    field("explanation", Text(Unique, |gap| &gap.explanation), "The same in words."),
];
