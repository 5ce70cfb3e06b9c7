//! What a store holds, asked of its views in SQL that every store's dialect reads alike.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value as Json};
use spanbook_otlp::{SpanId, TraceId};

use super::{Query, Sql};
use crate::{Error, time::Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceActivity {
    pub service_name: Option<String>,
    pub spans: u64,
    pub logs: u64,
    pub data_points: u64,
    pub last_received: Option<Timestamp>,
}

/// The services that sent anything, the latest first.
pub async fn services(query: &dyn Query, most: usize) -> Result<Vec<ServiceActivity>, Error> {
    let counts_by_service = |view: &str, counts: &str| {
        format!("SELECT service_name, {counts}, max(received_at) AS latest FROM {view} GROUP BY service_name")
    };
    let signals = [
        counts_by_service("spans", "count(*) AS s, 0 AS l, 0 AS p"),
        counts_by_service("logs", "0 AS s, count(*) AS l, 0 AS p"),
        counts_by_service("metrics", "0 AS s, 0 AS l, count(*) AS p"),
    ];
    let sql = format!(
        "SELECT service_name, sum(s) AS spans, sum(l) AS logs, sum(p) AS data_points, max(latest) AS last_received \
         FROM ({}) GROUP BY service_name ORDER BY last_received DESC, service_name LIMIT {most}",
        signals.join(" UNION ALL ")
    );
    rows(query, sql).await
}

/// The models that were called, the most used first.
pub async fn models(query: &dyn Query, most: usize) -> Result<Vec<String>, Error> {
    values(query, "llm_calls", "model", most).await
}

/// The tools that were called, the most used first.
pub async fn tools(query: &dyn Query, most: usize) -> Result<Vec<String>, Error> {
    values(query, "tool_calls", "tool_name", most).await
}

/// The names of spans, the most used first.
pub async fn span_names(query: &dyn Query, most: usize) -> Result<Vec<String>, Error> {
    values(query, "spans", "name", most).await
}

/// The traces that have a span with this id. An id is unique only within its trace.
pub async fn traces_with_span(query: &dyn Query, id: SpanId, most: usize) -> Result<Vec<TraceId>, Error> {
    let sql =
        format!("SELECT DISTINCT trace_id FROM spans WHERE span_id = '{id}' ORDER BY trace_id LIMIT {most}");
    let result = query.sql(Sql::built_in(sql)).await?;
    Ok(result.rows.iter().filter_map(|row| row.first()?.as_str()?.parse().ok()).collect())
}

/// The distinct values of a column, the commonest first.
pub(super) async fn values(
    query: &dyn Query,
    view: &str,
    column: &str,
    most: usize,
) -> Result<Vec<String>, Error> {
    let sql = format!(
        "SELECT {column} FROM {view} WHERE {column} IS NOT NULL GROUP BY {column} \
         ORDER BY count(*) DESC, {column} LIMIT {most}"
    );
    let result = query.sql(Sql::built_in(sql)).await?;
    Ok(result.rows.iter().filter_map(|row| Some(row.first()?.as_str()?.to_owned())).collect())
}

/// Reads each row into a type whose fields are named like the columns.
pub(super) async fn rows<T: DeserializeOwned>(query: &dyn Query, sql: String) -> Result<Vec<T>, Error> {
    let result = query.sql(Sql::built_in(sql)).await?;
    let typed = |row: Vec<Json>| {
        let fields: Map<_, _> = result.columns.iter().map(|column| column.name.clone()).zip(row).collect();
        serde_json::from_value(fields.into())
            .map_err(|error| Error::unavailable(format!("a view gave an unexpected row: {error}")))
    };
    result.rows.into_iter().map(typed).collect()
}
