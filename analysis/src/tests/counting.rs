//! Each call and each execution of a tool is counted once, and no odd value breaks a total.

use serde_json::{Value as Json, json};

use super::{
    analysed,
    fixture::{batch, chat, check, hex, operation, with},
};

fn agent(id: u64, parent: u64, input: u64) -> Json {
    operation("invoke_agent", id, parent, json!({ "gen_ai.usage.input_tokens": input }))
}

fn tool(id: u64, parent: u64, attributes: Json) -> Json {
    with(
        operation("execute_tool", id, parent, json!({ "gen_ai.tool.name": "search" })),
        json!({ "attributes": attributes }),
    )
}

fn sum(calls: u64, input: u64) -> Json {
    json!({ "totals": { "llm_calls": calls, "input_tokens": input } })
}

#[test]
fn tokens_at_several_levels_count_once() {
    let spans = [
        agent(1, 0, 2952),
        chat(2, 1, 314),
        chat(3, 1, 1183),
        chat(4, 1, 1455),
        chat(5, 2, 314),
        chat(6, 3, 1183),
        chat(7, 4, 1455),
    ];
    let repeated =
        |id, counted| json!({ "span_id": hex(id), "reason": "same_call", "counted_span_id": hex(counted) });
    check(
        &spans,
        json!({
            "traces": [{ "llm_calls": 3, "input_tokens": 2952 }],
            "uncounted": [repeated(5, 2), repeated(6, 3), repeated(7, 4), { "span_id": hex(1), "reason": "rollup", "input_tokens": 2952 }],
        }),
    );
    check(&spans[..1], json!({ "llm_calls": [{ "input_tokens": 2952, "is_rollup": true }] }));
    check(&spans[1..], sum(3, 2952));
}

#[test]
fn a_rollup_counts_only_when_it_is_the_only_account() {
    check(&[agent(1, 0, 50), chat(2, 1, 0)], sum(2, 50));
    check(&[agent(1, 0, 50), agent(2, 1, 50)], sum(1, 50));
    check(&[agent(1, 0, 50), agent(3, 2, 50)], sum(1, 50));
    check(&[agent(2, 1, 50), agent(3, 1, 50)], sum(2, 100));
    check(&[agent(1, 0, 50), chat(3, 2, 20), chat(4, 2, 30)], sum(2, 50));
    let session = json!({ "attributes": { "session.id": "s" } });
    let log = json!({ "log": "api_request", "time": 500, "attributes": { "input_tokens": 50 } });
    check(&[with(agent(1, 0, 50), session.clone()), with(log, session)], sum(1, 50));
}

#[test]
fn model_spans_that_wrap_several_calls_are_no_calls() {
    check(&[chat(1, 0, 50), chat(2, 1, 50), chat(3, 2, 20), chat(4, 2, 30)], sum(2, 50));
    let bare = |id, parent| operation("chat", id, parent, json!({}));
    check(&[chat(1, 0, 50), bare(2, 1), bare(3, 1), chat(4, 2, 20), chat(5, 3, 30)], sum(2, 50));
    check(&[bare(1, 0), with(bare(2, 1), json!({ "error": true })), chat(3, 1, 30)], sum(2, 30));
}

#[test]
fn calls_that_only_look_alike_all_count() {
    check(&[chat(2, 1, 100), chat(3, 1, 100)], sum(2, 200));
    check(&[chat(1, 0, 100), tool(2, 1, json!({})), chat(3, 2, 100)], sum(2, 200));
    check(&[chat(1, 0, 100), chat(2, 1, 7)], sum(2, 107));
    let later = json!({ "scope": "other", "start": 1000, "end": 2000 });
    check(&[chat(2, 1, 100), with(chat(3, 1, 100), later)], sum(2, 200));
}

#[test]
fn parallel_calls_reported_twice_pair_up() {
    let twin = |id| with(chat(id, 9, 100), json!({ "scope": "sdk", "start": 10, "end": 990 }));
    check(&[chat(2, 1, 100), chat(3, 1, 100), twin(4), twin(5)], sum(2, 200));
}

#[test]
fn traces_share_a_call_only_with_the_same_response_service_and_time() {
    let call = with(chat(1, 0, 100), json!({ "attributes": { "gen_ai.response.id": "r" } }));
    for (other, calls) in [
        (json!({ "trace": 2 }), 1),
        (json!({ "trace": 2, "service": "other" }), 2),
        (json!({ "trace": 2, "start": 1000, "end": 2000 }), 2),
        (json!({ "trace": 2, "attributes": { "gen_ai.response.id": "other" } }), 2),
    ] {
        check(&[call.clone(), with(call.clone(), other)], sum(calls, calls * 100));
    }
}

