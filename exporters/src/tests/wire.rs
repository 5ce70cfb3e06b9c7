//! What goes over the wire, and what each kind of reply is taken to mean.

use std::{
    io::Read,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};
use serde_json::{Value, json};
use spanbook_otlp::{Batch, Encoding, Request, Signal};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{config, outbox::MemoryOutbox, until};
use crate::{Accepted, ExportError, Fault, Forwarder, LoopDetector, otlp::OtlpExporter};

type Seen = Arc<Mutex<Vec<(Parts, Bytes)>>>;

async fn serve(answer: impl Fn(&Parts) -> Response + Clone + Send + Sync + 'static) -> (String, Seen) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, seen) = (listener.local_addr().unwrap().to_string(), Seen::default());
    let log = Arc::clone(&seen);
    let router = axum::Router::new().fallback(move |head: Parts, body: Bytes| async move {
        let response = answer(&head);
        log.lock().unwrap().push((head, body));
        response
    });
    tokio::spawn(axum::serve(listener, router).into_future());
    (address, seen)
}

async fn outcome(scheme: &str, response: fn(&Parts) -> Response) -> Result<Accepted, ExportError> {
    let (address, _) = serve(response).await;
    let exporter = OtlpExporter::new(&config(json!({"endpoint": format!("{scheme}://{address}")})), None);
    exporter.unwrap().send(Signal::Traces, |_| Vec::new()).await
}

async fn forward(table: Value, spans: u64) -> (Arc<MemoryOutbox>, Forwarder) {
    let outbox = Arc::new(MemoryOutbox::default());
    outbox.commit(spans);
    let forwarder = Forwarder::start(&[config(table)], outbox.clone(), LoopDetector::new("me"), |_| Ok(None))
        .await
        .unwrap();
    (outbox, forwarder)
}

fn grpc(status: Status) -> Response {
    status.into_http::<Body>()
}

fn spans_in(encoding: Encoding, gzipped: &[u8]) -> usize {
    let mut body = Vec::new();
    flate2::read::GzDecoder::new(gzipped).read_to_end(&mut body).unwrap();
    Batch::from_request(Request::decode(Signal::Traces, encoding, &body).unwrap()).0.len()
}

#[tokio::test]
async fn http_requests_carry_length_keys_and_via() {
    for (protocol, encoding) in [("http/protobuf", Encoding::Protobuf), ("http/json", Encoding::Json)] {
        let partial = r#"{"partialSuccess":{"rejectedSpans":"3"}}"#;
        let (address, seen) = serve(move |_| (StatusCode::ACCEPTED, partial).into_response()).await;
        let endpoint = format!("http://a:b@{address}/base/?k=v");
        let table = json!({"protocol": protocol, "endpoint": endpoint, "headers": {"X-Key": "key\n"}});
        let (outbox, _forwarder) = forward(table, 20).await;
        until("the spans are delivered", || outbox.state().cursor == 20).await;

        assert_eq!((outbox.state().delivered, outbox.state().rejected_unnamed), (17, 3));
        let [(head, body)] = &seen.lock().unwrap()[..] else { panic!("more than one request") };
        assert_eq!(head.uri, "/base/v1/traces?k=v");
        for (name, value) in [
            ("content-type", encoding.media_type()),
            ("content-length", &body.len().to_string()),
            ("authorization", "Basic YTpi"),
            ("x-key", "key"),
            (LoopDetector::HEADER, "me"),
        ] {
            assert_eq!(head.headers[name], value);
        }
        assert_eq!(spans_in(encoding, body), 20);
    }
}

#[tokio::test]
async fn grpc_drops_gzip_for_a_server_without_it() {
    let (address, seen) = serve(|head| match head.headers.get("grpc-encoding") {
        Some(_) => grpc(Status::unimplemented("Content is compressed with `gzip` which isn't supported")),
        None => grpc(Status::ok("")),
    })
    .await;
    let (outbox, _forwarder) = forward(json!({"endpoint": format!("grpc://{address}")}), 20).await;
    until("the spans are delivered", || outbox.state().delivered == 20).await;
    let [(head, gzipped), (_, plain)] = &seen.lock().unwrap()[..] else { panic!("not two requests") };
    assert_eq!(head.uri.path(), Signal::Traces.grpc_path());
    assert_eq!((gzipped[0], plain[0]), (1, 0));
    assert_eq!(spans_in(Encoding::Protobuf, &gzipped[5..]), 20);
}

