//! Work that was done more than once: loops of one tool call, and retries after a failure.

use std::cmp::Reverse;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{SpanId, json_text};
use spanbook_schema::{
    query::Trace,
    rows::{Direction, Message, SpanKind},
};

use super::{Listed, SHOWN, SpanTree, TEXT_CHARS, excerpt, group_by, name, sum_ms};

/// Asking twice is often sensible, as before and after a change.
const FEWEST_CALLS_IN_LOOP: usize = 3;
/// Clocks and SDKs let a retry seem to start this long before the failed attempt ends.
const OVERLAP_MS: f64 = 2.0;

/// One tool, called again and again with the same arguments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loop {
    pub tool_name: String,
    pub arguments: String,
    pub count: usize,
    pub failures: usize,
    /// Every call gave the same result. Unknown unless all results were recorded.
    pub same_result: Option<bool>,
    pub duration_ms: Option<f64>,
    /// The ids of the first few spans.
    pub span_ids: Vec<SpanId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    pub name: String,
    pub attempts: usize,
    /// Whether the last attempt succeeded.
    pub succeeded: bool,
    /// From the start of the first attempt to the start of the last.
    pub lost_ms: Option<f64>,
    /// The ids of the first few spans.
    pub span_ids: Vec<SpanId>,
}

/// Series of two or more nodes. In each series, every node retries the failed node before it.
pub(super) type Attempts = Vec<Vec<usize>>;

pub(super) fn loops(trace: &Trace) -> Listed<Loop> {
    let mut calls: Vec<_> = trace.counted_tool_calls.iter().collect();
    calls.sort_by_key(|call| call.start_time);
    // Calls whose arguments were not recorded may all differ.
    let known = calls
        .into_iter()
        .filter_map(|call| Some((call, call.tool_name.as_deref()?, call.arguments.as_deref()?)));
    let mut groups = group_by(known, |(_, tool, arguments)| (*tool, json_text::canonical_hash(arguments)));
    groups.retain(|group| group.len() >= FEWEST_CALLS_IN_LOOP);
    groups.sort_by_key(|group| Reverse(group.len()));
    Listed::of(groups, |group| {
        let ((first, tool, arguments), calls) = (group[0], || group.iter().map(|(call, ..)| call));
        let has_results = calls().all(|call| call.result.is_some());
        Loop {
            tool_name: name(tool),
            arguments: excerpt(arguments, TEXT_CHARS),
            count: group.len(),
            failures: calls().filter(|call| call.is_error).count(),
            same_result: has_results.then(|| calls().all(|call| call.result == first.result)),
            duration_ms: sum_ms(calls().map(|call| call.duration_ms)),
            span_ids: calls().filter_map(|call| call.span_id).take(SHOWN).collect(),
        }
    })
}

/// What makes a span the same request as another.
#[derive(PartialEq, Eq, Hash)]
enum Request<'a> {
    Tool {
        name: &'a str,
        arguments: u64,
    },
    Model {
        history_length: usize,
        last: &'a Message,
    },
    /// With no payload to go by, only the very next sibling counts as a repeat.
    Unrecorded {
        parent: Option<usize>,
        name: &'a str,
    },
}

fn request<'a>(tree: &SpanTree<'a>, index: usize) -> Option<Request<'a>> {
    let node = &tree.nodes[index];
    if let Some((name, arguments)) =
        node.tool_call.and_then(|call| call.tool_name.as_deref().zip(call.arguments.as_deref()))
    {
        return Some(Request::Tool { name, arguments: json_text::canonical_hash(arguments) });
    }
    if let Some(input) = node.llm_call.and_then(|_| tree.messages(node, Direction::Input))
        && let Some(last) = input.messages.last()
    {
        return Some(Request::Model { history_length: input.messages.len(), last });
    }
    let is_request =
        node.tool_call.is_some() || node.llm_call.is_some() || node.span.kind == SpanKind::Client;
    is_request.then(|| Request::Unrecorded { parent: node.parent(), name: &node.span.name })
}

pub(super) fn attempts(tree: &SpanTree<'_>) -> Attempts {
    let nodes = &tree.nodes;
    if !nodes.iter().any(|node| node.is_error) {
        return Vec::new();
    }
    let mut by_start: Vec<usize> = (0..nodes.len()).collect();
    by_start.sort_by_key(|index| nodes[*index].span.start_time);
    let (mut all, mut failing): (Attempts, HashMap<Request<'_>, usize>) = Default::default();
    for index in by_start {
        let Some(request) = request(tree, index) else { continue };
        let repeats = |series: &usize| {
            let before = &nodes[all[*series][all[*series].len() - 1]];
            let is_after = before
                .end_ms()
                .zip(nodes[index].offset_ms)
                .is_some_and(|(end, start)| start + OVERLAP_MS >= end);
            is_after && (before.subtree_end == index || !matches!(request, Request::Unrecorded { .. }))
        };
        let series = match failing.remove(&request).filter(repeats) {
            Some(series) => series,
            None if nodes[index].is_error => {
                all.push(Vec::new());
                all.len() - 1
            }
            None => continue,
        };
        all[series].push(index);
        if nodes[index].is_error {
            failing.insert(request, series);
        }
    }
    all.retain(|series| series.len() > 1);
    all
}

pub(super) fn retries(tree: &SpanTree<'_>, attempts: &Attempts) -> Listed<Retry> {
    let mut longest_first: Vec<_> = attempts.iter().collect();
    longest_first.sort_by_key(|series| Reverse(series.len()));
    Listed::of(longest_first, |series| {
        let (first, last) = (&tree.nodes[series[0]], &tree.nodes[series[series.len() - 1]]);
        Retry {
            name: name(&first.span.name),
            attempts: series.len(),
            succeeded: !last.is_error,
            lost_ms: last.offset_ms.zip(first.offset_ms).map(|(last, first)| super::round_ms(last - first)),
            span_ids: series.iter().take(SHOWN).map(|index| tree.nodes[*index].span.span_id).collect(),
        }
    })
}
