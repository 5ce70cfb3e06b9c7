//! Finding and reading traces.

use axum::{
    Json,
    extract::{Path, Query},
    response::IntoResponse,
};
use http::header;
use spanbook_schema::query::{Search, SearchPage, Trace};

use super::{ApiError, Reply, Shared};

pub(super) async fn search(
    collector: Shared,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Reply<SearchPage> {
    Ok(Json(collector.query.search(Search::from_parameters(parameters)?).await?))
}

pub(super) async fn trace(collector: Shared, Path(id): Path<String>) -> Reply<Trace> {
    Ok(Json(collector.query.trace(id.parse()?).await?))
}

pub(super) async fn otlp(collector: Shared, Path(id): Path<String>) -> Result<impl IntoResponse, ApiError> {
    Ok(([(header::CONTENT_TYPE, "application/json")], collector.query.trace_otlp(id.parse()?).await?))
}
