//! `backup`, and restoring by serving what it made.

use std::fs;

use serde_json::json;

use crate::support::{
    Folder, TestServer,
    load::{Load, noisy_trace},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_holds_all_that_was_acknowledged_before_it() {
    let (server, restored) = (TestServer::start().await, Folder::new());
    fs::create_dir_all(server.folder.data().join("evidence/decision")).unwrap();
    server.folder.write("data/evidence/decision/tests.log", "12 passed");
    let load = Load::start(&server, 500);
    load.grows_by(20).await;
    let before = load.sent();
    let report =
        server.folder.run(&["backup", restored.data().to_str().unwrap(), "--json"]).await.ok().json();
    load.grows_by(5).await;
    assert_eq!(load.stop().await.refusals, [0; 0]);

    assert_eq!(report["evidence_files"], 1);
    assert_eq!(fs::read_to_string(restored.data().join("evidence/decision/tests.log")).unwrap(), "12 passed");
    assert_eq!(fs::read_dir(server.folder.data().join("scratch")).unwrap().count(), 0);
    let restored = restored.serve(&[]).await;
    before.assert_stored(&restored).await;
    assert_eq!(restored.value("SELECT count(*) FROM spans").await, report["rows"]["raw_spans"]);
    restored.send(&noisy_trace(u64::MAX, 500)).await;
    before.assert_stored(&restored).await;
}

#[tokio::test]
async fn a_backup_needs_no_server_and_overwrites_nothing() {
    let folder = Folder::new();
    folder.run(&["backup", "copy"]).await.fails_with(2, &["there is no store"]);
    folder.write("trace.json", noisy_trace(1, 20_000).to_string());
    folder.run(&["import", "trace.json"]).await.ok();
    assert!(folder.run(&["backup", "copy"]).await.ok().stdout.contains("4 spans"));
    let (copy, count) = (folder.path().join("copy/spanbook.duckdb"), "SELECT count(*) AS n FROM spans");
    let bytes = fs::read(&copy).unwrap();
    folder.run(&["backup", "copy"]).await.fails_with(2, &["not empty"]);
    folder.run(&["backup", "data"]).await.fails_with(2, &["not empty"]);
    folder.run(&["backup", "trace.json"]).await.fails_with(2, &["cannot write the backup"]);
    assert!(fs::read(&copy).unwrap() == bytes);
    let rows = folder.run(&["sql", count, "--format", "json", "--data-dir", "copy"]).await.ok().json();
    assert_eq!(rows, json!([{ "n": 4 }]));

    // The check that `backup` runs on its copy can fail.
    let mut damaged = bytes;
    damaged.iter_mut().skip(20_000).step_by(100_000).for_each(|byte| *byte ^= 1);
    fs::write(&copy, damaged).unwrap();
    assert!(spanbook_store::read_through(&copy).is_err());
}

#[tokio::test]
async fn a_remote_backup_is_written_on_the_side_of_the_caller() {
    let (server, here) = (TestServer::start().await, Folder::new());
    server.send(&noisy_trace(1, 10)).await;
    let report = here.run(&["backup", "copy", "--url", &server.url, "--json"]).await.ok().json();
    assert_eq!((&report["rows"]["raw_spans"], &report["evidence_files"]), (&json!(4), &json!(null)));
    assert!(here.path().join("copy/spanbook.duckdb").exists());
}
