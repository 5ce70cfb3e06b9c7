//! Lists across traces.

pub(super) use spanbook_schema::query::statements::lists::{arrivals_through, threads};
use spanbook_schema::{
    Counted, Listed,
    query::{
        FindingGroup, Search, SearchPage,
        statements::{lists::select_finding_groups, search::SearchStatements},
    },
};

use super::sql_dialect::ClickHouseDialect;
use crate::{Result, connection::Connection};

pub(super) async fn search(connection: &Connection, search: &Search) -> Result<SearchPage> {
    let statements = SearchStatements::new(search)?;
    Ok(statements.page_of(statements.matches(connection, &statements.earliest_start()?).await?))
}

/// Selects the rows of conversations and runs. As in `Totals::add`, a sum stops at the largest `i64`.
pub(super) fn select_threads() -> String {
    let capped = ["input", "output", "cache_read", "cache_write", "reasoning"]
        .map(|kind| format!("if({kind}_tokens > {0}, {0}, {kind}_tokens) AS {kind}_tokens", i64::MAX));
    format!("SELECT * REPLACE ({}) FROM thread_rows", capped.join(", "))
}

pub(super) async fn findings(connection: &Connection) -> Result<Listed<FindingGroup>> {
    // The columns are picked as one tuple, so that they all come from the same finding.
    let latest = "argMax((it.trace_id, it.span_id, it.message, it.fix), row_version)";
    let example_columns =
        format!("{latest}.1 AS trace_id, {latest}.2 AS span_id, {latest}.3 AS message, {latest}.4 AS fix");
    let sql = select_finding_groups::<ClickHouseDialect>(&example_columns);
    Ok(connection.rows::<Counted<FindingGroup>>(&sql).await?.into())
}
