//! The access log's part in a removal: it expires, and it stops naming what was forgotten.

use duckdb::Connection;
use spanbook_schema::time::Timestamp;

use crate::{error::Result, select};

pub(super) fn expire(connection: &Connection, cutoff: Timestamp) -> Result<()> {
    let micros = cutoff.timestamp_micros().max(0);
    Ok(connection.execute_batch(&format!(
        "DELETE FROM store.accesses WHERE time < make_timestamptz({micros}::BIGINT)"
    ))?)
}

/// Keeps the newest entries that fit in `max_bytes`.
pub(super) fn trim(connection: &Connection, max_bytes: u64) -> Result<()> {
    Ok(connection.execute_batch(&format!(
        "DELETE FROM store.accesses WHERE time <= (
            SELECT max(time) FROM (
                SELECT time, sum(64 + strlen(concat(what, error))) OVER (ORDER BY time DESC) AS bytes FROM store.accesses
            ) WHERE bytes > {max_bytes}
        )"
    ))?)
}

/// Replaces each of `ids` by `[forgotten]`, where it is a whole word. The entries themselves stay.
pub(super) fn strike_out(connection: &Connection, ids: &[String]) -> Result<()> {
    const IDS_AT_ONCE: usize = 500;
    let edge =
        |letter: Option<char>| if letter.is_some_and(|it| it.is_ascii_alphanumeric()) { r"\b" } else { "" };
    let word =
        |id: &String| format!("{}{}{}", edge(id.chars().next()), regex::escape(id), edge(id.chars().last()));
    let names = "regexp_matches(concat(what, ' ', error), $1, 'i')";
    let struck = |column| format!("regexp_replace({column}, $1, '[forgotten]', 'gi') AS {column}");
    for ids in ids.chunks(IDS_AT_ONCE) {
        let pattern = ids.iter().map(word).collect::<Vec<_>>().join("|");
        let rows = format!("SELECT rowid::UBIGINT FROM store.accesses WHERE {names}");
        let rows = select::among("rowid", &select::column(connection, &rows, [&pattern])?);
        let (what, error) = (struck("what"), struck("error"));
        let insert = format!(
            "INSERT INTO store.accesses SELECT * REPLACE ({what}, {error}) FROM store.accesses WHERE {rows}"
        );
        connection.execute(&insert, [&pattern])?;
        connection.execute_batch(&format!("DELETE FROM store.accesses WHERE {rows}"))?;
    }
    Ok(())
}
