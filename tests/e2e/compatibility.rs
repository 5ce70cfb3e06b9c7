//! The two promises: the interface only grows, and every released store still opens whole.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::support::{Folder, Ran, TestServer, corpus::captures, otlp};

const MARKER: &str =
    "<!-- The rest is generated: SPANBOOK_UPDATE_DOCS=1 cargo test --test e2e compatibility -->\n";

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Holds a file, or what follows its marker, against what the binary gives today.
fn assert_current(path: &str, generated: &str) {
    let stored = fs::read_to_string(project(path)).unwrap_or_default();
    let expected = stored
        .split_once(MARKER)
        .map_or(generated.to_owned(), |(head, _)| format!("{head}{MARKER}{generated}"));
    if std::env::var_os("SPANBOOK_UPDATE_DOCS").is_some() {
        return fs::write(project(path), expected).unwrap();
    }
    let first_difference = expected.lines().zip(stored.lines()).find(|(expected, stored)| expected != stored);
    assert!(expected == stored, "{path} is stale at {first_difference:?}. {MARKER}");
}

#[tokio::test]
async fn the_commands_page_is_the_binarys_help() {
    let (folder, mut page) = (Folder::new(), String::new());
    let mut unvisited = vec![Vec::<String>::new()];
    while let Some(words) = unvisited.pop() {
        let arguments: Vec<&str> = words.iter().map(String::as_str).chain(["-h"]).collect();
        let help = Ran::of(folder.command(&arguments).env("COLUMNS", "100")).await.ok().stdout;
        let listed =
            help.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
        let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        unvisited.extend(names.rev().map(|name| [&words[..], &[name.to_owned()]].concat()));
        let own: Vec<&str> = help
            .split("\n\n")
            .filter(|part| words.is_empty() || !part.starts_with("Where the data is"))
            .collect();
        let lines: Vec<String> =
            own.join("\n\n").trim_end().lines().map(|line| line.trim_end().to_owned()).collect();
        page += &format!(
            "\n## {}\n\n```\n{}\n```\n",
            format!("spanbook {}", words.join(" ")).trim_end(),
            lines.join("\n")
        );
    }
    assert_current("docs/commands.md", &page);
}

#[tokio::test]
async fn the_configuration_page_has_exactly_the_keys_that_the_binary_takes() {
    let example = fs::read_to_string(project("examples/spanbook.toml")).unwrap();
    let folder = Folder::with_config(&example);
    folder.serve(&[]).await.stop().await;
    let complaint_about = async |config: &str| {
        folder.configure(config);
        Ran::of(&mut folder.serve_command(&[])).await.stderr
    };

    let (mut page, mut tables) = (String::new(), BTreeSet::new());
    for section in example.split("\n\n").skip(1) {
        let mut lines = section.lines().map(|line| &line[1..]);
        let (header, mut keys) = (lines.next().unwrap(), BTreeSet::new());
        page += &format!("\n## `{header}`\n\n| key | value | note |\n| --- | --- | --- |\n");
        for line in lines {
            let (setting, note) = line.split_once("  # ").unwrap();
            let (key, value) = setting.trim_end().split_once(" = ").unwrap();
            page += &format!("| `{key}` | `{value}` | {} |\n", note.replace('*', "\\*"));
            keys.insert(key);
        }
        let complaint = complaint_about(&format!("{header}\nunknown = 1")).await;
        let valid = complaint.split_once("expected").unwrap().1.lines().next().unwrap();
        assert_eq!(valid.split('`').skip(1).step_by(2).collect::<BTreeSet<_>>(), keys, "{header}");
        tables.insert(header.trim_matches(['[', ']']));
    }
    let tables = format!("expected one of {}\n", Vec::from_iter(tables).join(", "));
    assert!(complaint_about("[unknown]").await.contains(&tables), "there are other tables than: {tables}");
    assert_current("docs/configuration.md", &page);
}

#[tokio::test]
async fn the_api_the_tools_and_the_views_are_as_their_snapshots() {
    let server = TestServer::start().await;
    let mut api = server.get("/api/v1/openapi.json").await.1;
    api["info"]["version"].take();
    assert_current("tests/data/snapshots/openapi.json", &format!("{api:#}\n"));

    let list = server.post("/mcp").header("accept", "application/json, text/event-stream");
    let list = list.json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" })).send().await.unwrap();
    let tools = &list.json::<Value>().await.unwrap()["result"]["tools"];
    assert!(tools.is_array());
    assert_current("tests/data/snapshots/mcp-tools.json", &format!("{tools:#}\n"));

    let columns = "SELECT string_agg(concat(table_name, '.', column_name, ' ', data_type, chr(10)), '' \
        ORDER BY table_name, column_index) FROM duckdb_columns() WHERE database_name = 'memory' AND NOT internal";
    assert_current("tests/data/snapshots/views.txt", server.value(columns).await.as_str().unwrap());
}

/// A capture each with spans and events, with log records, and with data points.
const STORED_CAPTURES: [&str; 3] = ["strands", "openai-otel-v2", "codex-cli"];

