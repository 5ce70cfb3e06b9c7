//! `search`, `trace` and `mcp --print-config`.

use serde_json::json;

use super::planted::{self, Run, trace_id};
use crate::support::{Folder, Ran, TestServer};

#[tokio::test]
async fn a_person_finds_the_cause_in_two_commands() {
    let server = planted::server().await;
    let folder = &server.folder;
    let found = folder.run(&["search", "--status", "error", "--order-by", "duration", "-n", "1"]).await.ok();
    assert!(found.stdout.lines().nth(1).unwrap().starts_with(&trace_id(planted::DEEP)), "{found:?}");
    assert!(found.stderr.contains("--cursor"));

    let drawn = folder.run(&["trace", "a1"]).await.ok().stdout;
    assert!(drawn.lines().nth(3).unwrap().contains("duplicate key 88213"), "{drawn}");
    assert!(drawn.lines().count() < 60 && drawn.contains("--all draws them"), "{drawn}");
    assert!(folder.run(&["trace", "a1", "--all"]).await.ok().stdout.lines().count() > 5000);
    assert_eq!(folder.run(&["trace", "a2", "--json"]).await.ok().json()["diagnosis"]["loops"]["total"], 1);

    folder.run(&["search", "--service", "biling"]).await.fails_with(1, &["service_name", "stored: billing"]);
    folder.run(&["search", "--service", "claude-code"]).await.fails_with(1, &["cli-session-9"]);
    folder.run(&["trace", "ff"]).await.fails_with(1, &["not found"]);
}

#[tokio::test]
async fn the_waterfall_lines_up_and_telemetry_cannot_steer_the_terminal() {
    let server = TestServer::start().await;
    let mut run = Run::new(1);
    let root = run.span(0, "run", [0, 1000], json!({}));
    let failed = run.span(root, "查询", [0, 500], json!({}));
    run.fail(failed, "no\u{1b}[2J");
    run.span(root, "a\nb", [100, 200], json!({}));
    run.span(9, "orphan", [900, 1000], json!({}));
    server.send(&run.of("test")).await;

    let drawn = server.folder.run(&["trace", "01"]).await.ok().stdout;
    let bar = |gap: usize, shade: &str, cells: usize| " ".repeat(gap) + &shade.repeat(cells);
    let expected = [
        format!("0000000000000001 run           1.00 s {}", bar(0, "█", 60)),
        format!("0000000000000002   ✗ 查询      500 ms {}", bar(0, "█", 30)),
        r"                     no\u{1b}[2J".to_owned(),
        format!(r"0000000000000003   a\nb        100 ms {}", bar(6, "░", 6)),
        "0000000000000009 (never arrived)".to_owned(),
        format!("0000000000000004 orphan        100 ms {}", bar(54, "░", 6)),
    ];
    assert!(drawn.contains(&expected.join("\n")) && !drawn.contains('\u{1b}'), "{drawn}");

    let forced =
        Ran::of(server.folder.command(&["trace", "01"]).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"))
            .await;
    assert!(forced.stdout.contains("\u{1b}[31m") && !forced.stdout.contains("\u{1b}[2J"), "{forced:?}");
}

#[tokio::test]
async fn each_client_gets_a_configuration_in_its_own_form() {
    let folder = Folder::new();
    let arguments = json!(["mcp", "--data-dir", folder.data()]);
    for (client, key) in [("claude-code", "mcpServers"), ("cursor", "mcpServers"), ("vscode", "servers")] {
        let config = folder.run(&["mcp", "--print-config", client]).await.ok().json();
        assert_eq!(config[key]["spanbook"]["args"], arguments);
        assert!(std::path::Path::new(config[key]["spanbook"]["command"].as_str().unwrap()).is_file());
    }
    let mut remote = folder.command(&["mcp", "--print-config", "codex", "--url", "127.0.0.1:4318"]);
    let codex = Ran::of(remote.env("SPANBOOK_TOKEN", "not-to-be-printed")).await.ok().stdout;
    assert_eq!(
        codex,
        "[mcp_servers.spanbook]\nurl = \"http://127.0.0.1:4318/mcp\"\nbearer_token_env_var = \"SPANBOOK_TOKEN\"\n"
    );
}
