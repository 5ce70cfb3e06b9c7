//! A database's views follow the newest spanbook that uses it.

use serde_json::json;

use crate::support::{
    clickhouse::{ClickHouse, delivered},
    load::noisy_trace,
};

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn outdated_views_are_replaced_and_those_of_a_newer_version_stay() {
    let clickhouse = ClickHouse::start(1).await;
    let start_a_collector = async || {
        let collector = clickhouse.collector().await;
        collector.send(&noisy_trace(1, 10)).await;
        delivered(&collector).await;
    };
    start_a_collector().await;

    let this_version = concat!("`spanbook ", env!("CARGO_PKG_VERSION"), " 0`");
    for (alias, spans) in
        [("unstamped", 4), ("`spanbook 0.0.9 0`", 4), (this_version, 4), ("`spanbook 1000.0.0 0`", 1)]
    {
        let view = format!("(SELECT * FROM (SELECT 'other' AS name) AS {alias}) COMMENT 'spanbook 1'");
        clickhouse.sql(&format!("CREATE OR REPLACE VIEW agents.spans AS {view}")).await;
        start_a_collector().await;
        assert_eq!(
            clickhouse.sql("SELECT toInt32(count()) FROM agents.spans").await,
            json!([[spans]]),
            "{alias}"
        );
    }
    // The first release works only with a database in which everything has this comment.
    let comments = "SELECT DISTINCT comment FROM system.tables WHERE database = 'agents'";
    assert_eq!(clickhouse.sql(comments).await, json!([["spanbook 1"]]));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn views_that_are_up_to_date_are_not_made_again() {
    let clickhouse = ClickHouse::start(1).await;
    let ids = "SELECT name, uuid FROM system.tables WHERE database = 'agents' ORDER BY name";
    clickhouse.reading_node().await.stop().await;
    let before = clickhouse.sql(ids).await;
    clickhouse.reading_node().await;
    assert_eq!(clickhouse.sql(ids).await, before);
}
