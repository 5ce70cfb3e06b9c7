//! The tree, its outline and its critical path, for traces of any shape.

use super::*;
use crate::diagnosis::{Diagnosis, Link, Outline, SpanTree};

#[test]
fn the_critical_path_follows_what_the_trace_waited_for() {
    let trace = trace(&[
        span(1, 0, "run", [0, 100]),
        span(2, 1, "plan", [0, 20]),
        span(3, 1, "fast", [25, 50]),
        span(4, 1, "slow", [26, 90]),
        span(5, 4, "outlasts its parents", [80, 130]),
    ]);
    let tree = SpanTree::new(&trace);
    let critical: Vec<_> = tree.nodes.iter().map(|node| node.critical_ms).collect();
    assert_eq!(critical, [Some(6.0), Some(20.0), None, Some(54.0), Some(50.0)]);
    let own: Vec<_> = tree.nodes.iter().map(|node| node.self_ms.unwrap()).collect();
    assert_eq!(own, [15.0, 20.0, 25.0, 54.0, 50.0]);
}

#[test]
fn orphans_and_cycles_have_a_place() {
    let trace = trace(&[
        span(1, 0, "run", [0, 9]),
        span(2, 9, "orphan", [1, 2]),
        span(3, 4, "under the cycle", [2, 3]),
        span(4, 5, "cycle", [3, 4]),
        span(5, 4, "cycle", [4, 5]),
    ]);
    let links: Vec<_> = SpanTree::new(&trace).nodes.iter().map(|node| node.link).collect();
    assert_eq!(
        links,
        [Link::Root, Link::Orphan(id(9).unwrap()), Link::Cycle, Link::Under(2), Link::Under(2)]
    );
}

#[test]
fn steps_that_take_turns_fold_around_an_error() {
    let mut steps = vec![span(1, 0, "run", [0, 2000])];
    for n in (2..2000).step_by(2) {
        let search = tool(n + 1, 1, "search", &n.to_string(), [n + 1, n + 2]);
        steps.extend([chat(n, 1, 100, [n, n + 1]), if n == 1000 { search.failing("boom") } else { search }]);
    }
    let trace = trace(&steps);
    let tree = SpanTree::new(&trace);
    let outline = Outline::new(&tree, &Diagnosis::of_tree(&tree));
    assert_eq!(outline.lines.len(), 6);
    assert!(tree.nodes[outline.lines[3].node].is_error);
    let folds = || outline.lines.iter().filter_map(|line| line.fold.as_ref());
    assert_eq!(folds().map(|fold| fold.spans).sum::<usize>(), outline.folded.len());
    assert_eq!(folds().filter_map(|fold| fold.input_tokens).sum::<i64>(), 997 * 100);
}

#[test]
fn a_very_deep_trace_needs_no_stack() {
    let steps: Vec<_> =
        (1..=20_000).map(|n| span(n, n - 1, "nested", [n, 50_000 - n]).failing("deep")).collect();
    let trace = trace(&steps);
    let tree = SpanTree::new(&trace);
    let diagnosis = Diagnosis::of_tree(&tree);
    assert!(Outline::new(&tree, &diagnosis).folded.is_empty());
    let cause = diagnosis.root_cause.unwrap();
    assert_eq!((cause.failure.span_id, cause.path.total, cause.path.shown.len()), (id(20_000), 20_000, 12));
}

#[test]
fn any_tangle_of_spans_is_outlined_once_with_its_errors() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..100 {
        let count = random.u64(1..200);
        let parents = random.u64(1..count + 5);
        let step = |n| {
            let name = ["a", "b", "c"][random.usize(..3)];
            let step = span(n, random.u64(..parents), name, [random.u64(..100), random.u64(..200)]);
            if random.u8(..30) == 0 { step.failing("no") } else { step }
        };
        let trace = trace(&(1..=count).map(step).collect::<Vec<_>>());
        let tree = SpanTree::new(&trace);
        let outline = Outline::new(&tree, &Diagnosis::of_tree(&tree));
        let shown = outline.lines.iter().map(|line| line.node);
        let mut ids: Vec<_> =
            shown.chain(outline.folded.clone()).map(|at| Some(tree.nodes[at].span.span_id)).collect();
        ids.sort();
        assert_eq!(ids, (1..=count).map(id).collect::<Vec<_>>());
        assert!(outline.folded.iter().all(|at| !tree.nodes[*at].is_error));
        assert!(tree.nodes.iter().filter_map(|node| node.critical_ms).sum::<f64>() <= tree.extent_ms);
    }
}
