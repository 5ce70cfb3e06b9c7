//! GetTrace: a trace's row, and its spans a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use spanbook_schema::{Error, query::Query, rows::TraceRow};

use super::Tool;
use crate::{
    answer::Answer,
    budget::{Clipped, NAME_BYTES, Room},
};

pub(super) struct GetTrace;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// The trace id, or a unique start of it.
    trace_id: String,
    /// The next_cursor of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Output {
    #[serde(flatten)]
    row: Clipped<TraceRow>,
    spans: Vec<Clipped<Json>>,
    next_cursor: Option<String>,
}

impl Tool for GetTrace {
    const NAME: &str = "GetTrace";
    const DESCRIPTION: &str = "One trace: its totals and an outline of its spans.";
    type Input = Input;
    type Output = Output;

    async fn call(query: &dyn Query, input: Input) -> Result<Answer<Output>, Error> {
        let trace = query.trace(input.trace_id.parse()?).await?;
        let first = super::offset(input.cursor.as_deref(), trace.spans.len())?;
        let (row, mut room) = (Clipped::new(&trace.row, NAME_BYTES), Room::new());
        room.spend(&row);
        let spans = room.fill(trace.spans[first..].iter().map(|span| {
            let line = json!({
                "span_id": span.span_id, "parent_span_id": span.parent_span_id, "name": span.name,
                "duration_ms": span.duration_ms, "status": span.status,
            });
            Clipped::new(&line, NAME_BYTES)
        }));
        let next = first + spans.len();
        let next_cursor = (next < trace.spans.len()).then(|| next.to_string());
        let mut answer = Answer::new(Output { row, spans, next_cursor: next_cursor.clone() });
        if next_cursor.is_some() {
            answer.continue_with(Self::NAME, Input { cursor: next_cursor, ..input });
        }
        Ok(answer)
    }
}
