//! The descriptions of the views, against the real ones and against docs/sql.md.

use std::{collections::BTreeSet, fmt::Write, fs, path::Path};

use serde_json::{Value, json};
use spanbook_schema::query::manual::{COOKBOOK, Dialect, View};

use super::planted;
use crate::support::{
    TestServer,
    mcp::{Era, Mcp},
    otlp,
};

const MARKER: &str =
    "<!-- The rest is generated: SPANBOOK_UPDATE_DOCS=1 cargo test --test e2e sql_manual -->\n";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[tokio::test]
async fn every_view_and_column_is_described_and_the_page_is_current() {
    let server = TestServer::start().await;
    let real = server.sql("SHOW TABLES").await;
    let real: BTreeSet<&str> = real.as_array().unwrap().iter().map(|row| text(&row[0])).collect();
    assert_eq!(View::all().map(|view| view.name).collect::<BTreeSet<_>>(), real);

    let mut page = "\n## Rules\n\n".to_owned();
    Dialect::DuckDb.rules().iter().for_each(|rule| writeln!(page, "- {rule}").unwrap());
    page += "\n## Cookbook\n";
    COOKBOOK.iter().for_each(|recipe| {
        writeln!(page, "\n{}\n\n```sql\n{}\n```", recipe.question, recipe.sql(Dialect::DuckDb)).unwrap()
    });
    page += "\n## Views\n";
    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    for view in View::all() {
        let reply = mcp.call("DescribeSchema", json!({ "view": view.name })).await;
        let columns = reply["views"][0]["columns"].as_array().unwrap();
        let real: BTreeSet<&str> = columns.iter().map(|column| text(&column["name"])).collect();
        assert_eq!(view.columns().map(|(name, _)| name).collect::<BTreeSet<_>>(), real, "{}", view.name);
        writeln!(
            page,
            "\n### {}\n\nOne row per {}.\n\n| column | type | meaning |\n| --- | --- | --- |",
            view.name, view.row
        )
        .unwrap();
        for column in columns {
            let [name, kind, meaning] = ["name", "type", "meaning"].map(|key| text(&column[key]));
            writeln!(page, "| `{name}` | {kind} | {meaning} |").unwrap();
        }
    }

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/sql.md");
    let written = fs::read_to_string(&path).unwrap();
    let (introduction, generated) = written.split_once(MARKER).unwrap();
    if std::env::var_os("SPANBOOK_UPDATE_DOCS").is_some() {
        fs::write(path, [introduction, MARKER, &page].concat()).unwrap();
    } else {
        assert!(generated == page, "docs/sql.md is stale. {MARKER}");
    }
}

#[tokio::test]
async fn every_recipe_finds_something() {
    let server = planted::server().await;
    server.send(&otlp::logs([json!({ "severityNumber": 17, "body": { "stringValue": "disk full" } })])).await;
    for recipe in COOKBOOK {
        assert_ne!(server.sql(&recipe.sql(Dialect::DuckDb)).await, json!([]), "{}", recipe.question);
    }
}
