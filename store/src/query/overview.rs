//! Aggregates over a period.

use duckdb::Connection;
use spanbook_schema::query::{Overview, Period, statements};

use super::sql_dialect::{DuckDb, run};
use crate::sandbox::Failure;

pub(super) fn read(connection: &Connection, period: &Period) -> Result<Overview, Failure> {
    run(statements::overview::read(&DuckDb(connection), period))
}
