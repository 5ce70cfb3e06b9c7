//! Copying the rows of a table that can still be read.

use std::{collections::BTreeSet, ops::Range, path::Path};

use duckdb::{Config, Connection};

use super::RepairedRows;
use crate::{
    database::{self, ATTACH_OPTIONS},
    error::Result,
    migrations, select,
};

/// The size of a row group.
const ROWS_AT_ONCE: u64 = 16_384;
/// DuckDB reads this many rows together, so rows between two unreadable ones this close are lost too.
const ROWS_READ_TOGETHER: u64 = 2048;

/// A DuckDB in memory that spills beside `path`.
pub(super) fn connect(path: &Path) -> Result<Connection> {
    let config = Config::default()
        .enable_autoload_extension(false)?
        .max_memory("1GB")?
        .with("temp_directory", path.with_file_name("scratch").to_string_lossy())?;
    Ok(Connection::open_in_memory_with_flags(config)?)
}

/// The damaged file attached as `old`, and a new one attached as `store`.
pub(super) struct Salvage {
    connection: Connection,
}

impl Salvage {
    pub(super) fn new(old: &Path, new: &Path) -> Result<Self> {
        let connection = connect(new)?;
        database::attach(&connection, old, "old", "READ_ONLY")?;
        database::attach(&connection, new, "store", ATTACH_OPTIONS)?;
        migrations::run(&connection, new)?;
        Ok(Self { connection })
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Also adds to `traces` those that lose rows, where their ids are readable.
    pub(super) fn copy_table(&self, table: &str, traces: &mut BTreeSet<String>) -> Result<RepairedRows> {
        let mut rows = RepairedRows::default();
        let all = self.row_ids(table)?;
        let mut pending: Vec<Range<u64>> = all
            .clone()
            .step_by(ROWS_AT_ONCE as usize)
            .map(|start| start..all.end.min(start + ROWS_AT_ONCE))
            .collect();
        // Taken from the end, and rows must keep their order.
        pending.reverse();
        while let Some(ids) = pending.pop() {
            let (source, width) = (source(table, &ids), ids.end - ids.start);
            if self.is_readable(table, &ids)? {
                rows.copied += self
                    .connection
                    .execute(&format!("INSERT INTO store.{table} BY NAME SELECT * {source}"), [])?
                    as u64;
            } else if width <= ROWS_READ_TOGETHER
                && !self.is_readable(table, &(ids.start..ids.start + 1))?
                && !self.is_readable(table, &(ids.end - 1..ids.end))?
            {
                rows.lost +=
                    select::number(&self.connection, &format!("SELECT count(*) {source}")).unwrap_or(width);
                if matches!(table, "raw_spans" | "raw_logs") {
                    let of_rows = format!("SELECT DISTINCT trace_id {source} AND trace_id IS NOT NULL");
                    traces
                        .extend(select::column::<String>(&self.connection, &of_rows, []).unwrap_or_default());
                }
            } else {
                let middle = ids.start + width / 2;
                pending
                    .extend([middle..ids.end, ids.start..middle].into_iter().filter(|half| !half.is_empty()));
            }
        }
        if table == "state" {
            self.prefer_old_store_id()?;
        }
        Ok(rows)
    }

    /// The migrations gave the new store an id and a format, so it now has two of each.
    fn prefer_old_store_id(&self) -> Result<()> {
        let earlier =
            "DELETE FROM store.state WHERE rowid NOT IN (SELECT max(rowid) FROM store.state GROUP BY key)";
        self.connection.execute_batch(earlier)?;
        migrations::note_format(&self.connection)
    }

    fn row_ids(&self, table: &str) -> Result<Range<u64>> {
        let number = |sql: &str| select::number(&self.connection, sql);
        let first = number(&format!("SELECT min(rowid) FROM old.{table}"));
        if let (Ok(first), Ok(end)) = (first, number(&format!("SELECT max(rowid) + 1 FROM old.{table}"))) {
            return Ok(first..end);
        }
        // The table's list of row groups is damaged, or an older format does not have the table.
        let size = format!(
            "SELECT max(estimated_size) FROM duckdb_tables() WHERE database_name = 'old' AND table_name = '{table}'"
        );
        Ok(0..number(&size)?)
    }

    /// Reading is tried apart from copying, so that a full disk is an error and never counts as a loss.
    fn is_readable(&self, table: &str, ids: &Range<u64>) -> Result<bool> {
        let read_all = format!("SELECT bit_xor(hash(COLUMNS(*))) {}", source(table, ids));
        match self.connection.execute_batch(&read_all).map_err(crate::StoreError::from) {
            Ok(()) => Ok(true),
            Err(error) if error.is_out_of_memory() || error.may_be_fatal() => Err(error),
            Err(_) => Ok(false),
        }
    }
}

fn source(table: &str, ids: &Range<u64>) -> String {
    format!("FROM old.{table} WHERE rowid >= {} AND rowid < {}", ids.start, ids.end)
}
