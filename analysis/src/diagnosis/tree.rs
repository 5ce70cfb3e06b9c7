//! A trace's spans in the order of a waterfall, each with its parent, its times and its calls.

mod span_times;

use std::iter::successors;

use foldhash::{HashMap, HashSet};
use spanbook_otlp::SpanId;
use spanbook_schema::{
    query::Trace,
    rows::{Direction, IncompleteReason, LlmCall, MessageList, SpanRow, SpanStatus, ToolCall, Totals},
    time::Timestamp,
};

pub struct SpanTree<'a> {
    pub trace: &'a Trace,
    /// Every span once, depth first, with siblings in order of their start.
    pub nodes: Vec<Node<'a>>,
    /// The time from the first start to the last end, which is the width of a waterfall.
    pub extent_ms: f64,
    indexes: HashMap<SpanId, usize>,
    messages: HashMap<(SpanId, Direction), &'a MessageList>,
}

#[derive(Debug, Clone)]
pub struct Node<'a> {
    pub span: &'a SpanRow,
    pub link: Link,
    pub depth: usize,
    /// The nodes after this one and before `subtree_end` are its descendants.
    pub subtree_end: usize,
    /// The time from the start of the trace to the start of the span.
    pub offset_ms: Option<f64>,
    /// The part of its duration in which no child ran.
    pub self_ms: Option<f64>,
    /// How long the trace waited for this span and for none beneath it. `None` off the critical path.
    pub critical_ms: Option<f64>,
    /// The counted model call that this span is.
    pub llm_call: Option<&'a LlmCall>,
    /// The counted tool call that this span is.
    pub tool_call: Option<&'a ToolCall>,
    /// The totals of the calls counted at this span, including those that its log records report.
    pub totals: Totals,
    /// Whether the span's status is error, or the call that it stands for failed.
    pub is_error: bool,
    pub has_error_below: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Link {
    Root,
    /// Its parent is the node at this index.
    Under(usize),
    /// Its parent never arrived: a gap in the history. Orphans of one parent are next to each other.
    Orphan(SpanId),
    /// It is its own ancestor, and the cycle was cut above it.
    Cycle,
}

impl Node<'_> {
    pub fn parent(&self) -> Option<usize> {
        match self.link {
            Link::Under(parent) => Some(parent),
            _ => None,
        }
    }

    pub(super) fn end_ms(&self) -> Option<f64> {
        Some(self.offset_ms? + self.span.duration_ms.unwrap_or(0.0))
    }
}

impl<'a> SpanTree<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let nodes = arrange(trace);
        let indexes = nodes.iter().enumerate().map(|(index, node)| (node.span.span_id, index)).collect();
        let messages = trace.messages.iter().rev();
        let messages = messages.filter_map(|list| Some(((list.span_id?, list.direction), list))).collect();
        let extent_ms = nodes.iter().filter_map(Node::end_ms).fold(0.0, f64::max);
        let mut tree = Self { trace, nodes, extent_ms, indexes, messages };
        tree.attach_calls();
        for index in (0..tree.nodes.len()).rev() {
            let Node { subtree_end, is_error, has_error_below, .. } = tree.nodes[index];
            if let Some(parent) = tree.nodes[index].parent().map(|parent| &mut tree.nodes[parent]) {
                parent.subtree_end = parent.subtree_end.max(subtree_end);
                parent.has_error_below |= is_error || has_error_below;
            }
        }
        span_times::measure(&mut tree);
        tree
    }

    /// The index of a span's node.
    pub fn find(&self, id: SpanId) -> Option<usize> {
        self.indexes.get(&id).copied()
    }

    /// The children of a node, or for `None` the nodes at depth 0.
    pub fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        let (first, end) =
            parent.map_or((0, self.nodes.len()), |parent| (parent + 1, self.nodes[parent].subtree_end));
        let within = move |index: usize| (index < end).then_some(index);
        successors(within(first), move |child| within(self.nodes[*child].subtree_end))
    }

    /// A node, its parent, and so on up.
    pub fn ancestry(&self, index: usize) -> impl Iterator<Item = usize> {
        successors(Some(index), |index| self.nodes[*index].parent())
    }

    pub(super) fn messages(&self, node: &Node<'_>, direction: Direction) -> Option<&'a MessageList> {
        self.messages.get(&(node.span.span_id, direction)).copied()
    }

    /// Tool calls that no span stands for, since only a log record reports them.
    pub(super) fn logged_tool_calls(&self) -> impl Iterator<Item = &'a ToolCall> {
        self.trace.counted_tool_calls.iter().filter(|call| {
            let own = call.span_id.and_then(|id| self.nodes[self.find(id)?].tool_call);
            !own.is_some_and(|own| std::ptr::eq(own, *call))
        })
    }

    /// Model calls that no span stands for.
    pub(super) fn logged_llm_calls(&self) -> impl Iterator<Item = &'a LlmCall> {
        self.trace.counted_llm_calls.iter().filter(|call| {
            let own = call.span_id.and_then(|id| self.nodes[self.find(id)?].llm_call);
            !own.is_some_and(|own| std::ptr::eq(own, *call))
        })
    }

    /// A call that a log record reports has the id of the span around it, but not that span's times.
    fn attach_calls(&mut self) {
        let is_own = |span: &SpanRow, start: Option<Timestamp>, duration_ms: Option<f64>| {
            start == span.start_time || (duration_ms.is_some() && duration_ms == span.duration_ms)
        };
        for call in &self.trace.counted_llm_calls {
            let Some(index) = call.span_id.and_then(|id| self.find(id)) else { continue };
            let node = &mut self.nodes[index];
            node.totals.add(&Totals::of_call(call));
            if node.llm_call.is_none() && is_own(node.span, call.start_time, call.duration_ms) {
                node.llm_call = Some(call);
                node.is_error |= call.is_error;
            }
        }
        for call in &self.trace.counted_tool_calls {
            let Some(index) = call.span_id.and_then(|id| self.find(id)) else { continue };
            let node = &mut self.nodes[index];
            node.totals.tool_calls += 1;
            if node.tool_call.is_none() && is_own(node.span, call.start_time, call.duration_ms) {
                node.tool_call = Some(call);
                node.is_error |= call.is_error;
            }
        }
    }
}

