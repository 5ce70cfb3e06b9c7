//! Decides which reports are of the same call: by nesting, by an id, or by their counts and times.

use foldhash::HashSet;

use crate::analysis::{
    clusters::{Clusters, LOG_LAG_NANOS, Match, coincide, differ},
    forest::{Forest, Node},
    reader::{Facts, Kind},
    usage::Usage,
};

/// Joins reports to the call whose span they lie in. Returns, in order, those that only wrap others.
pub(super) fn join_nested(forest: &Forest, reports: &[usize], clusters: &mut Clusters) -> Vec<usize> {
    let is_report = |index: usize| reports.binary_search(&index).is_ok();
    let mut enclosing = vec![None; forest.nodes.len()];
    for &index in &forest.top_down {
        enclosing[index] = forest[index].parent().and_then(|parent| match forest[parent].facts.kind {
            // A tool that runs while a reply is streamed makes calls of its own.
            Some(Kind::Tool | Kind::Agent) => None,
            _ if is_report(parent) => Some(parent),
            _ => enclosing[parent],
        });
    }
    let mut nested: Vec<(usize, usize)> =
        reports.iter().filter_map(|&inner| Some((enclosing[inner]?, inner))).collect();
    let mut wrappers = Vec::new();
    if nested.is_empty() {
        return wrappers;
    }
    nested.sort_unstable();

    // What each report stands for, once those inside it are known.
    let own = |(index, node): (usize, &Node)| Inner { index, usage: node.facts.usage, is_wrapper: false };
    let mut known: Vec<Inner> = forest.nodes.iter().enumerate().map(own).collect();
    for outer in forest.bottom_up() {
        let pairs = nested[nested.partition_point(|pair| pair.0 < outer)..].iter();
        let (spans, logs): (Vec<Inner>, Vec<Inner>) = pairs
            .take_while(|pair| pair.0 == outer)
            .map(|pair| known[pair.1])
            .partition(|inner| forest[inner.index].record.is_span());
        let sums_up_logs = spans.is_empty() && logs.len() > 1 && known[outer].usage.equals(&sum(&logs));
        match if sums_up_logs { Relation::Wraps } else { relation(forest, outer, &spans) } {
            Relation::Repeats(inner) if !inner.is_wrapper => {
                clusters.join(outer, inner.index, Match::Certain);
                known[outer].usage.merge(&inner.usage);
            }
            Relation::Repeats(_) | Relation::Wraps => {
                let usage = sum(if sums_up_logs { &logs } else { &spans });
                known[outer] = Inner { index: outer, usage, is_wrapper: true };
                wrappers.push(outer);
                continue;
            }
            Relation::Apart => {}
        }
        for log in logs.iter().filter(|log| repeats(forest, outer, log)) {
            let is_equal = forest[outer].facts.usage.equals(&log.usage);
            clusters.join(outer, log.index, if is_equal { Match::Certain } else { Match::Likely });
            known[outer].usage.merge(&log.usage);
        }
    }
    wrappers.sort_unstable();
    wrappers
}

#[derive(Clone, Copy)]
struct Inner {
    index: usize,
    usage: Usage,
    is_wrapper: bool,
}

enum Relation {
    Repeats(Inner),
    Wraps,
    /// A call of its own, such as a stream whose span was still current when the next call began.
    Apart,
}

fn relation(forest: &Forest, outer: usize, inner: &[Inner]) -> Relation {
    let (facts, sum) = (forest[outer].facts, sum(inner));
    let has_same_model = |inner: &Inner| same_model(facts, forest[inner.index].facts);
    let covers_sum = facts.usage.input >= sum.input && facts.usage.output >= sum.output;
    match inner {
        [only] if repeats(forest, outer, only) => Relation::Repeats(*only),
        [] | [_] => Relation::Apart,
        _ if facts.usage.equals(&sum) || inner.iter().any(|inner| facts.usage.equals(&inner.usage)) => {
            Relation::Wraps
        }
        _ if !inner.iter().any(has_same_model) => Relation::Apart,
        _ if !facts.usage.has_tokens() => Relation::Wraps,
        // Attempts without usage: the last one is the request that was billed.
        [.., last] if !sum.has_tokens() => Relation::Repeats(*last),
        _ if covers_sum => Relation::Wraps,
        _ => Relation::Apart,
    }
}

fn repeats(forest: &Forest, outer: usize, inner: &Inner) -> bool {
    // Two instrumentations may differ on the cache, and so on the input. One does not differ from itself.
    let has_two_voices = forest[outer].record.voice != forest[inner.index].record.voice;
    let (outer, facts) = (forest[outer].facts, forest[inner.index].facts);
    let (a, b) = (outer.usage, inner.usage);
    let shares_a_count = (a.input > Some(0) && a.input == b.input)
        || (has_two_voices && a.output > Some(0) && a.output == b.output);
    a.equals(&b)
        || match outer.response_id.zip(facts.response_id) {
            Some((a, b)) => a == b,
            None => same_model(outer, facts) && (shares_a_count || !a.contradicts(&b)),
        }
}

fn sum(inner: &[Inner]) -> Usage {
    // Far below the largest `i64`, so that later arithmetic cannot overflow.
    let add = |a: i64, b: i64| (a + b).min(1 << 60);
    let total =
        |count: fn(&Usage) -> Option<i64>| inner.iter().filter_map(|inner| count(&inner.usage)).reduce(add);
    Usage { input: total(|usage| usage.input), output: total(|usage| usage.output), ..Usage::default() }
}

