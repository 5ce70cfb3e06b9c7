//! The rows that sum up a unit: its trace, and its share of each run and conversation.

use std::{collections::BTreeMap, ops::Range};

use super::{
    Analysis,
    forest::{Forest, Ids, Link, Node},
    reader::Kind,
};
use crate::{
    rows::{ConversationShare, Gap, IncompleteReason, LlmCall, RunShare, RunStatus, Share, Totals, TraceRow},
    time,
};

/// What each counted row adds to the totals, with the node and the ids that it goes under.
pub(super) struct Ledger<'a> {
    entries: Vec<(usize, Ids<'a>, Totals)>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(forest: &Forest) -> Self {
        Self { entries: Vec::with_capacity(forest.nodes.len()) }
    }

    pub(super) fn add_call(&mut self, node: usize, ids: Ids<'a>, call: &LlmCall) {
        self.entries.push((node, ids, Totals::of_call(call)));
    }

    pub(super) fn add_tool_call(&mut self, node: usize, ids: Ids<'a>) {
        self.entries.push((node, ids, Totals { tool_calls: 1, ..Totals::default() }));
    }
}

/// Some of a unit's nodes, summed.
#[derive(Default)]
struct Tally<'a> {
    service_name: Option<&'a str>,
    user_id: Option<&'a str>,
    spans: Period,
    logs: Period,
    /// Of records whose clock was not set or not read in nanoseconds. They count only when alone.
    implausible: Period,
    span_count: i64,
    error_count: i64,
    totals: Totals,
}

/// The first and the last time.
type Period = Option<(u64, u64)>;

/// From 1973 to 2191.
const PLAUSIBLE_NANOS: Range<u64> = 100_000_000_000_000_000..7_000_000_000_000_000_000;

fn widen(range: Period, other: Period) -> Period {
    range.zip(other).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).or(range).or(other)
}

impl<'a> Tally<'a> {
    fn add(&mut self, node: &Node<'a>) {
        let record = node.record;
        self.service_name = self.service_name.or(record.sender.service_name.as_deref());
        self.user_id = self.user_id.or(node.ids.user);
        let end = Some(record.last()).filter(|end| *end < PLAUSIBLE_NANOS.end).unwrap_or(record.start);
        let period = match (PLAUSIBLE_NANOS.contains(&record.start), record.is_span()) {
            (true, true) => &mut self.spans,
            (true, false) => &mut self.logs,
            (false, _) => &mut self.implausible,
        };
        *period = widen(*period, (record.start != 0).then_some((record.start, end)));
        if let Some(span) = &record.span {
            self.span_count += 1;
            self.error_count += i64::from(span.has_error_status);
        }
    }

    fn into_share(self, first: &Node, incomplete_reasons: &[IncompleteReason]) -> Share {
        let (start, end) = widen(self.spans, self.logs).or(self.implausible).unwrap_or_default();
        Share {
            trace_id: first.record.trace_id(),
            service_name: self.service_name.map(Into::into),
            user_id: self.user_id.map(Into::into),
            first_time: time::from_nanos(start),
            last_time: time::from_nanos(end),
            span_count: self.span_count,
            error_count: self.error_count,
            totals: self.totals,
            incomplete_reasons: incomplete_reasons.to_vec(),
        }
    }
}

pub(super) fn write(forest: &Forest, mut ledger: Ledger, gaps: &[Gap], analysis: &mut Analysis) {
    ledger.entries.sort_unstable_by_key(|(node, _, totals)| (*node, totals.tool_calls));
    let mut entries = ledger.entries.as_slice();
    for unit in &forest.units {
        let own =
            entries.split_off(..entries.partition_point(|(node, ..)| *node < unit.end)).unwrap_or_default();
        write_unit(forest, unit.clone(), own, gaps, analysis);
    }
}

