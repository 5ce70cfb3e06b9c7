//! How the prompts of two calls differ.

use std::sync::Arc;

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use spanbook_otlp::{TraceId, json_text};

use super::Trace;
use crate::{
    Listed,
    display::excerpt,
    mask,
    rows::{Direction, LlmCall, Message},
};

const CHARS_BEFORE: usize = 60;
const CHARS_SHOWN: usize = 200;
const LINES_SHOWN: usize = 20;

/// The first place where two prompts differ, in the order in which a provider caches them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PromptDifference {
    /// `tools`, `system`, or `message` with its number, counted from 1.
    pub place: String,
    /// How many characters of that part are the same.
    pub offset: usize,
    /// The two texts, from just before the first character that differs.
    pub before: String,
    pub after: String,
}

/// How the commonest prompt of a candidate differs from that of the base.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PromptChange {
    pub base_trace_id: TraceId,
    pub candidate_trace_id: TraceId,
    pub first_difference: Option<PromptDifference>,
    /// The lines of the instructions that only the base has.
    pub removed_lines: Listed<String>,
    pub added_lines: Listed<String>,
    /// The names of the tools that only the base defines, or that it defines in another way.
    pub removed_tools: Listed<String>,
    pub added_tools: Listed<String>,
    pub changed_tools: Listed<String>,
    /// The whole instructions of the base and of the candidate, from which the web UI makes a diff.
    #[serde(skip)]
    pub instructions: [String; 2],
}

pub(super) struct Prompt<'a> {
    tools: &'a str,
    instructions: String,
    history: &'a [Arc<Message>],
}

impl<'a> Prompt<'a> {
    pub(super) fn of(trace: &'a Trace, call: &'a LlmCall) -> Self {
        let messages = |direction| {
            let is_own = |list: &&crate::rows::MessageList| {
                (list.span_id, list.time, list.direction) == (call.span_id, call.start_time, direction)
            };
            trace.messages.iter().find(is_own).map_or(&[][..], |list| &list.messages)
        };
        let input = messages(Direction::Input);
        let (opening, history) = input.split_at(input.iter().take_while(|it| it.is_instruction()).count());
        let instructions: Vec<String> = messages(Direction::System)
            .iter()
            .chain(opening)
            .map(|message| message.text_or_parts())
            .collect();
        Self {
            tools: call.tool_definitions.as_deref().unwrap_or_default(),
            instructions: instructions.join("\n"),
            history,
        }
    }

    /// `None` if `later` only adds messages.
    pub(super) fn first_difference(&self, later: &Prompt) -> Option<PromptDifference> {
        let in_history = || {
            let index =
                (0..self.history.len()).find(|at| later.history.get(*at) != Some(&self.history[*at]))?;
            let pair = [self.history.get(index), later.history.get(index)];
            let place = format!("message {}", index + 1);
            let [before, after] = pair.map(|it| it.map(|it| it.text_or_parts()).unwrap_or_default());
            let whole = || pair.map(|it| serde_json::json!(it).to_string());
            difference(&place, &before, &after).or_else(|| difference(&place, &whole()[0], &whole()[1]))
        };
        difference("tools", self.tools, later.tools)
            .or_else(|| difference("system", &self.instructions, &later.instructions))
            .or_else(in_history)
    }

    /// Each tool's name, with its whole definition.
    fn named_tools(&self) -> Vec<(String, String)> {
        let list = json_text::parse(self.tools).and_then(|json| json.as_array().cloned()).unwrap_or_default();
        let named = |tool: Json| {
            let tool = tool.as_str().and_then(json_text::parse).unwrap_or(tool);
            let name = tool["name"].as_str().or(tool["function"]["name"].as_str())?;
            Some((name.to_owned(), mask::prompt(&tool.to_string())))
        };
        list.into_iter().filter_map(named).collect()
    }
}

fn difference(place: &str, before: &str, after: &str) -> Option<PromptDifference> {
    if before == after {
        return None;
    }
    let offset = before.chars().zip(after.chars()).take_while(|(a, b)| a == b).count();
    let [before, after] = [before, after].map(|text| excerpt_around(text, offset, CHARS_SHOWN));
    Some(PromptDifference { place: place.to_owned(), offset, before, after })
}

/// The text from a little before the character `offset`.
pub fn excerpt_around(text: &str, offset: usize, chars: usize) -> String {
    match text.char_indices().nth(offset.saturating_sub(CHARS_BEFORE)) {
        Some((start, _)) if start > 0 => format!("…{}", excerpt(&text[start..], chars)),
        _ => excerpt(text, chars),
    }
}

impl PromptChange {
    /// Compares the calls that gave the two traces their `prompt_hash`.
    pub(super) fn between(base_trace: &Trace, candidate_trace: &Trace) -> Option<Self> {
        let [base, candidate] = [base_trace, candidate_trace].map(|trace| {
            let calls =
                trace.counted_llm_calls.iter().filter(|call| call.prompt_hash == trace.row.prompt_hash);
            Some(Prompt { history: &[], ..Prompt::of(trace, calls.min_by_key(|call| call.start_time)?) })
        });
        let (base, candidate) = (base?, candidate?);
        let (old_tools, new_tools) = (base.named_tools(), candidate.named_tools());
        let lacked_by = |tools: &[(String, String)], others: &[(String, String)]| {
            let names: HashSet<&String> = others.iter().map(|(name, _)| name).collect();
            listed(tools.iter().map(|(name, _)| name).filter(|name| !names.contains(name)))
        };
        let old_definitions: foldhash::HashMap<_, _> = old_tools.iter().cloned().collect();
        let changed =
            new_tools.iter().filter(|(name, new)| old_definitions.get(name).is_some_and(|old| old != new));
        let [old_text, new_text] = [&base, &candidate].map(|prompt| mask::prompt(&prompt.instructions));
        Some(Self {
            base_trace_id: base_trace.row.trace_id,
            candidate_trace_id: candidate_trace.row.trace_id,
            first_difference: difference("system", &old_text, &new_text)
                .or_else(|| difference("tools", &mask::prompt(base.tools), &mask::prompt(candidate.tools))),
            removed_lines: lines_lacked_by(&base.instructions, &new_text),
            added_lines: lines_lacked_by(&candidate.instructions, &old_text),
            removed_tools: lacked_by(&old_tools, &new_tools),
            added_tools: lacked_by(&new_tools, &old_tools),
            changed_tools: listed(changed.map(|(name, _)| name)),
            instructions: [base.instructions, candidate.instructions],
        })
    }
}

fn lines_lacked_by(text: &str, other_masked: &str) -> Listed<String> {
    let others: HashSet<&str> = other_masked.lines().collect();
    listed(text.lines().filter(|line| !line.trim().is_empty() && !others.contains(&*mask::prompt(line))))
}

fn listed(texts: impl Iterator<Item = impl AsRef<str>>) -> Listed<String> {
    Listed::at_most(LINES_SHOWN, texts, |text| excerpt(text.as_ref(), 2 * CHARS_SHOWN))
}
