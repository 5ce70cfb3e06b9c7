//! Gives each call its messages once, from whichever of its records has them, and keeps what was said
//! outside any call.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use spanbook_schema::{
    rows::{Direction, MessageList},
    time,
};

use super::{
    Analysis,
    calls::Call,
    clusters::coincide,
    content::{Messages, Parsed},
    facts::Kind,
    forest::{Forest, Ids, Node},
    id_hash::IdHash,
};

/// How far the log record of a request may lie from the start of its call.
const MAX_REQUEST_SKEW_NANOS: u64 = 1_000_000_000;

/// The messages of each call, by [`Direction`].
pub(super) type Transcripts = Vec<[Messages; 3]>;

pub(super) fn write(forest: &Forest, calls: &[Call], analysis: &mut Analysis) -> Transcripts {
    if !forest.nodes.iter().any(|node| node.facts.has_messages()) {
        return Vec::new();
    }
    let owners = owners(forest, calls);
    let mut transcripts = Transcripts::with_capacity(calls.len());
    for call in calls {
        transcripts.push(std::array::from_fn(|direction| {
            let lists = call.iter().map(|report| &forest[*report].facts.messages[direction]);
            // Of two copies, one may have been cut or emptied.
            let size = |list: &&Messages| list.iter().filter(|parsed| !parsed.is_empty()).count();
            lists.rev().max_by_key(size).cloned().unwrap_or_default()
        }));
    }
    let mut loose = Loose::default();
    let mut sources: Vec<[Option<Kind>; 3]> = vec![[None; 3]; calls.len()];
    // A span is a fragment only of a call within it.
    let fragments = forest.nodes.iter().zip(&owners).filter(|(node, _)| is_fragment(node));
    for (node, owner) in fragments.filter(|(node, owner)| owner.is_some() || !node.record.is_span()) {
        for (direction, messages) in
            node.facts.messages.iter().enumerate().filter(|(_, list)| !list.is_empty())
        {
            let Some(call) = *owner else {
                loose.add(node, Direction::ALL[direction], messages);
                continue;
            };
            let (list, source) = (&mut transcripts[call][direction], &mut sources[call][direction]);
            if list.is_empty() || (*source == Some(Kind::Message) && node.facts.is(Kind::Message)) {
                *source = node.facts.kind;
                list.extend_from_slice(messages);
            }
        }
    }

    transcripts.iter_mut().for_each(drop_repeated_instructions);
    let ids_of = |call: &Call| call.iter().fold(Ids::default(), |ids, report| ids.or(forest[*report].ids));
    for (call, transcript) in calls.iter().zip(&transcripts) {
        for (direction, messages) in
            Direction::ALL.iter().zip(transcript).filter(|(_, list)| !list.is_empty())
        {
            analysis.messages.push(list(&forest[call[0]], ids_of(call), *direction, messages));
        }
    }
    let agents =
        forest.nodes.iter().zip(&owners).filter(|(node, owner)| owner.is_none() && !is_fragment(node));
    let mut agents = agents.map(|(node, _)| node).filter(|node| node.facts.has_messages()).peekable();
    if agents.peek().is_some() {
        let runs: Vec<_> = calls.iter().map(|call| ids_of(call).run).collect();
        add_uncarried(agents, &transcripts, &runs, &mut loose);
    }
    for (node, direction, messages) in &loose.lists {
        let mut row = list(node, node.ids, *direction, messages);
        // An agent's span starts before its calls, but its answer comes after them.
        if *direction == Direction::Output && node.record.is_span() {
            row.time = time::from_nanos(node.record.last_time()).or(row.time);
        }
        analysis.messages.push(row);
    }
    transcripts
}

/// The instructions may be given apart and also open the input.
fn drop_repeated_instructions(transcript: &mut [Messages; 3]) {
    let (instructions, input) =
        (&transcript[Direction::System as usize], &transcript[Direction::Input as usize]);
    let prints = instructions.iter().flat_map(|parsed| &parsed.fingerprints);
    let is_repeat = |first: &Arc<Parsed>| {
        first.message.role.as_deref() == Some("system")
            && !first.fingerprints.is_empty()
            && prints.eq(&first.fingerprints)
    };
    if input.first().is_some_and(is_repeat) {
        transcript[Direction::Input as usize].remove(0);
    }
}

fn is_fragment(node: &Node) -> bool {
    node.facts.is(Kind::Message) || node.facts.is(Kind::Request)
}

