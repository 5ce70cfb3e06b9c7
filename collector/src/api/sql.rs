//! Users' SQL.

use axum::{Json, body::Body, response::IntoResponse};
use http::header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::query::{Sql, SqlResult};
use tokio_util::io::ReaderStream;

use super::{ApiError, JsonBody, Reply, Shared};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParquetRequest {
    /// One statement that only reads. All its rows are returned.
    pub query: String,
}

pub(super) async fn rows(collector: Shared, JsonBody(request): JsonBody<Sql>) -> Reply<SqlResult> {
    Ok(Json(collector.query.sql(request).await?))
}

pub(super) async fn parquet(
    collector: Shared,
    JsonBody(request): JsonBody<ParquetRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let file = tokio::fs::File::from_std(collector.store.sql_to_parquet(request.query).await?);
    let body = Body::from_stream(ReaderStream::with_capacity(file, 256 << 10));
    Ok(([(header::CONTENT_TYPE, "application/vnd.apache.parquet")], body))
}
