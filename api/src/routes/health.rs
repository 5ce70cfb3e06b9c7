//! The health check, which needs no token.

use std::time::{Duration, Instant};

use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use spanbook_schema::query::{IngestCounts, Query};
use tokio::sync::Mutex;

use super::{JsonReply, Shared};
use crate::Api;

/// Totals only, since anyone may ask. The counts are since the server started.
#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`: otherwise the reply is 503.
    status: &'static str,
    /// Records that were stored.
    accepted: u64,
    /// Requests that were refused whole.
    refused: u64,
    /// Secrets and other matches that were replaced.
    redacted: u64,
    /// Records that wait for an upstream, up to a second ago. Null while the store is too busy to say.
    pending: Option<u64>,
}

/// The last count of pending records, so that health checks cost the store little however many come.
#[derive(Default)]
pub(crate) struct PendingCount(Mutex<Option<LastCount>>);

struct LastCount {
    at: Instant,
    accepted: u64,
    pending: Option<u64>,
}

impl PendingCount {
    async fn get(&self, api: &Api, accepted: u64) -> Option<u64> {
        const FRESH_FOR: Duration = Duration::from_secs(1);
        const MAX_WAIT: Duration = Duration::from_millis(500);
        let count = async {
            let mut last = self.0.lock().await;
            // New records are never left out of a backlog that reads as empty.
            let is_current = |last: &&LastCount| {
                last.at.elapsed() < FRESH_FOR && (last.accepted == accepted || last.pending != Some(0))
            };
            if let Some(last) = last.as_ref().filter(is_current) {
                return last.pending;
            }
            // The attempt is noted first, so that a count that timed out is not started again at once.
            let last = last.insert(LastCount { at: Instant::now(), accepted, pending: None });
            last.pending =
                Some(api.store.status().await.ok()?.upstreams.iter().map(|upstream| upstream.pending).sum());
            last.pending
        };
        tokio::time::timeout(MAX_WAIT, count).await.ok().flatten()
    }
}

pub(super) async fn health(api: Shared) -> JsonReply<Health> {
    api.store.health()?;
    let ingest = api.server_status().ingest;
    let total = |count: fn(&IngestCounts) -> u64| ingest.iter().map(count).sum();
    let accepted = total(|counts| counts.accepted);
    let (refused, redacted) = (total(|counts| counts.refused_requests), total(|counts| counts.redacted));
    let forwards = api.upstreams.get().is_some_and(|(upstreams, _)| !upstreams.is_empty());
    let pending = if forwards { api.pending.get(&api, accepted).await } else { Some(0) };
    Ok(Json(Health { status: "ok", accepted, refused, redacted, pending }))
}
