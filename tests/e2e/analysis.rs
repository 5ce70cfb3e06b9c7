//! The derived views as records arrive: late, twice, in pieces, and under new prices.

use serde_json::{Value, json};

use crate::support::{
    Folder, TestServer,
    otlp::{self, SECOND, START, chat, span, span_id, trace_id, traces, with},
};

fn usage(input_tokens: u64) -> Value {
    json!({ "gen_ai.usage.input_tokens": input_tokens })
}

/// Moves a span to its own second.
fn at(second: u64, span: Value) -> Value {
    with(
        span,
        json!({ "startTimeUnixNano": START + second * SECOND, "endTimeUnixNano": START + (second + 1) * SECOND }),
    )
}

async fn trace_row(server: &TestServer, trace: u64, columns: &str) -> Value {
    server.row(&format!("SELECT {columns} FROM traces WHERE trace_id = '{}'", trace_id(trace))).await
}

#[tokio::test]
async fn tokens_repeated_at_three_levels_count_once_in_every_view() {
    let server = TestServer::start().await;
    let spans = |trace: u64| {
        let root = with(
            usage(2952),
            json!({ "gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": trace.to_string(), "run.id": trace.to_string() }),
        );
        let calls = [(1, 314), (2, 1183), (3, 1455)].map(|(n, tokens)| {
            [at(n, chat(trace, 20 + n, 10 + n, usage(tokens))), at(n, chat(trace, 10 + n, 1, usage(tokens)))]
        });
        [calls.concat(), vec![span(trace, 1, 0, "invoke_agent", root)]].concat()
    };
    server.send(&traces(spans(1))).await;
    for one in spans(2) {
        server.send(&traces([one])).await;
        server.sql("SELECT 1").await;
    }
    server.send(&traces(spans(3).pop())).await;
    for view in ["traces", "conversations", "runs"] {
        assert_eq!(
            server.sql(&format!("SELECT input_tokens FROM {view}")).await,
            json!([[2952], [2952], [2952]]),
            "{view}"
        );
    }
    let calls = "SELECT count(*), sum(input_tokens), bool_or(is_rollup) FROM llm_calls GROUP BY trace_id ORDER BY trace_id";
    assert_eq!(server.sql(calls).await, json!([[3, 2952, false], [3, 2952, false], [1, 2952, true]]));
    assert_eq!(
        server.value(&format!("SELECT count(*) FROM uncounted WHERE trace_id = '{}'", trace_id(2))).await,
        4
    );
}

#[tokio::test]
async fn new_prices_reach_old_calls_and_an_unknown_model_costs_null() {
    let server = TestServer::start().await;
    let cached = |read: &str, write: &str| {
        with(usage(130_213), json!({ "gen_ai.request.model": "house-1", read: 128_955, write: 1253 }))
    };
    let short = cached("gen_ai.usage.cache_read_tokens", "gen_ai.usage.cache_write_tokens");
    let long = cached("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens");
    server.send(&traces([chat(1, 1, 0, short), chat(2, 1, 0, long)])).await;
    let costs = "SELECT DISTINCT input_tokens, round(cost_usd, 8), unpriced_calls FROM traces";
    assert_eq!(server.row(costs).await, json!([130_213, null, 1]));

    let folder = server.stop().await;
    folder.configure(
        "[[price]]\nmodel = \"house-*\"\ninput = 3\noutput = 15\ncache_read = 0.30\ncache_write = 3.75",
    );
    assert_eq!(
        folder.sql("SELECT DISTINCT round(cost_usd, 8) AS usd FROM llm_calls").await,
        json!([{ "usd": 0.04340025 }])
    );
    assert_eq!(folder.serve(&[]).await.row(costs).await, json!([130_213, 0.04340025, 0]));
}

