//! Messages come out in one shape and in their true order.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::{
    analysed,
    fixture::{batch, chat, check, hex, operation, with},
};

fn with_input(id: u64, messages: impl Into<Json>) -> Json {
    operation("chat", id, 0, json!({ "gen_ai.input.messages": messages.into() }))
}

#[test]
fn indexes_sort_as_numbers() {
    let key = |index| (format!("llm.input_messages.{index}.message.content"), json!(format!("m{index}")));
    let mut attributes: Map<_, _> = (0..12).map(key).collect();
    attributes.sort_keys();
    attributes.insert("openinference.span.kind".into(), "LLM".into());
    let expected: Vec<_> = (0..12).map(|index| json!(["input", "user", format!("m{index}")])).collect();
    check(&[json!({ "id": 1, "attributes": attributes })], json!({ "messages": expected }));
}

#[test]
fn log_records_sort_by_time_with_or_without_their_span() {
    let log = |event: &str, time, content| json!({ "log": event, "span": 1, "time": time, "body": { "content": content } });
    let records = [
        log("gen_ai.user.message", 3, "again"),
        log("gen_ai.user.message", 1, "hello"),
        log("gen_ai.system.message", 1, "be kind"),
        log("gen_ai.assistant.message", 2, "hi"),
        chat(1, 0, 5),
    ];
    let expected = json!({ "messages": [
        ["input", "system", "be kind"], ["input", "user", "hello"], ["input", "assistant", "hi"], ["input", "user", "again"],
    ]});
    check(&records, expected.clone());
    check(&records[..4], expected);
}

