//! Evaluations come late and from elsewhere: they find what they judge, and do not make it longer.

use serde_json::{Value, json};

use super::{lasting, pick};
use crate::{
    forget::{forget, log},
    support::{
        TestServer,
        otlp::{SECOND, START, attributes, chat, logs, span, span_id, trace_id, traces, traces_of, with},
    },
};

on_both_stores!(
    an_evaluation_finds_its_response_whichever_arrives_first,
    an_evaluation_finds_its_response_from_any_context,
    late_evaluations_and_logs_add_no_time,
    work_that_was_evaluated_keeps_its_time,
);

/// 37 hours, in seconds.
const LATER: u64 = 37 * 3600;
const EVENT: &str = "gen_ai.evaluation.result";

fn result(name: &str, pairs: Value) -> Value {
    with(json!({ "gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": 0.5 }), pairs)
}

fn response(id: &str) -> Value {
    json!({ "gen_ai.response.id": id })
}

fn at(second: u64, record: Value) -> Value {
    with(record, json!({ "timeUnixNano": START + second * SECOND }))
}

fn evaluation(name: &str, pairs: Value) -> Value {
    at(LATER, json!({ "eventName": EVENT, "attributes": attributes(result(name, pairs)) }))
}

fn in_span(trace: u64, span: u64, record: Value) -> Value {
    with(record, json!({ "traceId": trace_id(trace), "spanId": span_id(span) }))
}

fn with_results(span: Value, results: impl IntoIterator<Item = Value>) -> Value {
    let event = |result| json!({ "name": EVENT, "attributes": attributes(result) });
    with(span, json!({ "events": results.into_iter().map(event).collect::<Value>() }))
}

/// A trace of another service than the evaluator's, whose span 2 has the response `id`.
fn answered(trace: u64, id: &str, second: u64) -> Value {
    let spans = [span(trace, 1, 0, "agent.run", json!({})), chat(trace, 2, 1, response(id))];
    traces_of("agent", spans.map(|span| lasting(span, second, 1)))
}

async fn judged(server: &TestServer, name: &str) -> Value {
    server.row(&format!("SELECT trace_id, span_id FROM evaluations WHERE name = '{name}'")).await
}

fn ids(trace: u64, span: u64) -> Value {
    json!([trace_id(trace), span_id(span)])
}

async fn an_evaluation_finds_its_response_whichever_arrives_first(server: &TestServer) {
    let unlinked = "SELECT count(*) FROM findings WHERE rule = 'unlinked_evaluation'";
    server.send(&answered(1, "first", 0)).await;
    assert_eq!(server.value("SELECT count(*) FROM llm_calls").await, 1);
    server
        .send(&logs([evaluation("after", response("first")), evaluation("before", response("second"))]))
        .await;
    assert_eq!(judged(server, "after").await, ids(1, 2));
    assert_eq!(judged(server, "before").await, json!([null, null]));
    assert_eq!(server.value(unlinked).await, 1);

    server.send(&answered(2, "second", 0)).await;
    assert_eq!(judged(server, "before").await, ids(2, 2));
    assert_eq!(server.value(unlinked).await, 0);
    let (_, trace) = server.get(&format!("/api/v1/traces/{}", trace_id(2))).await;
    assert_eq!(pick(&trace["evaluations"], &["name", "span_id"]), json!([["before", span_id(2)]]));

    server.send(&traces_of("agent", [span(2, 3, 1, "late step", json!({}))])).await;
    assert_eq!(judged(server, "before").await, ids(2, 2));
    assert_eq!(server.sql("SELECT llm_calls FROM traces").await, json!([[1], [1]]));

    forget(&server.folder, &["--quick", "--trace", &trace_id(1)]).await;
    assert_eq!(
        server.sql("SELECT trace_id FROM evaluations WHERE trace_id IS NOT NULL").await,
        json!([[trace_id(2)]])
    );
}