#[test]
fn a_log_record_adds_to_its_span_or_stands_alone() {
    let details = json!({ "log": "gen_ai.client.inference.operation.details", "attributes": {
        "gen_ai.usage.input_tokens": 100, "gen_ai.usage.cache_read.input_tokens": 60,
    }});
    let in_span = with(details.clone(), json!({ "span": 1 }));
    check(
        &[chat(1, 0, 100), in_span],
        json!({ "llm_calls": [{ "span_id": hex(1), "input_tokens": 100, "cache_read_tokens": 60 }] }),
    );
    check(&[details], json!({ "llm_calls": [{ "trace_id": null, "input_tokens": 100 }], "traces": [] }));
}

#[test]
fn several_log_records_in_a_model_span_do_not_add_to_it() {
    let log = |time: u64, input: u64| json!({ "log": "usage", "span": 1, "time": time, "attributes": { "gen_ai.usage.input_tokens": input } });
    check(&[chat(1, 0, 100), log(1, 100), log(2, 100)], sum(1, 100));
    check(&[chat(1, 0, 100), log(1, 30), log(2, 70)], sum(2, 100));
}

#[test]
fn counts_that_leave_out_their_parts_are_completed() {
    let usage = |attributes| [operation("chat", 1, 0, attributes)];
    let cached = json!({ "gen_ai.usage.input_tokens": 5, "gen_ai.usage.cache_read.input_tokens": 100 });
    check(
        &usage(cached),
        json!({ "totals": { "input_tokens": 105 }, "findings": [{ "rule": "inconsistent_usage" }] }),
    );
    let thoughts = json!({
        "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 50,
        "gen_ai.usage.reasoning.output_tokens": 20, "gen_ai.usage.total_tokens": 170,
    });
    check(&usage(thoughts), json!({ "totals": { "input_tokens": 100, "output_tokens": 70 } }));
}

#[test]
fn odd_counts_are_used_when_unambiguous_and_reported_once() {
    for (sent, count, rule) in [
        (json!("25"), json!(25), "wrong_type"),
        (json!(25.0), json!(25), "wrong_type"),
        (json!("many"), Json::Null, "wrong_type"),
        (json!([1]), Json::Null, "wrong_type"),
        (json!(-1), Json::Null, "bad_value"),
        (json!(i64::MAX), Json::Null, "bad_value"),
    ] {
        for key in ["gen_ai.usage.input_tokens", "llm.token_count.prompt"] {
            let span = operation("chat", 1, 0, json!({ key: sent, "gen_ai.usage.output_tokens": 7 }));
            check(
                &[span],
                json!({
                    "totals": { "input_tokens": count, "output_tokens": 7, "unpriced_calls": u8::from(count.is_null()) },
                    "findings": [{ "rule": rule, "attribute": key, "span_id": hex(1) }],
                }),
            );
        }
    }
}

#[test]
fn sums_saturate() {
    let batches: Vec<_> = (2..1100).map(|id| batch(&chat(id, 1, 1 << 53))).collect();
    assert_eq!(analysed(&batches).traces[0].totals.input_tokens, Some(i64::MAX));
}

#[test]
fn the_finished_version_of_a_span_wins_and_else_the_later() {
    let open = with(operation("chat", 1, 0, json!({})), json!({ "end": false }));
    check(
        &[open, chat(1, 0, 100)],
        json!({
            "traces": [{ "span_count": 1, "input_tokens": 100 }], "findings": [{ "rule": "duplicate_span" }],
        }),
    );
    let analysis = analysed(&[batch(&chat(1, 0, 200)), batch(&chat(1, 0, 100))]);
    assert_eq!((analysis.superseded, analysis.rows.llm_calls[0].input_tokens), (vec![1], Some(100)));
}

#[test]
fn an_mcp_call_is_one_execution() {
    let framework = tool(1, 0, json!({ "gen_ai.tool.call.id": "c", "gen_ai.tool.name": "docs__search" }));
    let client = with(tool(2, 1, json!({ "gen_ai.tool.call.arguments": "{}" })), json!({ "scope": "mcp" }));
    let server = with(tool(3, 2, json!({})), json!({ "service": "docs", "error": true }));
    check(
        &[framework, client, server],
        json!({
            "tool_calls": [{ "span_id": hex(1), "call_id": "c", "arguments": "{}", "is_error": true }],
        }),
    );
}

#[test]
fn retries_and_tools_inside_tools_all_count() {
    let (call_id, two) = (json!({ "gen_ai.tool.call.id": "c" }), json!({ "totals": { "tool_calls": 2 } }));
    let retry = with(tool(3, 1, call_id.clone()), json!({ "start": 1000, "end": 2000 }));
    check(&[tool(2, 1, call_id), retry], two.clone());
    for inner in ["fetch", "web_search"] {
        check(&[tool(1, 0, json!({})), tool(2, 1, json!({ "gen_ai.tool.name": inner }))], two.clone());
    }
    let arguments = |text| json!({ "gen_ai.tool.call.arguments": text });
    check(&[tool(1, 0, arguments("a")), tool(2, 1, arguments("b"))], two);
}

