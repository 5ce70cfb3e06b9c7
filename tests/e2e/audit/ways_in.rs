//! HTTP, OTLP and files lead to one log, and every way of reading it gives one report.

use serde_json::{Value, json};
use spanbook_otlp::{Encoding, Signal};

use super::{finish, history, plan, support, verify};
use crate::support::{
    Folder, TestServer, grpc,
    otlp::{self, any_value, trace_id, with},
};

const EVENTS: &str = "/api/v1/audit/events";

pub(super) fn record(event: &Value) -> Value {
    json!({ "eventName": "spanbook.decision", "traceId": trace_id(9), "body": any_value(event) })
}

#[tokio::test]
async fn the_route_answers_as_the_command_does() {
    let server = TestServer::start().await;
    let id = "pr/42 ü?";
    let lines: String =
        history(id, "passed").as_array().unwrap().iter().map(|event| format!("{event}\r\n")).collect();
    let receipt: Value = server.post(EVENTS).body(lines).send().await.unwrap().json().await.unwrap();
    assert_eq!(receipt, json!({ "accepted": 3, "duplicates": 0 }));
    assert_eq!(
        server.post_json(EVENTS, &support(id)).await,
        (200, json!({ "accepted": 0, "duplicates": 1 }))
    );

    let path = "/api/v1/audit/decisions/pr%2F42%20%C3%BC%3F";
    let (status, report) = server.get(&format!("{path}?revision=r1")).await;
    assert_eq!((status, &report["release"]), (200, &json!(true)));
    assert_eq!(verify(&server.folder, id, "r1").await, report);
    let demanding = server.get(&format!("{path}?revision=r1&require=a,b&require=c")).await.1;
    assert_eq!(demanding["rules"]["missing"], json!(["a", "b", "c"]));
    assert_eq!(server.get(path).await.1["release"], false);
    assert_eq!(server.get(&format!("{path}?revision=r1&requires=a")).await.0, 400);
    assert_eq!(server.get("/api/v1/audit/decisions/other?revision=r1").await.0, 404);
    assert_eq!(server.post_json(EVENTS, &finish(id, "fine")).await.0, 422);
    assert_eq!(server.post_json(EVENTS, &finish(id, "failed")).await.0, 409);

    let folder = server.kill().await;
    let report = verify(&folder, id, "r1").await;
    assert_eq!(report["rules"]["conflicts"], json!([format!("{id}:check_finished:unit")]));
}

#[tokio::test]
async fn log_records_write_events_once_and_a_refusal_reaches_the_sender() {
    let server = TestServer::start().await;
    let request = otlp::logs(history("d", "passed").as_array().unwrap().iter().map(record));
    let over_grpc =
        grpc::export(&server.grpc_url, Signal::Logs, tonic::Request::new(otlp::protobuf(&request)), None);
    assert!(over_grpc.await.unwrap().is_empty());
    server.send(&request).await;
    assert_eq!(
        server.sql("SELECT trace_id FROM decision_events").await,
        json!([[trace_id(7)], [trace_id(9)], [trace_id(9)]])
    );
    assert_eq!(verify(&server.folder, "d", "r1").await["release"], true);

    let unaware = with(support("d"), json!({ "key_suffix": "2" }));
    let mixed = otlp::logs(
        [finish("d", "failed"), unaware, json!({ "actor": "x" }), plan("e", "r1")].iter().map(record),
    );
    let reply: Value =
        server.export(Signal::Logs, Encoding::Json, mixed.to_string()).await.json().await.unwrap();
    assert_eq!(reply["partialSuccess"]["rejectedLogRecords"], "3");
    assert!(reply["partialSuccess"]["errorMessage"].as_str().unwrap().contains("other content"), "{reply}");
    assert_eq!(
        server.sql("SELECT decision_id, release FROM decisions ORDER BY 1").await,
        json!([["d", false], ["e", false]])
    );
    assert_eq!(server.value("SELECT count(*) FROM logs").await, 4);
}

#[tokio::test]
async fn imported_and_forwarded_records_are_only_logs() {
    let (folder, request) = (Folder::new(), otlp::logs([record(&plan("d", "r1"))]));
    let counts =
        "SELECT (SELECT count(*) FROM logs) AS logs, (SELECT count(*) FROM decision_events) AS events";
    folder.write("logs.json", request.to_string());
    folder.run(&["import", "logs.json"]).await.ok();
    assert_eq!(folder.sql(counts).await, json!([{ "logs": 1, "events": 0 }]));

    let upstream = TestServer::start().await;
    let server = Folder::new().serve(&["--upstream", &upstream.url]).await;
    server.send(&request).await;
    server.delivered().await;
    assert_eq!((server.row(counts).await, upstream.row(counts).await), (json!([1, 1]), json!([1, 0])));
}

#[tokio::test]
async fn a_decision_stays_whole_when_its_trace_is_gone() {
    let server = TestServer::start().await;
    server.send(&otlp::traces([otlp::span(7, 1, 0, "agent", json!({}))])).await;
    server.post_json(EVENTS, &history("d", "passed")).await;
    let path = format!("/api/v1/traces/{}", trace_id(7));
    assert_eq!(server.get(&path).await.1["decisions"][0]["decision_id"], "d");
    let before = verify(&server.folder, "d", "r1").await;

    let folder = server.stop().await;
    folder.run(&["forget", "--trace", &trace_id(7)]).await.ok();
    assert_eq!(folder.sql("FROM spans").await, json!([]));
    assert_eq!((&before["release"], &verify(&folder, "d", "r1").await), (&json!(true), &before));
    folder.run(&["audit", "check"]).await.ok();
}

#[tokio::test]
async fn dated_releases_are_known_again_and_an_undated_rollback_is_new() {
    let server = TestServer::start().await;
    let accepted = async |releases: &serde_json::Value| {
        server.post_json("/api/v1/audit/releases", releases).await.1["accepted"].take()
    };
    let release = |revision, at| json!({ "revision": revision, "actor": "ci", "occurred_at": at });
    let dated =
        json!([release("a", json!("2026-01-01T00:00:00Z")), release("b", json!("2026-01-02T00:00:00Z"))]);
    assert_eq!([accepted(&dated).await, accepted(&dated).await], [2, 0]);
    assert_eq!(
        accepted(&json!(["a", "b", "a", "a"].map(|revision| release(revision, json!(null))))).await,
        3
    );
}
