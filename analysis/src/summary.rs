//! The rows that sum up a unit: its trace, and its share of each run and conversation.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashSet;
use spanbook_schema::{
    rows::{ConversationShare, Gap, IncompleteReason, LlmCall, RunShare, Share, Totals, TraceRow},
    time,
};

use super::{
    Analysis,
    clusters::LOG_LAG_NANOS,
    evaluations,
    forest::{Forest, Ids, Link, Node},
    runs::Run,
};

/// What each counted row adds to the totals, with the node and the ids that it goes under.
pub(super) struct Ledger<'a> {
    entries: Vec<(usize, Ids<'a>, Totals)>,
    /// The nodes of the model calls and tool calls that failed.
    failed: HashSet<usize>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(forest: &Forest) -> Self {
        Self { entries: Vec::with_capacity(forest.nodes.len()), failed: HashSet::default() }
    }

    pub(super) fn add_call(&mut self, node: usize, ids: Ids<'a>, call: &LlmCall) {
        self.entries.push((node, ids, Totals::of_call(call)));
        self.failed.extend(call.is_error.then_some(node));
    }

    pub(super) fn add_tool_call(&mut self, node: usize, ids: Ids<'a>, is_error: bool) {
        self.entries.push((node, ids, Totals { tool_calls: 1, ..Totals::default() }));
        self.failed.extend(is_error.then_some(node));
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
    /// Of evaluators' spans. They count only for a trace that has no others.
    evaluators: Period,
    span_count: i64,
    error_count: i64,
    totals: Totals,
}

/// The first and the last time.
type Period = Option<(u64, u64)>;

/// From 1973 to 2191.
pub(super) const PLAUSIBLE_NANOS: Range<u64> = 100_000_000_000_000_000..7_000_000_000_000_000_000;

fn widen(range: Period, other: Period) -> Period {
    range.zip(other).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).or(range).or(other)
}

impl<'a> Tally<'a> {
    fn add(&mut self, node: &Node<'a>, is_evaluating: bool) {
        let record = node.record;
        if !is_evaluating {
            self.service_name = self.service_name.or(record.sender.service_name.as_deref());
            self.user_id = self.user_id.or(node.ids.user);
        }
        let end = Some(record.last()).filter(|end| *end < PLAUSIBLE_NANOS.end).unwrap_or(record.start);
        let period = match (PLAUSIBLE_NANOS.contains(&record.start), record.is_span()) {
            _ if is_evaluating => &mut self.evaluators,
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
    let is_evaluating = evaluations::evaluating(forest);
    for unit in &forest.units {
        let own =
            entries.split_off(..entries.partition_point(|(node, ..)| *node < unit.end)).unwrap_or_default();
        write_unit(forest, unit.clone(), own, &ledger.failed, gaps, &is_evaluating, analysis);
    }
}

fn write_unit(
    forest: &Forest,
    unit: Range<usize>,
    entries: &[(usize, Ids, Totals)],
    failed: &HashSet<usize>,
    gaps: &[Gap],
    is_evaluating: &[bool],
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
    for (node, &is_evaluating) in nodes.iter().zip(&is_evaluating[unit.clone()]) {
        if !node.record.is_span() && (is_evaluating || is_late_remark(forest, node)) {
            continue;
        }
        whole.add(node, is_evaluating);
        if let Some(id) = node.ids.conversation {
            conversations.entry(id).or_default().add(node, is_evaluating);
        }
        if let Some(id) = node.ids.run {
            let (tally, run) = runs.entry(id).or_default();
            tally.add(node, is_evaluating);
            if !is_evaluating {
                run.add(forest, node);
            }
        }
    }
    for (node, ids, totals) in entries {
        whole.totals.add(totals);
        // A call that only log records report has no span whose status would count its failure.
        let is_logged_failure = !forest[*node].record.is_span() && failed.contains(node);
        let conversation = ids.conversation.map(|id| conversations.entry(id).or_default());
        let run = ids.run.map(|id| &mut runs.entry(id).or_default().0);
        for tally in conversation.into_iter().chain(run) {
            tally.totals.add(totals);
            tally.error_count += i64::from(is_logged_failure);
        }
    }

    analysis.conversations.extend(conversations.into_iter().map(|(id, tally)| ConversationShare {
        conversation_id: id.to_owned(),
        share: tally.into_share(first, &reasons),
    }));
    analysis.runs.extend(runs.into_iter().map(|(id, (tally, run))| RunShare {
        run_id: id.to_owned(),
        parent_run_id: run.parent_id().map(Into::into),
        conversation_id: run.conversation_id.map(Into::into),
        status: run.status(),
        share: tally.into_share(first, &reasons),
    }));
    let Some(trace_id) = trace_id.filter(|_| first.record.is_span()) else { return };
    let root = nodes.iter().find(|node| node.link == Link::Root).map(|node| node.record);
    let ids = forest.unit_ids(unit);
    let (start, end) = whole.spans.or(whole.implausible).or(whole.evaluators).unwrap_or_default();
    let has_duration = nodes.iter().any(|node| node.record.is_span() && node.record.duration_ms().is_some());
    analysis.traces.push(TraceRow {
        trace_id,
        root_name: root
            .and_then(|root| Some(root.span.as_ref()?.name.clone()))
            .filter(|name| !name.is_empty()),
        service_name: root
            .and_then(|root| root.sender.service_name.as_deref())
            .or(whole.service_name)
            .or(first.record.sender.service_name.as_deref())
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

/// A log record that reports no work, such as a user's feedback, and names a span that was long over by then.
fn is_late_remark(forest: &Forest, log: &Node) -> bool {
    let is_over = |span: usize| {
        let end = forest[span].record.end;
        PLAUSIBLE_NANOS.contains(&end) && end + LOG_LAG_NANOS < log.record.start
    };
    !log.record.is_agent_work() && !log.facts.usage.has_tokens() && log.parent().is_some_and(is_over)
}
