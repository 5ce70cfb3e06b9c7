//! The HTTP API. Each route only presents an answer of [`spanbook_schema::query::Query`] or the store.

mod audit;
mod error;
mod extract;
mod health;
mod lifecycle;
mod metrics;
mod operations;
mod route;
mod sql;
mod summaries;
mod table;
mod traces;

use std::sync::Arc;

use axum::{Json, Router, extract::State};
use http::{Method, Uri};
use spanbook_schema::Error;

pub use self::{
    error::ErrorBody, lifecycle::ROW_COUNTS_HEADER, operations::RecordCount, sql::ParquetRequest,
    traces::DiagnosedTrace,
};
pub(crate) use self::{error::status_of, health::PendingCount};
use self::{
    error::{ApiError, Reply},
    extract::{JsonBody, Parameters},
    table::ROUTES,
};
pub use crate::ingest::Receipt;
use crate::{Collector, access::Need};

type Shared = State<Arc<Collector>>;

pub(crate) fn router() -> Router<Arc<Collector>> {
    let served = ROUTES.iter().filter_map(|route| Some((route.path, route.handler.clone()?)));
    let router = served.fold(Router::new(), |router, (path, handler)| router.route(path, handler));
    router.method_not_allowed_fallback(error::wrong_method)
}

/// `None` for a route that is not in the table.
pub(crate) fn need(method: &Method, path: &str) -> Option<Need> {
    let method = if method == Method::HEAD { &Method::GET } else { method };
    ROUTES.iter().find(|route| route.method == method && route.has_path(path)).map(|route| route.need)
}

async fn openapi() -> Json<serde_json::Value> {
    Json(route::openapi(&ROUTES))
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
