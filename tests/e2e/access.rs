//! Who may reach what: Host, Origin, tokens, rates, TLS and the data folder.

use std::{fs, os::unix::fs::PermissionsExt};

use reqwest::{Method, RequestBuilder, redirect::Policy};
use serde_json::{Value, json};
use spanbook_otlp::Signal;
use tonic::Code;
use tonic_types::StatusExt;

use crate::support::{Folder, Ran, TestServer, grpc, otlp};

const SCOPES: [&str; 5] = ["ingest", "read", "annotate", "admin", "audit:planner"];

pub(crate) fn secret(scope: &str) -> String {
    format!("{scope}-0123456789abcdef")
}

/// A token for each scope, and named after it.
pub(crate) fn tokens() -> String {
    let token =
        |scope| format!("[[token]]\nname = '{scope}'\nsecret = '{}'\nscopes = ['{scope}']\n", secret(scope));
    SCOPES.map(token).concat()
}

fn request(server: &TestServer, method: &str, path: &str) -> RequestBuilder {
    server.http.request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", server.url))
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn export_with(
    server: &TestServer,
    header: &'static str,
    value: &str,
) -> Result<Vec<u8>, tonic::Status> {
    let mut request =
        tonic::Request::new(otlp::protobuf(&otlp::traces([otlp::span(1, 1, 0, "step", json!({}))])));
    request.metadata_mut().insert(header, value.parse().unwrap());
    grpc::export(&server.grpc_url, Signal::Traces, request, None).await
}

/// Each described route, with the scopes of which it needs one.
async fn routes(server: &TestServer) -> Vec<(String, String, Vec<Value>)> {
    let reply =
        request(server, "GET", "/api/v1/openapi.json").bearer_auth(secret("read")).send().await.unwrap();
    let (description, mut routes): (Value, _) = (reply.json().await.unwrap(), Vec::new());
    for (path, operations) in description["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let scopes = operation["security"].as_array().unwrap().iter().map(|way| way["token"][0].clone());
            routes.push((method.to_uppercase(), path.replace(['{', '}'], ""), scopes.collect()));
        }
    }
    assert!(routes.len() > 25, "{routes:?}");
    routes
}

#[tokio::test]
async fn every_route_refuses_a_foreign_host_or_origin() {
    let server = Folder::with_config("[server]\nallowed_hosts = ['traces.test']").serve(&[]).await;
    let pages = ["/", "/login", "/nowhere"].map(|path| ("GET".to_owned(), path.to_owned(), Vec::new()));
    for (method, path, _) in routes(&server).await.into_iter().chain(pages) {
        for (name, value) in [("host", "other.test"), ("origin", "http://other.test"), ("origin", "null")] {
            assert_eq!(
                status(request(&server, &method, &path).header(name, value)).await,
                403,
                "{path} {value}"
            );
        }
    }
    for (name, value) in
        [("host", "localhost:1"), ("host", "Traces.test:4318"), ("origin", server.url.as_str())]
    {
        assert_eq!(
            status(request(&server, "GET", "/api/v1/status").header(name, value)).await,
            200,
            "{value}"
        );
    }
    let refusal = export_with(&server, "origin", "http://other.test").await.unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
}

#[tokio::test]
async fn an_allowed_origin_may_send_otlp_and_nothing_else() {
    let config = format!("[server]\nallowed_origins = ['https://app.test/']\n{}", tokens());
    let server = Folder::with_config(&config).serve(&[]).await;
    let from_page = |method, path| request(&server, method, path).header("origin", "https://app.test");
    let asked = from_page("OPTIONS", "/v1/logs").header("access-control-request-headers", "authorization");
    let preflight = asked.send().await.unwrap();
    assert_eq!(preflight.status(), 204);
    assert_eq!(preflight.headers()["access-control-allow-headers"], "authorization");
    for (scope, expected) in [("ingest", 200), ("unknown", 401)] {
        let reply =
            from_page("POST", "/v1/logs").bearer_auth(secret(scope)).json(&json!({})).send().await.unwrap();
        assert_eq!(reply.status(), expected);
        assert_eq!(reply.headers()["access-control-allow-origin"], "https://app.test");
    }
    for (method, path) in [("OPTIONS", "/api/v1/sql"), ("GET", "/api/v1/status"), ("POST", "/mcp")] {
        assert_eq!(status(from_page(method, path).bearer_auth(secret("admin"))).await, 403, "{path}");
    }
}

#[tokio::test]
async fn listening_beyond_loopback_without_tokens_is_refused() {
    // An address kept for documentation, so that nothing would listen even if the refusal failed.
    for (http, grpc) in [("192.0.2.1:0", "127.0.0.1:0"), ("127.0.0.1:0", "192.0.2.1:0")] {
        let ran = Folder::new().run(&["serve", "--http", http, "--grpc", grpc]).await;
        ran.fails_with(2, &["192.0.2.1:0 without tokens", "[[token]]", "--allow-unauthenticated"]);
    }
}

