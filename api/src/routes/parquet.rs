//! The whole result of a user's SQL, as a Parquet file.

use axum::{Extension, body::Body, response::IntoResponse};
use http::header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::access::Action;
use tokio_util::io::ReaderStream;

use super::{ApiError, JsonBody, Shared};
use crate::Caller;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParquetRequest {
    /// One statement that only reads. All its rows are returned.
    pub query: String,
}

pub(super) async fn download(
    api: Shared,
    caller: Extension<Caller>,
    JsonBody(request): JsonBody<ParquetRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let written = async {
        match api.query_router.warehouse_for(&request.query).await? {
            Some(warehouse) => warehouse.sql_to_parquet(request.query.clone()).await,
            None => api.store.sql_to_parquet(request.query.clone()).await,
        }
    };
    let file = tokio::fs::File::from_std(
        api.access_log.run_and_record(&caller, Action::Sql, &request.query, written).await?,
    );
    let body = Body::from_stream(ReaderStream::with_capacity(file, 256 << 10));
    Ok(([(header::CONTENT_TYPE, "application/vnd.apache.parquet")], body))
}
