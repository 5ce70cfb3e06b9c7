//! The corpus and two generated weeks give the same on one machine and on many.

use serde_json::{Value, json};
use spanbook_otlp::{Batch, Encoding, Signal};
use spanbook_schema::query::manual::{Origin, View};

use super::{BUFFER, assert_says};
use crate::support::{
    Folder, TestServer,
    clickhouse::{ClickHouse, caught_up, delivered},
    corpus::captures,
    eventually,
    otlp::{self, START, attributes, chat, span, span_id, trace_id, traces, with},
    week::two_weeks,
};

/// The corpus's requests, with the spans of each cut in two, so that traces are parted.
fn requests() -> Vec<(Signal, Vec<u8>)> {
    let mut requests = Vec::new();
    for body in captures().iter().flat_map(|capture| &capture.bodies) {
        let (batch, _) = Batch::from_request(body.request());
        let middle = if body.signal == Signal::Traces { batch.len() / 2 } else { 0 };
        let halves = [0..middle, middle..batch.len()].into_iter().filter(|half| !half.is_empty());
        requests.extend(halves.map(|half| (body.signal, batch.encode_range(half, Encoding::Protobuf))));
    }
    requests
}

async fn send(server: &TestServer, (signal, body): &(Signal, Vec<u8>)) {
    assert_eq!(server.export(*signal, Encoding::Protobuf, body.clone()).await.status(), 200);
}

/// Without the last digits of fractions, which depend on the order of a sum.
fn comparable(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => format!("{:.9e}", number.as_f64().unwrap()).into(),
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), comparable(value))).collect(),
        other => other.clone(),
    }
}

pub(super) async fn assert_same_views(alone: &TestServer, reading_node: &TestServer) {
    caught_up(reading_node).await;
    for view in View::all().filter(|view| matches!(view.origin(), Origin::Records | Origin::Analysis)) {
        let columns = Vec::from_iter(view.columns().map(|it| it.0).filter(|name| *name != "received_at"));
        let query = format!("SELECT {} FROM {}", columns.join(", "), view.name);
        let mut answers = [alone.sql(&query).await, reading_node.sql(&query).await].map(|rows| {
            Vec::from_iter(rows.as_array().unwrap().iter().map(|row| comparable(row).to_string()))
        });
        answers.iter_mut().for_each(|rows| rows.sort_unstable());
        assert_eq!(answers[0].len(), answers[1].len(), "{query}");
        answers[0]
            .iter()
            .zip(&answers[1])
            .for_each(|(expected, found)| assert_eq!(expected, found, "{query}"));
    }
}

async fn assert_same_routes(alone: &TestServer, reading_node: &TestServer) {
    let paths = [
        "overview",
        "threads",
        "threads?kind=run",
        "traces?limit=1000",
        "traces?text=WEATHER&limit=1000",
        "traces?text=timed&start_time=3d",
        "problems",
        "compare?base=1.0&candidate=1.1&service_name=shop",
    ];
    let mut paths = paths.map(str::to_owned).to_vec();
    let traces = alone.sql("SELECT trace_id FROM traces ORDER BY span_count DESC, trace_id LIMIT 5").await;
    paths.extend(traces.as_array().unwrap().iter().map(|row| format!("traces/{}", row[0].as_str().unwrap())));
    for path in paths.iter().map(|path| format!("/api/v1/{path}")) {
        let answers = [alone.get(&path).await, reading_node.get(&path).await];
        let [expected, found] = answers.map(|(status, answer)| (status, comparable(&answer)));
        assert_eq!((expected.0, &expected.1), (200, &found.1), "{path}");
    }
}

