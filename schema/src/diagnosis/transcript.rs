//! What was said, once, although each call resent the history.
//!
//! Parts are matched by content, since an answer comes back as history in another shape. They are also
//! counted: the third "yes" in a history is new if only two were said before. Unlike matching prefixes,
//! that survives a trimmed history, a changing system prompt and agents that take turns.

use std::sync::Arc;

use chrono::TimeDelta;
use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    SpanId, TraceId,
    display::hide_binary,
    json_text,
    rows::{Direction, LlmCall, Message, MessageList, ToolCall},
    time::Timestamp,
};

/// Without traces, a prompt that is logged twice within this time was typed once.
const ECHO: TimeDelta = TimeDelta::seconds(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Said {
    pub role: Option<String>,
    /// In the conventions' shape, with binary data as type and size. A tool call that no message
    /// mentions is a part of type `tool_execution`.
    pub parts: Vec<Json>,
    /// The start of the call that first carried it.
    pub time: Option<Timestamp>,
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
}

type Key = u64;
type Parts = Arc<[(Key, Json)]>;

#[derive(Default)]
struct Writer<'a> {
    said: Vec<Said>,
    by_address: HashMap<*const Message, Parts>,
    by_content: HashMap<&'a Message, Parts>,
    times_said: HashMap<Key, usize>,
    /// The last part of each input, with its trace and the part before it.
    endings: HashSet<(TraceId, Option<Key>, Key)>,
    said_in: HashSet<(TraceId, Key)>,
    latest: Option<(Key, Option<Timestamp>)>,
}

pub fn transcript(lists: &[MessageList], llm_calls: &[LlmCall], tool_calls: &[ToolCall]) -> Vec<Said> {
    let mut writer = Writer::default();
    for (time, list) in in_order(lists, llm_calls, tool_calls) {
        writer.add(list, time);
    }
    let mut said = writer.said;
    let requests = said.iter().flat_map(|said| &said.parts).filter(|part| part["type"] == "tool_call");
    let mentioned: HashSet<&str> = requests.filter_map(|part| part["name"].as_str()).collect();
    let is_mentioned =
        |call: &&ToolCall| call.tool_name.as_deref().is_some_and(|name| mentioned.contains(name));
    let executions: Vec<Said> = tool_calls.iter().filter(|call| !is_mentioned(call)).map(execution).collect();
    said.extend(executions);
    said.sort_by_key(|said| said.time);
    said
}

/// An agent's span starts before its calls, but its answer comes after them.
fn in_order<'a>(
    lists: &'a [MessageList],
    llm_calls: &[LlmCall],
    tool_calls: &[ToolCall],
) -> Vec<(Option<Timestamp>, &'a MessageList)> {
    let single = || llm_calls.iter().filter(|call| !call.is_rollup);
    let call_spans: HashSet<_> = single().map(|call| (call.trace_id, call.span_id)).collect();
    let starts = single().map(|call| (call.trace_id, call.start_time));
    let mut ranges = HashMap::default();
    for (trace_id, start) in starts.chain(tool_calls.iter().map(|call| (call.trace_id, call.start_time))) {
        let (first, last) = ranges.entry(trace_id).or_insert((start, start));
        (*first, *last) = (start.min(*first), start.max(*last));
    }
    let time = |list: &MessageList| {
        let is_agent_answer = list.direction == Direction::Output
            && list.span_id.is_some()
            && !call_spans.contains(&(list.trace_id, list.span_id));
        match ranges.get(&list.trace_id) {
            Some((first, last)) if is_agent_answer && list.time <= *first => {
                last.and_then(|last| last.checked_add_signed(TimeDelta::microseconds(1)))
            }
            _ => list.time,
        }
    };
    let mut ordered: Vec<_> = lists.iter().map(|list| (time(list), list)).collect();
    ordered.sort_by_key(|(time, list)| (*time, list.trace_id, list.span_id, list.direction));
    ordered
}

impl<'a> Writer<'a> {
    fn add(&mut self, list: &'a MessageList, time: Option<Timestamp>) {
        let messages: Vec<Parts> = list.messages.iter().map(|message| self.parts(message)).collect();
        let (mut seen, mut before) = (HashMap::<Key, usize>::default(), None);
        for (index, (message, parts)) in list.messages.iter().zip(&messages).enumerate() {
            let role = message.role.as_deref();
            let is_ending =
                index + 1 == messages.len() && !matches!(role, Some("assistant" | "system" | "developer"));
            let mut new_parts = Vec::new();
            for (key, part) in parts.iter() {
                let nth = *seen.entry(*key).and_modify(|nth| *nth += 1).or_insert(1);
                let is_said_again = is_ending && self.is_said_again(list, before, *key);
                let times_said = self.times_said.entry(*key).or_default();
                if list.direction == Direction::Output || nth > *times_said || is_said_again {
                    *times_said += 1;
                    new_parts.push(part.clone());
                    self.said_in.extend(list.trace_id.map(|trace_id| (trace_id, *key)));
                }
            }
            let last = parts.last().map(|(key, _)| *key).filter(|_| role != Some("system"));
            before = last.or(before);
            if !new_parts.is_empty() {
                self.latest = last.map(|key| (key, time)).or(self.latest);
                let MessageList { trace_id, span_id, .. } = *list;
                self.said.push(Said {
                    role: message.role.clone(),
                    parts: new_parts,
                    time,
                    trace_id,
                    span_id,
                });
            }
        }
    }

    /// Counting misses a repeated question where the history is trimmed or not sent. So the last message
    /// of an input is new, unless this is a retry or another agent of the same run being asked.
    fn is_said_again(&mut self, list: &MessageList, before: Option<Key>, key: Key) -> bool {
        let unanswered_since = self.latest.filter(|(latest, _)| *latest == key).map(|(_, since)| since);
        let Some(trace_id) = list.trace_id else {
            let is_echo =
                |since: Option<Timestamp>| since.zip(list.time).is_none_or(|(then, now)| now - then <= ECHO);
            return !unanswered_since.is_some_and(is_echo);
        };
        let is_new_ending = self.endings.insert((trace_id, before, key));
        let is_handed_on = before.is_none() && self.said_in.contains(&(trace_id, key));
        is_new_ending && !is_handed_on && unanswered_since.is_none()
    }

    fn parts(&mut self, message: &'a Arc<Message>) -> Parts {
        let by_content =
            || Arc::clone(self.by_content.entry(message).or_insert_with(|| keyed_parts(message)));
        Arc::clone(self.by_address.entry(Arc::as_ptr(message)).or_insert_with(by_content))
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

fn execution(call: &ToolCall) -> Said {
    let mut part = json!({
        "type": "tool_execution",
        "name": call.tool_name,
        "is_error": call.is_error,
        "arguments": call.arguments,
        "result": call.result,
    });
    hide_binary(&mut part);
    let ToolCall { trace_id, span_id, start_time: time, .. } = *call;
    Said { role: Some("tool".to_owned()), parts: vec![part], time, trace_id, span_id }
}
