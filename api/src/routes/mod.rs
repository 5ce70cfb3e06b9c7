//! The routes of the HTTP API. [`table`] lists them all.

mod audit;
mod extract;
mod health;
mod lifecycle;
mod live_tail;
mod long_json;
mod metrics;
mod operations;
mod parquet;
mod problems;
mod queries;
mod route;
mod scores;
mod table;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::State,
    response::{IntoResponse, Response},
};
use http::{Method, request::Parts};
use spanbook_schema::Error;
use tokio_util::sync::CancellationToken;

pub(crate) use self::health::PendingCount;
use self::{
    extract::{JsonBody, Parameters},
    table::ROUTES,
};
pub use self::{
    lifecycle::ROW_COUNTS_HEADER,
    operations::{RecordCount, SendOptions},
    parquet::ParquetRequest,
    problems::StateChange,
    queries::DiagnosedTrace,
    scores::{Score, ScoreReceipt},
};
use crate::{
    Api, Gate,
    access::RouteRule,
    error::{ApiError, JsonReply, wrong_method},
};

type Shared = State<Arc<Api>>;

/// `stop` ends the live tails.
pub(crate) fn router(api: Arc<Api>, stop: CancellationToken) -> Router {
    let mut router = Router::new();
    for route in ROUTES.iter() {
        if let Some(handler) = &route.handler {
            router = router.route(route.path, handler.clone());
        }
    }
    router.method_not_allowed_fallback(wrong_method).layer(Extension(stop)).with_state(api)
}

/// What the table requires for a route's pattern, such as `/api/v1/traces/{id}`. Returns `None` if it has no
/// such row.
pub(crate) fn rule(method: &Method, pattern: &str) -> Option<RouteRule> {
    let method = if method == Method::HEAD { &Method::GET } else { method };
    let route = ROUTES.iter().find(|route| route.method == method && route.path == pattern)?;
    Some(RouteRule {
        requirement: route.requirement,
        allows_restricted_tokens: route.allows_restricted_tokens,
    })
}

async fn openapi() -> Json<serde_json::Value> {
    Json(route::openapi(&ROUTES))
}

pub(crate) async fn no_such_route(State(gate): State<Gate>, request: Parts) -> Response {
    let Parts { method, uri, .. } = &request;
    if let Some(error_page) = gate.error_page_for(&request) {
        let error = Error::not_found(format!("there is no page {}", uri.path()));
        return error_page(error.with_hint("check the address, or go on from the bar above"));
    }
    let hint = match uri.path() {
        path if path.starts_with("/opentelemetry.") => {
            "this is the HTTP port: send gRPC to the other, 4317 by default"
        }
        path if path.matches("/v1/").count() > 1 => {
            "the SDK adds /v1/traces itself: take it off the endpoint"
        }
        _ => "OTLP goes to /v1/traces, /v1/logs and /v1/metrics; the API is under /api/v1",
    };
    ApiError::from(Error::not_found(format!("there is no route {method} {}", uri.path())).with_hint(hint))
        .into_response()
}
