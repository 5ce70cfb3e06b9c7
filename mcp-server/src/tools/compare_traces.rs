//! CompareTraces: two runs side by side.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::{
    Error,
    diagnosis::{Comparison, SpanTree, compare},
    rows::TraceRow,
};

use super::{Sources, Tool};
use crate::{
    answer::Answer,
    budget::{Clipped, NAME_BYTES, Room},
};

pub(super) struct CompareTraces;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// One trace, say the good run: its id, or a unique start of it.
    trace_id: String,
    /// The trace to hold against it.
    other_trace_id: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Output {
    #[serde(flatten)]
    comparison: Clipped<Comparison>,
    trace: Clipped<TraceRow>,
    other_trace: Clipped<TraceRow>,
}

impl Tool for CompareTraces {
    const NAME: &str = "CompareTraces";
    const DESCRIPTION: &str = "Line up two runs, such as a good one and a bad one, step by step. first_difference \
        names the first place where they part: in model, system prompt, user input, tool arguments, tool result, \
        outcome or the step taken. first_different_step is the first place where they act differently or only one \
        fails. by_name gives count, self time and tokens as [trace, other_trace], and both runs' totals follow.";
    type Input = Input;
    type Output = Output;

    async fn call(Sources { query, .. }: Sources<'_>, input: Input) -> Result<Answer<Output>, Error> {
        let (ours, theirs) = (input.trace_id.parse()?, input.other_trace_id.parse()?);
        let (ours, theirs) = (query.trace(ours).await?, query.trace(theirs).await?);
        let comparison = compare(&SpanTree::new(&ours), &SpanTree::new(&theirs));
        let [trace, other_trace] = [&ours, &theirs].map(|trace| Clipped::new(&trace.row, NAME_BYTES));
        let mut room = Room::new();
        room.spend(&[&trace, &other_trace]);

        let mut answer =
            Answer::new(Output { comparison: Clipped::within(&comparison, room.left()), trace, other_trace });
        if comparison.differences.total == 0 {
            answer.note("The runs take the same steps, and no recorded prompt or payload differs.");
        } else if comparison.differences.total > comparison.differences.shown.len() {
            answer.note("Only the first differences are shown. GetTrace and GetSpan read the later steps.");
        }
        if ours.messages.is_empty() || theirs.messages.is_empty() {
            answer.note("Prompts were not compared, since they were not recorded for both runs.");
        }
        if !(ours.row.history_complete && theirs.row.history_complete) {
            answer.note("A history is incomplete, so a step that seems absent may only be lost.");
        }
        Ok(answer)
    }
}
