//! The records of a group as trees, in which a log record is a leaf under its span. Nothing here or in
//! its users recurses: [`Forest::top_down`], or its reverse, gives the order for a walk.

use std::ops::{Index, Range};

use foldhash::{HashMap, HashMapExt};

use super::{
    Observation,
    facts::{Facts, Kind},
    observation::Parent,
};

pub(super) struct Forest<'a> {
    pub nodes: Vec<Node<'a>>,
    /// The nodes of each trace key: its spans by start, then its log records by time.
    pub key_ranges: Vec<Range<usize>>,
    /// Every node, after its parent.
    pub top_down: Vec<usize>,
}

pub(super) struct Node<'a> {
    pub record: &'a Observation,
    pub facts: &'a Facts,
    pub link: Link,
    /// The way up ends at no root, so the node may belong under any span.
    pub is_adrift: bool,
    pub is_under_agent: bool,
    pub ids: Ids<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Root,
    Under(usize),
    /// A span whose parent was not received, or a log record with no span here.
    Missing,
    InCycle,
}

/// A node's own ids, else the nearest ancestor's, else the trace's.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ids<'a> {
    pub conversation: Option<&'a str>,
    pub user: Option<&'a str>,
    pub run: Option<&'a str>,
    pub agent: Option<&'a str>,
}

impl<'a> Ids<'a> {
    fn of(facts: &'a Facts) -> Self {
        Self {
            conversation: facts.conversation_id.as_deref(),
            user: facts.user_id.as_deref(),
            run: facts.run_id.as_deref(),
            agent: facts.agent_name.as_deref(),
        }
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self {
            conversation: self.conversation.or(other.conversation),
            user: self.user.or(other.user),
            run: self.run.or(other.run),
            agent: self.agent.or(other.agent),
        }
    }
}

impl Node<'_> {
    pub(super) fn parent(&self) -> Option<usize> {
        match self.link {
            Link::Under(parent) => Some(parent),
            _ => None,
        }
    }

    /// Whether both are in one trace, or one is a log record of the other's conversation.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        let is_untraced = self.record.trace_id().is_none() || other.record.trace_id().is_none();
        self.record.trace_key == other.record.trace_key
            || (is_untraced
                && self.ids.conversation.is_some()
                && self.ids.conversation == other.ids.conversation)
    }
}

impl<'a> Index<usize> for Forest<'a> {
    type Output = Node<'a>;

    fn index(&self, index: usize) -> &Node<'a> {
        &self.nodes[index]
    }
}

impl<'a> Forest<'a> {
    pub(super) fn new(group: &[&'a Observation]) -> Self {
        let (nodes, top_down) = (Vec::with_capacity(group.len()), Vec::with_capacity(group.len()));
        let mut forest = Self { nodes, key_ranges: Vec::new(), top_down };
        for records in group.chunk_by(|a, b| a.trace_key == b.trace_key) {
            forest.add_trace(records);
        }
        forest.sort_top_down();
        forest.inherit();
        forest
    }

    pub(super) fn bottom_up(&self) -> impl Iterator<Item = usize> {
        self.top_down.iter().rev().copied()
    }

    /// The ids of a whole trace: those of its root, or else of the earliest record that has them.
    pub(super) fn ids_of_trace(&self, range: Range<usize>) -> Ids<'a> {
        let nodes = &self.nodes[range];
        let roots = nodes.iter().filter(|node| node.link == Link::Root);
        roots.chain(nodes).fold(Ids::default(), |ids, node| ids.or(node.ids))
    }

    fn add_trace(&mut self, records: &[&'a Observation]) {
        let first = self.nodes.len();
        let mut spans = HashMap::with_capacity(records.len());
        spans.extend(
            records
                .iter()
                .zip(first..)
                .filter(|(record, _)| record.is_span())
                .map(|(record, index)| (record.span_id, index)),
        );
        let under = |id| spans.get(&id).copied().map(Link::Under);
        for record in records {
            let link = match record.span.as_ref().map(|span| span.parent) {
                Some(Parent::None) => Link::Root,
                Some(Parent::Local(id)) => under(Some(id)).unwrap_or(Link::Missing),
                Some(Parent::Remote(id)) => under(Some(id)).unwrap_or(Link::Root),
                Some(Parent::Malformed) => Link::Missing,
                None => under(record.span_id).unwrap_or(Link::Missing),
            };
            let (facts, is_adrift) = (&record.facts, link == Link::Missing);
            self.nodes.push(Node {
                record,
                facts,
                link,
                is_adrift,
                is_under_agent: false,
                ids: Ids::of(facts),
            });
        }
        self.key_ranges.push(first..self.nodes.len());
    }

    /// Climbs from each node to one that is already placed. Meeting its own path, it has found a cycle.
    fn sort_top_down(&mut self) {
        let mut climbed_from = vec![usize::MAX; self.nodes.len()];
        for start in 0..self.nodes.len() {
            let placed = self.top_down.len();
            let mut next = Some(start);
            while let Some(index) = next.filter(|index| climbed_from[*index] == usize::MAX) {
                climbed_from[index] = start;
                self.top_down.push(index);
                next = self.nodes[index].parent();
            }
            let path = &mut self.top_down[placed..];
            if let Some(again) = next.filter(|index| climbed_from[*index] == start) {
                for index in path.iter().skip_while(|index| **index != again) {
                    self.nodes[*index].link = Link::InCycle;
                }
            }
            path.reverse();
        }
    }

    fn inherit(&mut self) {
        for &index in &self.top_down {
            if let Some(parent) = self.nodes[index].parent() {
                let Node { ids, is_adrift, is_under_agent, facts, .. } = self.nodes[parent];
                let node = &mut self.nodes[index];
                node.ids = node.ids.or(ids);
                node.is_adrift = is_adrift;
                node.is_under_agent = is_under_agent || facts.is(Kind::Agent);
            }
        }
        for node in &mut self.nodes {
            node.ids = node.ids.or(Ids::of(&node.record.sender.ids));
        }
        for range in &self.key_ranges {
            let shared = Ids { agent: None, ..self.ids_of_trace(range.clone()) };
            // A span above a run is no part of it, but one that lost its parent most likely is.
            let root = self.nodes[range.clone()].iter().find(|node| node.link == Link::Root);
            let is_only_run = |run: &&str| {
                self.nodes[range.clone()].iter().all(|node| node.ids.run.is_none_or(|own| own == *run))
            };
            let run = root.and_then(|root| root.ids.run).or_else(|| shared.run.filter(is_only_run));
            for node in &mut self.nodes[range.clone()] {
                node.ids = node.ids.or(Ids { run: run.filter(|_| node.is_adrift), ..shared });
            }
        }
    }
}
