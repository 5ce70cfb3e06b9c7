//! Finding traces.

use duckdb::Connection;
use spanbook_schema::query::{Search, SearchPage, statements};

use super::sql_dialect::{DuckDb, run};
use crate::sandbox::Failure;

pub(super) fn page(connection: &Connection, search: &Search) -> Result<SearchPage, Failure> {
    run(statements::search::page(&DuckDb(connection), search))
}