#[tokio::test]
async fn every_route_needs_the_scope_that_it_is_described_with() {
    let server = Folder::with_config(&tokens()).serve(&[]).await;
    let unlisted = [("GET", "/api/v1/new"), ("POST", "/new")]
        .map(|(method, path)| (method.into(), path.into(), vec![json!("admin")]));
    for (method, path, scopes) in routes(&server).await.into_iter().chain(unlisted) {
        let ask = || request(&server, &method, &path);
        if scopes.is_empty() {
            assert_eq!((path.as_str(), status(ask()).await), ("/healthz", 200));
            continue;
        }
        assert_eq!(
            (status(ask()).await, status(ask().bearer_auth(secret("unknown"))).await),
            (401, 401),
            "{path}"
        );
        for scope in SCOPES {
            let is_allowed = scopes.iter().any(|needed| {
                needed == scope
                    || (scope == "admin" && (needed == "read" || needed == "ingest" || needed == "annotate"))
            });
            let status = status(ask().bearer_auth(secret(scope))).await;
            assert_eq!((status == 403, status == 401), (!is_allowed, false), "{method} {path} as {scope}");
        }
    }
}

#[tokio::test]
async fn refusals_come_in_each_protocols_shape_and_are_counted() {
    let server = Folder::with_config(&tokens()).serve(&[]).await;
    for (path, field, expected) in [
        ("/v1/traces", "/code", json!(16)),
        ("/mcp", "/error/code", json!(-32000)),
        ("/api/v1/sql", "/error/code", json!("unauthenticated")),
    ] {
        let (status, reply) = server.post_json(path, &json!({})).await;
        assert_eq!((status, reply.pointer(field)), (401, Some(&expected)), "{reply}");
    }
    for (scope, expected) in
        [("unknown", Some(Code::Unauthenticated)), ("read", Some(Code::PermissionDenied)), ("ingest", None)]
    {
        let outcome = export_with(&server, "authorization", &format!("bearer {}", secret(scope))).await;
        assert_eq!(outcome.err().map(|status| status.code()), expected);
    }
    let (_, health) = server.get("/healthz").await;
    assert_eq!((&health["refused"], &health["accepted"]), (&json!(3), &json!(1)));
    assert!(!server.log().contains("0123456789abcdef"));
}

#[tokio::test]
async fn a_cookie_only_reads_and_a_browser_without_one_is_sent_to_log_in() {
    let server = Folder::with_config(&tokens()).serve(&[]).await;
    let cookie = format!("theme=dark; spanbook_token={}", secret("admin"));
    for (method, path, expected) in
        [("GET", "/api/v1/status", 200), ("POST", "/v1/traces", 401), ("DELETE", "/api/v1/upstreams/x", 401)]
    {
        assert_eq!(
            status(request(&server, method, path).header("cookie", &cookie)).await,
            expected,
            "{path}"
        );
    }
    let browser =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
    let page = |path| browser.get(format!("{}{path}", server.url)).header("accept", "text/html");
    let reply = page("/traces?a=1&b=2").send().await.unwrap();
    assert_eq!(reply.headers()["location"], "/login?next=%2Ftraces%3Fa%3D1%26b%3D2");
    for path in ["/login", "/assets/any.css"] {
        assert!(matches!(status(page(path)).await, 200 | 404), "{path}");
    }
}

#[tokio::test]
async fn a_form_of_the_web_ui_needs_the_scope_annotate_and_its_own_page() {
    let both =
        format!("[[token]]\nname = 'both'\nsecret = '{}'\nscopes = ['read', 'annotate']\n", secret("both"));
    let server = Folder::with_config(&(tokens() + &both)).serve(&[]).await;
    let browser =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
    let trace = otlp::traces([otlp::span(1, 1, 0, "judged", json!({}))]);
    assert_eq!(status(server.post("/v1/traces").bearer_auth(secret("ingest")).json(&trace)).await, 200);
    let port = server.url.rsplit(':').next().unwrap();
    for (token, origin, is_taken) in [
        ("read", Some(server.url.as_str()), false),
        ("both", Some("http://127.0.0.1:1"), false),
        ("both", Some("null"), false),
        ("both", None, false),
        ("both", Some(server.url.as_str()), true),
    ] {
        let mut form = browser
            .post(format!("{}/feedback", server.url))
            .header("content-type", "application/x-www-form-urlencoded");
        form = form.header("cookie", format!("spanbook_token_{port}={}", secret(token)));
        form = form.body(format!("thumb=up&comment={token}&trace_id={}", otlp::trace_id(1)));
        let status =
            status(origin.into_iter().fold(form, |form, origin| form.header("origin", origin))).await;
        assert!(
            if is_taken { status == 303 } else { matches!(status, 401 | 403) },
            "{token} from {origin:?}: {status}"
        );
    }
    let scores = server
        .post("/api/v1/sql")
        .bearer_auth(secret("read"))
        .json(&json!({ "query": "SELECT explanation FROM evaluations" }));
    assert_eq!(scores.send().await.unwrap().json::<Value>().await.unwrap()["rows"], json!([["both"]]));
}

