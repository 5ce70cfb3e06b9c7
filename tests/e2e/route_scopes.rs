//! The scope that a request needs when its method or path is not exactly as a route describes it.

use reqwest::Method;

use crate::{
    access::{secret, tokens},
    support::Folder,
};

#[tokio::test]
async fn a_request_needs_the_scope_of_the_route_that_it_matches_and_otherwise_admin() {
    let server = Folder::with_config(&tokens()).serve(&[]).await;
    for (method, path, expected) in [
        (Method::HEAD, "/api/v1/status", ["read", "admin"].as_slice()),
        (Method::GET, "/api/v1/conversations/a%2Fb", &["read", "admin"]),
        (Method::GET, "/api/v1/audit/decisions/with/slashes", &["read", "admin"]),
        (Method::GET, "/v1/traces", &["ingest", "admin"]),
        (Method::POST, "/v1/traces/v1/traces", &["ingest", "admin"]),
        (Method::POST, "/api/v1/audit/gates", &["audit:planner"]),
        (Method::GET, "/api/v1/audit/gates", &["read", "admin"]),
        // These paths exist, but not with these methods.
        (Method::GET, "/api/v1/sql", &["admin"]),
        (Method::POST, "/api/v1/status", &["admin"]),
        (Method::POST, "/healthz", &["admin"]),
        // These paths do not exist.
        (Method::GET, "/api/v1/status/", &["admin"]),
        (Method::GET, "/api/v1/conversations/a/b", &["admin"]),
    ] {
        let mut admitted = Vec::new();
        for scope in ["ingest", "read", "admin", "audit:planner"] {
            let request = server.http.request(method.clone(), format!("{}{path}", server.url));
            let status = request.bearer_auth(secret(scope)).send().await.unwrap().status();
            if !matches!(status.as_u16(), 401 | 403) {
                admitted.push(scope);
            }
        }
        assert_eq!(admitted, expected, "{method} {path}");
    }
}