fn arrange(trace: &Trace) -> Vec<Node<'_>> {
    let spans = &trace.spans;
    let indexes: HashMap<SpanId, usize> = spans.iter().map(|span| span.span_id).zip(0..).collect();
    let parent_of = |index: usize| indexes.get(&spans[index].parent_span_id?).copied();
    // A parent in another process is absent too, but is not a gap. Only the analysis saw the flag that tells
    // the two apart.
    let lost = trace.gaps.iter().filter(|gap| gap.reason == IncompleteReason::MissingParent);
    let lost: HashSet<SpanId> = lost.filter_map(|gap| gap.span_id).collect();
    let mut children = vec![Vec::new(); spans.len()];
    let mut tops = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        match (parent_of(index), span.parent_span_id) {
            (Some(parent), _) => children[parent].push(index),
            (None, Some(absent)) if lost.contains(&absent) => tops.push((index, Link::Orphan(absent))),
            (None, _) => tops.push((index, Link::Root)),
        }
    }
    let mut tops = super::group_by(tops, |(_, link)| *link).into_iter().flatten();

    let start = spans.iter().filter_map(|span| span.start_time).min();
    let mut nodes: Vec<Node<'_>> = Vec::with_capacity(spans.len());
    let (mut is_placed, mut is_climbed) = (vec![false; spans.len()], vec![false; spans.len()]);
    let (mut stack, mut candidates) = (Vec::new(), 0..spans.len());
    loop {
        // A span that no root or orphan leads to lies beneath a cycle, so climbing its parents must enter that
        // cycle.
        let on_cycle = || {
            let mut index = candidates.find(|index| !is_placed[*index])?;
            while !std::mem::replace(&mut is_climbed[index], true) {
                index = parent_of(index).unwrap_or(index);
            }
            Some((index, Link::Cycle))
        };
        let Some((index, link)) = stack.pop().or_else(|| tops.next()).or_else(on_cycle) else { return nodes };
        if std::mem::replace(&mut is_placed[index], true) {
            continue;
        }
        let (span, node_index) = (&spans[index], nodes.len());
        stack.extend(children[index].iter().rev().map(|child| (*child, Link::Under(node_index))));
        let micros = span.start_time.zip(start).and_then(|(own, first)| (own - first).num_microseconds());
        nodes.push(Node {
            span,
            link,
            depth: if let Link::Under(parent) = link { nodes[parent].depth + 1 } else { 0 },
            subtree_end: node_index + 1,
            offset_ms: micros.map(|micros| micros as f64 / 1000.0),
            self_ms: None,
            critical_ms: None,
            llm_call: None,
            tool_call: None,
            totals: Totals::default(),
            is_error: span.status == SpanStatus::Error,
            has_error_below: false,
        });
    }
}
