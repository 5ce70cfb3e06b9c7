//! The web UI's writes, which do what the API's routes for scores and problems do.

use std::sync::Arc;

use spanbook_schema::{
    Reply,
    annotations::{Annotations, Feedback},
    query::ProblemState,
};

use crate::{Api, Caller, Score};

pub(crate) struct CallerAnnotations {
    pub(crate) api: Arc<Api>,
    pub(crate) caller: Caller,
}

impl Annotations for CallerAnnotations {
    fn give_feedback(&self, feedback: Feedback) -> Reply<'_, ()> {
        let Feedback { trace_id, span_id, conversation_id, turn, is_good, comment } = feedback;
        let score = Score {
            trace_id: trace_id.map(|id| id.to_string()),
            span_id,
            conversation_id,
            turn,
            name: Feedback::SCORE_NAME.to_owned(),
            score: Some(u8::from(is_good).into()),
            label: Some(if is_good { Feedback::GOOD_LABEL } else { Feedback::BAD_LABEL }.to_owned()),
            explanation: comment,
            ..Score::default()
        };
        Box::pin(async { self.api.record_score(&self.caller, score, true).await.map(drop) })
    }

    fn set_problem_state(&self, problem_id: String, state: ProblemState) -> Reply<'_, ()> {
        Box::pin(async move { self.api.set_problem_state(&problem_id, state).await })
    }
}
