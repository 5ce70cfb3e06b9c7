//! Lines up two runs step by step, and finds where they part.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Listed, Node, SpanTree, excerpt, group_by, name, outline::kind_of, round_ms, sum_ms, usage};
use crate::{
    SpanId, json_text, named_enum,
    rows::{Direction, LlmCall, Message, ToolCall, Totals},
};

/// How far ahead the runs are searched for a common step. It keeps the work linear.
const LOOKAHEAD: usize = 64;
const DIFFERENCES_SHOWN: usize = 12;
const CHARS_BEFORE: usize = 60;
const CHARS_SHOWN: usize = 240;

named_enum! {
    Aspect {
        /// The runs take different steps here, or only one takes a step.
        Step = "step",
        Model = "model",
        SystemPrompt = "system_prompt",
        UserInput = "user_input",
        Arguments = "arguments",
        /// One failed, or was cut short, and the other was not.
        Outcome = "outcome",
        Result = "result",
        Answer = "answer",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// The first place where they part. A model's mere wording counts only if nothing else differs.
    pub first_difference: Option<Difference>,
    /// The first place where they take different steps, or where only one fails.
    pub first_different_step: Option<Difference>,
    pub common_steps: usize,
    /// In the order of the runs. One that repeats is listed once.
    pub differences: Listed<Difference>,
    /// The span names whose count, self time or tokens differ, the largest change of time first.
    pub by_name: Listed<NameChange>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub aspect: Aspect,
    /// How many common steps came before it.
    pub after_steps: usize,
    /// `None` where that run has no such step.
    pub trace: Option<Side>,
    pub other_trace: Option<Side>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Side {
    pub span_id: Option<SpanId>,
    pub name: String,
    /// From just before the first character that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// Each pair is the trace's value, then the other trace's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameChange {
    pub name: String,
    pub count: [usize; 2],
    pub self_ms: [Option<f64>; 2],
    pub input_tokens: [Option<i64>; 2],
    pub output_tokens: [Option<i64>; 2],
}

/// A span, or a call that only a log record reports.
#[derive(Default)]
struct Step<'a> {
    kind: u64,
    span_id: Option<SpanId>,
    name: &'a str,
    node: Option<&'a Node<'a>>,
    llm_call: Option<&'a LlmCall>,
    tool_call: Option<&'a ToolCall>,
}

pub fn compare<'a>(tree: &'a SpanTree<'a>, other_tree: &'a SpanTree<'a>) -> Comparison {
    let (ours, theirs) = (steps(tree), steps(other_tree));
    let (mut differences, mut common_steps, mut reported) = (Vec::new(), 0, HashSet::default());
    for pair in align(&ours, &theirs) {
        let mut report = |aspect, values: [Option<String>; 2]| {
            let [trace, other_trace] = [0, 1].map(|side| {
                let step = pair[side]?;
                Some(Side { span_id: step.span_id, name: name(step.name), value: values[side].clone() })
            });
            if reported.insert((aspect, pair.map(|step| step.map(|step| step.kind)), values)) {
                differences.push(Difference { aspect, after_steps: common_steps, trace, other_trace });
            }
        };
        match pair {
            [Some(step), Some(other)] if step.kind == other.kind => {
                for &aspect in Aspect::ALL {
                    if let Some(values) = differ(aspect, [(tree, step), (other_tree, other)]) {
                        report(aspect, values.map(Some));
                    }
                }
                common_steps += 1;
            }
            _ => report(
                Aspect::Step,
                pair.map(|step| Some(excerpt(step?.tool_call?.arguments.as_deref()?, CHARS_SHOWN))),
            ),
        }
    }
    let first = |wanted: fn(Aspect) -> bool| differences.iter().find(|found| wanted(found.aspect)).cloned();
    Comparison {
        first_difference: first(|aspect| aspect != Aspect::Answer).or_else(|| first(|_| true)),
        first_different_step: first(|aspect| matches!(aspect, Aspect::Step | Aspect::Outcome)),
        common_steps,
        differences: Listed::at_most(DIFFERENCES_SHOWN, differences, |difference| difference),
        by_name: by_name([tree, other_tree]),
    }
}

