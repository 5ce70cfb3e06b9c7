//! What each server answers, and where it sends those whom it cannot.

use serde_json::json;
use spanbook_otlp::{Encoding, Signal};

use super::{BUFFER, assert_says, refusal};
use crate::{
    audit::history,
    support::{
        Folder, Ran,
        clickhouse::{ClickHouse, delivered, slices},
        eventually,
        load::{SPANS_PER_TRACE, noisy_trace},
        mcp::{Era, Mcp},
        otlp::{self, any_value, trace_id},
    },
};

const EVENTS: &str = "/api/v1/audit/events";

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn the_reading_node_holds_the_audit_log_and_the_collectors_name_it() {
    let clickhouse = ClickHouse::start(1).await;
    let reading_node = clickhouse.reading_node().await;
    let collector = Folder::with_config(&(clickhouse.upstream() + BUFFER)).serve(&[]).await;
    collector.send(&noisy_trace(7, 10)).await;
    delivered(&collector).await;
    assert_eq!(reading_node.post_json(EVENTS, &history("d", "passed")).await.0, 200);
    let trace = format!("/api/v1/traces/{}", trace_id(7));
    assert_eq!(reading_node.get(&trace).await.1["decisions"][0]["decision_id"], "d");

    let (status, reply) = collector.post_json(EVENTS, &history("e", "passed")).await;
    assert_says(format!("{status} {reply}"), &["403", "keeps no audit log", &reading_node.url]);
    let record = json!({ "eventName": "spanbook.decision", "body": any_value(&history("e", "passed")[0]) });
    let reply = collector.export(Signal::Logs, Encoding::Json, otlp::logs([record]).to_string()).await;
    assert_says(reply.text().await.unwrap(), &["rejectedLogRecords", &reading_node.url]);
    collector
        .folder
        .run(&["audit", "verify", "d", "--revision", "r1"])
        .await
        .fails_with(2, &[&reading_node.url]);
    for query in ["SELECT * FROM decisions", "FROM spans, main.decisions", "SELECT count(*) FROM traces"] {
        assert_says(refusal(&collector, query).await, &[&reading_node.url]);
    }
    assert_says(collector.get(&trace).await.1, &["only buffers", &reading_node.url]);

    let folder = collector.stop().await;
    folder.write("events.json", history("e", "passed").to_string());
    folder.run(&["audit", "append", "events.json"]).await.fails_with(2, &["use the reading node"]);
    assert_eq!(reading_node.sql("SELECT decision_id FROM decisions").await, json!([["d"]]));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn the_manuals_collector_and_two_reading_nodes_work_together() {
    let clickhouse = ClickHouse::start(1).await;
    let blocks = include_str!("../../../docs/scaling.md").split("```toml\n").skip(1).take(3);
    let mut servers = Vec::new();
    for block in blocks.map(|rest| rest.split_once("```").unwrap().0) {
        let config =
            block.replace("http://spanbook:${PASSWORD}@clickhouse:8123/spanbook", &clickhouse.url(0));
        assert_ne!(config, block, "the example has another address");
        servers.push(Folder::with_config(&config).serve(&[]).await);
    }
    let [collector, nodes @ ..] = &servers[..] else { panic!("the page has no examples") };
    collector.send(&noisy_trace(1, 10)).await;
    delivered(collector).await;
    for node in nodes {
        eventually("it has half of the slices", async || slices(node).await == 16).await;
        assert_eq!(node.value("SELECT count(*) FROM traces").await, 1);
    }
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn mcp_and_the_web_ui_are_served_from_clickhouse() {
    let clickhouse = ClickHouse::start(1).await;
    let server = clickhouse.reading_node().await;
    server.send(&noisy_trace(1, 10)).await;
    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    let schema = mcp.call("DescribeSchema", json!({})).await;
    assert_eq!(schema["dialect"], "ClickHouse");
    assert!(
        schema.to_string().contains("JSONExtractString") && !schema.to_string().contains("->>"),
        "{schema}"
    );
    assert_says(mcp.call("DescribeSchema", json!({ "view": "decisions" })).await, &["BOOLEAN"]);
    assert_says(mcp.call("GetTrace", json!({ "trace_id": trace_id(1) })).await, &["chat gpt-4o"]);

    for (path, words) in [("", "gpt-4o"), ("traces", &trace_id(1)), ("status", "Lag"), ("sql", "ClickHouse")]
    {
        let page = server.http.get(format!("{}/{path}", server.url)).send().await.unwrap();
        assert_says(format!("{} {}", page.status(), page.text().await.unwrap()), &["200 OK", words]);
    }
}

#[tokio::test]
async fn a_collector_that_only_buffers_counts_what_it_has_just_acknowledged_as_pending() {
    let unreachable = "[[upstream]]\nprotocol = 'clickhouse'\nendpoint = 'http://127.0.0.1:1/agents'\n";
    let collector = Folder::with_config(&format!("{unreachable}{BUFFER}")).serve(&[]).await;
    for number in 1..=3 {
        collector.send(&noisy_trace(number, 10)).await;
        assert_eq!(collector.value("SELECT pending FROM deliveries").await, number * SPANS_PER_TRACE);
    }
}

#[tokio::test]
async fn a_wrong_configuration_names_its_key_and_no_password() {
    let query = |rest: &str| format!("[query]\nclickhouse = 'http://ann:hunter2@127.0.0.1:1/agents{rest}");
    for (config, words) in [
        ("[query]\ncluster = 'main'".to_owned(), "query.clickhouse: is missing"),
        ("[query]\nclickhouse = 'ann:hunter2@host'".to_owned(), "query.clickhouse: must start with http"),
        (query("/spans'"), "query.clickhouse: its path must be the name of a database"),
        (query("'\nnodes = ['http://127.0.0.1:1/agents']"), "query.cluster: is missing"),
        (query("'\ncluster = 'main'\nnodes = ['http://127.0.0.1:1/other']"), "names another database"),
        (
            query(
                "'\n[[upstream]]\nprotocol = 'clickhouse'\nendpoint = 'http://127.0.0.1:1/agents'\nsignals = ['logs']",
            ),
            "upstream[0].signals: a reading node would not show the rest",
        ),
        (query("'\naudit_node = 'node-1'"), "query.audit_node: must be the `url` of a reading node"),
        (query("'\nanalysis_threads = 100000"), "query.analysis_threads: must be at most"),
        (query("'\n[retention]\nmax_size = '1GB'"), "retention.max_size: cannot bound ClickHouse"),
    ] {
        let ran = Ran::of(&mut Folder::with_config(&config).serve_command(&[])).await;
        ran.fails_with(2, &[words]);
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}
