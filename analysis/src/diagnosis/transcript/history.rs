//! Finds what is new in each call's messages, although the call resent the history.
//!
//! Parts are matched by content, since an answer comes back as history in another shape. They are also
//! counted: the third "yes" in a history is new if only two were said before. Unlike matching prefixes,
//! that survives a trimmed history, a changing system prompt and agents that take turns.

use std::sync::Arc;

use chrono::TimeDelta;
use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;
use spanbook_otlp::{TraceId, json_text};
use spanbook_schema::{
    display::hide_binary,
    rows::{Direction, Message, MessageList},
    time::Timestamp,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Step, TranscriptMessage, end_of, prompts::ECHO_WINDOW};

/// Model clients retry sooner than this by default. After a longer pause, the question was asked again.
const LONGEST_RETRY_PAUSE: TimeDelta = TimeDelta::seconds(10);

type PartKey = u64;
type Parts = Arc<[(PartKey, Json)]>;

/// Within one scope, a question that is sent again was still asked only once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Prompt(usize),
    /// The records of a trace, or those without one, between two failures that were not retried.
    Trace {
        id: Option<TraceId>,
        times_given_up: usize,
    },
}

#[derive(Default)]
struct RetryState {
    times_given_up: usize,
    /// Set while the latest call is a failed one.
    failure: Option<FailedCall>,
}

struct FailedCall {
    end: Option<Timestamp>,
    is_last_attempt: bool,
}

/// The last part that was said.
#[derive(Clone, Copy)]
struct LatestPart {
    key: PartKey,
    time: Option<Timestamp>,
    scope: Scope,
    is_of_call: bool,
    has_call_failed: bool,
}

impl LatestPart {
    fn new(key: PartKey, step: &Step, scope: Scope) -> Self {
        let (is_of_call, has_call_failed) = (!step.llm_calls.is_empty(), step.failed_call().is_some());
        Self { key, time: step.time(), scope, is_of_call, has_call_failed }
    }
}

#[derive(Default)]
pub(super) struct History<'a> {
    by_address: HashMap<*const Message, Parts>,
    by_content: HashMap<&'a Message, Parts>,
    times_said: HashMap<PartKey, usize>,
    /// The last part of each input, with the last part of the message before it.
    endings: HashSet<(Scope, Option<PartKey>, PartKey)>,
    said_in: HashSet<(Scope, PartKey)>,
    latest: Option<LatestPart>,
    attempts: HashMap<Option<TraceId>, RetryState>,
}

impl<'a> History<'a> {
    /// Returns the step's new messages, which have no turn yet.
    pub(super) fn add(
        &mut self,
        step: &Step<'a>,
        prompt: Option<usize>,
        is_last_attempt: bool,
    ) -> Vec<TranscriptMessage> {
        let scope = prompt.map_or_else(|| self.trace_scope(step, is_last_attempt), Scope::Prompt);
        let mut new_messages = Vec::new();
        for list in &step.lists {
            self.add_list(step, scope, list, &mut new_messages);
        }
        new_messages
    }

    fn trace_scope(&mut self, step: &Step, is_last_attempt: bool) -> Scope {
        let attempts = self.attempts.entry(step.trace_id()).or_default();
        let is_given_up = |failure: &mut FailedCall| {
            let pause = failure.end.zip(step.time()).map(|(end, now)| now - end);
            failure.is_last_attempt || pause > Some(LONGEST_RETRY_PAUSE)
        };
        attempts.times_given_up += usize::from(attempts.failure.take_if(is_given_up).is_some());
        if !step.llm_calls.is_empty() {
            let end = step.failed_call().map(|call| end_of(call.start_time, call.duration_ms));
            attempts.failure = end.map(|end| FailedCall { end, is_last_attempt });
        }
        Scope::Trace { id: step.trace_id(), times_given_up: attempts.times_given_up }
    }

