//! Setting the state of a problem.

use axum::{Json, extract::Path};
use chrono::Utc;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::{
    Error,
    display::excerpt,
    query::{ListProblems, ProblemState, Query, filters::GivenFilters, statements::problems::state_note},
};

use super::{JsonBody, JsonReply, Shared};
use crate::Api;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StateChange {
    /// `open`, `resolved` or `ignored`.
    pub state: ProblemState,
}

pub(super) async fn set_state(
    api: Shared,
    Path(id): Path<String>,
    JsonBody(change): JsonBody<StateChange>,
) -> JsonReply<StateChange> {
    api.set_problem_state(&id, change.state).await?;
    Ok(Json(change))
}

impl Api {
    pub(crate) async fn set_problem_state(&self, id: &str, state: ProblemState) -> Result<(), Error> {
        if state == ProblemState::Regressed {
            let error = Error::bad_request("a problem becomes regressed only by occurring again");
            return Err(error.with_hint("set it to open, resolved or ignored"));
        }
        let request =
            ListProblems { filters: GivenFilters::only("problem_id", id)?, ..ListProblems::default() };
        let problem = self.problems(request).await?.problems.pop().ok_or_else(|| {
            Error::not_found(format!("there is no problem {:?}", excerpt(id, 64)))
                .with_hint("give a whole problem_id from the list of problems")
        })?;
        // A sender's clock may be ahead, and what is stored already must not undo `resolved`.
        let now = Utc::now();
        let (key, value) = state_note(id, state, problem.last_seen.map_or(now, |time| time.max(now)));
        self.query_router.set_note(key, value).await
    }
}
