//! While the disk stalls, senders give up and send again. What they leave behind stays within the limits.
#![cfg(target_os = "linux")]

use std::time::Duration;

use serde_json::{Value, json};
use spanbook_otlp::Signal;
use tonic::Code;

use crate::{
    audit::history,
    support::{Folder, TestServer, eventually, grpc, otlp, stalling_disk::StallingDisk},
};

/// Room for five large requests.
const LIMITS: &str = "[limits]\nrequest_size = '110kB'\nin_flight_size = '550kB'";
const LARGE_BYTES: usize = 100_000;

#[derive(Debug, PartialEq)]
enum Answer {
    Accepted,
    AskedToRetry,
}

async fn post(server: &TestServer, path: &str, body: String) -> Answer {
    let response = server.post(path).header("content-type", "application/json").body(body).send().await;
    match response.unwrap().status().as_u16() {
        200 => Answer::Accepted,
        503 => Answer::AskedToRetry,
        status => panic!("{path} answered {status}"),
    }
}

fn one_span(trace: u64, padding_bytes: usize) -> Value {
    otlp::traces([otlp::span(trace, 1, 0, "step", json!({ "padding": " ".repeat(padding_bytes) }))])
}

/// Stalls the disk and abandons one request after another until the server refuses them. Then lets the
/// disk go on, and returns once a request is accepted again. `send` gets a new number each time.
async fn hang_up_until_refused(disk: &StallingDisk, send: impl AsyncFn(u64) -> Answer) {
    const MAX_REQUESTS: u64 = 80;
    disk.stall();
    for number in 1.. {
        assert!(number <= MAX_REQUESTS, "none of {MAX_REQUESTS} abandoned requests was refused");
        // The patience grows, so that a busy machine gets to read requests and to answer them too.
        if let Ok(answer) = tokio::time::timeout(Duration::from_millis(50 + 5 * number), send(number)).await {
            assert_eq!(answer, Answer::AskedToRetry, "the disk is stalled");
            break;
        }
    }
    disk.resume();
    eventually("requests are accepted again", async || send(MAX_REQUESTS + 1).await == Answer::Accepted)
        .await;
}

/// The server stored abandoned requests besides the last one, and counted each although nobody listened.
async fn assert_abandoned_spans_are_counted(server: &TestServer) {
    eventually("the count of accepted records is that of the stored ones", async || {
        let stored = server.value("SELECT count(*) FROM spans").await;
        stored.as_u64() > Some(1) && server.get("/healthz").await.1["accepted"] == stored
    })
    .await;
}

#[tokio::test]
async fn abandoned_http_requests_count_against_the_limit_until_they_are_stored() {
    let (disk, server) = StallingDisk::serve(&Folder::with_config(LIMITS), &[]).await;
    let send = async |number| post(&server, "/v1/traces", one_span(number, LARGE_BYTES).to_string()).await;
    hang_up_until_refused(&disk, send).await;
    assert_abandoned_spans_are_counted(&server).await;
}

#[tokio::test]
async fn abandoned_grpc_requests_count_against_the_limit_until_they_are_stored() {
    let (disk, server) = StallingDisk::serve(&Folder::with_config(LIMITS), &[]).await;
    let send = async |number| {
        let request = tonic::Request::new(otlp::protobuf(&one_span(number, LARGE_BYTES)));
        match grpc::export(&server.grpc_url, Signal::Traces, request, None).await {
            Ok(_) => Answer::Accepted,
            Err(status) if status.code() == Code::Unavailable => Answer::AskedToRetry,
            Err(status) => panic!("{status}"),
        }
    };
    hang_up_until_refused(&disk, send).await;
    assert_abandoned_spans_are_counted(&server).await;
}

#[tokio::test]
async fn tiny_abandoned_requests_count_for_more_than_their_bytes() {
    // All the bodies together would fit, but each waiting request takes memory of its own.
    let folder = Folder::with_config("[limits]\nrequest_size = '8KiB'\nin_flight_size = '48KiB'");
    let (disk, server) = StallingDisk::serve(&folder, &[]).await;
    let send = async |number| post(&server, "/api/v1/import/traces", one_span(number, 0).to_string()).await;
    hang_up_until_refused(&disk, send).await;
    assert_abandoned_spans_are_counted(&server).await;
}

#[tokio::test]
async fn abandoned_audit_writes_count_against_the_limit_on_both_ways_in() {
    let (disk, server) = StallingDisk::serve(&Folder::with_config(LIMITS), &[]).await;
    let padded = |body: Value| body.to_string() + &" ".repeat(LARGE_BYTES);

    let by_the_api = async |number| {
        post(&server, "/api/v1/audit/events", padded(history(&format!("api-{number}"), "passed"))).await
    };
    hang_up_until_refused(&disk, by_the_api).await;

    let as_log_records = async |number| {
        let events = history(&format!("otlp-{number}"), "passed");
        let record = |event| json!({ "eventName": "spanbook.decision", "body": otlp::any_value(event) });
        post(&server, "/v1/logs", padded(otlp::logs(events.as_array().unwrap().iter().map(record)))).await
    };
    hang_up_until_refused(&disk, as_log_records).await;

    // A sender that left did not cut its request short between the audit log and the logs.
    let events = "SELECT count(*) FROM decision_events WHERE decision_id LIKE 'otlp-%'";
    eventually("each event has its log record", async || {
        let logs = server.value("SELECT count(*) FROM logs").await;
        logs.as_u64() > Some(3) && server.value(events).await == logs
    })
    .await;
    assert_eq!(server.get("/api/v1/audit/chain").await.1["intact"], true);
}

#[tokio::test]
async fn abandoned_backups_and_removals_leave_only_a_few_threads_waiting() {
    let (disk, server) = StallingDisk::serve(&Folder::new(), &[]).await;
    server.send(&one_span(1, 0)).await;
    server.sql("FROM traces").await;
    let threads =
        || std::fs::read_dir(format!("/proc/{}/task", server.pid().as_raw_nonzero())).unwrap().count();
    let before = threads();
    disk.stall();
    let forget = json!({ "trace_ids": [otlp::trace_id(1)] });
    for path in ["/api/v1/forget", "/api/v1/backup"].repeat(30) {
        drop(tokio::time::timeout(Duration::from_millis(50), server.post(path).json(&forget).send()).await);
    }
    assert!(threads() < before + 30, "{before} threads became {}", threads());
    disk.resume();
    eventually("the trace is gone", async || server.value("SELECT count(*) FROM traces").await == 0).await;
}
