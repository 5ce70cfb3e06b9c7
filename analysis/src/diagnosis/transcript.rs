//! What was said, once and in order, cut into one turn for each question.
//!
//! The rows are put in order as [`Step`]s. For each, `prompts` finds the logged prompt that it belongs to,
//! `history` finds the messages that are new, and `turns` gives it to exactly one turn, so that the turns'
//! totals add up to the conversation's.

mod history;
mod prompts;
mod turns;

use std::collections::BTreeMap;

use foldhash::HashSet;
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::{
    query::{TranscriptMessage, Turn},
    rows::{Direction, LlmCall, MessageList, ToolCall},
    time::Timestamp,
};

pub use self::turns::execution_part;
use self::{history::History, prompts::Prompts, turns::Turns};
use crate::{CueKind, TurnCue};

#[derive(Debug, Clone, PartialEq)]
pub struct Transcript {
    /// In order of time.
    pub messages: Vec<TranscriptMessage>,
    /// In order of their start.
    pub turns: Vec<Turn>,
}

/// The start and the ids of a record, which all the rows that come from it share.
type RecordPosition = (Option<Timestamp>, Option<TraceId>, Option<SpanId>);

/// A model call with its messages, something said outside any call, or a tool call.
#[derive(Default)]
struct Step<'a> {
    position: RecordPosition,
    /// The messages: instructions, then input, then output.
    lists: Vec<&'a MessageList>,
    /// There is more than one call only where log records have the same time.
    llm_calls: Vec<&'a LlmCall>,
    tool_calls: Vec<&'a ToolCall>,
}

/// The order of steps that have the same time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// An answer has the time at which its agent ended, which may be when the next one starts.
    AgentAnswer,
    AgentQuestion,
    ModelCall,
    ToolCall,
}

pub fn transcript(
    lists: &[MessageList],
    llm_calls: &[LlmCall],
    tool_calls: &[ToolCall],
    cues: &[TurnCue],
) -> Transcript {
    let prompts = Prompts::new(cues, llm_calls);
    let last_attempts: HashSet<RecordPosition> =
        cues.iter().filter(|cue| cue.kind == CueKind::GaveUp).map(position_of_cue).collect();
    let (mut history, mut turns) = (History::default(), Turns::new(&prompts));
    for step in steps(lists, llm_calls, tool_calls) {
        let prompt = prompts.of(&step);
        let said = history.add(&step, prompt, last_attempts.contains(&step.position));
        turns.add(&step, prompt, said);
    }
    turns.finish()
}

fn position_of_cue(cue: &TurnCue) -> RecordPosition {
    (cue.time, cue.trace_id, cue.span_id)
}

fn steps<'a>(
    lists: &'a [MessageList],
    llm_calls: &'a [LlmCall],
    tool_calls: &'a [ToolCall],
) -> Vec<Step<'a>> {
    let mut by_position: BTreeMap<(RecordPosition, bool), Step> = BTreeMap::new();
    for list in lists {
        by_position.entry(((list.time, list.trace_id, list.span_id), false)).or_default().lists.push(list);
    }
    for call in llm_calls {
        by_position
            .entry(((call.start_time, call.trace_id, call.span_id), false))
            .or_default()
            .llm_calls
            .push(call);
    }
    for call in tool_calls {
        by_position
            .entry(((call.start_time, call.trace_id, call.span_id), true))
            .or_default()
            .tool_calls
            .push(call);
    }
    let mut steps: Vec<Step> =
        by_position.into_iter().map(|((position, _), step)| Step { position, ..step }).collect();
    steps.iter_mut().for_each(|step| step.lists.sort_by_key(|list| list.direction));
    steps.sort_by_key(|step| (step.time(), step.rank()));
    steps
}

impl<'a> Step<'a> {
    fn time(&self) -> Option<Timestamp> {
        self.position.0
    }

    fn trace_id(&self) -> Option<TraceId> {
        self.position.1
    }

    fn input(&self) -> Option<&'a MessageList> {
        self.lists.iter().copied().find(|list| list.direction == Direction::Input)
    }

    fn has_only_instructions(&self) -> bool {
        self.lists.iter().all(|list| list.direction == Direction::System)
    }

    fn failed_call(&self) -> Option<&'a LlmCall> {
        self.llm_calls.iter().copied().find(|call| call.is_error)
    }

    fn rank(&self) -> Rank {
        let is_only_output = self.lists.iter().all(|list| list.direction == Direction::Output);
        if !self.tool_calls.is_empty() {
            Rank::ToolCall
        } else if !self.llm_calls.is_empty() {
            Rank::ModelCall
        } else if is_only_output {
            Rank::AgentAnswer
        } else {
            Rank::AgentQuestion
        }
    }
}

/// When an operation ended, or its start if its duration is unknown.
fn end_of(start: Option<Timestamp>, duration_ms: Option<f64>) -> Option<Timestamp> {
    start?.checked_add_signed(chrono::TimeDelta::microseconds((duration_ms.unwrap_or(0.0) * 1e3) as i64))
}
