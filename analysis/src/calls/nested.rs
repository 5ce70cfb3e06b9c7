//! Decides whether a report within another repeats it, is summed up by it, or is a call of its own.

use super::matching::same_model;
use crate::{
    clusters::{Clusters, Match},
    facts::Kind,
    forest::{Forest, RecordNode},
    usage::TokenCounts,
};

/// Joins reports to the call whose span they lie in. Returns, in order, those that only wrap others.
pub(super) fn join(forest: &Forest, reports: &[usize], clusters: &mut Clusters) -> Vec<usize> {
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
    let own = |(index, node): (usize, &RecordNode)| InnerReport {
        index,
        usage: node.facts.usage,
        is_wrapper: false,
    };
    let mut known: Vec<InnerReport> = forest.nodes.iter().enumerate().map(own).collect();
    for outer in forest.bottom_up() {
        let pairs = nested[nested.partition_point(|pair| pair.0 < outer)..].iter();
        let (mut spans, logs): (Vec<InnerReport>, Vec<InnerReport>) = pairs
            .take_while(|pair| pair.0 == outer)
            .map(|pair| known[pair.1])
            .partition(|inner| forest[inner.index].record.is_span());
        if let [first, second] = spans[..]
            && forest[first.index].facts.stream_id.is_some()
            && forest[first.index].facts.stream_id == forest[second.index].facts.stream_id
            && forest[second.index].facts.is_stream_end
        {
            // The two spans are one stream, and its end stands for both.
            spans.remove(0);
        }
        let sums_up_logs = spans.is_empty() && logs.len() > 1 && known[outer].usage.equals(&sum(&logs));
        let relation = if sums_up_logs { Relation::Wraps } else { relation(forest, outer, &spans) };
        match relation {
            Relation::Repeats(inner) if !inner.is_wrapper => {
                clusters.join(outer, inner.index, Match::Certain);
                known[outer].usage.merge(&inner.usage);
            }
            Relation::Repeats(_) | Relation::Wraps => {
                let usage = sum(if sums_up_logs { &logs } else { &spans });
                known[outer] = InnerReport { index: outer, usage, is_wrapper: true };
                wrappers.push(outer);
                continue;
            }
            Relation::Separate => {}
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
struct InnerReport {
    index: usize,
    usage: TokenCounts,
    is_wrapper: bool,
}

/// What an outer report is to the spans within it.
enum Relation {
    Repeats(InnerReport),
    Wraps,
    /// A call of its own, such as a stream whose span was still current when the next call began.
    Separate,
}

fn relation(forest: &Forest, outer: usize, inner: &[InnerReport]) -> Relation {
    let (facts, sum) = (forest[outer].facts, sum(inner));
    let has_same_model = |inner: &InnerReport| same_model(facts, forest[inner.index].facts);
    let covers_sum = facts.usage.input >= sum.input && facts.usage.output >= sum.output;
    match inner {
        [only] if repeats(forest, outer, only) => Relation::Repeats(*only),
        [] | [_] => Relation::Separate,
        _ if facts.usage.equals(&sum) || inner.iter().any(|inner| facts.usage.equals(&inner.usage)) => {
            Relation::Wraps
        }
        _ if !inner.iter().any(has_same_model) => Relation::Separate,
        _ if !facts.usage.has_tokens() => Relation::Wraps,
        // The inner spans are attempts without usage, and the last one is the request that was billed.
        [.., last] if !sum.has_tokens() => Relation::Repeats(*last),
        _ if covers_sum => Relation::Wraps,
        _ => Relation::Separate,
    }
}

fn repeats(forest: &Forest, outer: usize, inner: &InnerReport) -> bool {
    // Two instrumentations may differ on the cache, and so on the input. Two reports of one instrumentation
    // never do.
    let are_two_instrumentations =
        forest[outer].record.instrumentation != forest[inner.index].record.instrumentation;
    let (outer, facts) = (forest[outer].facts, forest[inner.index].facts);
    let (a, b) = (outer.usage, inner.usage);
    let shares_a_count = (a.input > Some(0) && a.input == b.input)
        || (are_two_instrumentations && a.output > Some(0) && a.output == b.output);
    a.equals(&b)
        || match outer.response_id.zip(facts.response_id) {
            Some((a, b)) => a == b,
            None => same_model(outer, facts) && (shares_a_count || !a.contradicts(&b)),
        }
}

fn sum(inner: &[InnerReport]) -> TokenCounts {
    // The limit is far below the largest `i64`, so that later arithmetic cannot overflow.
    let add = |a: i64, b: i64| (a + b).min(1 << 60);
    let total = |count: fn(&TokenCounts) -> Option<i64>| {
        inner.iter().filter_map(|inner| count(&inner.usage)).reduce(add)
    };
    TokenCounts {
        input: total(|usage| usage.input),
        output: total(|usage| usage.output),
        ..TokenCounts::default()
    }
}
