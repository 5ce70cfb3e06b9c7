//! A cluster on which delivered records could stay out of sight is refused.

use serde_json::json;

use super::{assert_says, refusal};
use crate::support::{
    Folder, TestServer,
    clickhouse::{ClickHouse, delivered},
    eventually,
    load::noisy_trace,
};

const SPANS: &str = "SELECT count(*) FROM spans";
const REASON: [&str; 2] = ["has replicas", "do not replicate"];

/// Sends a trace, which must wait in the collector for the reason given.
async fn holds_back(collector: &TestServer, reason: &[&str]) {
    let before = collector.value("SELECT delivered FROM deliveries").await;
    collector.send(&noisy_trace(9, 10)).await;
    let state =
        async || collector.row("SELECT pending, delivered, rejected, last_error FROM deliveries").await;
    eventually("it is refused", async || {
        let state = state().await;
        assert_eq!((&state[0], &state[1], &state[2]), (&json!(4), &before, &json!(0)), "{state}");
        state[3].to_string().contains(reason[0])
    })
    .await;
    let doctor = collector.folder.run(&["doctor"]).await;
    assert_eq!(doctor.code, 1, "{doctor:?}");
    assert_says(doctor.stdout, reason);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn replicas_are_refused_before_anything_is_made() {
    let mut clickhouse = ClickHouse::start(2).await;
    clickhouse.are_replicas = true;
    clickhouse.restart().await;
    holds_back(&clickhouse.collector().await, &REASON).await;
    let reading_node = Folder::with_config(&clickhouse.query()).serve(&[]).await;
    assert_says(refusal(&reading_node, SPANS).await, &["503", REASON[0], REASON[1]]);
    assert_eq!(clickhouse.sql("SHOW DATABASES LIKE 'agents'").await, json!([]));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn replicas_are_refused_on_an_earlier_database_until_they_are_gone() {
    let mut clickhouse = ClickHouse::start(2).await;
    let (collector, reading_node) = (clickhouse.collector().await, clickhouse.reading_node().await);
    collector.send(&noisy_trace(1, 10)).await;
    delivered(&collector).await;

    clickhouse.are_replicas = true;
    clickhouse.restart().await;
    holds_back(&collector, &REASON).await;
    assert_says(refusal(&reading_node, SPANS).await, &["503", REASON[0], REASON[1]]);
    holds_back(&clickhouse.collector().await, &REASON).await;

    clickhouse.are_replicas = false;
    clickhouse.restart().await;
    delivered(&collector).await;
    assert_eq!(reading_node.value(SPANS).await, 8);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn settings_that_do_not_describe_the_tables_cluster_are_refused() {
    let clickhouse = ClickHouse::start(2).await;
    clickhouse.reading_node().await;
    let one_node = clickhouse.upstream().replace(&format!(", {:?}", clickhouse.url(1)), "");
    let other_cluster = clickhouse.upstream().replace("cluster = 'test'", "cluster = 'twin'");
    for (config, reason) in [(one_node, "`nodes` lists only 1"), (other_cluster, "another cluster than twin")]
    {
        holds_back(&Folder::with_config(&config).serve(&[]).await, &[reason]).await;
    }
}
