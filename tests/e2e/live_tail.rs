//! Following the traces that arrive.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    TestServer,
    otlp::{span, trace_id, traces},
};

#[tokio::test]
async fn the_live_tail_skips_nothing_after_the_newest_traces_are_forgotten() {
    let mut server = TestServer::start().await;
    let send = async |server: &TestServer, trace| {
        server.send(&traces([span(trace, 1, 0, "root", json!({}))])).await;
        server.get("/api/v1/arrivals").await.1["position"].take()
    };
    for (first, is_restarted) in [(10, true), (20, false)] {
        send(&server, first).await;
        send(&server, first + 1).await;
        let position = send(&server, first + 2).await;
        server
            .folder
            .run(&["forget", "--trace", &trace_id(first + 1), "--trace", &trace_id(first + 2)])
            .await
            .ok();
        if is_restarted {
            server = server.stop().await.serve(&[]).await;
        }
        join_all((3..6).map(|offset| send(&server, first + offset))).await;
        let (_, arrivals) = server.get(&format!("/api/v1/arrivals?after={position}")).await;
        assert_eq!(arrivals["traces"].as_array().unwrap().len(), 3, "{arrivals}");
    }
}
