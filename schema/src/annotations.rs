//! What people can write through the web UI.

use spanbook_otlp::{SpanId, TraceId};

use crate::{Reply, query::ProblemState};

/// Thumbs up or down. It is stored as a score of 1 or 0 under the name [`Feedback::SCORE_NAME`].
#[derive(Debug)]
pub struct Feedback {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub conversation_id: Option<String>,
    pub turn: Option<u32>,
    pub is_good: bool,
    pub comment: Option<String>,
}

impl Feedback {
    pub const SCORE_NAME: &str = "feedback";
    pub const GOOD_LABEL: &str = "thumbs_up";
    pub const BAD_LABEL: &str = "thumbs_down";
}

/// The gate gives this only to the requests of callers who may annotate.
pub trait Annotations: Send + Sync {
    fn give_feedback(&self, feedback: Feedback) -> Reply<'_, ()>;

    fn set_problem_state(&self, problem_id: String, state: ProblemState) -> Reply<'_, ()>;
}
