//! Finding and reading traces and conversations.

use axum::{
    Json,
    extract::{Path, Query},
    response::IntoResponse,
};
use http::header;
use schemars::JsonSchema;
use serde::Serialize;
use spanbook_analysis::diagnosis::Diagnosis;
use spanbook_schema::query::{Conversation, Query as _, Search, SearchPage, Trace, explained_search};

use super::{ApiError, JsonReply, Shared};

#[derive(Serialize, JsonSchema)]
pub struct DiagnosedTrace {
    #[serde(flatten)]
    pub trace: Trace,
    pub diagnosis: Diagnosis,
}

impl From<Trace> for DiagnosedTrace {
    fn from(trace: Trace) -> Self {
        Self { diagnosis: Diagnosis::of(&trace), trace }
    }
}

pub(super) async fn search(
    api: Shared,
    Query(parameters): Query<Vec<(String, String)>>,
) -> JsonReply<SearchPage> {
    Ok(Json(explained_search(&*api.query_router, Search::from_parameters(parameters)?).await?))
}

pub(super) async fn trace(api: Shared, Path(id): Path<String>) -> JsonReply<DiagnosedTrace> {
    Ok(Json(api.query_router.trace(id.parse()?).await?.into()))
}

pub(super) async fn conversation(api: Shared, Path(id): Path<String>) -> JsonReply<Conversation> {
    Ok(Json(api.query_router.conversation(id).await?))
}

pub(super) async fn otlp(api: Shared, Path(id): Path<String>) -> Result<impl IntoResponse, ApiError> {
    Ok(([(header::CONTENT_TYPE, "application/json")], api.query_router.trace_otlp(id.parse()?).await?))
}
