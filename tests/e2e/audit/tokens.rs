//! Tokens keep the roles apart, whatever names the events claim.

use serde_json::{Value, json};

use super::{finish, plan, support, verify, ways_in::record};
use crate::support::{Folder, TestServer, otlp};

const TOKENS: [(&str, &str); 4] = [
    ("agent", r#"["audit:planner", "audit:executor", "audit:verifier"]"#),
    ("ci", r#"["audit:executor", "ingest"]"#),
    ("app", r#"["ingest"]"#),
    ("operator", r#"["admin"]"#),
];

async fn post(server: &TestServer, token: &str, path: &str, body: Value) -> (u16, String) {
    let request = server.post(path).bearer_auth(format!("{token}-0123456789abcdef")).json(&body);
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn each_role_takes_its_scope_and_one_token_cannot_play_two() {
    let table = |(name, scopes)| {
        format!("[[token]]\nname = '{name}'\nsecret = '{name}-0123456789abcdef'\nscopes = {scopes}\n")
    };
    let server = Folder::with_config(&TOKENS.map(table).concat()).serve(&[]).await;
    let write = async |token, event| post(&server, token, "/api/v1/audit/events", event).await.0;
    for token in ["ci", "app", "operator"] {
        assert_eq!(write(token, plan("d", "r1")).await, 403, "{token}");
    }
    assert_eq!(write("agent", plan("d", "r1")).await, 200);
    assert_eq!(write("agent", finish("d", "passed")).await, 422);
    let release = json!({ "revision": "r1", "actor": "cd" });
    assert_eq!(post(&server, "agent", "/api/v1/audit/releases", release).await.0, 403);

    let as_log = otlp::logs([record(&finish("d", "passed"))]);
    let (_, reply) = post(&server, "app", "/v1/logs", as_log.clone()).await;
    assert!(reply.contains(r#""rejectedLogRecords":"1""#) && reply.contains("audit:executor"), "{reply}");
    assert_eq!(post(&server, "ci", "/v1/logs", as_log).await, (200, "{}".to_owned()));
    assert_eq!(write("agent", support("d")).await, 200);

    let report = verify(&server.folder, "d", "r1").await;
    let writers: Vec<_> =
        report["events"].as_array().unwrap().iter().map(|event| &event["written_by"]).collect();
    assert_eq!(json!(writers), json!(["agent", "ci", "agent"]));
    assert_eq!(report["refusals"][0]["code"], "self_approved");
    server.folder.run(&["audit", "verify", "d", "--revision", "r1", "--record"]).await.ok();
}