#[tokio::test]
async fn only_what_keeps_the_post_and_the_origin_is_followed() {
    let (elsewhere, seen_elsewhere) = serve(|_| ().into_response()).await;
    let away = format!("http://{elsewhere}/new");
    for (status, location, arrives) in [
        (307, "/new", true),
        (308, "/new", true),
        (301, "/new", false),
        (303, "/new", false),
        (307, "/v1/traces", false),
        (307, away.as_str(), false),
    ] {
        let redirect = (StatusCode::from_u16(status).unwrap(), [("location", location.to_owned())]);
        let (address, seen) = serve(move |head| match head.uri.path() {
            "/new" => ().into_response(),
            _ => redirect.clone().into_response(),
        })
        .await;
        let (outbox, forwarder) = forward(json!({"endpoint": format!("http://{address}")}), 2).await;
        forwarder.drain(Duration::from_secs(30)).await;
        assert_eq!(outbox.state().cursor == 2, arrives, "{status} {location}");
        assert!(seen.lock().unwrap().iter().all(|(_, body)| spans_in(Encoding::Protobuf, body) == 2));
    }
    assert!(seen_elsewhere.lock().unwrap().is_empty());
}

#[tokio::test]
async fn each_reply_is_classified() {
    type Case = (&'static str, fn(&Parts) -> Response, Fault);
    let cases: [Case; 16] = [
        ("http", |_| StatusCode::UNPROCESSABLE_ENTITY.into_response(), Fault::Invalid),
        ("http", |_| StatusCode::PAYLOAD_TOO_LARGE.into_response(), Fault::TooLarge),
        ("http", |_| StatusCode::FORBIDDEN.into_response(), Fault::Unauthorized),
        ("http", |_| StatusCode::NOT_FOUND.into_response(), Fault::Misdirected),
        ("http", |_| StatusCode::INTERNAL_SERVER_ERROR.into_response(), Fault::Ambiguous),
        ("http", |_| StatusCode::CONFLICT.into_response(), Fault::Ambiguous),
        ("http", |_| StatusCode::SERVICE_UNAVAILABLE.into_response(), Fault::Unavailable),
        ("http", |_| grpc(Status::unimplemented("")), Fault::Misdirected),
        ("grpc", |_| "success".into_response(), Fault::Misdirected),
        ("grpc", |_| StatusCode::BAD_GATEWAY.into_response(), Fault::Unavailable),
        ("grpc", |_| grpc(Status::invalid_argument("")), Fault::Invalid),
        ("grpc", |_| grpc(Status::unauthenticated("")), Fault::Unauthorized),
        ("grpc", |_| grpc(Status::internal("")), Fault::Ambiguous),
        ("grpc", |_| grpc(Status::unknown("")), Fault::Ambiguous),
        ("grpc", |_| grpc(Status::resource_exhausted("message larger than max")), Fault::TooLarge),
        ("grpc", |_| grpc(Status::resource_exhausted("rate limit exceeded")), Fault::Unavailable),
    ];
    for (number, (scheme, response, fault)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(scheme, response).await.unwrap_err().fault, fault, "case {number}");
    }
}

#[tokio::test]
async fn both_transports_pass_on_the_wait_that_is_asked_for() {
    const WAIT: Option<Duration> = Some(Duration::from_secs(7));
    let http = outcome("http", |_| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")]).into_response());
    let grpc = outcome("grpc", |_| {
        grpc(Status::with_error_details(Code::ResourceExhausted, "", ErrorDetails::with_retry_info(WAIT)))
    });
    for error in [http.await.unwrap_err(), grpc.await.unwrap_err()] {
        assert_eq!((error.fault, error.retry_after), (Fault::Unavailable, WAIT));
    }
}

#[tokio::test]
async fn a_reply_that_repeats_the_keys_is_masked() {
    let (address, _) = serve(|head| {
        (StatusCode::UNAUTHORIZED, format!("{} {:?}", head.uri, head.headers["authentication"]))
            .into_response()
    })
    .await;
    let endpoint = format!("http://{address}/hunter2/api/otlp/traces");
    let (outbox, _forwarder) =
        forward(json!({"traces_endpoint": endpoint, "headers": {"Authentication": "swordfish"}}), 1).await;
    until("an error is reported", || outbox.state().error.is_some()).await;
    assert_eq!(
        outbox.state().error.unwrap(),
        r#"HTTP 401 Unauthorized: /***/api/otlp/traces "***" (check the key in `headers` or in the URL). The spans wait in the store"#
    );
}

#[tokio::test]
async fn a_silent_upstream_times_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["http", "grpc"] {
        let endpoint = format!("{scheme}://{}", silent.local_addr().unwrap());
        let (outbox, _forwarder) = forward(json!({"endpoint": endpoint, "timeout": "50ms"}), 1).await;
        until("an error is reported", || outbox.state().error.is_some()).await;
        assert!(outbox.state().error.unwrap().starts_with("no answer from 127.0.0.1:"));
    }
}
