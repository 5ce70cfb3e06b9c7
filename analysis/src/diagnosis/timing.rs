//! Where the time went: self time, and the critical path.
//!
//! The path runs backwards from the end of the trace. At each moment it follows the child that finished
//! last, so making a span off the path faster would not have ended the trace sooner.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::SpanId;

use super::{Listed, Node, SpanTree, group_by, name, round_ms, sum_ms};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CriticalPath {
    /// The spans on it, the longest wait first.
    pub spans: Listed<CriticalSpan>,
    /// The waits summed by span name, where a name comes more than once.
    pub by_name: Listed<NameTime>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CriticalSpan {
    pub span_id: SpanId,
    pub name: String,
    /// How long the trace waited for this span and for none beneath it.
    pub critical_ms: f64,
    /// The part of its duration in which no child ran.
    pub self_ms: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameTime {
    pub name: String,
    pub count: usize,
    pub critical_ms: f64,
}

#[derive(Clone, Copy)]
struct Interval {
    start: f64,
    end: f64,
}

impl Interval {
    fn of(node: &Node<'_>) -> Option<Self> {
        Some(Self { start: node.offset_ms?, end: node.end_ms()? })
    }

    fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    fn length(self) -> f64 {
        (self.end - self.start).max(0.0)
    }
}

pub(super) fn measure(tree: &mut SpanTree<'_>) {
    for place in 0..tree.nodes.len() {
        tree.nodes[place].self_ms = self_ms(tree, place);
    }
    mark_critical_path(tree);
}

fn self_ms(tree: &SpanTree<'_>, place: usize) -> Option<f64> {
    let node = &tree.nodes[place];
    let (mut uncovered, mut left) = (Interval::of(node)?, node.span.duration_ms?);
    for child in tree.children(Some(place)).filter_map(|child| Interval::of(&tree.nodes[child])) {
        left -= child.within(uncovered).length();
        uncovered.start = uncovered.start.max(child.end);
    }
    Some(round_ms(left.max(0.0)))
}

fn mark_critical_path(tree: &mut SpanTree<'_>) {
    // Work that outlasts the span that started it keeps the trace going all the same.
    let mut reaches: Vec<Option<Interval>> = tree.nodes.iter().map(Interval::of).collect();
    for (place, node) in tree.nodes.iter().enumerate().rev() {
        if let (Some(parent), Some(own)) = (node.parent(), reaches[place]) {
            let so_far = reaches[parent].unwrap_or(own);
            reaches[parent] =
                Some(Interval { start: so_far.start.min(own.start), end: so_far.end.max(own.end) });
        }
    }
    let mut stack = vec![(None, Interval { start: 0.0, end: tree.extent_ms })];
    while let Some((parent, mut window)) = stack.pop() {
        let mut children: Vec<_> = tree.children(parent).filter_map(|at| Some((at, reaches[at]?))).collect();
        children.sort_by(|(_, a), (_, b)| b.end.total_cmp(&a.end));
        let own = parent.and_then(|parent: usize| Interval::of(&tree.nodes[parent]));
        let own_part = |part: Interval| own.map_or(0.0, |own| part.within(own).length());
        let (whole, mut waited) = (window, own_part(window));
        for (child, reach) in children {
            // One that mostly ran beside the child chosen before it held nothing up.
            let part = reach.within(window);
            if part.length() * 2.0 > reach.within(whole).length() {
                stack.push((Some(child), part));
                waited -= own_part(part);
                window.end = part.start;
            }
        }
        if let Some(parent) = parent {
            tree.nodes[parent].critical_ms = Some(round_ms(waited.max(0.0)));
        }
    }
}

pub(super) fn critical_path(tree: &SpanTree<'_>) -> CriticalPath {
    let mut on_path: Vec<_> = tree.nodes.iter().filter_map(|node| Some((node, node.critical_ms?))).collect();
    on_path.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let repeated =
        group_by(&on_path, |(node, _)| &node.span.name).into_iter().filter(|group| group.len() > 1);
    let total = |group: Vec<&(&Node<'_>, f64)>| NameTime {
        name: name(&group[0].0.span.name),
        count: group.len(),
        critical_ms: sum_ms(group.iter().map(|(_, ms)| Some(*ms))).unwrap_or(0.0),
    };
    let mut by_name: Vec<NameTime> = repeated.map(total).collect();
    by_name.sort_by(|a, b| b.critical_ms.total_cmp(&a.critical_ms));
    CriticalPath {
        spans: Listed::of(&on_path, |&(node, critical_ms)| CriticalSpan {
            span_id: node.span.span_id,
            name: name(&node.span.name),
            critical_ms,
            self_ms: node.self_ms,
        }),
        by_name: Listed::at_most(3, by_name, |total| total),
    }
}