fn usage(input: u64, output: u64) -> Json {
    json!({ "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output })
}

#[test]
fn calls_that_merely_look_alike_stay_apart() {
    let call = |id, parent, input, more: Json| with(operation("chat", id, parent, usage(input, 10)), more);
    let mini = json!({ "scope": "other", "attributes": { "gen_ai.request.model": "gpt-4o-mini" } });
    check(&[call(1, 0, 1000, json!({})), call(2, 1, 50, json!({}))], sum(2, 1050));
    check(&[call(1, 0, 1000, json!({})), call(2, 1, 50, mini.clone())], sum(2, 1050));
    check(&[json!({ "id": 1 }), call(2, 1, 100, json!({})), call(3, 1, 100, mini)], sum(2, 200));
    let in_run = |run: &str| json!({ "scope": run, "attributes": { "run.id": run } });
    check(&[json!({ "id": 1 }), call(2, 1, 100, in_run("a")), call(3, 1, 100, in_run("b"))], sum(2, 200));
}

#[test]
fn a_log_record_is_not_counted_beside_the_span_that_it_follows_or_lies_in() {
    let details = |more: Json| {
        let log = json!({ "log": "gen_ai.client.inference.operation.details", "time": 1002, "attributes": usage(100, 10) });
        with(log, more)
    };
    let answered = json!({ "attributes": { "gen_ai.response.id": "r1" } });
    check(&[with(operation("chat", 1, 0, usage(100, 10)), answered.clone()), details(answered)], sum(1, 100));
    check(&[operation("invoke_agent", 1, 0, usage(100, 10)), details(json!({ "trace": 1 }))], sum(1, 100));
    check(
        &[json!({ "id": 1, "name": "job", "attributes": usage(300, 30) }), details(json!({ "span": 1 }))],
        sum(1, 100),
    );
}

#[test]
fn a_zero_under_one_name_does_not_hide_the_count_under_another() {
    check(
        &[with(chat(1, 0, 0), json!({ "attributes": { "gen_ai.usage.prompt_tokens": 100 } }))],
        sum(1, 100),
    );
}

#[test]
fn a_span_without_counts_takes_only_those_of_its_own_log_record() {
    let span = with(
        operation("chat", 1, 0, json!({ "session.id": "s", "run.id": "a" })),
        json!({ "start": 20_000, "end": 20_300 }),
    );
    let log = json!({ "log": "gemini_cli.api_response", "time": 20_290, "attributes": {
        "session.id": "s", "model": "gpt-4o", "duration_ms": 280, "input_token_count": 10,
    }});
    check(&[span.clone(), log.clone()], sum(1, 10));
    for other in [
        json!({ "run.id": "b" }),
        json!({ "duration_ms": 15_000 }),
        json!({ "model": "o3" }),
        json!({ "model": "" }),
    ] {
        check(&[span.clone(), with(log.clone(), json!({ "attributes": other }))], sum(2, 10));
    }
}

#[test]
fn two_instrumentations_of_a_stream_without_counts_report_one_call() {
    let inner =
        with(operation("chat", 3, 1, json!({})), json!({ "scope": "client", "start": 10, "end": 900 }));
    let calls = |inner, count: u64| {
        check(
            &[json!({ "id": 1 }), operation("chat", 2, 1, json!({})), inner],
            json!({ "totals": { "llm_calls": count } }),
        );
    };
    calls(inner.clone(), 1);
    calls(with(inner.clone(), json!({ "service": "other" })), 2);
    calls(with(inner, json!({ "parent": 9 })), 2);
}

#[test]
fn streams_of_one_prompt_pair_with_their_own_ends() {
    let half = |id: u64, model: &str, span_type: &str, times: Json, more: Json| {
        let request =
            json!({ "logfire.span_type": span_type, "request_data": model, "gen_ai.input.messages": "Why?" });
        with(with(operation("chat", id, 1, with(request, more)), json!({ "scope": model })), times)
    };
    let mut spans = vec![json!({ "id": 1 })];
    for stream in 1..=40 {
        let (model, opened) = (["a", "b"][stream as usize % 2], 100 * stream);
        let end = json!({ "gen_ai.usage.input_tokens": stream, "duration": 9.99 });
        spans.push(half(2 * stream, model, "span", json!({ "end": opened }), json!({})));
        spans.push(half(
            2 * stream + 1,
            model,
            "log",
            json!({ "start": opened + 10_000, "end": opened + 10_000 }),
            end,
        ));
    }
    check(&spans, sum(40, 820));
}
