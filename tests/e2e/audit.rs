//! The decision audit, through the real binary.

mod commands;
mod executor;
mod over_mcp;
mod tokens;
mod ways_in;

use std::{env, path::Path};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    Folder, Ran,
    otlp::{trace_id, with},
};

fn event(decision: &str, event_type: &str, actor: &str, detail: Value) -> Value {
    json!({ "decision_id": decision, "event_type": event_type, "actor": actor, "detail": detail })
}

fn plan(decision: &str, revision: &str) -> Value {
    let checks = json!({ "checks": [{ "check_id": "unit", "disposition": "selected" }] });
    let ids = json!({ "source_revision": revision, "run_id": "run", "attempt_id": decision, "trace_id": trace_id(7) });
    with(event(decision, "plan_created", "agent", checks), ids)
}

fn finish(decision: &str, result: &str) -> Value {
    event(
        decision,
        "check_finished",
        "ci",
        json!({ "check_id": "unit", "result": result, "evidence_ref": "unit.log" }),
    )
}

fn support(decision: &str) -> Value {
    event(decision, "verdict_issued", "judge", json!({ "verdict": "support" }))
}

/// Complete, and planned for `r1`.
pub(crate) fn history(decision: &str, result: &str) -> Value {
    json!([plan(decision, "r1"), finish(decision, result), support(decision)])
}

async fn append(folder: &Folder, items: Value) {
    folder.write("items.json", format!("{items:#}"));
    folder.run(&["audit", "append", "items.json"]).await.ok();
}

async fn verify(folder: &Folder, decision: &str, revision: &str) -> Value {
    let ran = folder.run(&["audit", "verify", decision, "--revision", revision, "--json"]).await;
    assert_eq!(ran.code, i32::from(ran.json()["release"] != true), "{ran:?}");
    ran.json()
}

#[tokio::test]
async fn the_release_gate_example_tells_its_story() {
    let folder = Folder::new();
    let binaries = Path::new(env!("CARGO_BIN_EXE_spanbook")).parent().unwrap();
    let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/release-gate/run.sh"));
    script.env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
    let story = Ran::of(script.env("AUDIT_DIR", folder.data())).await.ok().stdout;
    let answers: Vec<_> = story
        .lines()
        .filter_map(|line| Some(line.split_once(" for ")?.0))
        .filter(|line| line.starts_with("dec-"))
        .collect();
    let refused = "dec-43 is not releasable";
    assert_eq!(answers, ["dec-42 is not releasable", "dec-43 is releasable", refused, refused], "{story}");

    let report = folder.run(&["audit", "show", "dec-42", "--json"]).await.ok().json();
    let results: Vec<_> = report["checks"].as_array().unwrap().iter().map(|check| &check["result"]).collect();
    assert_eq!(json!(results), json!(["passed", "unavailable", null]));
    assert_eq!(
        folder.sql("SELECT history_complete, incomplete_reasons, verdict, release FROM decisions ORDER BY decision_id").await,
        json!([
            { "history_complete": true, "incomplete_reasons": [], "verdict": "escalate", "release": false },
            { "history_complete": false, "incomplete_reasons": ["verdict_not_last", "invalidated"], "verdict": "support", "release": false },
        ])
    );
    assert_eq!(folder.sql("SELECT audited FROM releases").await, json!([{ "audited": true }]));
}

#[tokio::test]
async fn an_edit_with_duckdb_is_caught_and_releases_nothing() {
    let folder = Folder::new();
    append(&folder, history("d", "failed")).await;
    let head = folder.run(&["audit", "check", "--json"]).await.ok().json()["head"].take();
    folder.run(&["audit", "check", "--head", head.as_str().unwrap()]).await.ok();

    folder.duckdb().execute_batch("UPDATE audit_log SET body = replace(body, 'failed', 'passed')").unwrap();
    let check = folder.run(&["audit", "check"]).await;
    assert!(check.code == 1 && check.stdout.contains("entry 2 does not match its hash"), "{check:?}");
    assert_eq!(verify(&folder, "d", "r1").await["incomplete_reasons"], json!(["chain_broken"]));
    let row = json!([{ "release": false, "incomplete_reasons": ["chain_broken"] }]);
    assert_eq!(folder.sql("SELECT release, incomplete_reasons FROM decisions").await, row);
    let server = folder.serve(&[]).await;
    let releases = server.http.get(format!("{}/audit/releases", server.url)).send().await.unwrap();
    assert!(releases.text().await.unwrap().contains("hash chain is broken"));
    server.stop().await;

    folder
        .duckdb()
        .execute_batch("DELETE FROM audit_log WHERE seq > 1; DELETE FROM audit_stubs WHERE seq > 1")
        .unwrap();
    assert_eq!(folder.run(&["audit", "check", "--head", head.as_str().unwrap()]).await.code, 1);
}

#[tokio::test]
async fn silence_is_never_a_pass() {
    let folder = Folder::new();
    for id in ["unknown", "", ".."] {
        folder
            .run(&["audit", "verify", id, "--revision", "r1", "--record"])
            .await
            .fails_with(1, &["not found"]);
    }
    folder.run(&["audit", "append", "-"]).await.fails_with(2, &["empty"]);
    folder.run(&["audit", "verify", "d", "--revision", ""]).await.fails_with(2, &["empty"]);
    let release = folder.run(&["audit", "release", "--revision", "r1", "--actor", "cd"]).await.ok();
    assert!(release.stdout.contains("unaudited: no_decision"), "{release:?}");
}

#[tokio::test]
async fn gates_are_judged_by_the_configured_thresholds() {
    let folder = Folder::with_config("[audit]\nmin_sample = 1\nrounds = 1");
    append(&folder, history("d", "passed")).await;
    let attempt = json!({ "gate_name": "smoke", "run_id": "run", "attempt_id": "d" });
    append(&folder, with(attempt.clone(), json!({ "blocked": true }))).await;
    let advice = folder.run(&["audit", "gates"]).await.ok().stdout;
    for words in ["keep it blocking", "fails  no_real_miss", "awaiting review: attempt d of run run"] {
        assert!(advice.contains(words), "{advice}");
    }
    append(&folder, with(attempt, json!({ "real_problem": false, "cause": "environment" }))).await;
    assert_eq!(folder.run(&["audit", "gates", "--json"]).await.ok().json()[0]["may_retire"], true);
    assert_eq!(
        folder.run(&["audit", "gates", "--rounds", "2", "--json"]).await.ok().json()[0]["may_retire"],
        false
    );
}
