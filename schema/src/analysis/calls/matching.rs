//! Decides which reports are of the same call: by nesting, by an id, or by their counts and times.

use crate::analysis::{
    clusters::{Clusters, Match, coincide, differ},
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
    nested.sort_unstable();

    let mut wrappers = Vec::new();
    for pairs in nested.chunk_by(|a, b| a.0 == b.0) {
        let outer = pairs[0].0;
        let (spans, logs): (Vec<usize>, Vec<usize>) =
            pairs.iter().map(|pair| pair.1).partition(|inner| forest[*inner].record.is_span());
        match relation(forest, outer, &spans) {
            Relation::Wraps => {
                wrappers.push(outer);
                continue;
            }
            Relation::Repeats(inner) => clusters.join(outer, inner, Match::Certain),
            Relation::Apart => {}
        }
        for log in logs.into_iter().filter(|log| may_be_same(forest[outer].facts, forest[*log].facts)) {
            clusters.join(outer, log, Match::Likely);
        }
    }
    wrappers
}

enum Relation {
    Repeats(usize),
    Wraps,
    /// A call of its own, such as a stream whose span was still current when the next call began.
    Apart,
}

fn relation(forest: &Forest, outer: usize, inner: &[usize]) -> Relation {
    let outer = forest[outer].facts;
    let facts = |index: &usize| forest[*index].facts;
    let sum = |count: fn(&Usage) -> Option<i64>| {
        inner.iter().filter_map(|index| count(&facts(index).usage)).fold(0, i64::saturating_add)
    };
    let (input, output) = (sum(|usage| usage.input), sum(|usage| usage.output));
    match inner {
        [] => Relation::Apart,
        [only] if outer.usage.equals(&facts(only).usage) => Relation::Repeats(*only),
        [only] => {
            let inner = facts(only);
            let usage = (outer.usage, inner.usage);
            let shares_a_count = (usage.0.input > Some(0) && usage.0.input == usage.1.input)
                || (usage.0.output > Some(0) && usage.0.output == usage.1.output);
            let is_same = match outer.response_id.zip(inner.response_id) {
                Some((a, b)) => a == b,
                None => same_model(outer, inner) && (shares_a_count || !usage.0.contradicts(&usage.1)),
            };
            if is_same { Relation::Repeats(*only) } else { Relation::Apart }
        }
        _ if !outer.usage.has_tokens() => Relation::Wraps,
        // Attempts without usage: the last one is the request that was billed.
        [.., last] if input == 0 && output == 0 => Relation::Repeats(*last),
        _ if outer.usage.input >= Some(input) && outer.usage.output.is_none_or(|count| count >= output) => {
            Relation::Wraps
        }
        _ if inner.iter().any(|index| outer.usage.equals(&facts(index).usage)) => Relation::Wraps,
        _ => Relation::Apart,
    }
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
        let is_same = coincide(a.record, b.record) && (a.is_beside(b) || are_tied(a, b)) && counts_fit;
        is_same.then_some(if are_spans { Match::Certain } else { Match::Likely })
    };
    clusters.join_by(nodes().filter_map(|(node, index)| Some((node.facts.response_id?, index))), by_id);
    clusters.join_by(nodes().filter_map(|(node, index)| Some((node.facts.request_id?, index))), by_id);
    if !clusters.has_many_voices {
        return;
    }

    let by_likeness = |a: usize, b: usize| {
        let (a, b) = (&forest[a], &forest[b]);
        let times_fit = match a.record.is_span() && b.record.is_span() {
            true => a.record.contains(b.record) || b.record.contains(a.record),
            false => coincide(a.record, b.record),
        };
        let both_failed = [a, b].iter().all(|node| node.facts.failed && !node.facts.usage.has_tokens());
        let outcomes_fit = both_failed || a.facts.usage.equals(&b.facts.usage);
        (times_fit && outcomes_fit && a.is_beside(b) && may_be_same(a.facts, b.facts))
            .then_some(Match::Likely)
    };
    // The other report's input may lack the cache, so each is filed under both readings.
    let inputs = |(node, index): (&Node, usize)| {
        let (input, cached) = (node.facts.usage.input.unwrap_or(0), node.facts.usage.cached());
        [Some((input, index)), (cached > 0).then_some((input - cached, index))].into_iter().flatten()
    };
    clusters.join_by(nodes().flat_map(inputs), by_likeness);
}

fn are_tied(a: &Node, b: &Node) -> bool {
    a.record.response_tie().zip(b.record.response_tie()).is_some_and(|(a, b)| {
        a.key == b.key && a.start_unix_nano <= b.end_unix_nano && b.start_unix_nano <= a.end_unix_nano
    })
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
        || names(a).any(|a| names(b).any(|b| a.contains(b) || b.contains(a)))
}