async fn the_corpus_dealt_across_three_collectors(shards: usize) {
    let (mut clickhouse, alone) = (ClickHouse::start(shards).await, TestServer::start().await);
    let mut requests = requests();
    for week in two_weeks() {
        let (batch, _) = Batch::from_request(otlp::decode(&week));
        // A run has five spans, so most requests end within one.
        let parts = (0..batch.len()).step_by(48).map(|first| first..batch.len().min(first + 48));
        requests.extend(parts.map(|part| (Signal::Traces, batch.encode_range(part, Encoding::Protobuf))));
    }
    for request in &requests {
        send(&alone, request).await;
    }
    let mut random = fastrand::Rng::with_seed(shards as u64);
    let twice: Vec<_> = requests.iter().filter(|_| random.u8(..4) == 0).cloned().collect();
    requests.extend(twice);
    random.shuffle(&mut requests);

    let buffer = Folder::with_config(&(clickhouse.upstream() + BUFFER));
    let mut collectors =
        vec![clickhouse.collector().await, clickhouse.collector().await, buffer.serve(&[]).await];
    let mut reading_node = clickhouse.reading_node().await;
    let mut second_node = Some(clickhouse.further_node(&[&reading_node], "").await);
    let eighth = requests.len().div_ceil(8);
    for (part, requests) in requests.chunks(eighth).enumerate() {
        for request in requests {
            send(&collectors[random.usize(..3)], request).await;
        }
        match part {
            // So that later records meet rows that are stored already.
            0 | 1 => {
                delivered(&collectors[part]).await;
                caught_up(&reading_node).await;
                assert_ne!(reading_node.value("SELECT count(*) FROM traces").await, 0);
            }
            2 => clickhouse.kill().await,
            3 => {
                let killed = collectors.pop().unwrap().kill().await;
                collectors.push(killed.serve(&[]).await);
            }
            4 => clickhouse.revive().await,
            // On one server the second node stays away, so that the first has to take over.
            5 if shards == 1 => {
                let killed = second_node.take().unwrap();
                assert_ne!(killed.get("/api/v1/status").await.1["analysis"]["analyses"], 0);
                killed.kill().await;
            }
            6 => reading_node = reading_node.kill().await.serve(&[]).await,
            _ => {}
        }
    }
    for collector in &collectors {
        delivered(collector).await;
    }
    assert_same_views(&alone, &reading_node).await;
    assert_same_routes(&alone, second_node.as_ref().unwrap_or(&reading_node)).await;
    let exported = reading_node.folder.run(&["export"]).await.ok().stdout;
    let sent = alone.folder.run(&["export"]).await.ok().stdout;
    assert!(otlp::records(otlp::from_json_lines(&exported)) == otlp::records(otlp::from_json_lines(&sent)));

    eventually("the buffer is empty", async || collectors[2].value("SELECT count(*) FROM spans").await == 0)
        .await;
    let homes = "SELECT uniqExact(shard), count() = uniqExact(trace_id) \
        FROM (SELECT DISTINCT trace_id, shardNum() AS shard FROM agents.raw_spans)";
    assert_eq!(clickhouse.sql(homes).await, json!([[shards, 1]]));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn on_one_clickhouse_through_kills() {
    the_corpus_dealt_across_three_collectors(1).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn on_two_shards_through_kills() {
    the_corpus_dealt_across_three_collectors(2).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_store_moves_up_by_backfill_and_back_down() {
    let (clickhouse, alone, moving) =
        (ClickHouse::start(1).await, TestServer::start().await, TestServer::start().await);
    for request in &requests() {
        tokio::join!(send(&alone, request), send(&moving, request));
    }
    moving.sql("SELECT 1").await;
    let folder = moving.stop().await;
    // Though the upstream does not ask for a backfill.
    folder.configure(&(clickhouse.upstream() + &clickhouse.query()));
    let moved = folder.serve(&[]).await;
    assert_same_views(&alone, &moved).await;
    assert_eq!(moved.get("/api/v1/status").await.1["sql_dialect"], "ClickHouse");

    let folder = moved.stop().await;
    folder
        .run(&["sql", "SELECT count(*) FROM traces"])
        .await
        .fails_with(2, &["reading node", "spanbook serve"]);
    folder.configure("");
    assert_same_views(&alone, &folder.serve(&[]).await).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn late_records_join_stored_traces_and_new_prices_reach_old_rows() {
    let clickhouse = ClickHouse::start(1).await;
    let server = clickhouse.reading_node().await;
    let call = json!({ "gen_ai.request.model": "own", "gen_ai.response.id": "r1", "gen_ai.usage.input_tokens": 1_000_000 });
    let bill = "SELECT count(*), sum(input_tokens), sum(cost_usd), (SELECT count(*) FROM traces WHERE history_complete) FROM llm_calls";
    server.send(&traces([chat(1, 2, 1, call.clone())])).await;
    assert_eq!(server.row(bill).await, json!([1, 1_000_000, null, 0]));
    server.send(&traces([chat(2, 1, 0, call)])).await;
    assert_eq!(server.row(bill).await, json!([1, 1_000_000, null, 1]));
    server.send(&traces([span(1, 1, 0, "late root", json!({}))])).await;
    assert_eq!(server.row(bill).await, json!([1, 1_000_000, null, 2]));

    let folder = server.stop().await;
    folder.configure(&(clickhouse.query() + "[[price]]\nmodel = 'own'\ninput = 2.5\noutput = 1.0"));
    let server = folder.serve(&[]).await;
    eventually("the price applies", async || server.row(bill).await == json!([1, 1_000_000, 2.5, 2])).await;
    crate::analysis::check_that_a_call_in_two_traces_counts_once(&server).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn the_collector_exporters_tables_are_there_without_a_reading_node() {
    let clickhouse = ClickHouse::start(1).await;
    let collector = clickhouse.collector().await;
    let pairs = attributes(json!({ "text": "a\"b", "count": 3, "list": [true, 1.5] }));
    let call = json!({
        "attributes": pairs, "status": { "code": 2, "message": "no" }, "startTimeUnixNano": START + 1,
        "events": [{ "name": "retry", "timeUnixNano": START + 2, "attributes": pairs }],
        "links": [{ "traceId": trace_id(2), "spanId": span_id(3), "traceState": "a=b" }],
    });
    let log = json!({ "timeUnixNano": START, "severityNumber": 17, "severityText": "Error", "body": { "stringValue": "oh" } });
    collector.send(&traces([with(chat(1, 1, 0, json!({})), call)])).await;
    collector.send(&otlp::logs([with(log, json!({ "attributes": pairs }))])).await;
    delivered(&collector).await;

    let (map, resource) =
        (json!({ "text": "a\"b", "count": "3", "list": "[true,1.5]" }), json!({ "service.name": "test" }));
    let at = |nanos| format!("2025-06-15 15:06:40.{nanos:09}");
    let of_span = "SELECT Timestamp, TraceId, ParentSpanId, SpanName, SpanKind, ServiceName, Duration, StatusCode, \
        StatusMessage, SpanAttributes, ResourceAttributes, Events.Timestamp, Events.Name, Events.Attributes, \
        Links.SpanId, Links.TraceState, Links.Attributes FROM agents.otel_traces";
    let expected = json!([[
        at(1),
        trace_id(1),
        "",
        "chat gpt-4o",
        "Client",
        "test",
        999_999_999,
        "Error",
        "no",
        map,
        resource,
        [at(2)],
        ["retry"],
        [map],
        [span_id(3)],
        ["a=b"],
        [{}],
    ]]);
    assert_eq!(clickhouse.sql(of_span).await, expected);
    let of_log =
        "SELECT Timestamp, TraceId, SeverityText, SeverityNumber, Body, LogAttributes FROM agents.otel_logs";
    assert_eq!(clickhouse.sql(of_log).await, json!([[at(0), "", "Error", 17, "oh", map]]));
    assert_says(clickhouse.sql("SELECT * FROM agents.otel_traces_trace_id_ts").await, &[&trace_id(1)]);
}
