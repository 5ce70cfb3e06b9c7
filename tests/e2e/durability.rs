//! What was acknowledged stays, once, whatever happens to the process.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use spanbook_otlp::{Batch, Encoding, Signal};

use crate::support::{
    Folder, Sink, TestServer, eventually,
    otlp::{self, START, chat, span, traces, with},
};

const SPANS_PER_REQUEST: u64 = 20;

/// Request `number` is one whole trace, with a text long enough to be stored as shared pieces.
fn request(number: u64) -> Value {
    let pairs = json!({ "gen_ai.usage.input_tokens": 1, "shared": format!("{} ", number / 8).repeat(200) });
    let call = |id| {
        with(
            chat(number, id, 1, pairs.clone()),
            json!({ "startTimeUnixNano": START + id, "endTimeUnixNano": START + id + 1 }),
        )
    };
    traces((2..=SPANS_PER_REQUEST).map(call).chain([span(number, 1, 0, "root", json!({}))]))
}

/// Senders that, like an SDK, send again what was not acknowledged.
#[derive(Default)]
struct Load {
    last_number: AtomicU64,
    acknowledged: Mutex<BTreeSet<u64>>,
    in_doubt: Mutex<Vec<u64>>,
}

impl Load {
    async fn send_until_failure(self: Arc<Self>, http: reqwest::Client, url: String) {
        loop {
            let again = self.in_doubt.lock().unwrap().pop();
            let number = again.unwrap_or_else(|| self.last_number.fetch_add(1, Ordering::Relaxed) + 1);
            match http.post(format!("{url}/v1/traces")).json(&request(number)).send().await {
                Ok(response) if response.status() == 200 => self.acknowledged.lock().unwrap().insert(number),
                _ => return self.in_doubt.lock().unwrap().push(number),
            };
        }
    }

    fn acknowledged(&self) -> BTreeSet<u64> {
        self.acknowledged.lock().unwrap().clone()
    }
}

/// `SPANBOOK_TEST_KILLS=100` gives the long form.
#[tokio::test(flavor = "multi_thread")]
async fn kills_under_load_lose_nothing_acknowledged_here_or_upstream() {
    let kills = std::env::var("SPANBOOK_TEST_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let (sink, folder, load) = (Sink::start().await, Folder::new(), Arc::new(Load::default()));
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..kills {
        let server = folder.serve(&["--upstream", &sink.url]).await;
        let before = load.acknowledged().len();
        let sender = |_| Arc::clone(&load).send_until_failure(server.http.clone(), server.url.clone());
        let senders: tokio::task::JoinSet<()> = (0..4).map(sender).collect();
        eventually("the load flows", async || load.acknowledged().len() > before).await;
        // Now and then long enough for analysis to have written, and some kills right after a query.
        let longest_ms = if random.u8(..4) == 0 { 1500 } else { 300 };
        tokio::time::sleep(Duration::from_millis(random.u64(..longest_ms))).await;
        if random.bool() {
            server.sql("SELECT 1").await;
        }
        server.kill().await;
        senders.join_all().await;
    }

    let server = folder.serve(&["--upstream", &sink.url]).await;
    let whole = format!(
        "SELECT trace_id FROM spans WHERE name = 'root' OR length(attributes->>'shared') >= 400 GROUP BY ALL \
         HAVING count(*) = {SPANS_PER_REQUEST} AND count(DISTINCT span_id) = {SPANS_PER_REQUEST}"
    );
    let stored: BTreeSet<[String; 1]> = serde_json::from_value(server.sql(&whole).await).unwrap();
    let lost: Vec<u64> =
        load.acknowledged().into_iter().filter(|n| !stored.contains(&[otlp::trace_id(*n)])).collect();
    assert_eq!(lost, [0; 0]);
    let (traces, spans) = (stored.len() as u64, stored.len() as u64 * SPANS_PER_REQUEST);
    let counts = "SELECT (SELECT count(*) FROM store.raw_spans), count(*), sum(span_count), sum(input_tokens) FROM traces";
    assert_eq!(server.row(counts).await, json!([spans, traces, spans, spans - traces]));

    server.delivered().await;
    let mut forwarded = BTreeSet::new();
    for (batch, _) in sink.requests().into_iter().map(Batch::from_request) {
        let Batch::Spans(records) = batch else { panic!("only spans were sent") };
        forwarded.extend(records.iter().map(|span| (span.trace_id(), span.span_id())));
    }
    assert_eq!(forwarded.len() as u64, spans);
    println!(
        "{kills} kills, {} spans acknowledged, {spans} stored and forwarded",
        load.acknowledged().len() as u64 * SPANS_PER_REQUEST
    );
}

#[tokio::test]
async fn a_resent_record_adds_nothing_however_it_is_batched_and_across_restarts() {
    let log = |body: &str, time: u64| json!({ "timeUnixNano": time, "body": { "stringValue": body } });
    let point = |value: u64| json!({ "name": "n", "sum": { "dataPoints": [{ "timeUnixNano": START, "asInt": value }] } });
    let call = traces([chat(1, 1, 0, json!({ "gen_ai.usage.input_tokens": 100 }))]);
    let counts = "SELECT (SELECT count(*) FROM spans), (SELECT sum(input_tokens) FROM llm_calls), \
        (SELECT count(*) FROM logs), (SELECT count(*) FROM metrics)";

    let server = TestServer::start().await;
    for _ in 0..2 {
        server.send(&call).await;
        server
            .send(&otlp::logs([log("twin", START), log("twin", START), log("timeless", 0), log("old", 5)]))
            .await;
        server.send(&otlp::metrics([point(1), point(2)])).await;
    }
    assert_eq!(server.row(counts).await, json!([1, 100, 4, 2]));

    let server = server.kill().await.serve(&[]).await;
    server.send(&call).await;
    server.send(&otlp::logs([log("old", 5), log("twin", START), log("new", START)])).await;
    server.send(&otlp::logs([log("timeless", 0)])).await;
    server.send(&otlp::metrics([point(2), point(3)])).await;
    assert_eq!(server.row(counts).await, json!([1, 100, 5, 3]));
}

#[tokio::test]
async fn a_record_resent_after_memory_has_forgotten_it_adds_nothing() {
    let server = TestServer::start().await;
    let request = |number: u64| {
        let records =
            (0..10_000).map(|index| format!(r#"{{"timeUnixNano":{}}}"#, START + number * 10_000 + index));
        format!(
            r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{}]}}]}}]}}"#,
            records.collect::<Vec<_>>().join(",")
        )
    };
    for number in (0..11).chain([0, 5, 10]) {
        assert_eq!(server.export(Signal::Logs, Encoding::Json, request(number)).await.status(), 200);
    }
    assert_eq!(server.value("SELECT count(*) FROM logs").await, 110_000);
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused_and_left_untouched() {
    let folder = TestServer::start().await.stop().await;
    let newer =
        "PRAGMA disable_checkpoint_on_shutdown; UPDATE state SET value = '999' WHERE key = 'format_version'";
    folder.duckdb().execute_batch(newer).unwrap();
    let files = || {
        ["spanbook.duckdb", "spanbook.duckdb.wal"]
            .map(|name| std::fs::read(folder.data().join(name)).unwrap())
    };
    let before = files();
    crate::support::Ran::of(&mut folder.serve_command(&[]))
        .await
        .fails_with(2, &["format 999", "hint: upgrade"]);
    folder.run(&["sql", "SELECT 1"]).await.fails_with(2, &["format 999"]);
    assert!(files() == before);
}
