//! Where two traces differ.

use super::*;
use crate::diagnosis::{Aspect, Comparison, SpanTree, compare};

fn compared(steps: &[Step], other_steps: &[Step]) -> Comparison {
    let (ours, theirs) = (trace(steps), trace(other_steps));
    compare(&SpanTree::new(&ours), &SpanTree::new(&theirs))
}

fn run(system: &str, answer: &str) -> Vec<Step> {
    vec![
        span(1, 0, "run", [0, 100]),
        chat(2, 1, 10, [0, 10]).saying(&[system, "user:refund it"], &[answer]),
        tool(3, 1, "lookup", "7", [10, 20]),
        tool(4, 1, "refund", "7", [30, 40]),
    ]
}

#[test]
fn equal_runs_do_not_differ() {
    let comparison = compared(&run("system:be kind", "assistant:ok"), &run("system:be kind", "assistant:ok"));
    assert_eq!((comparison.common_steps, comparison.differences.total, comparison.by_name.total), (4, 0, 0));
}

#[test]
fn a_change_deep_in_a_long_prompt_is_quoted() {
    let prompt = |ending: &str| format!("system:{} {ending}", "Be careful. ".repeat(500));
    let comparison =
        compared(&run(&prompt("Always ask."), "assistant:a"), &run(&prompt("Never ask."), "assistant:b"));
    let first = comparison.first_difference.unwrap();
    assert_eq!(first.aspect, Aspect::SystemPrompt);
    assert!(first.other_trace.unwrap().value.unwrap().ends_with("Never ask."));
    assert_eq!(comparison.first_different_step, None);
}

#[test]
fn an_extra_failing_step_is_where_they_part_and_the_runs_meet_again() {
    let mut bad = run("system:s", "assistant:other words");
    bad[0] = span(1, 0, "run", [0, 100]).failing("failed");
    bad.push(tool(5, 1, "delete", "7", [22, 25]).failing("denied"));
    let comparison = compared(&run("system:s", "assistant:words"), &bad);
    let first = comparison.first_difference.unwrap();
    assert_eq!((first.aspect, first.after_steps, first.trace), (Aspect::Step, 3, None));
    assert_eq!((first.other_trace.unwrap().span_id, comparison.common_steps), (id(5), 4));
}
