//! A database that a release wrote opens whole.
//!
//! Each folder in `tests/data/clickhouse` holds the statements that made a database, the rows of its tables, and in
//! `records.jsonl.zst` the records that were sent to it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::same_answers::assert_same_views;
use crate::support::{
    TestServer,
    clickhouse::{ClickHouse, delivered},
    load::noisy_trace,
    otlp,
};

fn fixture(format: u64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/clickhouse/format-{format}"))
}

/// Returns a single server that has the same records.
async fn restore(clickhouse: &ClickHouse, fixture: &Path) -> TestServer {
    clickhouse.sql("CREATE DATABASE agents").await;
    let unpack = |name: &str| zstd::decode_all(&fs::read(fixture.join(name)).unwrap()[..]).unwrap();
    for statement in String::from_utf8(unpack("statements.sql.zst")).unwrap().lines() {
        clickhouse.sql(statement).await;
    }
    for table in ["raw_spans", "raw_logs", "raw_points", "inbox", "units", "ties", "notes"] {
        if table == "units" {
            // ClickHouse would refuse rows whose claim has ended.
            clickhouse.sql("ALTER TABLE agents.units DROP CONSTRAINT IF EXISTS claim_has_not_ended").await;
        }
        clickhouse.insert(table, &fixture.join(format!("{table}.native.zst"))).await;
    }
    let alone = TestServer::start().await;
    alone.folder.write("records.jsonl", unpack("records.jsonl.zst"));
    alone.folder.run(&["import", "records.jsonl"]).await.ok();
    alone
}

async fn assert_whole(clickhouse: &ClickHouse, alone: &TestServer) {
    // A collector can deliver before any node has migrated the tables.
    let collector = clickhouse.collector().await;
    for server in [alone, &collector] {
        server.send(&noisy_trace(77, 10)).await;
    }
    delivered(&collector).await;
    let node = clickhouse.reading_node().await;
    assert_same_views(alone, &node).await;
    let records = async |server: &TestServer| {
        otlp::records(otlp::from_json_lines(&server.folder.run(&["export"]).await.ok().stdout))
    };
    let expected = records(alone).await;
    assert!(expected.len() > 100 && records(&node).await == expected);
    let raw_tables = "SELECT name, partition_key != '' FROM system.tables WHERE database = 'agents' AND name LIKE 'raw%' ORDER BY name";
    assert_eq!(
        clickhouse.sql(raw_tables).await,
        json!([["raw_logs", 1], ["raw_points", 1], ["raw_spans", 1]])
    );
    let format = node.get("/api/v1/status").await.1["format_version"].as_u64().unwrap();
    assert!(fixture(format).exists(), "format {format} has no fixture");
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn every_released_database_opens_whole() {
    for format in [1, 2] {
        let clickhouse = ClickHouse::start(1).await;
        assert_whole(&clickhouse, &restore(&clickhouse, &fixture(format)).await).await;
    }
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_migration_that_was_cut_short_is_finished() {
    let clickhouse = ClickHouse::start(1).await;
    let alone = restore(&clickhouse, &fixture(1)).await;
    let partitioned = "ENGINE = ReplacingMergeTree(precedence) PARTITION BY intDiv(time, 86400000000000) \
                       ORDER BY (time, digest) COMMENT 'spanbook 1'";
    // The spans were being copied, the log records were detached, and the data points were not yet exchanged.
    for table in ["raw_spans", "raw_logs", "raw_points"] {
        clickhouse
            .sql(&format!("CREATE TABLE agents.{table}_format_1 AS agents.{table} {partitioned}"))
            .await;
    }
    for statement in [
        "EXCHANGE TABLES agents.raw_spans AND agents.raw_spans_format_1",
        "INSERT INTO agents.raw_spans SELECT * FROM agents.raw_spans_format_1 LIMIT 5",
        "EXCHANGE TABLES agents.raw_logs AND agents.raw_logs_format_1",
        "DETACH TABLE agents.raw_logs_format_1 SYNC",
        "INSERT INTO agents.notes (key, value) VALUES ('rebuild', 'begun')",
    ] {
        clickhouse.sql(statement).await;
    }
    assert_whole(&clickhouse, &alone).await;
}
