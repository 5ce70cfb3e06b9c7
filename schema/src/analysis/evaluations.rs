//! Ties evaluation results to the calls that they judge.

use foldhash::HashMap;

use super::{Analysis, calls::Call, forest::Forest, reader::IdHash};

/// An evaluation with no span names the response that it judges.
pub(super) fn write(forest: &Forest, calls: &[Call], analysis: &mut Analysis) {
    let mut by_response: Option<HashMap<IdHash, usize>> = None;
    let index = || {
        let reports = calls.iter().flat_map(|call| call.iter().map(|report| (*report, call[0])));
        reports.filter_map(|(report, counted)| Some((forest[report].facts.response_id?, counted))).collect()
    };
    for node in &forest.nodes {
        for mut evaluation in node.facts.evaluations.iter().cloned() {
            if let Some(id) = node.facts.response_id.filter(|_| evaluation.span_id.is_none())
                && let Some(judged) = by_response.get_or_insert_with(index).get(&id)
            {
                let judged = forest[*judged].record;
                (evaluation.trace_id, evaluation.span_id) = (judged.trace_id(), judged.span_id);
            }
            analysis.evaluations.push(evaluation);
        }
    }
}
