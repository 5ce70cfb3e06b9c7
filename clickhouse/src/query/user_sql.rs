//! Users' SQL, as rows or as a Parquet file.

use std::fs::File;

use chrono::SecondsFormat;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use spanbook_schema::{
    Error,
    query::{Column, Sql, SqlResult},
    time::Timestamp,
};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::statement;
use crate::{Result, connection::Connection};

/// Of JSON. A result is built in memory, so its size is limited besides its rows.
const MAX_RESULT_BYTES: usize = 64 << 20;
/// The columns that hold JSON. To ClickHouse they are strings, since its JSON type rearranges keys.
const JSON_COLUMNS: &[&str] = &["attributes", "resource", "events", "links", "parts", "buckets", "exemplars"];

const SETTINGS: &[(&str, &str)] = &[
    // What an outer join does not find is NULL, and not zero.
    ("join_use_nulls", "1"),
    ("output_format_json_quote_denormals", "1"),
    ("output_format_json_validate_utf8", "1"),
    ("http_write_exception_in_output_format", "0"),
];

async fn admit(connection: &Connection, sql: &str) -> Result<Connection> {
    let connection = connection.clone().with_settings(SETTINGS);
    statement::check(&connection, sql).await?;
    Ok(connection)
}

pub(super) async fn rows(connection: &Connection, request: &Sql) -> Result<SqlResult> {
    let (sql, limit) = (request.query.trim_start_matches('\u{feff}'), request.row_limit());
    let connection = admit(connection, sql).await?;
    // Two lines of header, and one more row than is given. Dropping the cursor stops the query.
    let read = async {
        let mut cursor = connection.query(sql).fetch_bytes("JSONCompactEachRowWithNamesAndTypes")?;
        let (mut text, mut lines) = (Vec::new(), 0);
        while let Some(chunk) = cursor.next().await? {
            lines += chunk.iter().filter(|byte| **byte == b'\n').count();
            text.extend_from_slice(&chunk);
            if lines > limit + 2 || (text.len() > MAX_RESULT_BYTES && lines > 2) {
                return Ok((text, true));
            }
        }
        Ok((text, false))
    };
    let (text, is_cut) = connection.call_or(read, blame_the_query).await?;
    crate::blocking(move || parse(&text, limit, is_cut)).await?
}

fn parse(text: &[u8], limit: usize, is_cut: bool) -> Result<SqlResult> {
    fn read<T: DeserializeOwned>(line: Option<&[u8]>) -> Result<Vec<T>> {
        serde_json::from_slice(line.unwrap_or(b"[]"))
            .map_err(|error| statement::refusal(format!("the result cannot be read as JSON: {error}")))
    }
    let mut lines = text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let named = read(lines.next())?.into_iter().zip(read(lines.next())?);
    let columns: Vec<Column> = named.map(|(name, type_name)| Column { name, type_name }).collect();
    let row = |line| {
        Ok(columns.iter().zip(read(Some(line))?).map(|(column, value)| shown(column, value)).collect())
    };
    let rows: Vec<Vec<Json>> = lines.take(limit).map(row).collect::<Result<_>>()?;
    let hint = is_cut.then(|| SqlResult::truncation_hint(rows.len(), limit));
    Ok(SqlResult { columns, rows, truncated: is_cut, hint })
}

/// A value as the embedded store gives it.
fn shown(column: &Column, value: Json) -> Json {
    let is = |kind| column.type_name.contains(kind);
    let text = match value {
        Json::String(text) => text,
        Json::Number(number) if is("Float") => return number.as_f64().into(),
        other => return other,
    };
    let respelt = match text.as_str() {
        _ if is("DateTime") => text
            .parse::<Timestamp>()
            .ok()
            .map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true).into()),
        "inf" if is("Float") => Some("Infinity".into()),
        "-inf" if is("Float") => Some("-Infinity".into()),
        _ if is("Float") => Some("NaN".into()),
        _ if JSON_COLUMNS.contains(&column.name.as_str()) && text.starts_with(['{', '[']) => {
            serde_json::from_str(&text).ok()
        }
        _ => None,
    };
    respelt.unwrap_or(Json::String(text))
}

/// The whole result of a query, in a file that disappears when it is closed.
pub(super) async fn parquet(connection: &Connection, sql: &str) -> Result<File> {
    let connection = admit(connection, sql).await?;
    let cannot_write = |error| Error::unavailable(format!("cannot write a temporary file: {error}"));
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(cannot_write)?);
    let copy = async {
        let mut cursor = connection.query(sql).fetch_bytes("Parquet")?;
        while let Some(chunk) = cursor.next().await? {
            if let Err(error) = file.write_all(&chunk).await {
                return Ok(Err(error));
            }
        }
        Ok(file.flush().await)
    };
    connection.call_or(copy, blame_the_query).await?.map_err(cannot_write)?;
    file.rewind().await.map_err(cannot_write)?;
    Ok(file.into_std().await)
}

fn blame_the_query(words: &str) -> Error {
    statement::refusal(words).with_hint(
        "this is ClickHouse's SQL: SHOW TABLES lists the views, and DESCRIBE spans the columns of one",
    )
}