/// Joins reports that are not nested: siblings, other branches, other traces and log records.
pub(super) fn join_apart(forest: &Forest, reports: &[usize], clusters: &mut Clusters) {
    let nodes = || reports.iter().map(|&index| (&forest[index], index));
    let by_id = |a: usize, b: usize| {
        let (a, b) = (&forest[a], &forest[b]);
        let are_spans = a.record.is_span() && b.record.is_span();
        let (x, y) = (a.facts.usage, b.facts.usage);
        // Scripted and cached models repeat their ids, but hardly their counts too.
        let counts_fit = !x.contradicts(&y)
            || (a.record.voice != b.record.voice && (x.input == y.input || x.output == y.output));
        let is_same = coincide(a.record, b.record) && are_related(a, b) && counts_fit;
        is_same.then_some(if are_spans { Match::Certain } else { Match::Likely })
    };
    clusters.join_by(nodes().filter_map(|(node, index)| Some((node.facts.response_id?, index))), by_id);
    clusters.join_by(nodes().filter_map(|(node, index)| Some((node.facts.request_id?, index))), by_id);
    if !clusters.has_many_voices {
        return;
    }
    clusters.join_by(nodes().filter_map(|(node, index)| Some((node.facts.stream_id?, index))), |a, b| {
        let (opening, end) = (&forest[a], &forest[b]);
        let are_halves = !opening.facts.is_only_the_end && end.facts.is_only_the_end;
        (are_halves && are_related(opening, end)).then_some(Match::Likely)
    });

    let by_likeness = |a: usize, b: usize| {
        let (a, b) = (&forest[a], &forest[b]);
        let times_fit = match a.record.is_span() && b.record.is_span() {
            true => a.record.contains(b.record) || b.record.contains(a.record),
            false => coincide(a.record, b.record),
        };
        let is_same_run = !differ(a.ids.run, b.ids.run);
        let (x, y) = (a.facts, b.facts);
        let are_spans = a.record.is_span() && b.record.is_span();
        let lack_counts = !x.usage.has_tokens() && !y.usage.has_tokens();
        let outcomes_fit =
            x.usage.equals(&y.usage) || (lack_counts && x.failed == y.failed && (x.failed || are_spans));
        (times_fit && outcomes_fit && is_same_run && are_related(a, b) && may_be_same(a.facts, b.facts))
            .then_some(Match::Likely)
    };
    // The other report's input may lack the cache, so each is filed under both readings.
    let inputs = |(node, index): (&Node, usize)| {
        let (input, cached) = (node.facts.usage.input.unwrap_or(0), node.facts.usage.cached());
        [Some((input, index)), (cached > 0).then_some((input - cached, index))].into_iter().flatten()
    };
    clusters.join_by(nodes().flat_map(inputs), by_likeness);
    join_counts_to_spans_without(forest, reports, clusters);
}

/// A span may leave the counts to a log record that does not name it, but is written as it ends.
fn join_counts_to_spans_without(forest: &Forest, reports: &[usize], clusters: &mut Clusters) {
    let has_tokens = |index: &usize| forest[*index].facts.usage.has_tokens();
    let logs = || reports.iter().copied().filter(|index| !forest[*index].record.is_span()).filter(has_tokens);
    if logs().next().is_none() {
        return;
    }
    let counted: HashSet<usize> =
        reports.iter().copied().filter(has_tokens).map(|it| clusters.set_of(it)).collect();
    let lacks_counts = |index: &usize| {
        forest[*index].record.is_span()
            && !forest[*index].facts.failed
            && !counted.contains(&clusters.set_of(*index))
    };
    let spans: Vec<usize> = reports.iter().copied().filter(lacks_counts).collect();
    clusters.join_by(spans.into_iter().chain(logs()).map(|index| ((), index)), |a, b| {
        let (span, log) =
            if forest[a].record.is_span() { (&forest[a], &forest[b]) } else { (&forest[b], &forest[a]) };
        let during = span.record.start..=span.record.last().saturating_add(LOG_LAG_NANOS);
        let is_same = span.record.is_span()
            && !log.record.is_span()
            && during.contains(&log.record.last())
            && log.record.start.saturating_add(LOG_LAG_NANOS) >= span.record.start
            && span.is_beside(log)
            && !differ(span.ids.run, log.ids.run)
            && log.parent().is_none_or(|parent| !forest[parent].facts.is(Kind::Tool))
            && span.facts.model().and(log.facts.model()).is_some()
            && may_be_same(span.facts, log.facts);
        is_same.then_some(Match::Likely)
    });
}

fn are_related(a: &Node, b: &Node) -> bool {
    a.is_beside(b) || a.record.is_tied_to(b.record)
}

fn may_be_same(a: &Facts, b: &Facts) -> bool {
    !differ(a.response_id, b.response_id)
        && !differ(a.request_id, b.request_id)
        && !a.usage.contradicts(&b.usage)
        && same_model(a, b)
}

/// One name may have a routing prefix, and the other a date.
fn same_model(a: &Facts, b: &Facts) -> bool {
    fn names(facts: &Facts) -> impl Iterator<Item = &str> {
        [&facts.request_model, &facts.response_model]
            .into_iter()
            .flatten()
            .filter_map(|name| name.rsplit('/').next())
    }
    a.model().is_none()
        || b.model().is_none()
        || names(a).any(|a| names(b).any(|b| is_version_of(a, b) || is_version_of(b, a)))
}

/// `gpt-4o-2024-08-06` is a version of `gpt-4o`, and `gpt-4o-mini` is another model.
fn is_version_of(name: &str, base: &str) -> bool {
    let is_version = |word: &str| word.len() < 3 || ["latest", "preview", "exp"].contains(&word);
    name.split_once(base)
        .is_some_and(|(_, rest)| rest.split(|letter: char| !letter.is_alphabetic()).all(is_version))
}
