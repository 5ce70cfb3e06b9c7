//! The web UI: pages rendered on the server from [`Query`] and [`AuditLog`].
//!
//! Telemetry is only ever text, apart from the stored images that [`images`] serves. Templates escape it, no
//! address comes from it, and the pages forbid inline script and style. Scripts only add comfort: every page can
//! be read without them.

mod assets;
mod format;
mod images;
mod measure;
mod navigation;
mod page;
mod pages;
mod parts;
mod request;
mod scope;

use std::sync::Arc;

use axum::{
    Extension, RequestPartsExt, Router,
    extract::{FromRequestParts, rejection::ExtensionRejection},
    http::request::Parts,
    middleware,
    response::Response,
    routing::{get, post},
};
use spanbook_audit::AuditLog;
use spanbook_schema::{Error, annotations::Annotations, links, query::Query};

#[derive(Clone, Copy)]
pub struct Dashboards {
    /// Labels every page as showing made-up data.
    pub is_demo: bool,
}

/// All that a page can read or write. It comes with each request, and so shows only what that caller may see.
struct Sources {
    query: Arc<dyn Query>,
    audit: Arc<dyn AuditLog>,
    /// `None` if the caller may not annotate.
    annotations: Option<Arc<dyn Annotations>>,
}

impl<S: Send + Sync> FromRequestParts<S> for Sources {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let (Extension(query), Extension(audit)) = (parts.extract().await?, parts.extract().await?);
        Ok(Self { query, audit, annotations: parts.extensions.get().cloned() })
    }
}

impl Dashboards {
    /// The page for a request that reached no route, or that the gate refused.
    pub fn error_page(self, error: &Error) -> Response {
        page::outside_routes(self, error)
    }

    /// The caller checks tokens, and puts an `Arc<dyn Query>` and an `Arc<dyn AuditLog>` in each request's extensions.
    pub fn router(self) -> Router {
        use pages::*;
        Router::new()
            .route("/", get(overview::page))
            .route("/connect", get(connect::page))
            .route("/find", get(find::page))
            .route("/traces", get(traces::page))
            .route("/traces/{id}", get(trace::page))
            .route("/traces/{id}/spans/{span_id}", get(trace::span_fragment))
            .route("/traces/{id}/changes", get(trace::changes))
            .route("/traces/{id}/images/{digest}", get(images::of_trace))
            .route("/model-calls", get(calls::of_models))
            .route("/tool-calls", get(calls::of_tools))
            .route("/problems", get(problems::list))
            .route("/problems/{id}", get(problems::page).post(problems::set_state))
            .route("/alerts", get(alerts::page))
            .route("/versions", get(versions::page))
            .route("/cost", get(cost::page))
            .route("/feedback", post(feedback::give))
            .route("/compare", get(compare::page))
            .route("/conversations", get(threads::conversations))
            .route("/conversations/{id}", get(thread::conversation))
            .route("/conversations/{id}/images/{digest}", get(images::of_conversation))
            .route("/runs", get(threads::runs))
            .route("/runs/{id}", get(thread::run))
            .route("/conventions", get(conventions::page))
            .route("/conventions/example", get(records::example))
            .route("/audit", get(audit::decisions))
            .route("/audit/decisions/{id}", get(audit::decision))
            .route("/audit/gates", get(audit::gates))
            .route("/audit/releases", get(audit::releases))
            .route("/audit/chain", get(audit::chain))
            .route("/sql", get(sql::page))
            .route("/sql.csv", get(sql::csv))
            .route("/status", get(status::page))
            .route("/login", get(login::page).post(login::sign_in))
            .route("/logout", post(login::sign_out))
            .route("/assets/{version}/{name}", get(assets::serve))
            .route_layer(middleware::from_fn_with_state(self, page::frame))
    }
}