fn steps<'a>(tree: &'a SpanTree<'a>) -> Vec<Step<'a>> {
    // Any model call lines up with any other, so that a change of model reads as just that.
    const MODEL_CALL: u64 = 0;
    let tool_kind = |call: &ToolCall| xxh3_64(call.tool_name.as_deref().unwrap_or_default().as_bytes());
    let place = |span_id: Option<SpanId>| span_id.and_then(|id| tree.find(id)).unwrap_or(usize::MAX);
    let mut steps = Vec::new();
    for (place, node) in tree.nodes.iter().enumerate() {
        let Node { span, llm_call, tool_call, .. } = *node;
        let kind = tool_call.map(tool_kind).or(llm_call.map(|_| MODEL_CALL)).unwrap_or_else(|| kind_of(node));
        let step = Step {
            kind,
            span_id: Some(span.span_id),
            name: &span.name,
            node: Some(node),
            llm_call,
            tool_call,
        };
        steps.push((place, None, step));
    }
    for call in tree.logged_llm_calls() {
        let (span_id, name) = (call.span_id, call.model.as_deref().unwrap_or("model call"));
        let step = Step { kind: MODEL_CALL, span_id, name, llm_call: Some(call), ..Step::default() };
        steps.push((place(span_id), call.start_time, step));
    }
    for call in tree.logged_tool_calls() {
        let (span_id, name) = (call.span_id, call.tool_name.as_deref().unwrap_or("tool call"));
        let step = Step { kind: tool_kind(call), span_id, name, tool_call: Some(call), ..Step::default() };
        steps.push((place(span_id), call.start_time, step));
    }
    steps.sort_by_key(|(place, time, _)| (*place, *time));
    steps.into_iter().map(|(.., step)| step).collect()
}

/// Pairs equal steps in order. Where the runs part, skips as few steps as it takes for them to meet again.
fn align<'s, 'a>(mut ours: &'s [Step<'a>], mut theirs: &'s [Step<'a>]) -> Vec<[Option<&'s Step<'a>>; 2]> {
    let mut pairs = Vec::new();
    while !ours.is_empty() || !theirs.is_empty() {
        let (skip_ours, skip_theirs) = match (ours.first(), theirs.first()) {
            (Some(step), Some(other)) if step.kind != other.kind => {
                let ahead = theirs.iter().take(LOOKAHEAD).enumerate().rev();
                let places: HashMap<u64, usize> = ahead.map(|(place, step)| (step.kind, place)).collect();
                let ahead = ours.iter().take(LOOKAHEAD).enumerate();
                let meetings = ahead.filter_map(|(place, step)| Some((place, *places.get(&step.kind)?)));
                meetings.min_by_key(|(ours, theirs)| (*ours.max(theirs), ours + theirs)).unwrap_or((1, 1))
            }
            _ => (ours.len().min(1), theirs.len().min(1)),
        };
        let (skipped, other_skipped);
        ((skipped, ours), (other_skipped, theirs)) = (ours.split_at(skip_ours), theirs.split_at(skip_theirs));
        pairs.extend((0..skip_ours.max(skip_theirs)).map(|at| [skipped.get(at), other_skipped.get(at)]));
    }
    pairs
}

/// The two values, where both were recorded and they differ.
fn differ(aspect: Aspect, sides: [(&SpanTree<'_>, &Step<'_>); 2]) -> Option<[String; 2]> {
    let [ours, theirs] = sides.map(|(tree, step)| value(aspect, tree, step));
    let (ours, theirs) = (ours?, theirs?);
    if json_text::canonical_hash(&ours) == json_text::canonical_hash(&theirs) {
        return None;
    }
    let common = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
    Some([ours, theirs].map(|text| match text.char_indices().nth(common.saturating_sub(CHARS_BEFORE)) {
        Some((start, _)) if start > 0 => format!("…{}", excerpt(&text[start..], CHARS_SHOWN)),
        _ => excerpt(&text, CHARS_SHOWN),
    }))
}

