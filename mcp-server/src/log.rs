//! Where calls are reported, for the access log.

use std::time::Instant;

use axum::http::request::Parts;
use spanbook_schema::{Error, Reply, access::Access};

pub trait CallLog: Send + Sync {
    /// `request` is the HTTP request that carried the call, if one did. The call is answered once this
    /// returns, whether or not it failed.
    fn record(&self, request: Option<&Parts>, call: Access) -> Reply<'_, ()>;
}

pub(crate) async fn record(
    log: &dyn CallLog,
    request: Option<&Parts>,
    what: String,
    started: Instant,
    error: Option<Error>,
) {
    let call = Access { what, duration_ms: started.elapsed().as_secs_f64() * 1e3, error };
    if let Err(error) = log.record(request, call).await {
        tracing::warn!("an MCP call is missing from the access log: {error}");
    }
}
