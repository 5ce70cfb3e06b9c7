//! The rows and columns of the view `evaluations`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{SpanId, TraceId};

use super::{
    column::{Field, Getter::*, Variety::*, field},
    meanings,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evaluation {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub name: Option<String>,
    pub score: Option<f64>,
    pub label: Option<String>,
    pub explanation: Option<String>,
}

pub(super) const FIELDS: &[Field<Evaluation>] = &[
    field("trace_id", OptionalTraceId(|evaluation| evaluation.trace_id), meanings::TRACE_ID),
    field(
        "span_id",
        OptionalSpanId(|evaluation| evaluation.span_id),
        "The span that was judged, also where only its response id was named.",
    ),
    field("name", OptionalText(Many, |evaluation| evaluation.name.as_deref()), "What was measured."),
    field("score", OptionalFloat(|evaluation| evaluation.score), "As a number."),
    field(
        "label",
        OptionalText(Many, |evaluation| evaluation.label.as_deref()),
        "As a word, such as `pass`.",
    ),
    field(
        "explanation",
        OptionalText(Unique, |evaluation| evaluation.explanation.as_deref()),
        "The evaluator's reasons.",
    ),
];
