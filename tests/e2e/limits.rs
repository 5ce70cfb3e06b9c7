//! Past a limit the refusal is clear, and everyone else is still served.

use std::time::Duration;

use serde_json::json;
use spanbook_otlp::{Encoding, Signal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;

use crate::{
    receivers::gzip,
    support::{Folder, Ran, TestServer, eventually, grpc, otlp},
};

const HEALTH: &str = "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";
const HTTP2_PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

async fn open(url: &str, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(sent.as_bytes()).await.unwrap();
    stream
}

/// All that the server says before it closes the connection.
async fn until_closed(mut stream: TcpStream) -> String {
    let mut reply = Vec::new();
    let _ = tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut reply))
        .await
        .expect("it stays open");
    String::from_utf8_lossy(&reply).into_owned()
}

#[tokio::test]
async fn silent_and_stalled_connections_are_closed() {
    let server = Folder::with_config("[limits]\nreceive_time = '1s'\nidle_time = '1s'").serve(&[]).await;
    let half_a_body = "POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{";
    let reply = async |url, sent: &str| until_closed(open(url, sent).await).await;
    let half_a_query = half_a_body.replace("/v1/traces", "/api/v1/sql");
    let (silent, half_a_head, stalled, stalled_query, idle, _, _) = tokio::join!(
        reply(&server.url, ""),
        reply(&server.url, "GET /healthz HTTP/1.1\r\nho"),
        reply(&server.url, half_a_body),
        reply(&server.url, &half_a_query),
        reply(&server.url, HEALTH),
        reply(&server.url, HTTP2_PREFACE),
        reply(&server.grpc_url, HTTP2_PREFACE),
    );
    assert_eq!(silent + &half_a_head, "");
    // SDKs send a batch again after 503, but drop it after 408.
    for words in ["HTTP/1.1 503", "retry-after: 1", "limits.receive_time"] {
        assert!(stalled.contains(words) && stalled_query.contains(words), "{stalled}{stalled_query}");
    }
    assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");
}

#[tokio::test]
async fn a_connection_past_the_cap_is_told_to_retry() {
    let server = Folder::with_config("[limits]\nconnections = 2").serve(&[]).await;
    let held = [open(&server.url, HEALTH).await, open(&server.url, HEALTH).await];
    let refusal = until_closed(open(&server.url, HEALTH).await).await;
    for words in ["HTTP/1.1 503", "retry-after: 1", "limits.connections"] {
        assert!(refusal.contains(words), "{refusal}");
    }
    drop(held);
    eventually("there is room again", async || server.get("/healthz").await.0 == 200).await;
}

#[tokio::test]
async fn nesting_is_refused_at_the_same_depth_in_both_encodings() {
    let server = Folder::with_config("[limits]\nnesting_depth = 11").serve(&[]).await;
    for (value, expected) in [(json!([[[1]]]), 200), (json!([[[[1]]]]), 400)] {
        let request = otlp::decode(&otlp::traces([otlp::span(1, 1, 0, "step", json!({ "nested": value }))]));
        for encoding in [Encoding::Json, Encoding::Protobuf] {
            let reply = server.export(Signal::Traces, encoding, request.encode(encoding)).await;
            assert_eq!(reply.status(), expected);
            assert_eq!(reply.text().await.unwrap().contains("limits.nesting_depth"), expected == 400);
        }
    }
}

#[tokio::test]
async fn a_small_request_that_would_decode_to_a_huge_one_is_refused() {
    let server = TestServer::start().await;
    let request = otlp::decode(&otlp::traces(vec![json!({}); 50_000]));
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        let reply = server.export(Signal::Traces, encoding, request.encode(encoding)).await;
        assert_eq!(reply.status(), 413);
        assert!(reply.text().await.unwrap().contains("once decoded"));
    }
    let request = tonic::Request::new(request.encode(Encoding::Protobuf));
    let refusal = grpc::export(&server.grpc_url, Signal::Traces, request, None).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    server.send(&otlp::traces([otlp::span(1, 1, 0, "step", json!({}))])).await;
}

#[tokio::test]
async fn decompression_stops_where_the_budget_ends_on_both_transports() {
    let limits = "[limits]\nrequest_size = '1MB'\nin_flight_size = '2MB'\nreceive_time = '10m'";
    let server = Folder::with_config(limits).serve(&[]).await;
    // Only a server that decompresses all of this finds the damage, which is in the checksum at its end.
    let mut damaged = gzip(&vec![0; 900_000]);
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    let over_http = async || {
        let request = server.post("/v1/traces").header("content-type", "application/x-protobuf");
        request.header("content-encoding", "gzip").body(damaged.clone()).send().await.unwrap().status()
    };
    let over_grpc =
        async || grpc::export_framed(&server.grpc_url, "gzip", grpc::frame(true, &damaged)).await.code();
    assert_eq!((over_http().await.as_u16(), over_grpc().await), (400, Code::InvalidArgument));

    // Requests that never end take the budget. One that meets a probe is refused, so more are sent.
    let unfinished = "POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-length: 990000\r\n\r\n"
        .to_owned()
        + &" ".repeat(900_000);
    let mut held = Vec::new();
    while (over_http().await.as_u16(), over_grpc().await) != (503, Code::Unavailable) {
        assert!(held.len() < 30, "HTTP gets {}, and gRPC {:?}", over_http().await, over_grpc().await);
        held.push(open(&server.url, &unfinished).await);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn limits_that_cannot_work_are_all_named() {
    let folder = Folder::with_config(
        "[limits]\nconnections = 0\nnesting_depth = 101\nidle_time = '0s'\nrequest_size = 0",
    );
    let words = [
        "limits.connections",
        "limits.nesting_depth: 101 is not between 8 and 100",
        "limits.idle_time",
        "limits.request_size",
    ];
    Ran::of(&mut folder.serve_command(&[])).await.fails_with(2, &words);
}
