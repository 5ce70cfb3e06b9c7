//! Users' SQL.

use axum::{Extension, Json, body::Body, response::IntoResponse};
use http::header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::{
    access::Action,
    query::{Sql, SqlResult},
};
use tokio_util::io::ReaderStream;

use super::{ApiError, JsonBody, Reply, Shared};
use crate::Caller;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParquetRequest {
    /// One statement that only reads. All its rows are returned.
    pub query: String,
}

pub(super) async fn rows(
    collector: Shared,
    caller: Extension<Caller>,
    JsonBody(request): JsonBody<Sql>,
) -> Reply<SqlResult> {
    let sql = request.query.clone();
    Ok(Json(collector.logged(&caller, Action::Sql, &sql, collector.query.sql(request)).await?))
}

pub(super) async fn parquet(
    collector: Shared,
    caller: Extension<Caller>,
    JsonBody(request): JsonBody<ParquetRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let written = async {
        match collector.fleet.warehouse_for(&request.query).await? {
            Some(warehouse) => warehouse.sql_to_parquet(request.query.clone()).await,
            None => collector.store.sql_to_parquet(request.query.clone()).await,
        }
    };
    let file =
        tokio::fs::File::from_std(collector.logged(&caller, Action::Sql, &request.query, written).await?);
    let body = Body::from_stream(ReaderStream::with_capacity(file, 256 << 10));
    Ok(([(header::CONTENT_TYPE, "application/vnd.apache.parquet")], body))
}
