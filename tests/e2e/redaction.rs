//! A secret reaches neither the disk nor an upstream, whatever carries it.

use std::{fs, path::Path};

use serde_json::{Value, json};
use spanbook_otlp::Encoding;

use crate::support::{Folder, Sink, otlp};

const KEY: &str = "sk-proj-Zq7Lw3Xr9Tb1Vn5Mk8Hc2Jd6Fg4Ps0Ya";

/// One request of each signal, with `text` in every kind of place.
fn everywhere(text: &str) -> [Value; 3] {
    let pairs = json!({ "plain": text, text: 1, "list": [{ "deep": text }], "json": json!({ "a": text }).to_string() });
    let attributes = otlp::attributes(pairs.clone());
    let more = json!({ "status": { "code": 2, "message": text }, "events": [{ "name": text, "attributes": attributes }] });
    let point = json!({ "asInt": "1", "attributes": attributes, "exemplars": [{ "filteredAttributes": attributes }] });
    [
        otlp::traces_of(text, [otlp::with(otlp::span(1, 1, 0, text, pairs), more)]),
        otlp::logs([json!({ "body": { "stringValue": text }, "attributes": attributes })]),
        otlp::metrics([json!({ "name": "m", "description": text, "gauge": { "dataPoints": [point] } })]),
    ]
}

fn all_files(folder: &Path) -> String {
    let read = |path: &Path| {
        if path.is_dir() {
            all_files(path)
        } else {
            String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
        }
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// What is on disk, what the store gives back and what the upstream got, once `text` was sent.
async fn copies(config: &str, text: &str) -> ([String; 3], Value) {
    let sink = Sink::start().await;
    let server = Folder::with_config(config).serve(&["--upstream", &sink.url]).await;
    for request in everywhere(text) {
        server.send(&request).await;
    }
    server.delivered().await;
    let stored = server.sql("SELECT to_json(spans) FROM spans UNION ALL SELECT to_json(logs) FROM logs UNION ALL SELECT to_json(metrics) FROM metrics").await;
    let findings = server.value("SELECT count(*) > 0 FROM findings WHERE rule = 'secret_redacted'").await;
    let forwarded = sink.requests().iter().flat_map(|request| request.encode(Encoding::Json)).collect();
    // Killed, so that the write-ahead log, which is not compressed, is still there.
    let on_disk = all_files(server.kill().await.path());
    ([on_disk, stored.to_string(), String::from_utf8(forwarded).unwrap()], findings)
}

#[tokio::test]
async fn a_secret_is_kept_nowhere_unless_redaction_is_off() {
    for (config, is_kept) in [("", false), ("[redact]\nsecrets = false", true)] {
        let (copies, has_finding) = copies(config, &format!("bystander {KEY}")).await;
        assert_eq!(copies.map(|copy| (copy.contains("bystander"), copy.contains(KEY))), [(true, is_kept); 3]);
        assert_eq!(has_finding, !is_kept);
    }
}

#[tokio::test]
async fn personal_data_and_patterns_are_redacted_on_request() {
    for (config, is_kept) in [("", true), ("[redact]\npii = true\npatterns = ['EMP-[0-9]{6}']", false)] {
        let (copies, _) = copies(config, "ann@example.com is EMP-123456").await;
        assert_eq!(
            copies.map(|copy| (copy.contains("ann@example.com"), copy.contains("EMP-123456"))),
            [(is_kept, is_kept); 3]
        );
    }
}
