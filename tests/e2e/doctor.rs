//! `spanbook doctor` against the usual reasons why a backend shows nothing.

use serde_json::Value;

use crate::support::{
    Folder, TestServer,
    backend::{Answer, Backend, Proxy, Received, refuse},
};

const FREE_PORTS: &str = "[server]\nhttp = '127.0.0.1:0'\ngrpc = '127.0.0.1:0'\n";
const KEY: &str = "headers = { Authentication = 'right-key' }";

/// Checks the path, the key and the body, as a backend should.
fn strict(request: &Received) -> Answer {
    match request {
        _ if !request.is_grpc && request.path.matches('/').count() != 2 => refuse(404),
        _ if request.header("authentication") != "right-key" => refuse(401),
        Received { request: None, .. } => refuse(400),
        _ => Answer::Take,
    }
}

fn folder_with(endpoint: &str, more: &str) -> Folder {
    Folder::with_config(&format!("{FREE_PORTS}[[upstream]]\nname = 'b'\nendpoint = {endpoint:?}\n{more}"))
}

/// The report, whose failed checks must be exactly `failed`.
async fn examine(folder: &Folder, failed: &[&str]) -> Value {
    let ran = folder.run(&["doctor", "--json"]).await;
    let report = ran.json();
    let lists = report["upstreams"].as_array().unwrap().iter().chain([&report]);
    let checks = lists.flat_map(|list| list["checks"].as_array().unwrap());
    let found: Vec<&Value> =
        checks.filter(|check| check["outcome"] == "failed").map(|check| &check["name"]).collect();
    assert_eq!(found, failed, "{report:#}");
    assert_eq!((ran.code, &report["ok"]), (i32::from(!failed.is_empty()), &failed.is_empty().into()));
    report
}

#[track_caller]
fn assert_first_step(report: &Value, words: &str) {
    assert!(report["next_steps"][0].as_str().unwrap().contains(words), "{report:#}");
}

#[tokio::test]
async fn a_sound_backend_gets_the_printed_trace_and_refuses_the_rest() {
    for scheme in ["http", "grpc"] {
        let backend = Backend::start(strict);
        let folder = folder_with(&backend.url(scheme), KEY);
        let report = examine(&folder, &[]).await;
        let checks = report["upstreams"][0]["checks"].as_array().unwrap();
        let passed: Vec<&Value> =
            checks.iter().filter(|check| check["outcome"] == "passed").map(|check| &check["name"]).collect();
        assert_eq!(passed, ["test_trace", "garbage", "wrong_key", "logs", "metrics"]);

        let text = folder.run(&["doctor"]).await.ok().stdout;
        let id = |span: &spanbook_otlp::Span| {
            spanbook_otlp::TraceId::from_bytes(&span.trace_id).unwrap().to_string()
        };
        let [first, second] = &backend.spans().iter().map(id).collect::<Vec<_>>()[..] else {
            panic!("not one span a run")
        };
        assert_eq!(report["upstreams"][0]["trace_id"], *first);
        assert!(text.split("What to do next").nth(1).unwrap().contains(second), "{text}");
        assert_eq!(folder.data().read_dir().unwrap().count(), 1, "it left files behind");
    }
}

#[tokio::test]
async fn a_backend_that_says_yes_to_anything_proves_nothing() {
    let backend = Backend::healthy();
    examine(&folder_with(&backend.url("http"), KEY), &["garbage", "wrong_key"]).await;
    let careless =
        Backend::start(|request| if request.request.is_some() { Answer::Take } else { refuse(400) });
    let in_path = format!("{}/adapt_abc123", careless.url("http"));
    assert_first_step(&examine(&folder_with(&in_path, ""), &["wrong_key"]).await, "check the key");
}

#[tokio::test]
async fn each_mistake_in_the_address_or_key_is_named() {
    let (backend, closed) = (Backend::start(strict), Backend::down());
    let doubled = format!("{}/v1/traces", backend.url("http"));
    assert_first_step(
        &examine(&folder_with(&doubled, KEY), &["path", "test_trace"]).await,
        "traces_endpoint",
    );
    assert_first_step(
        &examine(&folder_with(&backend.url("http"), ""), &["test_trace"]).await,
        "check the key",
    );
    assert_first_step(
        &examine(&folder_with(&closed.url("http"), ""), &["test_trace"]).await,
        "host and port",
    );
}

#[tokio::test]
async fn a_protocol_on_the_wrong_port_is_named() {
    let collector = TestServer::start().await;
    for (endpoint, fix) in [
        (collector.grpc_url.clone(), r#"protocol = "grpc""#),
        (collector.url.replace("http", "grpc"), r#"protocol = "http/protobuf""#),
        (collector.url.replace("http", "https"), "use http://"),
    ] {
        assert_first_step(&examine(&folder_with(&endpoint, ""), &["test_trace", "protocol"]).await, fix);
    }
}

#[tokio::test]
async fn the_way_through_a_proxy_is_compared_with_the_direct_one() {
    let (backend, closed, impostor) = (Backend::start(strict), Backend::down(), Backend::healthy());
    let through = |proxy: &Proxy, key: &str| {
        folder_with(&backend.url("http"), &format!("{key}\nproxy = {:?}", proxy.url()))
    };
    let (sound, broken, swallowing) = (Proxy::to(&backend), Proxy::to(&closed), Proxy::to(&impostor));
    examine(&through(&sound, KEY), &[]).await;
    assert_first_step(&examine(&through(&broken, KEY), &["test_trace", "proxy"]).await, "NO_PROXY");
    examine(&through(&swallowing, ""), &["garbage", "proxy"]).await;
}

#[tokio::test]
async fn a_running_server_probes_the_upstreams_that_only_it_knows() {
    let collector = TestServer::start().await;
    let server = Folder::new().serve(&["--upstream", &collector.url]).await;
    let local = examine(&server.folder, &[]).await;
    let remote = Folder::new().run(&["doctor", "--json", "--url", &server.url]).await.ok().json();
    let sent = [local, remote].map(|mut report| report["upstreams"][0]["trace_id"].take());
    let arrived = collector.value("SELECT list(trace_id ORDER BY start_time) FROM spans").await;
    assert_eq!(arrived, Value::from(sent.to_vec()));
}

#[tokio::test]
async fn faults_of_this_machine_are_named() {
    examine(&Folder::with_config("[[upstream]]\nendpont = 'x'"), &["config"]).await;

    let other = Backend::healthy();
    examine(
        &Folder::with_config(&FREE_PORTS.replacen("127.0.0.1:0", &other.address.to_string(), 1)),
        &["http_port"],
    )
    .await;

    let damaged = Folder::with_config(FREE_PORTS);
    std::fs::write(damaged.data().join("spanbook.duckdb"), "not a database").unwrap();
    examine(&damaged, &["store"]).await;

    let blocked = folder_with("a-file/out", "protocol = 'file'");
    blocked.write("a-file", "");
    examine(&blocked, &["test_trace"]).await;
}

#[tokio::test]
async fn it_makes_no_store_beside_another_database() {
    let folder = Folder::with_config(FREE_PORTS);
    std::fs::write(folder.data().join("other.duckdb"), "").unwrap();
    examine(&folder, &[]).await;
    assert!(!folder.data().join("spanbook.duckdb").exists());
}
