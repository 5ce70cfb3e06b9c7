//! Lists across traces.

use duckdb::Connection;
use foldhash::HashMap;
use serde::Deserialize;
use spanbook_schema::{
    Listed,
    query::{Arrivals, FindingGroup, ThreadFilter, ThreadPage, statements},
    rows::Finding,
};

use super::sql_dialect::{DuckDb, DuckDbDialect, run};
use crate::{sandbox::Failure, select};

pub(super) fn threads(connection: &Connection, filter: &ThreadFilter) -> Result<ThreadPage, Failure> {
    run(statements::lists::threads(&DuckDb(connection), filter))
}

pub(super) fn arrivals(connection: &Connection, after: Option<u64>) -> Result<Arrivals, Failure> {
    run(statements::lists::arrivals(&DuckDb(connection), after))
}

/// Picks each group's example by its row id, so that only the examples' long texts are read.
pub(super) fn findings(connection: &Connection) -> Result<Listed<FindingGroup>, Failure> {
    #[derive(Deserialize)]
    struct Group {
        row_id: i64,
        count: i64,
        total: usize,
    }
    #[derive(Deserialize)]
    struct Example {
        row_id: i64,
        #[serde(flatten)]
        finding: Finding,
    }
    let sql = statements::lists::select_finding_groups::<DuckDbDialect>("max(rowid) AS row_id");
    let groups: Vec<Group> = select::rows(connection, &sql, [])?;
    let Some(&Group { total, .. }) = groups.first() else {
        return Ok(Listed { total: 0, shown: Vec::new() });
    };
    let row_ids: Vec<String> = groups.iter().map(|group| group.row_id.to_string()).collect();
    let sql = format!(
        "SELECT rowid AS row_id, * REPLACE (spanbook_hex(span_id) AS span_id) FROM store.findings WHERE rowid IN ({})",
        row_ids.join(", ")
    );
    let examples: Vec<Example> = select::rows(connection, &sql, [])?;
    let mut examples: HashMap<i64, Finding> =
        examples.into_iter().map(|example| (example.row_id, example.finding)).collect();
    let mut shown = Vec::new();
    for Group { row_id, count, .. } in groups {
        if let Some(example) = examples.remove(&row_id) {
            shown.push(FindingGroup { count, example });
        }
    }
    Ok(Listed { total, shown })
}
