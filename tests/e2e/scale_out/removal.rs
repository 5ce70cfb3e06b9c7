//! `forget` and retention, on every shard.

use std::{fs, path::Path};

use serde_json::json;

use super::assert_says;
use crate::{
    audit::history,
    forget::{counts, forget, gauge, log, turn},
    support::{
        Folder,
        clickhouse::{ClickHouse, delivered},
        eventually,
        load::noisy_trace,
        otlp::{self, chat, span, trace_id, traces},
    },
};

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
        Err(_) => fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text)),
    }
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_user_is_forgotten_down_to_the_files() {
    // Too short and irregular for compression to hide it.
    const SECRET: &str = "Qz7Xw3Kv";
    let clickhouse = ClickHouse::start(2).await;
    let (collector, server) = (clickhouse.collector().await, clickhouse.reading_node().await);
    let shared_call = json!({ "gen_ai.response.id": "r1", "gen_ai.usage.input_tokens": 5 });
    for request in [
        turn(7, json!({ "user.id": "ann", "session.id": "hers" }), SECRET),
        turn(2, json!({ "session.id": "hers" }), SECRET),
        turn(3, json!({ "user.id": "ann", "session.id": "shared" }), SECRET),
        turn(4, json!({ "user.id": "bob", "session.id": "shared" }), "a public matter "),
        traces([chat(3, 9, 1, shared_call.clone()), chat(5, 1, 0, shared_call)]),
        otlp::logs([log(SECRET, json!({ "session.id": "hers" })), log("stays", json!({}))]),
        otlp::metrics([
            gauge("hers", json!({ "user.id": "ann" })),
            gauge("stays", json!({ "user.id": "anna" })),
        ]),
    ] {
        collector.send(&request).await;
    }
    server.send(&turn(6, json!({ "session.id": "hers" }), SECRET)).await;
    server.post_json("/api/v1/audit/events", &history("d", "passed")).await;
    delivered(&collector).await;

    let counted = forget(&server.folder, &["--user", "ann", "--dry-run"]).await;
    assert!(holds(&clickhouse.folder(), SECRET));
    let forgotten = forget(&server.folder, &["--user", "ann"]).await;
    assert_eq!([counts(&counted), counts(&forgotten)], [json!([4, 9, 1, 1]), json!([4, 9, 1, 1])]);
    assert_eq!(
        (&forgotten["is_erased"], &forgotten["remaining_conversations"]),
        (&json!(true), &json!(["shared"]))
    );
    assert_eq!(forgotten["audit_references"][0]["refers_to"], trace_id(7));
    assert_says(&forgotten["remains"], &["Other collectors and reading nodes keep"]);
    assert!(!forgotten["remains"].to_string().contains("already sent"));
    assert!(!holds(&clickhouse.folder(), SECRET));
    assert_eq!(
        server.stop().await.duckdb().query_row("SELECT count(*) FROM raw_spans", [], |row| row.get(0)),
        Ok(0)
    );
    let rest = "SELECT trace_id, input_tokens, (SELECT count(*) FROM agents.spans), \
        (SELECT groupArray(body) FROM agents.logs), (SELECT groupArray(name) FROM agents.metrics) \
        FROM agents.traces ORDER BY trace_id";
    let row = |trace, tokens| json!([trace_id(trace), tokens, 3, ["stays"], ["stays"]]);
    assert_eq!(clickhouse.sql(rest).await, json!([row(4, 10), row(5, 5)]));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn old_traces_go_whole_and_one_that_still_grows_stays() {
    let clickhouse = ClickHouse::start(2).await;
    let past = Folder::with_config(&clickhouse.upstream().replace("/agents", "/past")).serve(&[]).await;
    for number in 1..=6 {
        past.send(&noisy_trace(number, 10)).await;
    }
    past.send(&otlp::metrics([gauge("old", json!({}))])).await;
    delivered(&past).await;
    let collector = clickhouse.collector().await;
    collector.send(&traces([span(1, 9, 1, "late", json!({})), span(8, 1, 0, "new", json!({}))])).await;
    delivered(&collector).await;
    // The first collector's records, as if they had come two days ago.
    let (earlier, now) =
        ("REPLACE (arrival - 172800000000000 AS arrival)", "SETTINGS distributed_foreground_insert = 1");
    for (table, changes) in [("raw_spans", earlier), ("raw_points", earlier), ("inbox", "")] {
        clickhouse
            .sql(&format!("INSERT INTO agents.{table} {now} SELECT * {changes} FROM past.{table}"))
            .await;
    }

    let server = Folder::with_config(&(clickhouse.query() + "[retention]\nmax_age = '1d'")).serve(&[]).await;
    let retention = async || server.get("/api/v1/status").await.1["server"]["retention"].take();
    eventually("they expire", async || retention().await["removed"]["traces"].as_u64() > Some(0)).await;
    assert_eq!(counts(&retention().await), json!([5, 20, 0, 1]));
    let left = "SELECT trace_id, span_count, (SELECT count(*) FROM spans), (SELECT count(*) FROM metrics) FROM traces ORDER BY 1";
    assert_eq!(server.sql(left).await, json!([[trace_id(1), 5, 6, 0], [trace_id(8), 1, 6, 0]]));
}
