//! Forgetting, and backups.

use axum::{Extension, Json, body::Body, response::IntoResponse};
use http::header;
use serde_json::json;
use spanbook_schema::{
    Error,
    removal::{Forget, Forgotten},
};
use tokio_util::io::ReaderStream;

use super::{ApiError, JsonBody, JsonReply, Shared};
use crate::Caller;

/// This header of a backup gives each table's row count as a JSON object, to check the copy against.
pub const ROW_COUNTS_HEADER: &str = "spanbook-row-counts";

pub(super) async fn forget(
    api: Shared,
    caller: Extension<Caller>,
    JsonBody(request): JsonBody<Forget>,
) -> JsonReply<Forgotten> {
    // The removal runs as a task of its own, so that a caller who hangs up does not cut it short.
    let forgotten = tokio::spawn(async move { api.forget(&caller, request).await }).await;
    Ok(Json(forgotten.map_err(|error| Error::unavailable(format!("a bug stopped the removal: {error}")))??))
}

/// The copy is sent to the caller, so that no request can make the server write to a path of its choice.
pub(super) async fn backup(api: Shared) -> Result<impl IntoResponse, ApiError> {
    let (file, counts) = api.store.snapshot().await?;
    let body = Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10));
    Ok((
        [(header::CONTENT_TYPE, "application/octet-stream")],
        [(ROW_COUNTS_HEADER, json!(counts).to_string())],
        body,
    ))
}
