//! Every declared filter narrows a search on every surface. A new filter is tried here without a new case,
//! but a text filter is only given a value that matches nothing. Its matches need cases in `query_suite.rs`.

use serde_json::{Value, json};
use spanbook_schema::query::filters::{FILTERS, Filter, ValueKind};

use super::{AWKWARD, failed, page, tell_the_story};
use crate::{
    forget::log,
    support::{
        TestServer,
        mcp::{Era, Mcp},
        otlp::{self, chat, span, trace_id, traces},
    },
};

on_both_stores!(
    every_filter_applies_everywhere,
    logs_only_conversations_pass_the_filters,
    text_is_found_however_a_tool_escaped_it,
    the_overview_and_the_traces_count_the_same_calls_as_unpriced,
);

const STORY_TRACES: [u64; 3] = [0xa1, 0xa2, 0xb1];

/// Which of the story's traces a reply names.
fn named(reply: impl ToString) -> Vec<u64> {
    let text = reply.to_string();
    STORY_TRACES.into_iter().filter(|trace| text.contains(&trace_id(*trace))).collect()
}

fn query_string(name: &str, value: &str) -> String {
    let url = reqwest::Url::parse_with_params("http://localhost", [(name, value)]).unwrap();
    url.query().unwrap().to_owned()
}

/// Values of the filter's kind, as a URL and as JSON spell them. At least one of them must exclude a trace.
fn probes(filter: &Filter) -> Vec<(String, Value)> {
    let as_text = |text: &str| (text.to_owned(), json!(text));
    let as_json = |json: Value| (json.to_string(), json);
    match filter.kind {
        ValueKind::Text => vec![as_text(&format!("no {AWKWARD}"))],
        ValueKind::Number => vec![as_json(json!(0)), as_json(json!(1e9))],
        ValueKind::Time => vec![as_text("2025-06-15T15:06:50Z")],
        ValueKind::Boolean { .. } => vec![as_json(json!(true)), as_json(json!(false))],
        ValueKind::Choice { .. } => filter.kind.options().into_iter().map(as_text).collect(),
        ValueKind::Tag => vec![("run.id=child".to_owned(), json!({ "run.id": "child" }))],
    }
}

async fn every_filter_applies_everywhere(server: &TestServer) {
    tell_the_story(server).await;
    let mcp = Mcp::over_http(server, Era::Handshake).await;
    let form = page(server, "/traces").await;
    for filter in FILTERS {
        let (name, mut excludes_a_trace) = (filter.parameter_name(), false);
        assert!(form.contains(&format!("name=\"{name}\"")), "the form lacks {name}");
        for (text, json) in probes(filter) {
            let query = query_string(name, &text);
            let (status, reply) = server.get(&format!("/api/v1/traces?{query}")).await;
            assert_eq!(status, 200, "{query}: {reply}");
            let found = named(&reply["traces"]);
            excludes_a_trace |= found != STORY_TRACES;
            if found.is_empty() {
                assert_eq!(reply["why_empty"]["emptied_by"][0]["filter"], filter.name, "{reply}");
            }

            assert_eq!(named(page(server, &format!("/traces?{query}")).await), found, "the UI, {query}");
            let reply = mcp.call("SearchTraces", json!({ filter.name: json })).await;
            assert_eq!(named(&reply["traces"]), found, "MCP, {query}");
            let flag = format!("--{}={text}", name.replace('_', "-"));
            let exported = server.folder.run(&["export", &flag]).await.ok().stdout;
            assert_eq!(named(exported), found, "export {flag}");
            let searched = server.folder.run(&["search", "--json", &flag]).await.stdout;
            let searched: Value = serde_json::from_str(&searched).unwrap();
            assert_eq!(named(&searched["traces"]), found, "search {flag}");
        }
        assert!(excludes_a_trace, "every trace passes {name}, whatever its value");
    }
}

async fn logs_only_conversations_pass_the_filters(server: &TestServer) {
    let conversations = ["plain", AWKWARD, r"\ends with\"];
    let request = |conversation| {
        let pairs = json!({ "event.name": "api_request", "session.id": conversation, "model": "m", "input_tokens": 5 });
        otlp::with(log("claude_code.api_request", pairs), json!({ "eventName": "claude_code.api_request" }))
    };
    server.send(&otlp::logs(conversations.map(request))).await;
    for conversation in conversations {
        let query = query_string("conversation_id", conversation);
        let (_, reply) = server.get(&format!("/api/v1/traces?{query}")).await;
        let listed = &reply["why_empty"]["logs_only_conversations"];
        assert_eq!(super::pick(listed, &["conversation_id"]), json!([[conversation]]), "{reply}");
    }
}

async fn text_is_found_however_a_tool_escaped_it(server: &TestServer) {
    let tool = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "fetch",
        "gen_ai.tool.call.result": r#"{"html":"\u003cb\u003e","path":"docs\/index"}"#,
    });
    server.send(&traces([span(0xa1, 1, 0, "execute_tool fetch", tool)])).await;
    for (text, expected) in [("<B>", vec![0xa1]), ("docs/index", vec![0xa1]), ("<i>", vec![])] {
        let query = query_string("text", text);
        assert_eq!(
            named(&server.get(&format!("/api/v1/traces?{query}")).await.1["traces"]),
            expected,
            "{text}"
        );
    }
}

async fn the_overview_and_the_traces_count_the_same_calls_as_unpriced(server: &TestServer) {
    let call = |trace, model: &str, usage: Value| {
        chat(trace, 1, 0, otlp::with(json!({ "gen_ai.request.model": model }), usage))
    };
    server
        .send(&traces([
            call(1, "gpt-4o", json!({ "gen_ai.usage.input_tokens": 5, "gen_ai.usage.output_tokens": 5 })),
            failed(call(2, "home-made", json!({}))),
            failed(call(3, "home-made", json!({ "gen_ai.usage.input_tokens": 0 }))),
            failed(call(4, "home-made", json!({ "gen_ai.usage.input_tokens": 5 }))),
            failed(call(5, "home-made", json!({ "gen_ai.usage.output_tokens": 5 }))),
            call(6, "home-made", json!({})),
        ]))
        .await;
    let by_trace = server.sql("SELECT unpriced_calls FROM traces ORDER BY trace_id").await;
    assert_eq!(by_trace, json!([[0], [0], [0], [1], [1], [1]]));
    assert_eq!(server.get("/api/v1/overview").await.1["llm_calls"]["total"]["unpriced_calls"], 3);
}
