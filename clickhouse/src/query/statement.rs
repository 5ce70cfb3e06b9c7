//! Proving that a user's SQL is one query, and reads only spanbook's database.
//!
//! `readonly = 1` is not enough: it lets a query kill others, read any database that the user may, and
//! read the server's files. So ClickHouse's own parser is asked what the text holds.

use spanbook_schema::{Error, ErrorCode};

use crate::{Result, connection::Connection};

const TABLE_FUNCTIONS: &[&str] = &["generate_series", "generateSeries", "numbers", "values", "zeros"];
const SYSTEM_TABLES: &[&str] = &["system.functions", "system.numbers", "system.one"];
/// How the names of the functions start that read files, dictionaries or other tables, or the server's state.
const REACHING_FUNCTIONS: &[&str] =
    &["catboost", "dict", "getclienthttpheader", "getserver", "hascolumnintable", "joinget"];

const ONLY_READS: &str = "send one SELECT, WITH, DESCRIBE, SHOW TABLES or EXPLAIN statement";

pub(super) async fn check(connection: &Connection, sql: &str) -> Result<()> {
    let explain = format!("EXPLAIN AST {sql}");
    let request = async { connection.query(&explain).fetch_bytes("JSONCompactColumns")?.collect().await };
    let reply = connection.call_or(request, |words| refusal(words).with_hint(ONLY_READS)).await?;
    let [tree]: [Vec<String>; 1] = serde_json::from_slice(&reply).map_err(|_| own_format())?;
    check_tree(&tree, &connection.database)
}

struct Node<'a> {
    kind: &'a str,
    name: &'a str,
    children_seen: usize,
}

/// Each line is a node: one space for each level, its kind, and for some a name.
fn check_tree(lines: &[String], database: &str) -> Result<()> {
    let mut ancestors: Vec<Node> = Vec::new();
    for line in lines {
        let text = line.trim_start_matches(' ');
        ancestors.truncate(line.len() - text.len());
        let (kind, rest) = text.split_once(' ').unwrap_or((text, ""));
        let name = rest.split_once(" (").map_or(rest, |(name, _)| name);
        let node = Node { kind, name, children_seen: 0 };
        check_node(&node, &ancestors, database)?;
        if let Some(parent) = ancestors.last_mut() {
            parent.children_seen += 1;
        }
        ancestors.push(node);
    }
    Ok(())
}

fn check_node(&Node { kind, name, .. }: &Node, ancestors: &[Node], database: &str) -> Result<()> {
    let parent = ancestors.last().map(|parent| parent.kind);
    // `x IN name` reads the table of that name.
    let follows_in = matches!(ancestors, [.., call, list] if is_in(call) && list.children_seen > 0);
    let is_table = kind == "TableIdentifier" || (kind == "Identifier" && follows_in);
    let is_ours =
        || name.split_once('.').is_none_or(|(of, _)| of == database) || SYSTEM_TABLES.contains(&name);
    let lower = name.to_lowercase();
    match (parent, kind) {
        (None | Some("Explain"), "SelectWithUnionQuery" | "DescribeQuery" | "ShowTables" | "Explain")
        | (Some("Explain"), "Set") => Ok(()),
        (None | Some("Explain"), _) => {
            Err(refusal("only queries that read are allowed").with_hint(ONLY_READS))
        }
        (Some("TableExpression"), "Function") if !TABLE_FUNCTIONS.contains(&name) => {
            Err(refusal(format!("the table function {name} is not allowed"))
                .with_hint(format!("the allowed ones are {}", TABLE_FUNCTIONS.join(", "))))
        }
        (_, "Function")
            if lower == "file" || REACHING_FUNCTIONS.iter().any(|start| lower.starts_with(start)) =>
        {
            Err(refusal(format!("the function {name} is not allowed, since it reads more than the views")))
        }
        (Some("SelectWithUnionQuery" | "DescribeQuery"), "Identifier") => Err(own_format()),
        (Some("ShowTables"), "Identifier") if name != database => Err(elsewhere(name)),
        _ if is_table && !is_ours() => Err(elsewhere(name)),
        _ => Ok(()),
    }
}

/// `in`, `notIn`, `globalIn` and so on.
fn is_in(call: &Node) -> bool {
    call.kind == "Function" && (call.name.eq_ignore_ascii_case("in") || call.name.ends_with("In"))
}

fn own_format() -> Error {
    refusal("a query cannot choose its FORMAT").with_hint("leave that clause out")
}

fn elsewhere(name: &str) -> Error {
    refusal(format!("{name} is outside spanbook's database")).with_hint("SHOW TABLES lists the views")
}

pub(super) fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadQuery, message)
}
