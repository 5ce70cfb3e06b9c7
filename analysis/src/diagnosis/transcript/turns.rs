//! Gives each step to a turn. Where no prompt was logged, the messages and the traces tell where one begins.

use foldhash::{HashMap, HashSet};
use serde_json::{Value as Json, json};
use spanbook_otlp::TraceId;
use spanbook_schema::{
    display::hide_binary,
    rows::{Approval, ToolCall, Totals},
    time::Timestamp,
};

use super::{Rank, Step, Transcript, TranscriptMessage, Turn, end_of, prompts::Prompts};

const MOST_ERRORS: usize = 5;

/// Until [`Turns::finish`], a turn is known by its index in `turns`, which begin with those of the prompts.
pub(super) struct Turns<'a> {
    turns: Vec<Turn>,
    messages: Vec<TranscriptMessage>,
    tool_calls: Vec<(usize, &'a ToolCall)>,
    last_call_starts: HashMap<usize, Option<Timestamp>>,
    by_trace: HashMap<Option<TraceId>, TraceProgress>,
    latest: Option<usize>,
    /// The latest turn, while it holds only the instructions that an agent was created with.
    unused: Option<usize>,
}

/// How far one trace has come in its turn. The records without a trace share one of these.
#[derive(Clone, Copy, Default)]
struct TraceProgress {
    turn: usize,
    is_answered: bool,
    has_call_failed: bool,
    has_tool_failed: bool,
    tools_run_until: Option<Timestamp>,
}

impl<'a> Turns<'a> {
    pub(super) fn new(prompts: &Prompts) -> Self {
        let turns = prompts.all.iter().map(|cue| Turn {
            start_time: cue.time,
            trace_id: cue.trace_id,
            ..Turn::default()
        });
        Self {
            turns: turns.collect(),
            messages: Vec::new(),
            tool_calls: Vec::new(),
            last_call_starts: HashMap::default(),
            by_trace: HashMap::default(),
            latest: None,
            unused: None,
        }
    }

    pub(super) fn add(
        &mut self,
        step: &Step<'a>,
        prompt: Option<usize>,
        new_messages: Vec<TranscriptMessage>,
    ) {
        let is_set_up = step.rank() == Rank::AgentQuestion && step.has_only_instructions();
        let index = match (prompt.or_else(|| self.continued_by(step, &new_messages)), self.unused) {
            (Some(index), _) => index,
            (None, Some(unused)) => {
                self.turns[unused].trace_id = step.trace_id();
                unused
            }
            (None, None) => {
                self.turns.push(Turn { start_time: step.time(), ..Turn::default() });
                self.unused = Some(self.turns.len() - 1);
                self.turns.len() - 1
            }
        };
        self.unused = self.unused.filter(|_| is_set_up);
        let previous = self.by_trace.get(&step.trace_id()).map(|progress| progress.turn).or(self.latest);
        self.advance(step, index, &new_messages);
        self.count(step, index);
        // Where answers are not recorded, one first shows in the history before the next question.
        let question = new_messages.iter().position(TranscriptMessage::is_question);
        self.turns[index].has_prompt |= question.is_some();
        for (position, message) in new_messages.into_iter().enumerate() {
            let is_late = Some(position) < question && !message.is_instruction();
            self.messages
                .push(TranscriptMessage { turn: previous.filter(|_| is_late).unwrap_or(index), ..message });
        }
    }

    /// The turn that the step continues, or `None` if it begins a new one.
    fn continued_by(&self, step: &Step, new_messages: &[TranscriptMessage]) -> Option<usize> {
        let question = new_messages.iter().position(TranscriptMessage::is_question);
        let ending = step.input().and_then(|input| input.messages.last());
        let Some(progress) = self.by_trace.get(&step.trace_id()) else {
            // A tool's result, or a question that was handed on, carries a turn into another trace.
            let carries_on = match ending {
                Some(ending) => ending.parts != "[]" && ending.role.as_deref() != Some("system"),
                None => step.llm_calls.is_empty(),
            };
            return self.latest.filter(|_| question.is_none() && carries_on);
        };
        let is_asked = match (step.trace_id(), question) {
            // Agents that send only logs seldom send their answers.
            (None, Some(_)) => true,
            (None, None) => {
                let is_withheld =
                    ending.is_some_and(|it| it.parts == "[]" && it.role.as_deref() == Some("user"));
                is_withheld && !progress.has_call_failed
            }
            // A tool that asks a question is a sub-agent.
            (Some(_), Some(_)) if progress.tools_run_until > step.time() => false,
            (Some(_), Some(question)) => {
                let before = new_messages[..question].iter().rfind(|message| !message.is_instruction());
                let is_over = progress.is_answered || progress.has_call_failed || progress.has_tool_failed;
                before.map_or(is_over, |before| before.is_answer() || progress.has_call_failed)
            }
            (Some(_), None) => false,
        };
        let begins_turn = is_asked && step.time() > self.turns[progress.turn].start_time;
        (!begins_turn).then_some(progress.turn)
    }