/// For each node, the call that it reports, or whose request or message it holds.
fn owners(forest: &Forest, calls: &[Call]) -> Vec<Option<usize>> {
    let mut owners = vec![None; forest.nodes.len()];
    let reports = || {
        calls.iter().enumerate().flat_map(|(call, reports)| reports.iter().map(move |report| (call, *report)))
    };
    reports().for_each(|(call, report)| owners[report] = Some(call));
    if !forest.nodes.iter().any(is_fragment) {
        return owners;
    }
    for (call, report) in reports() {
        if let Some(parent) = forest[report].parent().filter(|parent| is_fragment(&forest[*parent])) {
            owners[parent] = Some(call);
        }
    }
    let mut by_start: Vec<_> =
        reports().map(|(call, report)| (forest[report].record.start, call, report)).collect();
    by_start.sort_unstable();
    let logs = forest.nodes.iter().enumerate().filter(|(_, node)| !node.record.is_span());
    for (index, node) in logs.filter(|(_, node)| is_fragment(node)) {
        let after = by_start.partition_point(|(start, ..)| *start <= node.record.start);
        let nearby = by_start[after.saturating_sub(32)..by_start.len().min(after + 8)].iter();
        let distance = |report: usize| forest[report].record.start.abs_diff(node.record.start);
        let belongs = |report: usize| match node.facts.request_id {
            Some(id) => {
                forest[report].facts.request_id == Some(id) && coincide(forest[report].record, node.record)
            }
            None => node.facts.is(Kind::Request) && distance(report) <= MAX_REQUEST_SKEW_NANOS,
        };
        let nearby = nearby.filter(|(.., report)| forest[*report].is_beside(node) && belongs(*report));
        let nearest = || nearby.min_by_key(|(.., report)| distance(*report)).map(|(_, call, _)| *call);
        owners[index] = node.parent().and_then(|span| owners[span]).or_else(nearest);
    }
    owners
}

/// Messages of no call. Those of one span and direction form one list.
#[derive(Default)]
struct Loose<'f> {
    lists: Vec<(&'f Node<'f>, Direction, Messages)>,
    by_span: HashMap<(spanbook_otlp::TraceId, spanbook_otlp::SpanId, Direction), usize>,
}

impl<'f> Loose<'f> {
    fn add(&mut self, node: &'f Node<'f>, direction: Direction, messages: &[Arc<Parsed>]) {
        let next = self.lists.len();
        let span = node.record.trace_id().zip(node.record.span_id);
        let index =
            span.map_or(next, |(trace, span)| *self.by_span.entry((trace, span, direction)).or_insert(next));
        if index == next {
            self.lists.push((node, direction, Vec::new()));
        }
        self.lists[index].2.extend_from_slice(messages);
    }
}

/// Adds the questions and answers of agents that neither a call nor an enclosing agent of their run carries.
fn add_uncarried<'f>(
    agents: impl Iterator<Item = &'f Node<'f>>,
    transcripts: &Transcripts,
    runs_of_calls: &[Option<&'f str>],
    loose: &mut Loose<'f>,
) {
    let is_answer = |direction: Direction| direction == Direction::Output;
    let mut carried: HashSet<(bool, IdHash)> = HashSet::new();
    let mut carried_in_run = HashSet::new();
    let of_calls = transcripts.iter().zip(runs_of_calls).flat_map(|(lists, run)| {
        Direction::ALL.iter().zip(lists).map(|(direction, list)| (*run, direction, list))
    });
    let of_no_call = loose.lists.iter().map(|(node, direction, list)| (node.ids.run, direction, list));
    for (run, direction, messages) in of_calls.chain(of_no_call) {
        for print in messages.iter().flat_map(|parsed| &parsed.fingerprints) {
            carried.insert((is_answer(*direction), *print));
            carried_in_run.insert((run, (is_answer(*direction), *print)));
        }
    }
    let is_carried = |run: Option<&'f str>, key| match run {
        Some(_) => carried_in_run.contains(&(run, key)) || carried_in_run.contains(&(None, key)),
        None => carried.contains(&key),
    };
    let has_call_with =
        [0, 1, 2].map(|direction| transcripts.iter().any(|lists| !lists[direction].is_empty()));
    let mut said_by: HashMap<(bool, IdHash), &Node> = HashMap::new();
    for node in agents {
        for (&direction, messages) in Direction::ALL.iter().zip(&node.facts.messages) {
            // What a mere step takes and returns is more often its state than something said.
            if !node.facts.is(Kind::Agent) && has_call_with[direction as usize] {
                continue;
            }
            let key = |print: &IdHash| (is_answer(direction), *print);
            let is_new = |print: &IdHash| {
                let is_enclosed = |other: &&Node| {
                    other.is_beside(node)
                        && other.record.contains(node.record)
                        && other.ids.run == node.ids.run
                };
                !is_carried(node.ids.run, key(print)) && !said_by.get(&key(print)).is_some_and(is_enclosed)
            };
            // An agent's output may be its whole history.
            let fits = |parsed: &Parsed| {
                !is_answer(direction) || parsed.message.role.as_deref() == Some("assistant")
            };
            let is_kept = |parsed: &&Arc<Parsed>| {
                fits(parsed)
                    && (parsed.fingerprints.iter().any(is_new)
                        || (parsed.fingerprints.is_empty() && carried.is_empty()))
            };
            let kept: Messages = messages.iter().filter(is_kept).cloned().collect();
            if !kept.is_empty() {
                said_by.extend(
                    kept.iter().flat_map(|parsed| &parsed.fingerprints).map(|print| (key(print), node)),
                );
                loose.add(node, direction, &kept);
            }
        }
    }
}

fn list(node: &Node, ids: Ids, direction: Direction, messages: &Messages) -> MessageList {
    MessageList {
        trace_id: node.record.trace_id(),
        span_id: node.record.span_id,
        conversation_id: ids.conversation.map(Into::into),
        run_id: ids.run.map(Into::into),
        time: node.record.start_time(),
        direction,
        messages: messages.iter().map(|parsed| Arc::clone(&parsed.message)).collect(),
    }
}