    fn add_list(
        &mut self,
        step: &Step,
        scope: Scope,
        list: &'a MessageList,
        new_messages: &mut Vec<TranscriptMessage>,
    ) {
        let messages: Vec<Parts> = list.messages.iter().map(|message| self.parts(message)).collect();
        let is_output = list.direction == Direction::Output;
        let ending = messages.last().and_then(|parts| parts.last()).map(|(key, _)| *key);
        let ends_as_latest = self.latest.filter(|latest| Some(latest.key) == ending);
        // A run may give the answer of a sub-run as its own.
        let is_agent_answer = is_output && list.span_id.is_some() && step.llm_calls.is_empty();
        if is_agent_answer && ends_as_latest.is_some_and(|latest| latest.scope == scope) {
            return;
        }
        let (mut seen, mut before) = (HashMap::<PartKey, usize>::default(), None);
        for (index, (message, parts)) in list.messages.iter().zip(&messages).enumerate() {
            let Some(&(last, _)) = parts.last() else { continue };
            let role = message.role.as_deref();
            let is_ending =
                index + 1 == messages.len() && !matches!(role, Some("assistant" | "system" | "developer"));
            let is_question =
                || role == Some("user") && parts.iter().all(|(_, part)| part["type"] != "tool_call_response");
            let is_said_again = is_ending && self.is_said_again(step, scope, (before, last), is_question());
            let mut new_parts = Vec::new();
            for (key, part) in parts.iter() {
                let nth = *seen.entry(*key).and_modify(|nth| *nth += 1).or_insert(1);
                let times_said = self.times_said.entry(*key).or_default();
                if is_output || nth > *times_said || is_said_again {
                    *times_said += 1;
                    new_parts.push(part.clone());
                    self.said_in.insert((scope, *key));
                }
            }
            if role != Some("system") {
                before = Some(last);
                let is_sent_again = is_ending && ends_as_latest.is_some() && !step.llm_calls.is_empty();
                if !new_parts.is_empty() || is_sent_again {
                    self.latest = Some(LatestPart::new(last, step, scope));
                }
            }
            if !new_parts.is_empty() {
                let MessageList { time, trace_id, span_id, .. } = *list;
                new_messages.push(TranscriptMessage {
                    role: message.role.clone(),
                    parts: new_parts,
                    time,
                    trace_id,
                    span_id,
                    turn: 0,
                    with_binary: (message.has_attachment || message.parts.contains("base64"))
                        .then(|| message.clone()),
                });
            }
        }
    }

    /// Counting misses a repeated question where the history is trimmed or not sent. So the last message
    /// of an input is new, unless this is a retry or another agent of the same run being asked.
    fn is_said_again(
        &mut self,
        step: &Step,
        scope: Scope,
        (before, key): (Option<PartKey>, PartKey),
        is_question: bool,
    ) -> bool {
        let is_new_ending = self.endings.insert((scope, before, key));
        let was_said_here = self.said_in.contains(&(scope, key));
        match (self.latest.filter(|latest| latest.key == key), scope) {
            (Some(unanswered), _) => is_question && is_asked_again(unanswered, step, scope),
            (None, Scope::Prompt(_)) if is_question => !was_said_here,
            (None, Scope::Trace { id: None, .. }) => true,
            (None, _) => is_new_ending && !(before.is_none() && was_said_here),
        }
    }

    fn parts(&mut self, message: &'a Arc<Message>) -> Parts {
        let by_content =
            || Arc::clone(self.by_content.entry(message).or_insert_with(|| keyed_parts(message)));
        Arc::clone(self.by_address.entry(Arc::as_ptr(message)).or_insert_with(by_content))
    }
}

/// Whether a question that has no answer yet comes from the user again, and not from a retry.
fn is_asked_again(unanswered: LatestPart, step: &Step, scope: Scope) -> bool {
    match scope {
        Scope::Prompt(_) => unanswered.scope != scope,
        // Until a model has had it, the question is only being handed on to another trace.
        Scope::Trace { .. } if unanswered.scope != scope => unanswered.is_of_call,
        Scope::Trace { id: None, .. } => {
            let is_echo =
                unanswered.time.zip(step.time()).is_none_or(|(then, now)| now - then <= ECHO_WINDOW);
            !is_echo && !unanswered.has_call_failed
        }
        Scope::Trace { .. } => false,
    }
}

fn keyed_parts(message: &Message) -> Parts {
    let parts: Vec<Json> = serde_json::from_str(&message.parts).unwrap_or_default();
    let keyed = |mut part: Json| {
        let (label, content) = match part["type"].as_str() {
            // An answer may lack the id that its call has when it comes back as history.
            Some("tool_call") => (json_text::of(&part["name"]), json_text::of(&part["arguments"])),
            Some("tool_call_response") => (json_text::of(&part["id"]), json_text::of(&part["response"])),
            Some("text" | "reasoning") => {
                (message.role.as_deref().unwrap_or_default().into(), json_text::of(&part["content"]))
            }
            _ => ("".into(), json_text::of(&part)),
        };
        let key = xxh3_64_with_seed(label.as_bytes(), json_text::canonical_hash(&content));
        hide_binary(&mut part);
        (key, part)
    };
    parts.into_iter().map(keyed).collect()
}
