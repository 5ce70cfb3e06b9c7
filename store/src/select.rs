//! Helpers for the store's own queries.

use duckdb::{Connection, Params, Row, Statement, arrow::array::Array, params, types::FromSql};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::{
    error::{Result, StoreError},
    values,
};

/// Completes a condition on a column. The first parameter is a JSON list of strings.
pub(crate) const IN_LIST: &str = r#"IN (SELECT unnest(from_json($1::VARCHAR, '["VARCHAR"]')))"#;

/// Quotes `text` as an SQL string. Use it only for the store's own strings: telemetry goes in parameters.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A condition that `column` is one of `ids`, with their range first so that zone maps apply.
pub(crate) fn among(column: &str, ids: &[u64]) -> String {
    let (Some(least), Some(most)) = (ids.iter().min(), ids.iter().max()) else { return "false".to_owned() };
    let range = format!("{column} BETWEEN {least}::UBIGINT AND {most}::UBIGINT");
    if ids.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1])) {
        return range;
    }
    // One string is parsed far faster than thousands of constants, and as a row it is not split by the planner.
    format!(
        "{range} AND {column} IN (SELECT unnest(string_split(ids, ','))::UBIGINT FROM (VALUES ('{}')) list(ids))",
        list(ids)
    )
}

fn list(ids: &[u64]) -> String {
    let mut list = String::with_capacity(ids.len() * 8);
    for id in ids {
        list.push_str(itoa::Buffer::new().format(*id));
        list.push(',');
    }
    list.pop();
    list
}

/// Preparing takes much of a small query's time, so one with parameters is kept for the next call. `run`
/// returns how many rows it read: a kept statement holds on to its last result.
fn with_statement(
    connection: &Connection,
    sql: &str,
    run: impl FnOnce(&mut Statement<'_>) -> Result<usize>,
) -> Result<()> {
    const LONGEST_KEPT: usize = 4096;
    const MOST_ROWS_KEPT: usize = 32;
    if sql.len() > LONGEST_KEPT || !sql.contains(['?', '$']) {
        return run(&mut connection.prepare(sql)?).map(drop);
    }
    let mut statement = connection.prepare_cached(sql)?;
    let rows = run(&mut statement);
    if !matches!(rows, Ok(..=MOST_ROWS_KEPT)) {
        statement.discard();
    }
    rows.map(drop)
}

pub(crate) fn for_each(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    mut visit: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    with_statement(connection, sql, |statement| {
        let (mut rows, mut count) = (statement.query(params)?, 0);
        while let Some(row) = rows.next()? {
            visit(row)?;
            count += 1;
        }
        Ok(count)
    })
}

/// Visits the rows of `select` whose `column`, which grows along the table, is one of the sorted `ids`.
/// Ids that lie far apart are fetched apart, so that the text between them is not decompressed.
pub(crate) fn for_each_among(
    connection: &Connection,
    select: &str,
    column: &str,
    ids: &[u64],
    mut visit: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    const FAR_APART: u64 = 2048;
    const FEW: usize = 64;
    ids.chunk_by(|before, after| after - before < FAR_APART).try_for_each(|near| {
        let (first, last) = (near[0], near[near.len() - 1]);
        let in_range = format!("{select} WHERE {column} BETWEEN ? AND ?");
        if last - first < near.len() as u64 {
            for_each(connection, &in_range, [first, last], &mut visit)
        } else if near.len() <= FEW {
            let sql = format!("{in_range} AND list_contains(?::UBIGINT[], {column})");
            for_each(connection, &sql, params![first, last, format!("[{}]", list(near))], &mut visit)
        } else {
            for_each(connection, &format!("{select} WHERE {}", among(column, near)), [], &mut visit)
        }
    })
}

/// The first column of every row.
pub(crate) fn column<T: FromSql>(connection: &Connection, sql: &str, params: impl Params) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for_each(connection, sql, params, |row| {
        values.push(row.get(0)?);
        Ok(())
    })?;
    Ok(values)
}

pub(crate) fn number(connection: &Connection, sql: &str) -> Result<u64> {
    Ok(connection.query_row(sql, [], |row| row.get::<_, Option<u64>>(0))?.unwrap_or(0))
}

/// Reads each row into a type whose fields are named like the columns.
pub(crate) fn rows<T: DeserializeOwned>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    with_statement(connection, sql, |statement| {
        statement.execute(params)?;
        while let Some(chunk) = statement.step()? {
            for index in 0..chunk.len() {
                let mut row = Map::new();
                for (name, column) in chunk.column_names().into_iter().zip(chunk.columns()) {
                    row.insert(name.to_owned(), values::to_json(column, index)?);
                }
                rows.push(serde_json::from_value(Json::Object(row)).map_err(StoreError::damaged)?);
            }
        }
        Ok(rows.len())
    })?;
    Ok(rows)
}

/// Sorts ids and removes repeats, as [`for_each_among`] needs them.
pub(crate) fn sorted_distinct<T: Ord>(ids: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut ids: Vec<T> = ids.into_iter().collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
