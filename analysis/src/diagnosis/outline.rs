//! The tree with its repetition folded, so that a run of thousands of steps reads as a page.
//!
//! Siblings are similar when their subtrees use the same names, numbers aside. Within a stretch of siblings
//! with nothing notable in it, the first of each kind stands for the others, which also folds steps that take
//! turns. An error, and the way to it, is always notable.

use std::hash::{Hash, Hasher};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::rows::Totals;
use xxhash_rust::xxh3::Xxh3;

use super::{Diagnosis, Link, SpanTree, group_by, sum_ms};

/// A trace with no more spans than this is shown without folds.
const MOST_SPANS_UNFOLDED: usize = 40;
const FEWEST_FOLDED_SIBLINGS: usize = 4;

pub struct Outline {
    /// The lines, in the order of the tree.
    pub lines: Vec<Line>,
    /// The nodes that have no line, in the order of the tree.
    pub folded: Vec<usize>,
}

pub struct Line {
    /// An index into [`SpanTree::nodes`].
    pub node: usize,
    pub fold: Option<Fold>,
}

/// The later siblings that a line stands for. The line's own span is not in these numbers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fold {
    pub similar_siblings: usize,
    /// Those siblings and all spans beneath them.
    pub spans: usize,
    /// The sum of the siblings' durations.
    pub duration_ms: Option<f64>,
    pub longest_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

impl Outline {
    pub fn unfolded(tree: &SpanTree<'_>) -> Self {
        Self {
            lines: (0..tree.nodes.len()).map(|node| Line { node, fold: None }).collect(),
            folded: Vec::new(),
        }
    }

    pub fn new(tree: &SpanTree<'_>, diagnosis: &Diagnosis) -> Self {
        let nodes = &tree.nodes;
        if nodes.len() <= MOST_SPANS_UNFOLDED {
            return Self::unfolded(tree);
        }
        let (subtree_hashes, is_notable) = (subtree_hashes(tree), notable(tree, diagnosis));
        let (mut is_folded, mut folds) = (vec![false; nodes.len()], vec![None; nodes.len()]);
        for parent in [None].into_iter().chain((0..nodes.len()).map(Some)) {
            if parent.is_some_and(|parent| is_folded[parent]) {
                continue;
            }
            let siblings: Vec<usize> = tree.children(parent).collect();
            for stretch in siblings
                .split(|sibling| is_notable[*sibling])
                .filter(|stretch| stretch.len() >= FEWEST_FOLDED_SIBLINGS)
            {
                let kinds =
                    group_by(stretch.iter().copied(), |index| (subtree_hashes[*index], nodes[*index].link));
                for similar in kinds.iter().filter(|similar| similar.len() >= FEWEST_FOLDED_SIBLINGS) {
                    for &index in &similar[1..] {
                        is_folded[index..nodes[index].subtree_end].fill(true);
                    }
                    folds[similar[0]] = Some(fold(tree, &similar[1..]));
                }
            }
        }
        let (folded, shown): (Vec<usize>, _) = (0..nodes.len()).partition(|index| is_folded[*index]);
        Self {
            lines: shown.into_iter().map(|node| Line { node, fold: folds[node].take() }).collect(),
            folded,
        }
    }
}

/// A hash of a span's name without the words that hold a digit, such as counters and ids. A call keeps them,
/// since there they tell one tool or model from another.
pub(super) fn kind_of(node: &super::Node<'_>) -> u64 {
    let mut hasher = Xxh3::new();
    match (node.tool_call, node.llm_call) {
        (Some(call), _) if call.tool_name.is_some() => ("tool", &call.tool_name).hash(&mut hasher),
        (_, Some(call)) => ("model", &call.model).hash(&mut hasher),
        _ => {
            let words = node.span.name.split(|character: char| !character.is_alphanumeric());
            for word in words {
                let is_id =
                    word.bytes().all(|byte| byte.is_ascii_hexdigit()) && word.contains(char::is_numeric);
                if !is_id {
                    word.trim_end_matches(char::is_numeric).hash(&mut hasher);
                }
            }
        }
    }
    hasher.finish()
}

fn subtree_hashes(tree: &SpanTree<'_>) -> Vec<u64> {
    let mut subtree_hashes = vec![0; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let mut below: Vec<u64> = tree.children(Some(index)).map(|child| subtree_hashes[child]).collect();
        below.sort_unstable();
        below.dedup();
        let mut hasher = Xxh3::new();
        (kind_of(node), &node.span.service_name, below).hash(&mut hasher);
        subtree_hashes[index] = hasher.finish();
    }
    subtree_hashes
}

/// Errors, the spans that the diagnosis singles out, and all that lies above them.
fn notable(tree: &SpanTree<'_>, diagnosis: &Diagnosis) -> Vec<bool> {
    let mut is_notable: Vec<bool> =
        tree.nodes.iter().map(|node| node.is_error || node.link == Link::Cycle).collect();
    let failed_tools = tree.logged_tool_calls().filter(|call| call.is_error).map(|call| call.span_id);
    let failed_models = tree.logged_llm_calls().filter(|call| call.is_error).map(|call| call.span_id);
    let named = diagnosis.summary.iter().map(|remark| remark.span_id);
    for index in named.chain(failed_tools).chain(failed_models).filter_map(|id| tree.find(id?)) {
        is_notable[index] = true;
    }
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        if let Some(parent) = node.parent() {
            is_notable[parent] |= is_notable[index];
        }
    }
    is_notable
}

fn fold(tree: &SpanTree<'_>, siblings: &[usize]) -> Fold {
    let (mut totals, mut spans) = (Totals::default(), 0);
    for node in siblings.iter().flat_map(|&index| &tree.nodes[index..tree.nodes[index].subtree_end]) {
        totals.add(&node.totals);
        spans += 1;
    }
    let durations = || siblings.iter().map(|index| tree.nodes[*index].span.duration_ms);
    Fold {
        similar_siblings: siblings.len(),
        spans,
        duration_ms: sum_ms(durations()),
        longest_ms: durations().flatten().reduce(f64::max),
        input_tokens: totals.input_tokens,
        output_tokens: totals.output_tokens,
        cost_usd: totals.cost_usd,
    }
}
