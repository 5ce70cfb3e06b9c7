//! A conversation gives each message once.

use spanbook_schema::{display::hide_binary, query::TranscriptMessage};

use super::*;
use crate::diagnosis::transcript;

fn of(analysis: &Analysis) -> Vec<TranscriptMessage> {
    transcript(&analysis.messages, &analysis.llm_calls, &analysis.tool_calls, &analysis.turn_cues).messages
}

/// Each call is a trace of its own: its input, then its answer.
fn check(calls: &[(&[&str], &[&str])], expected: &str) {
    let call = |((input, output), n): (&(&[&str], &[&str]), u8)| {
        let start = u64::from(n) * 10_000;
        chat(1, 0, 5, [start, start + 1]).saying(input, output).in_trace(n)
    };
    assert_eq!(texts(&calls.iter().zip(1..).map(call).collect::<Vec<_>>()), expected);
}

fn texts(steps: &[Step]) -> String {
    let said = of(&analysed(steps));
    said.iter().map(|said| said.parts[0]["content"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_resent_history_is_given_once_but_a_repeated_word_is_kept() {
    let second: &[&str] = &["system:S", "user:yes", "assistant:A", "user:yes"];
    check(&[(&second[..2], &["assistant:A"]), (second, &["assistant:A"])], "S yes A yes A");
}

#[test]
fn a_trimmed_history_and_a_new_system_prompt_add_only_what_is_new() {
    let first: (&[&str], &[&str]) = (&["system:S", "user:go", "assistant:A", "user:more"], &["assistant:B"]);
    check(&[first, (&["system:T", "assistant:B", "user:more"], &["assistant:C"])], "S go A more B T more C");
}

#[test]
fn a_question_in_a_new_trace_is_asked_again_whether_or_not_it_was_answered() {
    let ask: &[&str] = &["user:hi"];
    check(&[(ask, &[]), (ask, &["assistant:A"]), (ask, &["assistant:B"])], "hi hi A hi B");
}

#[test]
fn an_agents_answer_comes_after_its_calls() {
    let agent =
        span(1, 0, "invoke_agent a", [0, 100]).with(json!({ "gen_ai.operation.name": "invoke_agent" }));
    let steps = [
        agent.saying(&["user:Q"], &["assistant:final"]),
        chat(2, 1, 5, [1, 9]).saying(&["user:Q"], &["assistant:draft"]),
    ];
    assert_eq!(texts(&steps), "Q draft final");
}

#[test]
fn agents_that_follow_each_other_in_a_trace_each_answer_after_their_own_calls() {
    let agent = |id, times, question, answer| {
        let agent =
            span(id, 1, "invoke_agent a", times).with(json!({ "gen_ai.operation.name": "invoke_agent" }));
        agent.saying(&[question], &[answer])
    };
    let steps = [
        span(1, 0, "session", [0, 100]),
        agent(9, [0, 50], "user:Q1", "assistant:A1"),
        chat(3, 9, 5, [1, 9]).saying(&["user:Q1"], &["assistant:draft1"]),
        agent(4, [50, 100], "user:Q2", "assistant:A2"),
        chat(5, 4, 5, [50, 59]).saying(&["user:Q2"], &["assistant:draft2"]),
    ];
    assert_eq!(texts(&steps), "Q1 draft1 A1 Q2 draft2 A2");
}

#[test]
fn every_capture_has_a_turn_for_each_question_and_its_turns_add_up() {
    let mut miscounted = Vec::new();
    for capture in test_records::captures().into_iter().filter(|it| it.expected["user_text"].is_string()) {
        let Analysis { rows, turn_cues, .. } = crate::tests::analysed(&capture.batches);
        let (messages, llm_calls, tool_calls) = (rows.messages, rows.llm_calls, rows.tool_calls);
        let turns = transcript(&messages, &llm_calls, &tool_calls, &turn_cues).turns;
        let counted: i64 = turns.iter().map(|turn| turn.totals.llm_calls + turn.totals.tool_calls).sum();
        assert_eq!(counted as usize, llm_calls.len() + tool_calls.len(), "{}", capture.name);
        if turns.len() != if capture.name == "two-turn-conversation" { 2 } else { 1 } {
            miscounted.push((capture.name, turns.len()));
        }
    }
    assert_eq!(miscounted, []);
}

#[test]
fn every_capture_asks_its_question_once() {
    let mut repeated = Vec::new();
    for capture in test_records::captures() {
        let Some(question) = capture.expected["user_text"].as_str() else { continue };
        let said = of(&crate::tests::analysed(&capture.batches));
        let parts =
            said.iter().filter(|said| said.role.as_deref() == Some("user")).flat_map(|said| &said.parts);
        let asked: Vec<_> = parts
            .filter_map(|part| part["content"].as_str())
            .filter(|text| text.contains(question))
            .collect();
        if asked.is_empty() || asked[1..].contains(&asked[0]) {
            repeated.push((capture.name, asked.len()));
        }
    }
    assert_eq!(repeated, []);
}

#[test]
fn binary_data_shows_as_type_and_size() {
    let data = "aGVs/G8h".repeat(100);
    let mut parts = json!([
        { "type": "blob", "mime_type": "image/png", "content": data },
        { "url": format!("see data:image/png;base64,{data} here"), "raw": data, "words": "x".repeat(900) },
    ]);
    hide_binary(&mut parts);
    assert_eq!(parts[0], json!({ "type": "blob", "mime_type": "image/png", "size_bytes": 600 }));
    let shown = json!({ "url": "see [binary image/png, 600 bytes] here", "raw": "[base64, 600 bytes]", "words": "x".repeat(900) });
    assert_eq!(parts[1], shown);
}
