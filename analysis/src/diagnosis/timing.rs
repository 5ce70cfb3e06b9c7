//! Where the time went: the spans on the critical path, which the tree has measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::SpanId;

use super::{Listed, Node, SpanTree, group_by, name, sum_ms};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CriticalPath {
    /// The spans on it, the longest wait first.
    pub spans: Listed<CriticalSpan>,
    /// The waits summed by span name, where a name comes more than once.
    pub by_name: Listed<NameTime>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CriticalSpan {
    pub span_id: SpanId,
    pub name: String,
    /// How long the trace waited for this span and for none beneath it.
    pub critical_ms: f64,
    /// The part of its duration in which no child ran.
    pub self_ms: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameTime {
    pub name: String,
    pub count: usize,
    pub critical_ms: f64,
}

pub(super) fn critical_path(tree: &SpanTree<'_>) -> CriticalPath {
    let mut on_path: Vec<_> = tree.nodes.iter().filter_map(|node| Some((node, node.critical_ms?))).collect();
    on_path.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let repeated =
        group_by(&on_path, |(node, _)| &node.span.name).into_iter().filter(|group| group.len() > 1);
    let total = |group: Vec<&(&Node<'_>, f64)>| NameTime {
        name: name(&group[0].0.span.name),
        count: group.len(),
        critical_ms: sum_ms(group.iter().map(|(_, ms)| Some(*ms))).unwrap_or(0.0),
    };
    let mut by_name: Vec<NameTime> = repeated.map(total).collect();
    by_name.sort_by(|a, b| b.critical_ms.total_cmp(&a.critical_ms));
    CriticalPath {
        spans: Listed::of(&on_path, |&(node, critical_ms)| CriticalSpan {
            span_id: node.span.span_id,
            name: name(&node.span.name),
            critical_ms,
            self_ms: node.self_ms,
        }),
        by_name: Listed::at_most(3, by_name, |total| total),
    }
}
