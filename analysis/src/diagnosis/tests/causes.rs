//! Which error started it.

use spanbook_otlp::LogRecord;
use spanbook_schema::{
    display::{format_cost, format_duration},
    rows::LogRow,
};

use super::*;
use crate::diagnosis::{Diagnosis, Topic, log_problems};

fn diagnose(steps: &[Step]) -> Diagnosis {
    Diagnosis::of(&trace(steps))
}

#[test]
fn the_cause_is_the_error_that_reached_the_top_not_one_that_was_handled() {
    let diagnosis = diagnose(&[
        span(1, 0, "run", [0, 100]).failing("the run failed"),
        span(2, 1, "step", [0, 20]),
        tool(3, 2, "lookup", "{}", [0, 10]).failing("no such user"),
        span(4, 1, "step", [20, 100]).failing(""),
        tool(5, 4, "charge", r#"{"card":7}"#, [30, 90]).failing("card declined"),
    ]);
    let cause = diagnosis.root_cause.unwrap();
    assert_eq!(cause.failure.message.as_deref(), Some("card declined"));
    assert_eq!(cause.failure.arguments.as_deref(), Some(r#"{"card":7}"#));
    let path: Vec<_> = cause.path.shown.iter().map(|step| Some(step.span_id)).collect();
    assert_eq!(path, [id(1), id(4), id(5)]);
    assert_eq!((diagnosis.propagated_errors, diagnosis.other_errors.shown[0].span_id), (2, id(3)));
}

#[test]
fn an_error_that_a_retry_got_over_does_not_explain_a_later_failure() {
    let diagnosis = diagnose(&[
        span(1, 0, "run", [0, 100]).failing("too many turns"),
        chat(2, 1, 0, [0, 10]).failing("429"),
        chat(3, 1, 0, [20, 30]).failing("429"),
        chat(4, 1, 50, [60, 90]),
    ]);
    assert_eq!(diagnosis.root_cause.unwrap().failure.span_id, id(1));
    assert!(diagnosis.other_errors.shown.iter().all(|failure| failure.recovered));
    let retry = &diagnosis.retries.shown[0];
    assert_eq!((retry.attempts, retry.succeeded, retry.lost_ms), (3, true, Some(60.0)));
}

#[test]
fn among_siblings_the_error_that_the_parent_repeats_wins_over_an_earlier_one() {
    let diagnosis = diagnose(&[
        span(1, 0, "run", [0, 100]).failing("tool error: disk full"),
        tool(2, 1, "read", "1", [0, 10]).failing("not found"),
        tool(3, 1, "write", "2", [20, 30]).failing("disk full"),
    ]);
    assert_eq!(diagnosis.root_cause.unwrap().failure.span_id, id(3));
}

#[test]
fn a_loop_needs_the_same_arguments_however_they_are_spelt() {
    let spellings = [r#"{"a":1,"b":2}"#, r#"{"b": 2, "a": 1}"#, r#"{"a":1, "b":2}"#, r#"{"a":2,"b":2}"#];
    let mut steps = vec![span(1, 0, "run", [0, 100])];
    steps.extend(spellings.iter().zip(2..).map(|(arguments, n)| tool(n, 1, "search", arguments, [n, n + 1])));
    steps.extend((10..20).map(|n| tool(n, 1, "unrecorded", "", [n, n + 1])));
    let loops = diagnose(&steps).loops;
    assert_eq!((loops.total, loops.shown[0].count, loops.shown[0].same_result), (1, 3, None));
}

#[test]
fn usage_names_the_jump_the_cache_and_the_cut_answer() {
    let diagnosis = diagnose(&[
        span(1, 0, "run", [0, 100]),
        chat(2, 1, 1000, [0, 10]),
        chat(3, 1, 2000, [10, 20]).with(json!({ "gen_ai.usage.cache_read.input_tokens": 1000 })),
        chat(4, 1, 97_000, [20, 30]).with(json!({ "gen_ai.response.finish_reasons": ["max_tokens"] })),
    ]);
    let context = diagnosis.context.unwrap();
    assert_eq!((context.largest_growth_tokens, context.largest_growth_span_id), (Some(95_000), id(4)));
    assert_eq!(context.cache_read_share, Some(0.01));
    assert_eq!((diagnosis.cut_answers.total, diagnosis.cut_answers.shown[0].span_id), (1, id(4)));
    assert_eq!(diagnosis.summary.iter().find(|remark| remark.topic == Topic::Cost).unwrap().span_id, id(4));
}

#[test]
fn a_trace_with_a_gap_is_not_called_free_of_errors() {
    let diagnosis = diagnose(&[span(1, 0, "run", [0, 100]), span(3, 2, "orphan", [5, 10])]);
    assert_eq!(diagnosis.missing.shown[0].span_id, id(2));
    assert!(diagnosis.summary.iter().any(|remark| remark.text.contains("a missing one may have")));
}

#[test]
fn numbers_read_well_at_every_size() {
    let durations = [0.25, 2.0, 999.7, 59_999.0, 7_260_000.0].map(format_duration);
    assert_eq!(durations, ["250 µs", "2.0 ms", "1.00 s", "1 min 0 s", "2 h 1 min"]);
    assert_eq!(
        [0.0, 0.000_012_34, 0.5, 1234.5].map(format_cost),
        ["$0.00", "$0.0000123", "$0.500", "$1234.50"]
    );
}

#[test]
fn a_log_record_is_a_problem_by_its_number_or_by_its_word() {
    let log = |(severity_number, word): (i32, &str)| {
        let item = LogRecord { severity_number, severity_text: word.to_owned(), ..LogRecord::default() };
        LogRow::from(&Record { origin: Default::default(), item })
    };
    let logs = [(9, "INFO"), (0, "warning"), (17, "E"), (21, "panic")].map(log);
    let problems = log_problems(&logs).shown;
    assert_eq!(
        problems.iter().flat_map(|line| &line.severity).collect::<Vec<_>>(),
        ["panic", "E", "warning"]
    );
}
