//! How the count, time and tokens of each span name change from one run to another.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::rows::Totals;

use super::{Listed, SpanTree, group_by, name, round_ms, sum_ms};

/// Each pair is the trace's value, then the other trace's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameChange {
    pub name: String,
    pub count: [usize; 2],
    pub self_ms: [Option<f64>; 2],
    pub input_tokens: [Option<i64>; 2],
    pub output_tokens: [Option<i64>; 2],
}

pub(super) fn by_name(trees: [&SpanTree<'_>; 2]) -> Listed<NameChange> {
    let all =
        trees.iter().enumerate().flat_map(|(side, tree)| tree.nodes.iter().map(move |node| (side, node)));
    let mut changes = Vec::new();
    for group in group_by(all, |(_, node)| &node.span.name) {
        let of = |wanted: usize| group.iter().filter(move |(side, _)| *side == wanted).map(|(_, node)| node);
        let mut totals = [Totals::default(), Totals::default()];
        group.iter().for_each(|(side, node)| totals[*side].add(&node.totals));
        changes.push(NameChange {
            name: name(&group[0].1.span.name),
            count: [0, 1].map(|side| of(side).count()),
            self_ms: [0, 1].map(|side| sum_ms(of(side).map(|node| node.self_ms))),
            input_tokens: totals.each_ref().map(|totals| totals.input_tokens),
            output_tokens: totals.each_ref().map(|totals| totals.output_tokens),
        });
    }
    changes.retain(|NameChange { count, self_ms, input_tokens, output_tokens, .. }| {
        count[0] != count[1]
            || self_ms[0] != self_ms[1]
            || input_tokens[0] != input_tokens[1]
            || output_tokens[0] != output_tokens[1]
    });
    changes.sort_by_key(|change| {
        let [ours, theirs] = change.self_ms.map(|ms| ms.unwrap_or(0.0));
        Reverse(round_ms((ours - theirs).abs()).to_bits())
    });
    Listed { total: changes.len(), shown: changes }
}