fn value(aspect: Aspect, tree: &SpanTree<'_>, step: &Step<'_>) -> Option<String> {
    let messages = |direction| {
        step.node.and_then(|node| tree.messages(node, direction)).map_or(&[][..], |list| &list.messages)
    };
    let has_role = |message: &Message, role: &str| message.role.as_deref() == Some(role);
    let text = |message: &Message| {
        let text = Message::text_of(&message.parts)?;
        Some(if message.has_attachment { text + "\n[with an attachment]" } else { text })
    };
    match aspect {
        Aspect::Step => None,
        Aspect::Model => step.llm_call?.model.clone(),
        Aspect::SystemPrompt => {
            let opening = messages(Direction::Input).iter().take_while(|message| has_role(message, "system"));
            let texts: Vec<String> = messages(Direction::System)
                .iter()
                .chain(opening)
                .filter_map(|message| text(message))
                .collect();
            // A call whose input was recorded with no system prompt had none.
            let is_recorded = step.llm_call.is_some() && !messages(Direction::Input).is_empty();
            (is_recorded || !texts.is_empty()).then(|| texts.join("\n"))
        }
        Aspect::UserInput => messages(Direction::Input)
            .iter()
            .rev()
            .filter(|message| has_role(message, "user"))
            .find_map(|message| text(message)),
        Aspect::Arguments => step.tool_call?.arguments.as_deref().map(str::to_owned),
        Aspect::Outcome => outcome(step),
        Aspect::Result => step.tool_call?.result.as_deref().map(str::to_owned),
        Aspect::Answer => step.llm_call.and_then(|_| text(messages(Direction::Output).first()?)),
    }
}

/// `None` for a span that only passes on an error, since the difference lies beneath it.
fn outcome(step: &Step<'_>) -> Option<String> {
    let call_failed =
        step.llm_call.is_some_and(|call| call.is_error) || step.tool_call.is_some_and(|call| call.is_error);
    Some(match step.node {
        Some(node) if node.is_error && node.has_error_below => return None,
        Some(node) if node.is_error => {
            node.error_message().map_or("failed".to_owned(), |why| format!("failed: {why}"))
        }
        _ if call_failed => "failed".to_owned(),
        _ if step.llm_call.is_some_and(usage::is_cut) => "cut short by a length limit".to_owned(),
        _ => "succeeded".to_owned(),
    })
}

fn by_name(trees: [&SpanTree<'_>; 2]) -> Listed<NameChange> {
    let all =
        trees.iter().enumerate().flat_map(|(side, tree)| tree.nodes.iter().map(move |node| (side, node)));
    let mut changes = Vec::new();
    for group in group_by(all, |(_, node)| &node.span.name) {
        let of = |wanted: usize| group.iter().filter(move |(side, _)| *side == wanted).map(|(_, node)| node);
        let mut totals = [Totals::default(), Totals::default()];
        group.iter().for_each(|(side, node)| totals[*side].add(&node.totals));
        changes.push(NameChange {
            name: name(&group[0].1.span.name),
            count: [0, 1].map(|side| of(side).count()),
            self_ms: [0, 1].map(|side| sum_ms(of(side).map(|node| node.self_ms))),
            input_tokens: totals.each_ref().map(|totals| totals.input_tokens),
            output_tokens: totals.each_ref().map(|totals| totals.output_tokens),
        });
    }
    changes.retain(|NameChange { count, self_ms, input_tokens, output_tokens, .. }| {
        count[0] != count[1]
            || self_ms[0] != self_ms[1]
            || input_tokens[0] != input_tokens[1]
            || output_tokens[0] != output_tokens[1]
    });
    changes.sort_by_key(|change| {
        let [ours, theirs] = change.self_ms.map(|ms| ms.unwrap_or(0.0));
        Reverse(round_ms((ours - theirs).abs()).to_bits())
    });
    Listed::at_most(DIFFERENCES_SHOWN, changes, |change| change)
}
