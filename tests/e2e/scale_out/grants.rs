//! The grants that docs/scaling.md lists are enough, and each is needed.

use serde_json::json;

use super::assert_says;
use crate::{
    forget::{counts, forget, turn},
    support::{
        Folder,
        clickhouse::{ClickHouse, caught_up, delivered},
        eventually,
        load::noisy_trace,
    },
};

/// The manual's grants for the database `agents`, without those marked for a set-up that this is not.
fn documented_grants(shards: usize) -> Vec<String> {
    let mut grants = Vec::new();
    for line in include_str!("../../../docs/scaling.md").lines().filter(|line| line.starts_with("GRANT ")) {
        let (grant, remark) = line.split_once(" TO spanbook;").unwrap();
        let applies = match remark.trim() {
            "" => true,
            "-- with `cluster`" => shards > 1,
            "-- with `cluster` and no `nodes`" => false,
            other => panic!("an unknown remark: {other}"),
        };
        if applies {
            grants.push(grant.replace("spanbook.", "agents."));
        }
    }
    assert!(!grants.is_empty(), "the manual lists no grants");
    grants
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn the_documented_grants_are_enough() {
    for shards in [1, 2] {
        let users = vec![("limited".to_owned(), documented_grants(shards))];
        let clickhouse = ClickHouse::with_users(shards, users).await;
        let serve = async |config: String| {
            Folder::with_config(&config.replace("writer:", "limited:")).serve(&[]).await
        };
        let collector = serve(clickhouse.upstream()).await;
        collector.folder.run(&["doctor"]).await.ok();
        collector.send(&noisy_trace(1, 10)).await;
        collector.send(&turn(2, json!({ "user.id": "ann" }), "hello")).await;
        delivered(&collector).await;

        let outdated = "CREATE OR REPLACE VIEW agents.traces AS (SELECT 1) COMMENT 'spanbook 1'";
        clickhouse.sql(outdated).await;
        let server = serve(clickhouse.query()).await;
        caught_up(&server).await;
        assert_eq!(server.value("SELECT sum(input_tokens) FROM traces").await, 13);
        for command in [&["status"][..], &["export"], &["sql", "SHOW TABLES"], &["sql", "SELECT * FROM runs"]]
        {
            server.folder.run(command).await.ok();
        }
        let forgotten = forget(&server.folder, &["--user", "ann"]).await;
        assert_eq!((&counts(&forgotten)[0], &forgotten["is_erased"]), (&json!(1), &json!(true)));
        let doctor = server.folder.run(&["doctor"]).await.ok().stdout;
        assert_says(doctor, &["ok    grants"]);
    }
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn each_missing_grant_is_named_in_the_error_and_by_doctor() {
    // A database for each user, since some grants are needed only to create the tables.
    let all = documented_grants(2);
    let user_without = |missing: usize| {
        let name = format!("without{missing}");
        let mut grants: Vec<String> = all.iter().map(|grant| grant.replace("agents", &name)).collect();
        grants.remove(missing);
        (name, grants)
    };
    let clickhouse = ClickHouse::with_users(2, (0..all.len()).map(user_without).collect()).await;
    for (missing, grant) in all.iter().enumerate() {
        let (name, _) = user_without(missing);
        let config = clickhouse.query().replace("writer", &name).replace("agents", &name);
        let server = Folder::with_config(&config).serve(&[]).await;
        let grant = grant.replace("agents", &name);
        // ClickHouse has its own spelling for some privileges, but not for what they apply to.
        let subject = grant.trim_end_matches(" ON *.*").trim_end_matches(".*").rsplit(' ').next().unwrap();
        eventually(&format!("the error names {subject}"), async || {
            let error = server.get("/api/v1/status").await.1["error"].to_string();
            error.split_once("the grant ").is_some_and(|(_, named)| named.contains(subject))
        })
        .await;
        let doctor = server.folder.run(&["doctor"]).await;
        assert_eq!(doctor.code, 1, "{doctor:?}");
        assert_says(&doctor.stdout, &[&format!("run: {grant} TO USER;\n").replace("USER", &name)]);
    }
}