#[tokio::test]
async fn what_a_trace_lacks_is_named_and_a_late_span_changes_the_answer() {
    let server = TestServer::start().await;
    let plain = |trace, id, parent| span(trace, id, parent, &format!("span {id}"), json!({}));
    let zero_parent = with(plain(1, 1, 0), json!({ "parentSpanId": "0".repeat(16) }));
    let cut = with(
        usage(7),
        json!({ "gen_ai.input.messages": r#"[{"role":"user","parts":[{"type":"text","content":"cu"# }),
    );
    server.send(&traces([zero_parent, plain(1, 2, 1), plain(2, 1, 1), plain(3, 1, 2), plain(3, 2, 1)])).await;
    server
        .send(&traces([
            plain(4, 2, 1),
            plain(4, 3, 1),
            plain(5, 1, 0),
            plain(5, 3, 2),
            plain(5, 4, 2),
            chat(6, 1, 0, cut),
        ]))
        .await;
    let shapes =
        "SELECT root_name, span_count, history_complete, incomplete_reasons FROM traces ORDER BY trace_id";
    let expected = json!([
        ["span 1", 2, true, []],
        [null, 1, false, ["no_root", "parent_cycle"]],
        [null, 2, false, ["no_root", "parent_cycle"]],
        [null, 2, false, ["no_root", "missing_parent"]],
        ["span 1", 3, false, ["missing_parent"]],
        ["chat gpt-4o", 1, false, ["dropped_data"]],
    ]);
    assert_eq!(server.sql(shapes).await, expected);
    let missing = "SELECT trace_id, span_id FROM gaps WHERE reason = 'missing_parent' ORDER BY trace_id";
    assert_eq!(server.sql(missing).await, json!([[trace_id(4), span_id(1)], [trace_id(5), span_id(2)]]));
    assert_eq!(
        server.row("SELECT input_tokens, rule FROM llm_calls JOIN findings USING (trace_id)").await,
        json!([7, "bad_message"])
    );
    assert_eq!(
        server.get(&format!("/api/v1/traces/{}", trace_id(3))).await.1["spans"].as_array().unwrap().len(),
        2
    );

    server.send(&traces([with(plain(4, 1, 0), json!({ "endTimeUnixNano": START + 5 * SECOND }))])).await;
    assert_eq!(
        trace_row(&server, 4, "root_name, duration_ms, history_complete").await,
        json!(["span 1", 5000.0, true])
    );
}

#[tokio::test]
async fn of_two_versions_the_finished_one_shows_and_both_are_kept() {
    let server = TestServer::start().await;
    let versions = |trace| {
        [with(chat(trace, 1, 0, json!({})), json!({ "endTimeUnixNano": 0 })), chat(trace, 1, 0, usage(100))]
    };
    for version in versions(1).into_iter().chain(versions(2).into_iter().rev()) {
        server.send(&traces([version])).await;
        server.sql("SELECT 1").await;
    }
    let shown = "SELECT s.duration_ms, span_count, input_tokens FROM spans s JOIN traces USING (trace_id)";
    assert_eq!(server.sql(shown).await, json!([[1000.0, 1, 100], [1000.0, 1, 100]]));
    assert_eq!(server.value("SELECT count(*) FROM findings WHERE rule = 'duplicate_span'").await, 2);
    assert_eq!(otlp::records(otlp::from_json_lines(&server.folder.run(&["export"]).await.stdout)).len(), 4);
}

#[tokio::test]
async fn a_span_that_ends_before_it_starts_has_no_duration() {
    let server = TestServer::start().await;
    let backwards = with(span(10, 1, 0, "backwards", json!({})), json!({ "endTimeUnixNano": START - 1 }));
    server.send(&traces((1..10).map(|trace| span(trace, 1, 0, "work", json!({}))).chain([backwards]))).await;
    for view in ["spans", "traces"] {
        assert_eq!(
            server.row(&format!("SELECT max(duration_ms), count(duration_ms) FROM {view}")).await,
            json!([1000.0, 9])
        );
    }
    assert_eq!(server.value("SELECT rule FROM findings").await, "bad_time");
}

#[tokio::test]
async fn runs_sum_their_traces_and_know_their_root() {
    let server = TestServer::start().await;
    let run = |trace, id: &str, parent: &str| {
        span(trace, 1, 0, "agent.run", json!({ "run.id": id, "parent_run_id": parent }))
    };
    let spans = [
        run(1, "a", ""),
        run(2, "b", "a"),
        run(3, "c", "b"),
        run(4, "c", "b"),
        run(5, "x", "y"),
        run(6, "y", "x"),
    ];
    server.send(&traces(spans.into_iter().chain([chat(3, 2, 1, usage(1)), chat(4, 2, 1, usage(2))]))).await;
    let expected = json!([
        ["a", null, "a", "succeeded", 1, null],
        ["b", "a", "a", "succeeded", 1, null],
        ["c", "b", "a", "succeeded", 2, 3],
        ["x", "y", null, "succeeded", 1, null],
        ["y", "x", null, "succeeded", 1, null],
    ]);
    let runs =
        "SELECT run_id, parent_run_id, root_run_id, status, trace_count, input_tokens FROM runs ORDER BY 1";
    assert_eq!(server.sql(runs).await, expected);
}

#[tokio::test]
async fn a_history_logged_within_one_millisecond_keeps_its_order() {
    let server = TestServer::start().await;
    let turns = ["system", "user", "assistant", "user", "assistant", "user"];
    let record = |(index, role)| {
        json!({
            "timeUnixNano": START, "observedTimeUnixNano": START, "traceId": trace_id(1), "spanId": span_id(1),
            "eventName": format!("gen_ai.{role}.message"), "body": otlp::any_value(&json!({ "content": format!("{index}") })),
        })
    };
    server.send(&otlp::logs(turns.iter().enumerate().map(record))).await;
    server.send(&traces([chat(1, 1, 0, usage(1))])).await;
    assert_eq!(
        server.value("SELECT string_agg(text, '' ORDER BY text = '0' DESC, position) FROM messages").await,
        "012345"
    );
}

#[tokio::test]
async fn a_huge_deep_trace_in_a_thousand_requests_is_not_analysed_a_thousand_times() {
    let server = Folder::new().serve(&[]).await;
    // Ten chains, each 10,000 deep.
    let link =
        |id: u64| span(1, id, if id % 10_000 == 1 { 1.min(id - 1) } else { id - 1 }, "step", json!({}));
    for request in (0..1000).rev() {
        server.send(&traces((1..=100).map(|id| link(request * 100 + id)))).await;
    }
    assert_eq!(trace_row(&server, 1, "span_count, history_complete").await, json!([100_000, true]));
    let analyses = server.get("/api/v1/status").await.1["analysis"]["analyses"].as_u64().unwrap();
    assert!((1..100).contains(&analyses), "{analyses}");
}

/// LangChain's span and its client's, which is the root of another trace, arrive one at a time in each order.
pub(crate) async fn check_that_a_call_in_two_traces_counts_once(server: &TestServer) {
    for (round, order) in [(1, [0, 1]), (2, [1, 0])] {
        let counts = json!({ "gen_ai.usage.input_tokens": round * 100, "gen_ai.request.model": "tied" });
        let of_langchain =
            json!({ "langsmith.span.kind": "llm", "langsmith.metadata.ls_model_type": "chat" });
        let reports =
            [chat(round + 70, 2, 1, with(counts.clone(), of_langchain)), chat(round + 80, 1, 0, counts)];
        for report in order {
            server.send(&traces([reports[report].clone()])).await;
            let calls = server.value("SELECT count(*) FROM llm_calls WHERE model = 'tied'").await;
            assert_eq!(calls, round);
        }
    }
}

#[tokio::test]
async fn a_call_in_two_traces_counts_once_without_an_id() {
    check_that_a_call_in_two_traces_counts_once(&TestServer::start().await).await;
}