#[test]
fn every_providers_blocks_become_the_conventions_parts() {
    let blob = json!({ "type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA" });
    let uri = json!({ "type": "uri", "modality": "image", "uri": "https://example.com/a" });
    let file = json!({ "type": "file", "modality": "document", "file_id": "f1" });
    let reasoning = json!({ "type": "reasoning", "content": "hm" });
    let call = json!({ "type": "tool_call", "id": "c", "name": "f", "arguments": { "a": 1 } });
    let response = json!({ "type": "tool_call_response", "id": "c", "response": "ok" });
    for (block, part) in [
        (blob.clone(), &blob),
        (json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAA" } }), &blob),
        (
            json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AAAA" } }),
            &blob,
        ),
        (json!({ "inlineData": { "mimeType": "image/png", "data": "AAAA" } }), &blob),
        (json!({ "type": "file", "mediaType": "image/png", "data": "AAAA" }), &blob),
        (json!({ "type": "input_image", "image_url": "https://example.com/a" }), &uri),
        (json!({ "fileData": { "mimeType": "image/png", "fileUri": "https://example.com/a" } }), &uri),
        (json!({ "type": "file", "file": { "file_id": "f1" } }), &file),
        (json!({ "type": "thinking", "thinking": "hm" }), &reasoning),
        (json!({ "text": "hm", "thought": true }), &reasoning),
        (json!({ "type": "tool_use", "id": "c", "name": "f", "input": { "a": 1 } }), &call),
        (
            json!({ "type": "function_call", "call_id": "c", "id": "x", "name": "f", "arguments": "{\"a\":1}" }),
            &call,
        ),
        (json!({ "type": "tool_result", "tool_use_id": "c", "content": "ok" }), &response),
        (json!({ "type": "tool_call_response", "id": "c", "result": "ok" }), &response),
    ] {
        let has_attachment = part["modality"].is_string();
        check(
            &[with_input(1, json!([{ "role": "user", "content": [block] }]).to_string())],
            json!({
                "messages": [["input", "user", [part]]], "traces": [{ "has_attachment": has_attachment }],
            }),
        );
    }
}

#[test]
fn odd_text_is_kept_as_text() {
    let complete = json!([{ "history_complete": true }]);
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    for (sent, text) in [
        (r#"[{"role":"user","content":"crab \ud83e"}]"#, "crab \u{fffd}"),
        ("[INST] hello", "[INST] hello"),
        ("[{'role': 'user'}]", "[{'role': 'user'}]"),
        (r#"{"city": "Paris"}"#, r#"{"city": "Paris"}"#),
        (&deep, &deep),
        ("{\"a\":1}\nHope that helps.", "{\"a\":1}\nHope that helps."),
        (r#"["red","green"] are the colours"#, r#"["red","green"] are the colours"#),
    ] {
        check(&[with_input(1, sent)], json!({ "messages": [["input", "user", text]], "traces": complete }));
    }
}

#[test]
fn a_structured_answer_is_kept_whole_and_an_envelope_is_opened() {
    let answers = |sent: &str, text: &str| {
        let call = operation("chat", 1, 0, json!({ "gen_ai.completion": sent }));
        check(&[call], json!({ "messages": [["output", "assistant", text]] }));
    };
    for answer in [
        r#"{"label":"spam","text":"buy now","score":0.9}"#,
        r#"{"output":"42","reasoning":"six times seven"}"#,
        r#"{"role":"admin","content":"everything"}"#,
        r#"{"message":"done","ok":true}"#,
        r#"[{"name":"Ada","text":"hi"},{"name":"Bob"}]"#,
        r#"["red","green"]"#,
        r#"{"type":"document","title":"Q3 report"}"#,
        r#"{"role":"developer","name":"Ada"}"#,
        r#"{"content":"body","text":"title"}"#,
        r#"{"text":"Bonjour","entities":[]}"#,
        r#"{"data":{"text":"hi"},"ok":true}"#,
        r#"{"title":"T","content":[{"type":"text","text":"p"}]}"#,
        "2 files were truncated.",
    ] {
        answers(answer, answer);
    }
    for envelope in [
        r#"{"id":"r","choices":[{"index":0,"message":{"role":"assistant","content":"hi"}}]}"#,
        r#"{"candidates":[{"content":{"role":"model","parts":[{"text":"hi"}]}}]}"#,
        r#"[{"type":"text","text":"hi"}]"#,
        r#"{"content":"hi"}"#,
        r#"["hi"]"#,
        r#"{"text":"hi","reasoning":[],"files":[]}"#,
        r#"{"text":"hi","additional_kwargs":{},"raw":null}"#,
        r#"{"generations":[[{"text":"hi","type":"Generation"}]]}"#,
        r#"{"choices":[{"text":"hi","index":0}]}"#,
        r#"{"candidates":[{"content":{"parts":[{"text":"hi"}]},"index":0}]}"#,
        r#"{"content":[{"type":"text","text":"hi"}],"model":"m"}"#,
        r#"{"type":"ai","data":{"content":"hi"}}"#,
    ] {
        answers(envelope, "hi");
    }
    let own_role = r#"[{"role":"agent","parts":[{"type":"text","content":"hi"}]}]"#;
    let call = operation("chat", 1, 0, json!({ "gen_ai.output.messages": own_role }));
    check(&[call], json!({ "messages": [["output", "agent", "hi"]] }));
}

#[test]
fn a_marker_after_whole_messages_says_that_more_were_cut() {
    check(
        &[with_input(1, "[{\"role\":\"user\",\"content\":\"a\"}]\n...[truncated]")],
        json!({ "messages": [["input", "user", "a"]], "traces": [{ "incomplete_reasons": ["dropped_data"] }] }),
    );
}

#[test]
fn a_tools_arguments_leave_their_envelope_and_lose_nothing() {
    let own = r#"{"function":"sin","kwargs":{"x":1}}"#;
    for (sent, shown) in [(r#"{"args":[],"kwargs":{"x":1}}"#, r#"{"x":1}"#), (own, own)] {
        let attributes = json!({ "openinference.span.kind": "TOOL", "input.value": sent });
        check(
            &[json!({ "id": 1, "attributes": attributes })],
            json!({ "tool_calls": [{ "arguments": shown }] }),
        );
    }
}

#[test]
fn a_resent_message_is_shared_and_a_changed_one_is_not() {
    let history = |last: &str| {
        json!([{ "role": "user", "content": "first" }, { "role": "user", "content": last }]).to_string()
    };
    let lists = analysed(
        &[(1, "aaa"), (2, "aaa"), (3, "bbb")].map(|(id, last)| batch(&with_input(id, history(last)))),
    )
    .rows
    .messages;
    assert!(Arc::ptr_eq(&lists[0].messages[0], &lists[2].messages[0]));
    assert!(Arc::ptr_eq(&lists[0].messages[1], &lists[1].messages[1]));
    assert!(lists[2].messages[1].parts.contains("bbb"));
}

#[test]
fn an_agents_messages_are_rows_only_where_no_call_has_them() {
    let agent = operation(
        "invoke_agent",
        1,
        0,
        json!({ "gen_ai.input.messages": "why?", "gen_ai.output.messages": "because" }),
    );
    let call = operation("chat", 2, 1, json!({ "gen_ai.input.messages": "why?" }));
    let expected = json!({ "messages": [["input", "user", "why?"], ["output", "assistant", "because"]] });
    check(&[agent.clone(), call], expected.clone());
    check(&[agent], expected);
}

#[test]
fn evaluations_name_the_span_that_they_judge() {
    let result = json!({ "gen_ai.evaluation.name": "relevance", "gen_ai.evaluation.score.value": 4, "gen_ai.response.id": "r" });
    let call = operation("chat", 1, 0, json!({ "gen_ai.response.id": "r", "session.id": "s" }));
    let mut by_response = json!({ "log": "gen_ai.evaluation.result", "attributes": result });
    by_response["attributes"]["session.id"] = "s".into();
    let row = |id| json!({ "span_id": hex(id), "name": "relevance", "score": 4.0, "label": null });
    check(
        &[
            call,
            by_response,
            json!({ "id": 2, "parent": 1, "events": [["gen_ai.evaluation.result", result]] }),
        ],
        json!({
            "evaluations": [row(2), row(1)], "totals": { "llm_calls": 1 },
        }),
    );
}

#[test]
fn instructions_that_also_open_the_input_are_one_message() {
    let input = json!([{ "role": "system", "content": "Be terse." }, { "role": "user", "content": "Why?" }]);
    let call = with(
        with_input(1, input.to_string()),
        json!({ "attributes": { "gen_ai.system_instructions": "Be terse." } }),
    );
    check(&[call], json!({ "messages": [["system", "system", "Be terse."], ["input", "user", "Why?"]] }));
}

#[test]
fn a_streamed_tool_call_takes_its_arguments_from_the_list() {
    let message = json!([{ "role": "assistant",
        "content": [{ "type": "tool_use", "id": "c", "name": "forecast", "input": {} }],
        "tool_calls": [{ "id": "c", "name": "forecast", "args": { "day": 1 } }],
    }]);
    check(
        &[with_input(1, message.to_string())],
        json!({ "messages": [["input", "assistant", [{ "arguments": { "day": 1 } }]]] }),
    );
}
