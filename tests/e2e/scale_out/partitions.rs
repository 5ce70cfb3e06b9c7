//! The raw tables are partitioned by the day of their records.

use serde_json::{Value, json};

use crate::support::{
    Folder,
    clickhouse::{ClickHouse, delivered},
    eventually,
    otlp::{span, traces},
    week::{HOUR, at, now},
};

fn trace_of_age(trace: u64, hours: u64, note: &str) -> Value {
    at(span(trace, 1, 0, "step", json!({ "note": note })), now() - hours * HOUR - HOUR / 6, 1)
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_search_of_the_last_hour_reads_no_older_spans() {
    let clickhouse = ClickHouse::start(1).await;
    let node = clickhouse.reading_node().await;
    node.send(&traces([trace_of_age(1, 0, "sought"), trace_of_age(2, 72, "sought")])).await;
    assert_eq!(node.value("SELECT count(*) FROM traces").await, 2);
    // With the file of the older partition's data emptied, any query that reads it fails.
    let older =
        "SELECT path FROM system.parts WHERE table = 'raw_spans' AND active ORDER BY partition LIMIT 1";
    let part = clickhouse.sql(older).await[0][0].as_str().unwrap().to_owned();
    std::fs::write(format!("{part}data.bin"), "").unwrap();
    for filter in ["tag=note%3Dsought", "text=sought", "operation_name=step"] {
        let (status, found) = node.get(&format!("/api/v1/traces?{filter}&start_time=1h")).await;
        assert_eq!(status, 200, "{filter}: {found}");
    }
    let found = node.get("/api/v1/traces?tag=note%3Dsought&start_time=1h").await.1;
    assert_eq!(found["traces"].as_array().unwrap().len(), 1);
    assert_eq!(node.get("/api/v1/traces?tag=note%3Dsought").await.0, 503);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_partition_is_dropped_once_all_its_traces_have_expired() {
    let clickhouse = ClickHouse::start(1).await;
    let past = Folder::with_config(&clickhouse.upstream().replace("/agents", "/past")).serve(&[]).await;
    past.send(&traces([trace_of_age(1, 120, ""), trace_of_age(2, 120, ""), trace_of_age(3, 72, "")])).await;
    delivered(&past).await;
    // Its own time is old, but retention goes by arrival.
    let collector = clickhouse.collector().await;
    collector.send(&traces([trace_of_age(4, 72, "")])).await;
    delivered(&collector).await;
    for (table, changes) in [("raw_spans", "REPLACE (arrival - 172800000000000 AS arrival)"), ("inbox", "")] {
        clickhouse.sql(&format!("INSERT INTO agents.{table} SELECT * {changes} FROM past.{table}")).await;
    }
    let partitions = "SELECT toInt32(uniqExact(partition)) FROM system.parts \
                      WHERE database = 'agents' AND table = 'raw_spans' AND active AND rows > 0";
    assert_eq!(clickhouse.sql(partitions).await, json!([[2]]));

    let node = Folder::with_config(&(clickhouse.query() + "[retention]\nmax_age = '1d'")).serve(&[]).await;
    let removed =
        async || node.get("/api/v1/status").await.1["server"]["retention"]["removed"]["traces"].take();
    eventually("they expire", async || removed().await == 3).await;
    assert_eq!(clickhouse.sql(partitions).await, json!([[1]]));
    assert_eq!(node.row("SELECT count(*), (SELECT count(*) FROM spans) FROM traces").await, json!([1, 1]));
}
