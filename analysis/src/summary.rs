//! The rows that sum up the records of one trace key: the trace, and its share of each run and conversation.

use std::{collections::BTreeMap, ops::Range};

use spanbook_schema::{
    rows::{ConversationShare, Gap, IncompleteReason, RunShare, Share, Totals, TraceRow},
    time,
};

use super::{
    Analysis,
    counted::{CountedCall, CountedCalls},
    evaluations,
    forest::{Forest, ParentLink, RecordNode},
    observation::{LOG_LAG_NANOS, PLAUSIBLE_NANOS},
    runs::Run,
};

/// The sums over some records that have one trace key.
#[derive(Default)]
struct Tally<'a> {
    service_name: Option<&'a str>,
    user_id: Option<&'a str>,
    spans: Period,
    logs: Period,
    /// The period of the records whose times are implausible. It is used only if there are no other records.
    implausible: Period,
    /// The period of evaluators' spans. It is used only for a trace that has no other spans.
    evaluators: Period,
    span_count: i64,
    error_count: i64,
    totals: Totals,
}

/// The first and the last time, in Unix nanoseconds.
type Period = Option<(u64, u64)>;

fn widen(range: Period, other: Period) -> Period {
    range.zip(other).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).or(range).or(other)
}

impl<'a> Tally<'a> {
    fn add(&mut self, node: &RecordNode<'a>, is_evaluating: bool) {
        let record = node.record;
        if !is_evaluating {
            self.service_name = self.service_name.or(record.sender.service_name.as_deref());
            self.user_id = self.user_id.or(node.ids.user);
        }
        let end = Some(record.last_time()).filter(|end| *end < PLAUSIBLE_NANOS.end).unwrap_or(record.start);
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

    fn into_share(self, first: &RecordNode, incomplete_reasons: &[IncompleteReason]) -> Share {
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

pub(super) fn write(forest: &Forest, mut counted: CountedCalls, gaps: &[Gap], analysis: &mut Analysis) {
    // The order must be fixed, because a sum of floating-point costs depends on it.
    counted.calls.sort_unstable_by_key(|call| (call.node, call.totals.tool_calls));
    let is_evaluating = evaluations::evaluating_nodes(forest);
    for range in &forest.key_ranges {
        let nodes = &forest.nodes[range.clone()];
        let mut tallies = Tallies::default();
        for index in range.clone() {
            tallies.add_record(forest, &forest[index], is_evaluating[index]);
        }
        let first_call_from = |node: usize| counted.calls.partition_point(|call| call.node < node);
        for call in &counted.calls[first_call_from(range.start)..first_call_from(range.end)] {
            // A call that only log records report has no span whose status would count its failure.
            let is_logged_failure =
                !forest[call.node].record.is_span() && counted.failed_nodes.contains(&call.node);
            tallies.add_call(call, is_logged_failure);
        }

        let reasons = incomplete_reasons(nodes, gaps);
        for (id, tally) in tallies.conversations {
            let share = tally.into_share(&nodes[0], &reasons);
            analysis.conversations.push(ConversationShare { conversation_id: id.to_owned(), share });
        }
        for (id, (tally, run)) in tallies.runs {
            analysis.runs.push(RunShare {
                run_id: id.to_owned(),
                parent_run_id: run.parent_id().map(Into::into),
                conversation_id: run.conversation_id.map(Into::into),
                status: run.status(),
                share: tally.into_share(&nodes[0], &reasons),
            });
        }
        analysis.traces.extend(trace_row(forest, range.clone(), tallies.trace, reasons));
    }
}

/// The sums over the records of one trace key: over all of them, and for each conversation and each run.
#[derive(Default)]
struct Tallies<'a> {
    trace: Tally<'a>,
    conversations: BTreeMap<&'a str, Tally<'a>>,
    runs: BTreeMap<&'a str, (Tally<'a>, Run<'a>)>,
}

impl<'a> Tallies<'a> {
    fn add_record(&mut self, forest: &Forest<'a>, node: &RecordNode<'a>, is_evaluating: bool) {
        if !node.record.is_span() && (is_evaluating || is_late_remark(forest, node)) {
            return;
        }
        self.trace.add(node, is_evaluating);
        if let Some(id) = node.ids.conversation {
            self.conversations.entry(id).or_default().add(node, is_evaluating);
        }
        if let Some(id) = node.ids.run {
            let (tally, run) = self.runs.entry(id).or_default();
            tally.add(node, is_evaluating);
            if !is_evaluating {
                run.add(forest, node);
            }
        }
    }

    fn add_call(&mut self, call: &CountedCall<'a>, is_logged_failure: bool) {
        self.trace.totals.add(&call.totals);
        let conversation = call.ids.conversation.map(|id| self.conversations.entry(id).or_default());
        let run = call.ids.run.map(|id| &mut self.runs.entry(id).or_default().0);
        for tally in conversation.into_iter().chain(run) {
            tally.totals.add(&call.totals);
            tally.error_count += i64::from(is_logged_failure);
        }
    }
}

/// Why the history of `nodes`, which have one trace key, is incomplete. `gaps` are ordered by trace and reason.
fn incomplete_reasons(nodes: &[RecordNode], gaps: &[Gap]) -> Vec<IncompleteReason> {
    let trace_id = nodes[0].record.trace_id();
    // Spans come first, so this tells whether there is any.
    let has_spans = nodes[0].record.is_span();
    let mut reasons = Vec::new();
    if has_spans {
        let from_first = gaps[gaps.partition_point(|gap| Some(gap.trace_id) < trace_id)..].iter();
        reasons.extend(from_first.take_while(|gap| Some(gap.trace_id) == trace_id).map(|gap| gap.reason));
        reasons.dedup();
        return reasons;
    }
    if trace_id.is_some() {
        reasons.push(IncompleteReason::NoRoot);
    }
    if nodes.iter().any(|node| node.record.has_dropped_data || node.facts.has_cut_content) {
        reasons.push(IncompleteReason::DroppedData);
    }
    reasons
}

/// Returns `None` unless the nodes in `range` are a trace that has a span.
fn trace_row(
    forest: &Forest,
    range: Range<usize>,
    tally: Tally,
    incomplete_reasons: Vec<IncompleteReason>,
) -> Option<TraceRow> {
    let nodes = &forest.nodes[range.clone()];
    let first = nodes[0].record;
    let trace_id = first.trace_id().filter(|_| first.is_span())?;
    let root = nodes.iter().find(|node| node.link == ParentLink::Root).map(|node| node.record);
    let ids = forest.ids_of_trace(range);
    let (start, end) = tally.spans.or(tally.implausible).or(tally.evaluators).unwrap_or_default();
    let has_duration = nodes.iter().any(|node| node.record.is_span() && node.record.duration_ms().is_some());
    Some(TraceRow {
        trace_id,
        root_name: root
            .and_then(|root| Some(root.span.as_ref()?.name.clone()))
            .filter(|name| !name.is_empty()),
        service_name: root
            .and_then(|root| root.sender.service_name.as_deref())
            .or(tally.service_name)
            .or(first.sender.service_name.as_deref())
            .map(Into::into),
        start_time: time::from_nanos(start),
        duration_ms: time::duration_ms(start, end).filter(|_| has_duration),
        span_count: tally.span_count,
        error_count: tally.error_count,
        totals: tally.totals,
        conversation_id: ids.conversation.map(Into::into),
        run_id: ids.run.map(Into::into),
        user_id: ids.user.map(Into::into),
        has_attachment: nodes.iter().any(|node| node.facts.has_attachment),
        history_complete: incomplete_reasons.is_empty(),
        incomplete_reasons,
    })
}

/// Whether a log record reports no work, and names a span that was long over by then. A user's feedback is one.
fn is_late_remark(forest: &Forest, log: &RecordNode) -> bool {
    let is_over = |span: usize| {
        let end = forest[span].record.end;
        PLAUSIBLE_NANOS.contains(&end) && end + LOG_LAG_NANOS < log.record.start
    };
    !log.record.is_agent_work() && !log.facts.usage.has_tokens() && log.parent().is_some_and(is_over)
}
