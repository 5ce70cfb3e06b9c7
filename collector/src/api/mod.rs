//! The HTTP API. Each route only presents an answer of [`spanbook_schema::query::Query`] or the store.

mod audit;
mod error;
mod lifecycle;
mod operations;
mod sql;
mod summaries;
mod traces;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    routing::{delete, get, post},
};
use http::{Method, Uri};
use spanbook_schema::Error;

use self::error::{ApiError, JsonBody, Reply};
pub use self::{
    error::ErrorBody, lifecycle::ROW_COUNTS_HEADER, operations::RecordCount, sql::ParquetRequest,
    traces::DiagnosedTrace,
};
use crate::Collector;
pub use crate::ingest::Receipt;

type Shared = State<Arc<Collector>>;

pub(crate) fn router() -> Router<Arc<Collector>> {
    Router::new()
        .route("/api/v1/sql", post(sql::rows))
        .route("/api/v1/sql/parquet", post(sql::parquet))
        .route("/api/v1/traces", get(traces::search))
        .route("/api/v1/traces/{id}", get(traces::trace))
        .route("/api/v1/traces/{id}/otlp", get(traces::otlp))
        .route("/api/v1/overview", get(summaries::overview))
        .route("/api/v1/threads", get(summaries::threads))
        .route("/api/v1/findings", get(summaries::findings))
        .route("/api/v1/arrivals", get(summaries::arrivals))
        .route("/api/v1/conversations/{id}", get(traces::conversation))
        .route("/api/v1/import/{signal}", post(operations::import))
        .route("/api/v1/export", post(operations::export))
        .route("/api/v1/upstreams/{name}", delete(operations::drop_upstream))
        .route("/api/v1/upstreams/{name}/probe", post(operations::probe_upstream))
        .route("/api/v1/upstreams/{name}/replay", post(operations::replay_upstream))
        .route("/api/v1/forget", post(lifecycle::forget))
        .route("/api/v1/backup", post(lifecycle::backup))
        .route("/api/v1/status", get(operations::status))
        .route("/healthz", get(operations::health))
        .merge(audit::router())
        .method_not_allowed_fallback(error::wrong_method)
}

pub(crate) async fn no_such_route(method: Method, uri: Uri) -> ApiError {
    let hint = match uri.path() {
        path if path.starts_with("/opentelemetry.") => {
            "this is the HTTP port: send gRPC to the other, 4317 by default"
        }
        path if path.matches("/v1/").count() > 1 => {
            "the SDK adds /v1/traces itself: take it off the endpoint"
        }
        _ => "OTLP goes to /v1/traces, /v1/logs and /v1/metrics; the API is under /api/v1",
    };
    Error::not_found(format!("there is no route {method} {}", uri.path())).with_hint(hint).into()
}