/// What must come out of a store besides its records. Nothing here depends on the version of the analysis.
const STORED_FACTS: [&str; 8] = [
    "SELECT seq, event_id, event_type, detail, hash FROM decision_events ORDER BY seq",
    "SELECT decision_id, history_complete, verdict, release FROM decisions ORDER BY 1",
    "SELECT gate_name, attempt_id, blocked FROM gate_outcomes",
    "SELECT (SELECT count(*) FROM releases), (SELECT count(*) FROM gate_reviews), (SELECT count(*) FROM decision_conflicts)",
    "SELECT name, pending, delivered, rejected FROM deliveries",
    "SELECT count(*) > 0 FROM access_log",
    "SELECT count(*), sum(input_tokens), sum(output_tokens) FROM llm_calls",
    "SELECT count(*) FROM spans WHERE length(attributes->>'history') = 2400",
];

fn odd_span() -> Value {
    let mut span =
        otlp::span(1, 1, 0, "odd", json!({ "history": r#"{"a":"long"},"#.repeat(200)[..2400], "twice": 1 }));
    let inexact = [("twice", json!({ "doubleValue": "NaN" })), ("bytes", json!({ "bytesValue": "AP8=" }))];
    span["attributes"]
        .as_array_mut()
        .unwrap()
        .extend(inexact.map(|(key, value)| json!({ "key": key, "value": value })));
    otlp::traces([otlp::with(
        span,
        json!({ "links": [{ "traceId": otlp::trace_id(2), "spanId": otlp::span_id(2) }] }),
    )])
}

async fn send_stored_records(server: &TestServer) {
    server.send(&odd_span()).await;
    for capture in captures().iter().filter(|capture| STORED_CAPTURES.contains(&capture.name.as_str())) {
        for body in &capture.bodies {
            body.send_to(server).await;
        }
    }
}

async fn contents(server: &TestServer) -> (Value, String) {
    let mut facts = Vec::new();
    for query in STORED_FACTS {
        facts.push(json!({ "query": query, "rows": server.sql(query).await }));
    }
    (facts.into(), server.folder.run(&["export"]).await.ok().stdout)
}

#[tokio::test]
async fn every_released_store_opens_whole() {
    let current = TestServer::start().await.get("/api/v1/status").await.1["format_version"].take();
    let fixture_of_today = project(&format!("tests/data/stores/format-{current}"));
    if std::env::var_os("SPANBOOK_UPDATE_DOCS").is_some() && !fixture_of_today.exists() {
        write_fixture(&fixture_of_today).await;
    }
    assert!(fixture_of_today.exists(), "format {current} has no fixture. {MARKER}");

    for fixture in fs::read_dir(project("tests/data/stores")).unwrap().map(|entry| entry.unwrap().path()) {
        let unpacked = |name: &str| zstd::decode_all(fs::File::open(fixture.join(name)).unwrap()).unwrap();
        let folder = Folder::new();
        folder.write("data/spanbook.duckdb", unpacked("spanbook.duckdb.zst"));
        let server = folder.serve(&[]).await;
        // A resent record must still be recognised, or the counts below would grow.
        send_stored_records(&server).await;
        let facts: Vec<Value> =
            serde_json::from_slice(&fs::read(fixture.join("facts.json")).unwrap()).unwrap();
        for fact in facts {
            assert_eq!(
                server.sql(fact["query"].as_str().unwrap()).await,
                fact["rows"],
                "{fixture:?}: {}",
                fact["query"]
            );
        }
        let records = |lines: &str| otlp::records(otlp::from_json_lines(lines));
        let expected = String::from_utf8(unpacked("records.jsonl.zst")).unwrap();
        assert!(records(&folder.run(&["export"]).await.ok().stdout) == records(&expected), "{fixture:?}");
        folder.run(&["audit", "check"]).await.ok();
    }
}

async fn write_fixture(fixture: &Path) {
    let upstream = "[[upstream]]\nname = \"away\"\nendpoint = \"http://127.0.0.1:1\"";
    let server = Folder::with_config(upstream).serve(&[]).await;
    send_stored_records(&server).await;
    let event = |kind: &str, actor: &str, detail: Value| json!({ "decision_id": "d", "event_type": kind, "actor": actor, "source_revision": "r", "detail": detail });
    let finished = |result: &str| {
        event("check_finished", "ci", json!({ "check_id": "c", "result": result, "evidence_ref": "e" }))
    };
    for (route, body, status) in [
        (
            "events",
            event(
                "plan_created",
                "planner",
                json!({ "checks": [{ "check_id": "c", "disposition": "selected" }] }),
            ),
            200,
        ),
        ("events", finished("passed"), 200),
        ("events", finished("failed"), 409),
        ("events", event("verdict_issued", "reviewer", json!({ "verdict": "support" })), 200),
        ("gates", json!({ "gate_name": "g", "attempt_id": "a", "blocked": true }), 200),
        (
            "reviews",
            json!({ "gate_name": "g", "attempt_id": "a", "real_problem": false, "cause": "policy" }),
            200,
        ),
        ("releases", json!({ "revision": "r", "actor": "deployer", "decision_id": "d" }), 200),
    ] {
        let (answered, reply) = server.post_json(&format!("/api/v1/audit/{route}"), &body).await;
        assert_eq!(answered, status, "{reply}");
    }
    let (facts, records) = contents(&server).await;
    let store = fs::read(server.stop().await.data().join("spanbook.duckdb")).unwrap();
    fs::create_dir_all(fixture).unwrap();
    fs::write(fixture.join("facts.json"), format!("{facts:#}\n")).unwrap();
    for (name, bytes) in [("spanbook.duckdb.zst", &store[..]), ("records.jsonl.zst", records.as_bytes())] {
        fs::write(fixture.join(name), zstd::encode_all(bytes, 12).unwrap()).unwrap();
    }
}
