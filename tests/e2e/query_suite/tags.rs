//! Every filter that is given applies, on every surface that takes filters.

use serde_json::{Value, json};

use super::page;
use crate::support::{
    TestServer,
    mcp::{Era, Mcp, items},
    otlp::{span, trace_id, traces},
};

on_both_stores!(two_tags_on_one_key_both_apply);

/// Which of the four traces a reply names.
fn named(reply: impl ToString) -> Vec<u64> {
    let text = reply.to_string();
    (1..=4).filter(|trace| text.contains(&trace_id(*trace))).collect()
}

async fn two_tags_on_one_key_both_apply(server: &TestServer) {
    let labelled = |trace, id, labels: Value| span(trace, id, id - 1, "step", json!({ "labels": labels }));
    server
        .send(&traces([
            labelled(1, 1, json!(["red", "big"])),
            labelled(2, 1, json!(["red", "small"])),
            labelled(3, 1, json!(["big"])),
            labelled(4, 1, json!("red")),
            labelled(4, 2, json!("big")),
        ]))
        .await;
    for [first, second] in [["labels=red", "labels=big"], ["labels=big", "labels=red"]] {
        let query = format!("tag={first}&tag={second}");
        assert_eq!(named(server.get(&format!("/api/v1/traces?{query}")).await.1), [1, 4]);
        assert_eq!(named(page(server, &format!("/traces?{query}&live=1")).await), [1, 4]);
        for command in ["search", "export"] {
            let ran = server.folder.run(&[command, "--tag", first, "--tag", second]).await.ok();
            assert_eq!(named(ran.stdout), [1, 4], "{command}");
        }
    }

    let both = json!({ "labels": ["red", "big"] });
    assert_eq!(
        named(server.post_json("/api/v1/export", &json!({ "search": { "tags": both } })).await.1),
        [1, 4]
    );
    for mcp in
        [Mcp::over_http(server, Era::Handshake).await, Mcp::over_stdio(&server.folder, Era::Handshake).await]
    {
        let pages = mcp.pages("SearchTraces", json!({ "tags": both, "limit": 1 })).await;
        assert_eq!(named(items(&pages, "traces").cloned().collect::<Value>()), [1, 4]);
        for wrong in [json!([]), json!([["red"]])] {
            let error = mcp.error("SearchTraces", json!({ "tags": { "labels": wrong } })).await;
            assert!(error.contains("labels"), "{error}");
        }
    }

    let (_, empty) = server.get("/api/v1/traces?tag=labels=smal&tag=labels=red").await;
    let culprit = &empty["why_empty"]["emptied_by"][0];
    assert_eq!((&culprit["value"], &culprit["existing"][0]), (&json!("labels=smal"), &json!("labels=small")));
}

#[tokio::test]
async fn a_filter_of_one_value_is_refused_with_two() {
    let server = TestServer::start().await;
    let (status, refusal) = server.get("/api/v1/traces?tool=search&tool=fetch").await;
    assert_eq!(status, 400);
    assert!(refusal["error"]["message"].as_str().unwrap().contains("tool"), "{refusal}");
    assert_eq!(server.get("/api/v1/traces?tool=search&tool=search&limit=1&limit=2").await.0, 200);
}