async fn an_evaluation_finds_its_response_from_any_context(server: &TestServer) {
    for (trace, id, second) in
        [(1, "a", 0), (2, "b", 0), (3, "cached", 0), (4, "cached", 100), (5, "cached", 200)]
    {
        server.send(&answered(trace, id, second)).await;
    }
    let agent = with(response("of an agent"), json!({ "gen_ai.operation.name": "invoke_agent" }));
    server.send(&traces([span(6, 1, 0, "invoke_agent", agent)])).await;
    assert_eq!(server.value("SELECT count(*) FROM traces").await, 6);

    let evaluator = lasting(span(9, 1, 0, "evaluate", json!({})), LATER, 1);
    let results = [result("first event", response("a")), result("second event", response("b"))];
    server.send(&traces([with_results(evaluator, results)])).await;
    server
        .send(&logs([
            in_span(9, 1, evaluation("in the span of an evaluator", response("a"))),
            in_span(1, 1, evaluation("in the judged span", response("a"))),
            evaluation("with a session", with(response("b"), json!({ "session.id": "unknown" }))),
            with(evaluation("without a time", response("b")), json!({ "timeUnixNano": 0 })),
            at(150, evaluation("of a repeated id", response("cached"))),
            evaluation("of an agent", response("of an agent")),
        ]))
        .await;
    for (name, trace, span) in [
        ("first event", 1, 2),
        ("second event", 2, 2),
        ("in the span of an evaluator", 1, 2),
        ("in the judged span", 1, 1),
        ("with a session", 2, 2),
        ("without a time", 2, 2),
        ("of a repeated id", 4, 2),
        ("of an agent", 6, 1),
    ] {
        assert_eq!(judged(server, name).await, ids(trace, span), "{name}");
    }
    assert_eq!(server.value("SELECT count(*) FROM llm_calls").await, 5);
}

async fn late_evaluations_and_logs_add_no_time(server: &TestServer) {
    let ids = || json!({ "session.id": "s", "run.id": "r" });
    let waits = with(ids(), json!({ "run.status": "interrupted" }));
    server
        .send(&traces_of(
            "agent",
            [
                lasting(span(1, 1, 0, "agent.run", waits), 0, 2),
                chat(1, 2, 1, response("a")),
                lasting(span(2, 1, 0, "agent.run", ids()), 4, 2),
            ],
        ))
        .await;
    let late = |span| lasting(span, LATER, 5);
    let evaluator = |trace, id, parent, pairs| late(span(trace, id, parent, "evaluate", pairs));
    let judge = |trace, id, parent| late(chat(trace, id, parent, json!({})));
    for (case, requests) in [
        ("by conversation and run", vec![logs([evaluation("a", ids())])]),
        ("by span", vec![logs([in_span(1, 2, evaluation("b", json!({})))])]),
        ("by response", vec![logs([evaluation("c", with(ids(), response("a")))])]),
        ("in a trace that is never sent", vec![logs([in_span(7, 1, evaluation("d", ids()))])]),
        ("a plain log", vec![logs([in_span(1, 1, at(LATER, log("thumbs up", json!({}))))])]),
        ("a child span", vec![traces([evaluator(1, 3, 2, result("e", json!({})))])]),
        (
            "a child span that asks a model",
            vec![
                traces([evaluator(1, 4, 1, json!({})), judge(1, 5, 4)]),
                logs([in_span(1, 4, evaluation("f", json!({})))]),
            ],
        ),
        ("a trace", vec![traces([with_results(evaluator(3, 1, 0, ids()), [result("g", json!({}))])])]),
        (
            "a trace that asks a model",
            vec![traces([
                with_results(evaluator(4, 1, 0, ids()), [result("h", response("a"))]),
                judge(4, 2, 1),
            ])],
        ),
    ] {
        for request in &requests {
            server.send(request).await;
        }
        for view in ["conversations", "runs"] {
            let row =
                server.row(&format!("SELECT duration_ms, service_name, history_complete FROM {view}")).await;
            assert_eq!(row, json!([6000.0, "agent", true]), "{view}, {case}");
        }
        let (_, listed) = server.get("/api/v1/threads?kind=run").await;
        assert_eq!(
            pick(&listed["threads"], &["duration_ms", "status"]),
            json!([[6000.0, "succeeded"]]),
            "{case}"
        );
        let first_trace = format!("SELECT duration_ms FROM traces WHERE trace_id = '{}'", trace_id(1));
        assert_eq!(server.value(&first_trace).await, 2000.0, "{case}");
    }
    assert_eq!(server.value("SELECT count(*) FROM evaluations").await, 8);
    let evaluators = "SELECT duration_ms FROM traces WHERE root_name = 'evaluate'";
    assert_eq!(server.sql(evaluators).await, json!([[5000.0], [5000.0]]));
}

async fn work_that_was_evaluated_keeps_its_time(server: &TestServer) {
    let session = |id| json!({ "session.id": id });
    let request = lasting(span(1, 1, 0, "request", session("spans")), 0, 6);
    let in_background = lasting(chat(1, 3, 1, json!({})), 7, 2);
    let judged = [request, in_background].map(|span| with_results(span, [result("own", json!({}))]));
    server.send(&traces(judged)).await;

    let call = |second| {
        at(second, log("call", with(session("logs"), json!({ "gen_ai.usage.input_tokens": second }))))
    };
    server.send(&logs([call(1), call(7), evaluation("late", session("logs"))])).await;
    assert_eq!(
        server.sql("SELECT conversation_id, duration_ms FROM conversations ORDER BY 1").await,
        json!([["logs", 6000.0], ["spans", 9000.0]])
    );
}