#[tokio::test]
async fn a_token_over_its_rate_is_told_when_to_retry_and_slows_no_other() {
    let config = format!(
        "{}[[token]]\nname = 'slow'\nsecret = '{}'\nscopes = ['ingest']\nrequests_per_second = 1",
        tokens(),
        secret("slow")
    );
    let server = Folder::with_config(&config).serve(&[]).await;
    let send = |name| server.post("/v1/traces").bearer_auth(secret(name)).json(&json!({}));
    crate::support::eventually("HTTP is refused", async || {
        let reply = send("slow").send().await.unwrap();
        reply.status() == 429 && reply.headers()["retry-after"] == "1"
    })
    .await;
    crate::support::eventually("gRPC is refused", async || {
        let outcome = export_with(&server, "authorization", &format!("Bearer {}", secret("slow"))).await;
        outcome.is_err_and(|status| {
            status.code() == Code::ResourceExhausted && status.get_details_retry_info().is_some()
        })
    })
    .await;
    assert_eq!(status(send("ingest")).await, 200);
    crate::support::eventually("it may send again", async || status(send("slow")).await == 200).await;
}

#[tokio::test]
async fn with_tls_and_tokens_commands_work_by_the_folder_or_by_url() {
    let folder =
        Folder::with_config(&format!("[server]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\n{}", tokens()));
    fs::set_permissions(folder.data(), fs::Permissions::from_mode(0o755)).unwrap();
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let refused = async |words: &[&str]| Ran::of(&mut folder.serve_command(&[])).await.fails_with(2, words);
    refused(&["server.tls_cert", "cert.pem"]).await;
    folder.write("cert.pem", ours.cert.pem());
    folder.write("key.pem", "not a key");
    refused(&["server.tls_key", "no readable private key"]).await;
    folder.write("key.pem", other.signing_key.serialize_pem());
    refused(&["another certificate"]).await;
    folder.write("key.pem", ours.signing_key.serialize_pem());

    let server = folder.serve(&[]).await;
    let mode = |name| fs::metadata(folder.data().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(""), mode("server.json")), (0o700, 0o600));
    assert!(server.http.get(format!("{}/healthz", server.url)).send().await.is_err());

    let trusted = tonic::transport::Certificate::from_pem(ours.cert.pem());
    let endpoint =
        tonic::transport::Endpoint::from_shared(server.grpc_url.replace("http:", "https:")).unwrap();
    endpoint
        .tls_config(tonic::transport::ClientTlsConfig::new().ca_certificate(trusted))
        .unwrap()
        .connect()
        .await
        .unwrap();

    assert_eq!(folder.sql("SELECT 1 AS n").await, json!([{ "n": 1 }]));
    let remote = async |scope| {
        let mut command =
            folder.command(&["sql", "SELECT 2", "--url", &server.url.replace("http:", "https:")]);
        Ran::of(command.env("SSL_CERT_FILE", "cert.pem").env("SPANBOOK_TOKEN", secret(scope))).await
    };
    remote("read").await.ok();
    remote("ingest").await.fails_with(2, &["lacks the scope read"]);

    let note: Value = serde_json::from_slice(&fs::read(folder.data().join("server.json")).unwrap()).unwrap();
    let local =
        || server.http.get(format!("http://{}/api/v1/status", note["local"]["http"].as_str().unwrap()));
    assert_eq!((status(local()).await, status(local().bearer_auth(secret("admin"))).await), (401, 401));
}

#[tokio::test]
async fn a_wrong_configuration_is_named_without_its_secrets() {
    for (config, words) in [
        ("[[token]]\nname = 'a'\nsecret = 'k31415'\nscopes = ['read']", "shorter than 16"),
        ("[[token]]\nname = 'a'\nsecret = 3141592653589793\nscopes = ['read']", "expected a string"),
        ("[[token]]\nname = 'a'\nsecret = 'k3141592653589793'\nscopes = ['reed']", "audit:planner"),
        ("[[token]]\nname = 'a'\nsecret = k3141592653589793", "line 3"),
        ("token = ['k3141592653589793']", "token[0]"),
        ("[[upstream]]\nname = 'a'\nheaders = 'Bearer k31415'", "upstream[0]"),
        ("[server]\nallowed_origins = ['app.test']", "server.allowed_origins[0]"),
        ("[server]\ntls_cert = 'cert.pem'", "tls_key"),
    ] {
        let ran = Ran::of(&mut Folder::with_config(config).serve_command(&[])).await;
        ran.fails_with(2, &[words]);
        assert!(!ran.stderr.contains("31415"), "{ran:?}");
    }
}
