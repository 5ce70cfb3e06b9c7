//! The overview's table of agents.

use serde_json::json;

use super::{failed, lasting, page, pick};
use crate::{
    forget::log,
    support::{
        TestServer,
        otlp::{chat, logs, span, traces_of},
    },
};

on_both_stores!(an_agent_has_the_failures_and_the_latency_of_its_traces);

/// The text of each cell of the table's row that holds `word`.
fn cells(table: &str, word: &str) -> Vec<String> {
    let row = table.split("<tr>").find(|row| row.contains(word)).unwrap().split("</tr>").next().unwrap();
    let text = |cell: &str| cell.split('<').filter_map(|tag| Some(tag.split_once('>')?.1)).collect();
    row.replace("<th", "<td").split("<td").skip(1).map(text).collect()
}

async fn an_agent_has_the_failures_and_the_latency_of_its_traces(server: &TestServer) {
    // Each run takes 30 seconds and makes two calls of one second, which succeed.
    let run = |trace: u64| {
        let root = lasting(span(trace, 1, 0, "agent.run", json!({ "agent.name": "planner" })), trace, 30);
        let call = |id| lasting(chat(trace, id, 1, json!({})), trace + id, 1);
        [if trace <= 45 { failed(root) } else { root }, call(2), call(4)]
    };
    server.send(&traces_of("app", (1..=50).flat_map(run))).await;
    server.send(&traces_of("elsewhere", run(51))).await;
    let failed_call = json!({ "session.id": "s", "gen_ai.usage.input_tokens": 1, "error.type": "429" });
    server.send(&logs([log("call", failed_call)])).await;

    let html = page(server, "/?start_time=all").await;
    let table = html.split_once("By agent").unwrap().1;
    assert_eq!(cells(table, "planner")[..6], ["planner", "51", "88% 45", "30.00 s", "30.00 s", "102"]);
    assert_eq!(
        cells(table, "Agents")[1..6],
        ["Traces", "With failed spans", "Trace p50", "Trace p95", "Model calls"]
    );
    // An agent that sends only logs has no trace that could have failed.
    assert_eq!(cells(table, ">test<")[1..6], ["0", "–", "–", "–", "1 failed 1"]);

    for (filter, count, errors) in
        [("", 51, 45), ("service_name=app", 50, 45), ("start_time=2025-06-15T15:07:21Z", 11, 5)]
    {
        let (_, overview) = server.get(&format!("/api/v1/overview?{filter}")).await;
        let planner = &overview["agents"]["shown"][0];
        assert_eq!(pick([planner], &["name", "errors", "p50_ms"]), json!([["planner", 0, 1000.0]]));
        assert_eq!(
            pick([&planner["traces"]], &["count", "errors", "p99_ms"]),
            json!([[count, errors, 30e3]])
        );
        let (_, found) =
            server.get(&format!("/api/v1/traces?agent=planner&status=error&limit=99&{filter}")).await;
        assert_eq!(found["traces"].as_array().unwrap().len(), errors, "{filter}");
    }
}
