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
use spanbook_schema::query::{Conversation, Search, SearchPage, Trace, explained_search};

use super::{ApiError, Reply, Shared};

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
    collector: Shared,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Reply<SearchPage> {
    Ok(Json(explained_search(&*collector.query, Search::from_parameters(parameters)?).await?))
}

pub(super) async fn trace(collector: Shared, Path(id): Path<String>) -> Reply<DiagnosedTrace> {
    Ok(Json(collector.query.trace(id.parse()?).await?.into()))
}

pub(super) async fn conversation(collector: Shared, Path(id): Path<String>) -> Reply<Conversation> {
    Ok(Json(collector.query.conversation(id).await?))
}

pub(super) async fn otlp(collector: Shared, Path(id): Path<String>) -> Result<impl IntoResponse, ApiError> {
    Ok(([(header::CONTENT_TYPE, "application/json")], collector.query.trace_otlp(id.parse()?).await?))
}
