//! What the OTLP receivers take, and what they answer.

use std::io::Write;

use prost::Message;
use serde_json::{Value, json};
use spanbook_otlp::{Encoding, Signal};
use tonic::{Code, Request, codec::CompressionEncoding};

use crate::support::{
    Folder, Sink, TestServer, grpc,
    otlp::{self, START, chat, span, traces, with},
};

fn one_span(trace: u64) -> Value {
    traces([span(trace, 1, 0, "work", json!({ "n": 1 }))])
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

async fn post(
    server: &TestServer,
    content_type: &str,
    coding: &str,
    body: Vec<u8>,
) -> (u16, String, Vec<u8>) {
    let request =
        server.post("/v1/traces").header("content-type", content_type).header("content-encoding", coding);
    let response = request.body(body).send().await.unwrap();
    let content_type = response.headers()["content-type"].to_str().unwrap().to_owned();
    (response.status().as_u16(), content_type, response.bytes().await.unwrap().into())
}

async fn over_grpc(
    server: &TestServer,
    body: Vec<u8>,
    coding: Option<CompressionEncoding>,
) -> Result<Vec<u8>, Code> {
    grpc::export(&server.grpc_url, Signal::Traces, Request::new(body), coding)
        .await
        .map_err(|status| status.code())
}

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";

#[tokio::test]
async fn every_transport_and_compression_stores_the_same_and_answers_in_kind() {
    let server = TestServer::start().await;
    let (json, protobuf) = (|n| one_span(n).to_string().into_bytes(), |n| otlp::protobuf(&one_span(n)));
    for (content_type, coding, body) in [
        ("application/json; charset=utf-8", "identity", json(1)),
        ("Application/JSON;v=1", "gzip", gzip(&json(2))),
        (JSON, "zstd", zstd::encode_all(&json(3)[..], 1).unwrap()),
        (JSON, "", b"{}".to_vec()),
    ] {
        assert_eq!(post(&server, content_type, coding, body).await, (200, JSON.into(), b"{}".into()));
    }
    for (coding, body) in [("", protobuf(4)), ("gzip", gzip(&protobuf(5))), ("", Vec::new())] {
        assert_eq!(post(&server, PROTOBUF, coding, body).await, (200, PROTOBUF.into(), Vec::new()));
    }
    for (trace, coding) in
        [(6, None), (7, Some(CompressionEncoding::Gzip)), (8, Some(CompressionEncoding::Zstd))]
    {
        assert_eq!(over_grpc(&server, protobuf(trace), coding).await, Ok(Vec::new()));
    }
    let alike = "SELECT count(*) FROM spans GROUP BY name, start_time, end_time, attributes, resource";
    assert_eq!(server.value(alike).await, 8);
}

#[tokio::test]
async fn bad_requests_are_refused_for_good_with_a_status_that_says_why() {
    let server = Folder::with_config("[limits]\nrequest_size = \"100 kB\"").serve(&[]).await;
    let large = otlp::protobuf(&traces([span(1, 1, 0, &"x".repeat(3_000_000), json!({}))]));
    let nested = format!(
        "{{\"resourceSpans\":[{{\"resource\":{{\"attributes\":[{{\"value\":{}",
        "{\"arrayValue\":{\"values\":[".repeat(2000)
    );
    for (content_type, coding, body, status, words) in [
        (JSON, "", b"{\"resourceSpans\": [".to_vec(), 400, "not OTLP/JSON"),
        (JSON, "", traces([json!({ "kind": 1.5 })]).to_string().into(), 400, "kind is 1.5"),
        (JSON, "", otlp::logs([json!({})]).to_string().into(), 400, "/v1/logs"),
        (JSON, "", nested.into(), 400, "nested"),
        (PROTOBUF, "", b"\x0a\x7fcut".to_vec(), 400, "not OTLP protobuf"),
        (PROTOBUF, "gzip", b"not gzip".to_vec(), 400, "decompression"),
        (PROTOBUF, "br", Vec::new(), 415, "gzip, zstd"),
        ("text/plain", "", b"hello".to_vec(), 415, "application/json"),
        (PROTOBUF, "", large.clone(), 413, "limits.request_size"),
        (PROTOBUF, "gzip", gzip(&large), 413, "limits.request_size"),
    ] {
        let (answered, reply_type, reply) = post(&server, content_type, coding, body).await;
        let message = match reply_type.as_str() {
            PROTOBUF => tonic_types::Status::decode(&reply[..]).unwrap().message,
            _ => serde_json::from_slice::<Value>(&reply).unwrap()["message"].to_string(),
        };
        assert_eq!((answered, reply_type == PROTOBUF), (status, content_type == PROTOBUF), "{message}");
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(over_grpc(&server, b"\x0a\x7fcut".to_vec(), None).await, Err(Code::InvalidArgument));
    assert_eq!(over_grpc(&server, large.clone(), None).await, Err(Code::ResourceExhausted));
    assert_eq!(
        over_grpc(&server, large, Some(CompressionEncoding::Gzip)).await,
        Err(Code::ResourceExhausted)
    );
    assert_eq!(server.get("/v1/traces").await.0, 405);
    assert_eq!(server.value("SELECT count(*) FROM spans").await, 0);
    assert_eq!(server.get("/api/v1/status").await.1["server"]["ingest"][0]["refused_requests"], 13);
}

#[tokio::test]
async fn a_span_with_an_invalid_id_is_a_partial_success_that_keeps_the_rest() {
    let server = TestServer::start().await;
    let bad = |changes| with(span(1, 1, 0, "bad", json!({})), changes);
    let request = traces([
        bad(json!({ "traceId": "0".repeat(32) })),
        bad(json!({ "traceId": "sixteen letters!" })),
        bad(json!({ "spanId": "abc" })),
        bad(json!({ "spanId": null })),
        with(span(0xab, 1, 0, "good", json!({})), json!({ "traceId": otlp::trace_id(0xab).to_uppercase() })),
    ]);
    let (status, reply) = server.post_json("/v1/traces", &request).await;
    assert_eq!((status, &reply["partialSuccess"]["rejectedSpans"]), (200, &json!("4")));
    assert!(reply["partialSuccess"]["errorMessage"].as_str().unwrap().contains("all zeros"));
    let reply = over_grpc(&server, otlp::protobuf(&request), None).await.unwrap();
    assert!(reply.windows(2).any(|field| field == [0x08, 4]), "rejected_spans is not 4 in {reply:?}");
    assert_eq!(server.row("SELECT name, trace_id FROM spans").await, json!(["good", otlp::trace_id(0xab)]));
}

#[tokio::test]
async fn every_valid_spelling_of_otlp_json_is_read_exactly() {
    let server = TestServer::start().await;
    let spelled = json!({
        "startTimeUnixNano": START + 1, "endTimeUnixNano": "1.750000001000000002e18", "kind": "SPAN_KIND_CLIENT",
        "flags": "256", "droppedAttributesCount": 0.0, "parentSpanId": null, "links": null, "future": [{ "x": 1 }],
        "status": { "code": "STATUS_CODE_ERROR", "message": "no" },
        "attributes": [
            { "key": "bare", "value": { "intValue": 5893 } },
            { "key": "exponent", "value": { "intValue": "1e2" } },
            { "key": "quoted", "value": { "doubleValue": "1.5" } },
            { "key": "empty", "value": {} },
            { "key": "holes", "value": { "arrayValue": { "values": [{}, { "boolValue": false }] } } },
            { "key": "list", "value": { "arrayValue": {} } },
            { "key": "map", "value": { "kvlistValue": {} } },
            { "key": "bytes", "value": { "bytesValue": "-_8" } },
            { "key": "nan", "value": { "doubleValue": "NaN" } },
            { "key": "up", "value": { "doubleValue": "Infinity" } },
            { "key": "down", "value": { "doubleValue": "-Infinity" } },
            { "key": "twice", "value": { "intValue": 1 } },
            { "key": "twice", "value": { "stringValue": "last" } },
        ],
    });
    server.send(&traces([with(span(1, 1, 0, "spelled", json!({})), spelled)])).await;
    let attributes = json!({
        "bare": 5893, "exponent": 100, "quoted": 1.5, "empty": null, "holes": [null, false], "list": [], "map": {},
        "bytes": "+/8=", "nan": "NaN", "up": "Infinity", "down": "-Infinity", "twice": "last",
    });
    let row = server
        .row("SELECT kind, status, status_message, parent_span_id, duration_ms, attributes FROM spans")
        .await;
    assert_eq!(row, json!(["client", "error", "no", null, 1000.000001, attributes]));
    let path = format!("/api/v1/traces/{}", otlp::trace_id(1));
    assert_eq!(server.get(&path).await.1["spans"][0]["attributes"], attributes);
    let stored =
        &server.get(&format!("{path}/otlp")).await.1["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
    assert_eq!(stored["startTimeUnixNano"], "1750000000000000001");
    assert_eq!(stored["attributes"].as_array().unwrap().len(), 13);

    server
        .send(&otlp::logs([
            json!({ "body": {}, "observedTimeUnixNano": START, "traceId": "bad", "severityNumber": 13 }),
        ]))
        .await;
    let row = server.row("SELECT body, time, trace_id, severity FROM logs").await;
    assert_eq!(row, json!([null, "2025-06-15T15:06:40Z", null, "WARN"]));
}

#[tokio::test]
async fn every_kind_of_data_point_keeps_its_numbers() {
    let server = TestServer::start().await;
    let exemplar = json!({ "asInt": "3", "traceId": otlp::trace_id(1) });
    server
        .send(&otlp::metrics([
            json!({ "name": "a", "unit": "1", "sum": { "dataPoints": [{ "asInt": "7", "exemplars": [exemplar] }] } }),
            json!({ "name": "b", "gauge": { "dataPoints": [{ "asDouble": "0.5" }] } }),
            json!({ "name": "c", "histogram": { "dataPoints": [
                { "count": "3", "sum": "12", "bucketCounts": ["1", "2"], "explicitBounds": [10] },
            ] } }),
            json!({ "name": "d", "exponentialHistogram": { "dataPoints": [
                { "count": 2, "scale": -1, "positive": { "offset": -3, "bucketCounts": ["2"] } },
            ] } }),
            json!({ "name": "e", "summary": { "dataPoints": [{ "count": 4, "sum": 2 }] } }),
        ]))
        .await;
    let query = "SELECT type, value, count, sum, buckets->'counts', buckets->'$.positive.offset', \
        exemplars->>'$[0].trace_id' FROM metrics ORDER BY name";
    let expected = json!([
        ["sum", 7.0, null, null, null, null, otlp::trace_id(1)],
        ["gauge", 0.5, null, null, null, null, null],
        ["histogram", null, 3, 12.0, [1, 2], null, null],
        ["exponential_histogram", null, 2, null, null, -3, null],
        ["summary", null, 4, 2.0, null, null, null],
    ]);
    assert_eq!(server.sql(query).await, expected);
}

#[tokio::test]
async fn odd_text_is_kept_or_repaired_and_never_costs_a_bystander() {
    let sink = Sink::start().await;
    let server = Folder::new().serve(&["--upstream", &sink.url]).await;
    let with_bystander = |trace: u64, odd| traces([odd, span(trace + 100, 1, 0, "bystander", json!({}))]);
    server.send(&with_bystander(1, span(1, 1, 0, "a\0b", json!({ "a\0b": "a\0b" })))).await;

    let messages = r#"[{"role":"user","parts":[{"type":"text","content":"cut \ud83e"}]}]"#;
    let halved =
        with_bystander(2, chat(2, 1, 0, json!({ "text": "cut HALF", "gen_ai.input.messages": messages })));
    let response =
        server.export(Signal::Traces, Encoding::Json, halved.to_string().replace("HALF", "\\ud83e")).await;
    assert_eq!(response.status(), 200);

    let mut invalid =
        otlp::protobuf(&with_bystander(3, span(3, 1, 0, "invalid", json!({ "text": "cut ??" }))));
    let at = invalid.windows(2).position(|pair| pair == b"??").unwrap();
    invalid[at..at + 2].copy_from_slice(&[0xe2, 0x82]);
    assert_eq!(over_grpc(&server, invalid, None).await, Ok(Vec::new()));

    let rows = server
        .sql("SELECT name, attributes->>'text' FROM spans WHERE name <> 'bystander' ORDER BY trace_id")
        .await;
    assert_eq!(rows, json!([["a\0b", null], ["chat gpt-4o", "cut \u{fffd}"], ["invalid", "cut \u{fffd}"]]));
    assert_eq!(
        server.value("SELECT attributes FROM spans WHERE name LIKE 'a%'").await,
        json!({ "a\0b": "a\0b" })
    );
    assert_eq!(server.value("SELECT text FROM messages").await, "cut \u{fffd}");
    let findings = format!("SELECT count(*) FROM findings WHERE trace_id = '{}'", otlp::trace_id(3));
    assert_eq!(server.value(&findings).await, 1);
    server.delivered().await;
    assert_eq!(otlp::records(sink.requests()).len(), 6);
}

#[tokio::test]
async fn values_past_the_usual_grpc_limit_are_stored_whole() {
    let server = TestServer::start().await;
    let image = json!([{ "role": "user", "parts": [{ "type": "blob", "modality": "image", "content": "QUJD".repeat(1_250_000) }] }]);
    let request = traces([chat(
        1,
        1,
        0,
        json!({ "gen_ai.input.messages": image.to_string(), "big": "é".repeat(600_000) }),
    )]);
    assert_eq!(over_grpc(&server, otlp::protobuf(&request), None).await, Ok(Vec::new()));
    let lengths =
        "SELECT length(attributes->>'big'), length(attributes->>'gen_ai.input.messages') FROM spans";
    assert_eq!(server.row(lengths).await, json!([600_000, image.to_string().len()]));
    assert_eq!(server.value("SELECT has_attachment FROM messages").await, true);
}

#[tokio::test]
async fn a_large_request_of_an_unknown_kind_is_read_and_told_why_it_is_refused() {
    let server = TestServer::start().await;
    for (kind, encoding) in [("text/plain", "identity"), ("application/json", "snappy")] {
        let request =
            server.post("/v1/traces").header("content-type", kind).header("content-encoding", encoding);
        assert_eq!(request.body(vec![b' '; 20 << 20]).send().await.unwrap().status(), 415);
    }
    let refusal = grpc::export_framed(&server.grpc_url, "snappy", grpc::frame(true, &[])).await;
    assert_eq!(refusal.code(), Code::Unimplemented);
    assert!(refusal.metadata().get("grpc-accept-encoding").unwrap().to_str().unwrap().contains("gzip"));
    assert_eq!(server.get("/healthz").await.1["refused"], 3);
}

#[tokio::test]
async fn grpc_takes_deflate_and_a_plain_message_under_any_known_encoding() {
    let server = TestServer::start().await;
    let message = |trace| otlp::protobuf(&one_span(trace));
    for (encoding, body) in [
        ("deflate", grpc::frame(true, &deflate(&message(1)))),
        ("deflate", grpc::frame(false, &message(2))),
        ("gzip", grpc::frame(false, &message(3))),
        ("identity", grpc::frame(false, &[])),
    ] {
        let status = grpc::export_framed(&server.grpc_url, encoding, body).await;
        assert_eq!(status.code(), Code::Ok, "{encoding}: {status}");
    }
    assert_eq!(server.value("SELECT count(*) FROM spans").await, 3);
}

#[tokio::test]
async fn a_grpc_body_that_is_not_one_whole_message_is_refused_for_good() {
    let server = TestServer::start().await;
    let message = otlp::protobuf(&one_span(1));
    let whole = grpc::frame(false, &message);
    for (what, encoding, body) in [
        ("two messages", "identity", whole.repeat(2)),
        ("no message", "identity", Vec::new()),
        ("half a prefix", "identity", whole[..3].to_vec()),
        ("half a message", "identity", whole[..20].to_vec()),
        ("an unknown flag", "gzip", [&[2], &whole[1..]].concat()),
        ("compression with no name", "identity", grpc::frame(true, &gzip(&message))),
        ("another compression", "deflate", grpc::frame(true, &gzip(&message))),
    ] {
        let status = grpc::export_framed(&server.grpc_url, encoding, body).await;
        assert_eq!(status.code(), Code::InvalidArgument, "{what}: {status}");
    }
    assert_eq!(server.value("SELECT count(*) FROM spans").await, 0);
    assert_eq!(server.get("/healthz").await.1["refused"], 7);
}

#[tokio::test]
async fn a_grpc_health_probe_is_answered_without_a_token() {
    let config = "[[token]]\nname = 'ci'\nsecret = 'ingest-0123456789abcdef'\nscopes = ['ingest']";
    let server = Folder::with_config(config).serve(&[]).await;
    for service in ["", "opentelemetry.proto.collector.logs.v1.LogsService"] {
        assert_eq!(grpc::check_health(&server.grpc_url, service).await, Ok(grpc::SERVING));
    }
    assert_eq!(grpc::check_health(&server.grpc_url, "another.Service").await, Err(Code::NotFound));
    let too_long = "x".repeat(10_000);
    assert_eq!(grpc::check_health(&server.grpc_url, &too_long).await, Err(Code::ResourceExhausted));

    let mut from_a_page = Request::new(Vec::new());
    from_a_page.metadata_mut().insert("origin", "https://example.com".parse().unwrap());
    let refusal = grpc::call(&server.grpc_url, grpc::HEALTH_CHECK, from_a_page, None).await.unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
    assert_eq!(over_grpc(&server, otlp::protobuf(&one_span(1)), None).await, Err(Code::Unauthenticated));
}
