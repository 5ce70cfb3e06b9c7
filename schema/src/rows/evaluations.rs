//! The rows and columns of the view `evaluations`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{SpanId, TraceId};

use super::{
    column::{Field, Getter::*, Variety::*, field},
    meanings,
};
use crate::time::Timestamp;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evaluation {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub name: Option<String>,
    pub score: Option<f64>,
    pub label: Option<String>,
    pub explanation: Option<String>,
    pub time: Option<Timestamp>,
    pub author: Option<String>,
    pub service_name: Option<String>,
    pub conversation_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<i64>,
}

impl Evaluation {
    /// The attribute that names who gave a score. The conventions have none.
    pub const AUTHOR_KEY: &str = "spanbook.evaluation.author";
    pub const TURN_KEY: &str = "spanbook.evaluation.turn";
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
    field("time", OptionalTime(|evaluation| evaluation.time), "When it was given."),
    field(
        "author",
        OptionalText(Many, |evaluation| evaluation.author.as_deref()),
        "Who gave it, or the kind of judge.",
    ),
    field(
        "service_name",
        OptionalText(Few, |evaluation| evaluation.service_name.as_deref()),
        meanings::SERVICE_NAME,
    ),
    field(
        "conversation_id",
        OptionalText(Many, |evaluation| evaluation.conversation_id.as_deref()),
        meanings::CONVERSATION_ID,
    ),
    field(
        "turn",
        OptionalInteger(|evaluation| evaluation.turn),
        "The number of the turn that was judged, in a conversation that has no span to name.",
    ),
];