    fn advance(&mut self, step: &Step, turn: usize, new_messages: &[TranscriptMessage]) {
        self.latest = Some(turn);
        let progress = self.by_trace.entry(step.trace_id()).or_default();
        if progress.turn != turn {
            *progress = TraceProgress { turn, ..TraceProgress::default() };
        }
        if let Some(last) = new_messages.iter().rfind(|message| !message.is_instruction()) {
            progress.is_answered = last.is_answer();
        }
        if !step.llm_calls.is_empty() {
            (progress.has_call_failed, progress.has_tool_failed) = (step.failed_call().is_some(), false);
        }
        for call in &step.tool_calls {
            progress.has_tool_failed |= call.is_error;
            progress.tools_run_until =
                progress.tools_run_until.max(end_of(call.start_time, call.duration_ms));
        }
    }

    fn count(&mut self, step: &Step<'a>, index: usize) {
        let turn = &mut self.turns[index];
        turn.trace_id = turn.trace_id.or(step.trace_id());
        for call in &step.llm_calls {
            self.last_call_starts.insert(index, call.start_time);
            turn.totals.add(&Totals::of_call(call));
            turn.failed_calls += usize::from(call.is_error);
            if let Some(error) = call.error.as_ref().filter(|error| !turn.errors.contains(error)) {
                turn.errors.push(error.clone());
                turn.errors.drain(..turn.errors.len().saturating_sub(MOST_ERRORS));
            }
        }
        turn.totals.tool_calls += step.tool_calls.len() as i64;
        self.tool_calls.extend(step.tool_calls.iter().map(|call| (index, *call)));
    }

    pub(super) fn finish(mut self) -> Transcript {
        let executions = self.unreported_executions();
        self.messages.extend(executions);
        self.messages.sort_by_key(|message| message.time);
        let mut order: Vec<usize> = (0..self.turns.len()).collect();
        order.sort_by_key(|index| self.turns[*index].start_time);
        for (index, number) in order.into_iter().zip(1..) {
            self.turns[index].number = number;
        }
        for message in &mut self.messages {
            message.turn = self.turns[message.turn].number;
        }
        self.turns.sort_by_key(|turn| turn.number);
        Transcript { messages: self.messages, turns: self.turns }
    }

    /// The tool calls that no message mentions, and the failed ones whose result no model call followed.
    fn unreported_executions(&self) -> Vec<TranscriptMessage> {
        let parts = self.messages.iter().flat_map(|message| &message.parts);
        let requests = parts.filter(|part| part["type"] == "tool_call");
        let mentioned: HashSet<&str> = requests.filter_map(|part| part["name"].as_str()).collect();
        let is_unreported = |(turn, call): &&(usize, &ToolCall)| {
            let is_followed = self.last_call_starts.get(turn).is_some_and(|start| *start > call.start_time);
            let is_mentioned = call.tool_name.as_deref().is_some_and(|name| mentioned.contains(name));
            !is_mentioned || (call.is_error && !is_followed)
        };
        self.tool_calls.iter().filter(is_unreported).map(|(turn, call)| execution(call, *turn)).collect()
    }
}

/// A tool call as a part of a message, with binary data as type and size.
pub fn execution_part(call: &ToolCall) -> Json {
    let mut part = json!({
        "type": "tool_execution",
        "name": call.tool_name,
        "is_error": call.is_error,
        "arguments": call.arguments,
        "result": call.result,
    });
    let approval = call.approval.map(Approval::name);
    for (key, value) in [
        ("error", call.error.as_deref()),
        ("approval", approval),
        ("approved_by", call.approved_by.as_deref()),
    ] {
        if let Some(value) = value {
            part[key] = value.into();
        }
    }
    hide_binary(&mut part);
    part
}

fn execution(call: &ToolCall, turn: usize) -> TranscriptMessage {
    let part = execution_part(call);
    let ToolCall { trace_id, span_id, start_time: time, .. } = *call;
    TranscriptMessage {
        role: Some("tool".to_owned()),
        parts: vec![part],
        time,
        trace_id,
        span_id,
        turn,
        with_binary: None,
    }
}
