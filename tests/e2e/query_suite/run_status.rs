//! A run's status, where its sender states one.

use serde_json::{Value, json};

use super::{failed, lasting, pick};
use crate::support::{
    TestServer,
    otlp::{chat, span, traces},
};

on_both_stores!(a_run_that_waits_is_running, a_wait_ends_when_the_run_goes_on);

fn run(trace: u64, span_id: u64, run_id: &str, status: Option<&str>) -> Value {
    span(trace, span_id, 0, "agent.run", json!({ "run.id": run_id, "run.status": status }))
}

async fn a_run_that_waits_is_running(server: &TestServer) {
    let cases = [
        ("Awaiting Input", "running"),
        ("cancelled", "cancelled"),
        ("cancelling", "running"),
        ("completed", "succeeded"),
        ("expired", "failed"),
        ("input-required", "running"),
        ("paused", "interrupted"),
        ("pending", "running"),
        ("queued", "running"),
        ("requires_action", "running"),
        ("retrying", "running"),
        // It was set as the span began, and the span has ended since.
        ("started", "succeeded"),
        ("waiting_approval", "running"),
    ];
    let runs = cases.iter().zip(1..).map(|((word, _), trace)| run(trace, 1, word, Some(word)));
    server.send(&traces(runs)).await;
    assert_eq!(server.sql("SELECT run_id, status FROM runs ORDER BY run_id").await, json!(cases));
    let (_, listed) = server.get("/api/v1/threads?kind=run").await;
    assert_eq!(pick(&listed["threads"], &["id", "status"]), json!(cases));
}

async fn a_wait_ends_when_the_run_goes_on(server: &TestServer) {
    let status =
        async |id: &str| server.value(&format!("SELECT status FROM runs WHERE run_id = '{id}'")).await;

    server.send(&traces([failed(run(1, 1, "two traces", Some("retrying")))])).await;
    assert_eq!(status("two traces").await, "running");
    server.send(&traces([lasting(run(2, 1, "two traces", None), 60, 1)])).await;
    assert_eq!(status("two traces").await, "succeeded");

    let first_attempt = run(3, 1, "one trace", Some("failed"));
    server.send(&traces([first_attempt, lasting(run(3, 2, "one trace", Some("queued")), 10, 1)])).await;
    assert_eq!(status("one trace").await, "running");
    server.send(&traces([failed(lasting(run(3, 3, "one trace", None), 60, 1))])).await;
    assert_eq!(status("one trace").await, "failed");

    let job = span(4, 1, 0, "job", json!({ "run.id": "plain span", "run.status": "waiting_approval" }));
    server.send(&traces([job, chat(4, 2, 1, json!({}))])).await;
    assert_eq!(status("plain span").await, "running");

    let step = span(5, 2, 1, "ask", json!({ "run.status": "waiting_approval" }));
    server.send(&traces([step, lasting(run(5, 1, "waited midway", None), 0, 9)])).await;
    assert_eq!(status("waited midway").await, "succeeded");
}