fn write_unit(
    forest: &Forest,
    unit: Range<usize>,
    entries: &[(usize, Ids, Totals)],
    gaps: &[Gap],
    analysis: &mut Analysis,
) {
    let nodes = &forest.nodes[unit.clone()];
    let (first, trace_id) = (&nodes[0], nodes[0].record.trace_id());
    let gaps = gaps[gaps.partition_point(|gap| Some(gap.trace_id) < trace_id)..].iter();
    let mut reasons: Vec<_> =
        gaps.take_while(|gap| Some(gap.trace_id) == trace_id).map(|gap| gap.reason).collect();
    reasons.dedup();
    if trace_id.is_some() && !first.record.is_span() {
        reasons = vec![IncompleteReason::NoRoot];
    }
    if !first.record.is_span()
        && nodes.iter().any(|node| node.record.has_dropped_data || node.facts.has_cut_content)
    {
        reasons.push(IncompleteReason::DroppedData);
    }

    let mut whole = Tally::default();
    let mut conversations: BTreeMap<&str, Tally> = BTreeMap::new();
    let mut runs: BTreeMap<&str, (Tally, Run)> = BTreeMap::new();
    for node in nodes {
        whole.add(node);
        if let Some(id) = node.ids.conversation {
            conversations.entry(id).or_default().add(node);
        }
        if let Some(id) = node.ids.run {
            let (tally, run) = runs.entry(id).or_default();
            tally.add(node);
            run.add(forest, node);
        }
    }
    for (_, ids, totals) in entries {
        whole.totals.add(totals);
        if let Some(id) = ids.conversation {
            conversations.entry(id).or_default().totals.add(totals);
        }
        if let Some(id) = ids.run {
            runs.entry(id).or_default().0.totals.add(totals);
        }
    }

    analysis.conversations.extend(conversations.into_iter().map(|(id, tally)| ConversationShare {
        conversation_id: id.to_owned(),
        share: tally.into_share(first, &reasons),
    }));
    analysis.runs.extend(runs.into_iter().map(|(id, (tally, run))| RunShare {
        run_id: id.to_owned(),
        parent_run_id: run.stated_parent.or(run.enclosing_run).map(Into::into),
        conversation_id: run.conversation_id.map(Into::into),
        status: run.status.map(|(_, status)| status),
        share: tally.into_share(first, &reasons),
    }));
    let Some(trace_id) = trace_id.filter(|_| first.record.is_span()) else { return };
    let root = nodes.iter().find(|node| node.link == Link::Root).map(|node| node.record);
    let ids = forest.unit_ids(unit);
    let (start, end) = whole.spans.or(whole.implausible).unwrap_or_default();
    let has_duration = nodes.iter().any(|node| node.record.is_span() && node.record.duration_ms().is_some());
    analysis.traces.push(TraceRow {
        trace_id,
        root_name: root
            .and_then(|root| Some(root.span.as_ref()?.name.clone()))
            .filter(|name| !name.is_empty()),
        service_name: root
            .and_then(|root| root.sender.service_name.as_deref())
            .or(whole.service_name)
            .map(Into::into),
        start_time: time::from_nanos(start),
        duration_ms: time::duration_ms(start, end).filter(|_| has_duration),
        span_count: whole.span_count,
        error_count: whole.error_count,
        totals: whole.totals,
        conversation_id: ids.conversation.map(Into::into),
        run_id: ids.run.map(Into::into),
        user_id: ids.user.map(Into::into),
        has_attachment: nodes.iter().any(|node| node.facts.has_attachment),
        history_complete: reasons.is_empty(),
        incomplete_reasons: reasons,
    });
}

#[derive(Default)]
struct Run<'a> {
    stated_parent: Option<&'a str>,
    enclosing_run: Option<&'a str>,
    conversation_id: Option<&'a str>,
    /// With the weight and the time of the evidence for it.
    status: Option<((Evidence, u64), RunStatus)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// Spans end before their parents, so the run's own span is probably still open.
    MissingParent,
    PlainSpan,
    InnerAgent,
    OuterAgent,
    Stated,
}

impl<'a> Run<'a> {
    fn add(&mut self, forest: &Forest<'a>, node: &Node<'a>) {
        let (record, facts) = (node.record, node.facts);
        let outer_run = node.parent().and_then(|parent| forest[parent].ids.run);
        let opens_run = outer_run != node.ids.run;
        let is_other_run = |id: &&str| Some(*id) != node.ids.run;
        let stated = facts.parent_run_id.as_deref().or(record.sender.ids.parent_run_id.as_deref());
        self.stated_parent = self.stated_parent.or(stated.filter(is_other_run));
        self.enclosing_run = self.enclosing_run.or(outer_run.filter(|_| opens_run && facts.is(Kind::Agent)));
        self.conversation_id = self.conversation_id.or(node.ids.conversation);

        let (evidence, status) = match (facts.run_status, facts.kind) {
            _ if !record.is_span() => return,
            // Set when the run began, it is outdated once the run's span has ended.
            (Some(stated), _) if stated != RunStatus::Running => (Evidence::Stated, stated),
            (_, Some(Kind::Agent)) if opens_run => (Evidence::OuterAgent, outcome(node)),
            (_, Some(Kind::Agent)) if !node.is_under_agent => (Evidence::InnerAgent, outcome(node)),
            (Some(running), _) => (Evidence::PlainSpan, running),
            _ if node.link == Link::Missing => (Evidence::MissingParent, RunStatus::Running),
            // A span of no kind that has a call or a tool right beneath it stands for the run.
            (_, Some(Kind::Model | Kind::Tool))
                if let Some(parent) = node.parent().map(|parent| &forest[parent])
                    && !opens_run
                    && parent.link == Link::Root
                    && parent.facts.kind.is_none() =>
            {
                (Evidence::PlainSpan, outcome(parent))
            }
            _ => return,
        };
        self.status = self.status.max(Some(((evidence, record.last()), status)));
    }
}

fn outcome(span: &Node) -> RunStatus {
    match (span.record.end, span.facts.failed) {
        (_, true) => RunStatus::Failed,
        (0, false) => RunStatus::Running,
        (_, false) => RunStatus::Succeeded,
    }
}
