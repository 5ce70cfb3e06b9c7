//! Measures each span's self time, and its share of the critical path.
//!
//! The path runs backwards from the end of the trace. At each moment it follows the child that finished
//! last, so making a span off the path faster would not have ended the trace sooner.

use super::{Node, SpanTree};
use crate::diagnosis::round_ms;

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
    for index in 0..tree.nodes.len() {
        tree.nodes[index].self_ms = self_ms(tree, index);
    }
    mark_critical_path(tree);
}

fn self_ms(tree: &SpanTree<'_>, index: usize) -> Option<f64> {
    let node = &tree.nodes[index];
    let (mut uncovered, mut left) = (Interval::of(node)?, node.span.duration_ms?);
    for child in tree.children(Some(index)).filter_map(|child| Interval::of(&tree.nodes[child])) {
        left -= child.within(uncovered).length();
        uncovered.start = uncovered.start.max(child.end);
    }
    Some(round_ms(left.max(0.0)))
}

fn mark_critical_path(tree: &mut SpanTree<'_>) {
    // Work that outlasts the span that started it keeps the trace going all the same.
    let mut extents: Vec<Option<Interval>> = tree.nodes.iter().map(Interval::of).collect();
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        if let (Some(parent), Some(own)) = (node.parent(), extents[index]) {
            let so_far = extents[parent].unwrap_or(own);
            extents[parent] =
                Some(Interval { start: so_far.start.min(own.start), end: so_far.end.max(own.end) });
        }
    }
    let mut stack = vec![(None, Interval { start: 0.0, end: tree.extent_ms })];
    while let Some((parent, mut window)) = stack.pop() {
        let mut children: Vec<_> = tree.children(parent).filter_map(|at| Some((at, extents[at]?))).collect();
        children.sort_by(|(_, a), (_, b)| b.end.total_cmp(&a.end));
        let own = parent.and_then(|parent: usize| Interval::of(&tree.nodes[parent]));
        let own_part = |part: Interval| own.map_or(0.0, |own| part.within(own).length());
        let (full_window, mut waited) = (window, own_part(window));
        for (child, extent) in children {
            // A child that mostly ran beside the one chosen before it did not delay the trace.
            let part = extent.within(window);
            if part.length() * 2.0 > extent.within(full_window).length() {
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
