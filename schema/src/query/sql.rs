//! Users' SQL and its result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// One statement that only reads.
    pub query: String,
    /// The most rows to return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// spanbook wrote the query itself, so it does not wait behind users' queries.
    #[serde(skip)]
    pub is_built_in: bool,
}

impl Sql {
    const DEFAULT_LIMIT: usize = 10_000;
    pub const MAX_LIMIT: usize = 1_000_000;

    pub fn new(query: impl Into<String>) -> Self {
        Self { query: query.into(), limit: None, is_built_in: false }
    }

    pub fn built_in(query: impl Into<String>) -> Self {
        Self { is_built_in: true, ..Self::new(query) }
    }

    pub fn row_limit(&self) -> usize {
        self.limit.unwrap_or(Self::DEFAULT_LIMIT).min(Self::MAX_LIMIT)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SqlResult {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Json>>,
    /// More rows exist than are given.
    pub truncated: bool,
    /// How to get the rest, when `truncated`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl SqlResult {
    /// The hint for a result that was cut after `rows`, by the `limit` or by its size.
    pub fn truncation_hint(rows: usize, limit: usize) -> String {
        let way =
            if rows >= limit && limit < Sql::MAX_LIMIT { "raise the limit" } else { "select fewer columns" };
        format!(
            "only the first {rows} rows are given: {way}, page with ORDER BY and OFFSET {rows}, or ask for Parquet"
        )
    }

    /// Writes CSV as in RFC 4180, with NULL as an empty field. Text that a spreadsheet would run as a formula
    /// gets an apostrophe in front.
    pub fn to_csv(&self) -> String {
        let header: Vec<Json> = self.columns.iter().map(|column| column.name.as_str().into()).collect();
        let line = |row: &Vec<Json>| row.iter().map(csv_field).collect::<Vec<_>>().join(",") + "\n";
        [header].iter().chain(&self.rows).map(line).collect()
    }
}

fn csv_field(value: &Json) -> String {
    let text = match value {
        Json::Null => return String::new(),
        Json::String(text)
            if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) =>
        {
            format!("'{text}")
        }
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    if text.is_empty() || text.contains([',', ';', '"', '\n', '\r', '\t']) {
        return format!("\"{}\"", text.replace('"', "\"\""));
    }
    text
}
