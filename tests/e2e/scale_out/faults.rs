//! ClickHouse is down, late or not ours, and SQL is hostile.

use serde_json::{Value, json};

use super::{assert_says, refusal};
use crate::{
    audit::history,
    support::{
        Folder,
        clickhouse::{ClickHouse, PASSWORD, delivered},
        eventually,
        load::noisy_trace,
    },
};

const TOTALS: &str = "SELECT count(*), sum(span_count), sum(input_tokens) FROM traces";

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn while_it_is_down_collectors_acknowledge_and_the_reading_node_says_so() {
    let mut clickhouse = ClickHouse::start(1).await;
    clickhouse.kill().await;
    let (collector, reading_node) =
        (clickhouse.collector().await, Folder::with_config(&clickhouse.query()).serve(&[]).await);
    collector.send(&noisy_trace(1, 10)).await;
    assert_says(refusal(&reading_node, TOTALS).await, &["503", "ClickHouse at 127.0.0.1", "is unavailable"]);
    reading_node.send(&noisy_trace(2, 10)).await;
    assert_says(refusal(&reading_node, TOTALS).await, &["503", "is unavailable"]);
    reading_node.folder.run(&["status"]).await.fails_with(2, &["is unavailable"]);
    assert_eq!(reading_node.post_json("/api/v1/audit/events", &history("d", "passed")).await.0, 200);
    assert_eq!(reading_node.value("SELECT release FROM decisions").await, true);
    let trouble = async || collector.value("SELECT last_error FROM deliveries").await;
    eventually("the collector says why", async || trouble().await.to_string().contains("is unavailable"))
        .await;

    clickhouse.revive().await;
    tokio::join!(delivered(&collector), delivered(&reading_node));
    assert_eq!((reading_node.row(TOTALS).await, trouble().await), (json!([2, 8, 6]), Value::Null));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn an_insert_that_lands_after_newer_ones_and_a_kill_is_not_missed() {
    let clickhouse = ClickHouse::start(1).await;
    // Its rows are made first, in a database of their own, and reach the real one last.
    let slow = Folder::with_config(&clickhouse.upstream().replace("/agents", "/in_flight")).serve(&[]).await;
    slow.send(&noisy_trace(1, 10)).await;
    delivered(&slow).await;
    let reading_node = clickhouse.reading_node().await;
    reading_node.send(&noisy_trace(2, 10)).await;
    assert_eq!(reading_node.row(TOTALS).await, json!([1, 4, 3]));

    let folder = reading_node.kill().await;
    for table in ["raw_spans", "inbox"] {
        clickhouse.sql(&format!("INSERT INTO agents.{table} SELECT * FROM in_flight.{table}")).await;
    }
    // A second reading node gets no slices while the first has its claim, and so shows the lag.
    clickhouse
        .sql("INSERT INTO agents.notes SELECT key, value, now64(6) + 600 FROM agents.notes FINAL")
        .await;
    let second = Folder::with_config(&clickhouse.query()).serve(&[]).await;
    let analysis = async || second.get("/api/v1/status").await.1["analysis"].take();
    eventually("it finds the claim", async || analysis().await["last_error"].is_string()).await;
    assert!(analysis().await["pending"] == 4 && analysis().await["lag_ms"].as_u64() > Some(0));
    let status = second.folder.run(&["status"]).await.ok().stdout;
    assert_says(
        status,
        &["4 records wait for analysis, a lag of", "keeps an audit log for this database too"],
    );

    clickhouse.sql("DELETE FROM agents.notes WHERE written_at > now64(6)").await;
    assert_eq!(folder.serve(&[]).await.row(TOTALS).await, json!([2, 8, 6]));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_table_of_the_wrong_shape_is_reported_and_left_alone() {
    let clickhouse = ClickHouse::start(1).await;
    clickhouse.sql("CREATE DATABASE agents").await;
    clickhouse.sql("CREATE TABLE agents.otel_traces ORDER BY () AS SELECT 'theirs' AS TraceId").await;
    let (collector, reading_node) =
        (clickhouse.collector().await, Folder::with_config(&clickhouse.query()).serve(&[]).await);
    collector.send(&noisy_trace(1, 10)).await;
    let reported = async |words: &str| {
        let trouble = async || collector.row("SELECT pending, rejected, last_error FROM deliveries").await;
        eventually(words, async || trouble().await.to_string().contains(words)).await;
        assert_says(trouble().await, &["[4,0,", "wrong shape"]);
    };
    reported("agents.otel_traces was not made by spanbook").await;
    assert_says(
        refusal(&reading_node, TOTALS).await,
        &["503", "agents.otel_traces", "a database of its own"],
    );
    let doctor = collector.folder.run(&["doctor"]).await;
    assert_says(format!("{doctor:?}"), &["code: 1", "agents.otel_traces was not made by spanbook"]);
    assert_eq!(clickhouse.sql("SHOW TABLES FROM agents").await, json!([["otel_traces"]]));

    clickhouse.sql("RENAME TABLE agents.otel_traces TO agents.theirs").await;
    delivered(&collector).await;
    assert_eq!(reading_node.row(TOTALS).await, json!([1, 4, 3]));
    assert_says(reading_node.folder.run(&["doctor"]).await.ok().stdout, &["clickhouse to", "was accepted"]);

    clickhouse.sql("ALTER TABLE agents.raw_spans DROP COLUMN trace_state").await;
    collector.send(&noisy_trace(2, 10)).await;
    reported("agents.raw_spans lacks the column trace_state String").await;

    let sharded = Folder::with_config(&(clickhouse.query() + "cluster = 'test'")).serve(&[]).await;
    assert_says(refusal(&sharded, TOTALS).await, &["not Distributed", "the same `cluster`"]);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_wrong_login_is_named_and_its_password_never_shown() {
    let clickhouse = ClickHouse::start(1).await;
    let config = clickhouse.query().replace(&format!(":{PASSWORD}@"), ":hunter2%40hunter2@");
    let server = Folder::with_config(&config).serve(&[]).await;
    server.send(&noisy_trace(1, 10)).await;
    let (refusal, doctor) = (refusal(&server, TOTALS).await, server.folder.run(&["doctor"]).await);
    assert_says(&refusal, &["503", "refuses the login", "check the user and the password"]);
    let shown = format!("{refusal} {doctor:?} {} {}", server.sql("FROM deliveries").await, server.log());
    assert!(doctor.code == 1 && !shown.contains("hunter2"), "{shown}");

    let read_only = Folder::with_config(&clickhouse.query().replace("writer:", "reader:")).serve(&[]).await;
    assert_says(super::refusal(&read_only, TOTALS).await, &["503", "a user who may create tables and write"]);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn sql_only_reads_the_views_within_its_limits() {
    let clickhouse = ClickHouse::start(1).await;
    let limits = "[limits]\nquery_time = '8s'\nquery_memory = '100MiB'";
    let server = clickhouse.reading_node_with(limits).await;
    server.send(&noisy_trace(1, 10)).await;
    clickhouse.sql("CREATE TABLE default.private ORDER BY () AS SELECT 'secret' AS word").await;
    for (query, words) in [
        ("TRUNCATE TABLE units", "only queries that read"),
        ("INSERT INTO notes (key) VALUES ('a')", "bad_query"),
        ("EXPLAIN INSERT INTO notes (key) SELECT 'a'", "only queries that read"),
        ("KILL QUERY WHERE 0", "only queries that read"),
        ("SELECT 1 SETTINGS max_execution_time = 0", "readonly"),
        ("SELECT 1 FORMAT CSV", "cannot choose its FORMAT"),
        ("SELECT file('config.xml')", "the function file is not allowed"),
        ("SELECT * FROM file('config.xml', 'RawBLOB')", "the table function file is not allowed"),
        ("SELECT * FROM merge('default', 'private')", "the table function merge is not allowed"),
        ("SELECT (SELECT word FROM `default`.private)", "outside spanbook's database"),
        ("SELECT 'secret' IN default.private", "outside spanbook's database"),
        ("SHOW TABLES FROM default", "outside spanbook's database"),
        ("SELECT sum(number) FROM system.numbers", "timed_out"),
        (
            "FROM (SELECT groupArray(toString(number)) FROM numbers(1e8) SETTINGS max_memory_usage = 0) SELECT *",
            "out_of_memory",
        ),
        ("SELECT count(*) FROM decisions JOIN traces USING (trace_id)", "ask each in a query of its own"),
    ] {
        assert_says(refusal(&server, query).await, &["400", words]);
    }
    let endless = json!({ "query": "SELECT number FROM system.numbers", "limit": 2 });
    let (_, result) = server.post_json("/api/v1/sql", &endless).await;
    assert_eq!((&result["rows"], &result["truncated"]), (&json!([[0], [1]]), &json!(true)));
    assert_says(server.sql("SHOW TABLES").await, &["llm_calls"]);
    assert_says(server.sql("DESCRIBE spans").await, &["parent_span_id"]);

    server
        .folder
        .run(&["sql", "SELECT * FROM spans", "--format", "parquet", "-o", "spans.parquet"])
        .await
        .ok();
    let count = format!("SELECT count(*) FROM '{}'", server.folder.path().join("spans.parquet").display());
    let duckdb = duckdb::Connection::open_in_memory().unwrap();
    assert_eq!(duckdb.query_row(&count, [], |row| row.get::<_, i64>(0)).unwrap(), 4);
}
