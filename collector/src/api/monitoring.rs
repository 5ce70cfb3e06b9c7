//! What `status` says, for machines that watch: a health check, and Prometheus's text format.

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use axum::{Json, response::IntoResponse};
use http::header;
use schemars::JsonSchema;
use serde::Serialize;
use spanbook_schema::{
    Error,
    query::{Delivery, IngestCounts, Query, Status},
};
use tokio::sync::Mutex;

use super::{ApiError, Reply, Shared};
use crate::Collector;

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
pub(crate) struct PendingCount(Mutex<Option<Counted>>);

struct Counted {
    at: Instant,
    accepted: u64,
    pending: Option<u64>,
}

impl PendingCount {
    async fn get(&self, collector: &Collector, accepted: u64) -> Option<u64> {
        const FRESH_FOR: Duration = Duration::from_secs(1);
        const PATIENCE: Duration = Duration::from_millis(500);
        let count = async {
            let mut last = self.0.lock().await;
            // New records are never left out of a backlog that reads as empty.
            let holds = |last: &&Counted| {
                last.at.elapsed() < FRESH_FOR && (last.accepted == accepted || last.pending != Some(0))
            };
            if let Some(last) = last.as_ref().filter(holds) {
                return last.pending;
            }
            // Noted first, so that a count that is given up on is not started again at once.
            let last = last.insert(Counted { at: Instant::now(), accepted, pending: None });
            last.pending = Some(
                collector.store.status().await.ok()?.upstreams.iter().map(|upstream| upstream.pending).sum(),
            );
            last.pending
        };
        tokio::time::timeout(PATIENCE, count).await.ok().flatten()
    }
}

pub(super) async fn health(collector: Shared) -> Reply<Health> {
    if !collector.store.is_healthy() {
        return Err(Error::unavailable("the store's disk is full, or it is recovering from a fault")
            .with_hint("see the server's log")
            .into());
    }
    let ingest = collector.server_status().ingest;
    let total = |count: fn(&IngestCounts) -> u64| ingest.iter().map(count).sum();
    let accepted = total(|counts| counts.accepted);
    let (refused, redacted) = (total(|counts| counts.refused_requests), total(|counts| counts.redacted));
    let forwards = collector.upstreams.get().is_some_and(|(upstreams, _)| !upstreams.is_empty());
    let pending = if forwards { collector.pending.get(&collector, accepted).await } else { Some(0) };
    Ok(Json(Health { status: "ok", accepted, refused, redacted, pending }))
}

pub(super) const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Still answers when the store cannot, which is when the counters matter most.
pub(super) async fn metrics(collector: Shared) -> Result<impl IntoResponse, ApiError> {
    let (server, stored) = (collector.server_status(), collector.query.status().await.ok());
    let mut page = Page::default();
    page.one(
        "store_up",
        "Whether the store answers.",
        u64::from(stored.is_some() && collector.store.is_healthy()),
    );
    page.one("start_time_seconds", "When the server started.", server.started.timestamp().unsigned_abs());
    page.one("forwarding_loop", "Whether forwarded records come back.", server.loop_detected.into());
    let mut by_signal = |name, help, count: fn(&IngestCounts) -> u64| {
        page.each(
            name,
            help,
            "signal",
            server.ingest.iter().map(|counts| (counts.signal.name(), count(counts))),
        );
    };
    by_signal("accepted_records_total", "Records that were stored.", |counts| counts.accepted);
    by_signal("duplicate_records_total", "Records that were sent again.", |counts| counts.duplicates);
    by_signal("rejected_records_total", "Invalid records in accepted requests.", |counts| counts.rejected);
    by_signal("refused_requests_total", "Requests that were refused whole.", |counts| {
        counts.refused_requests
    });
    by_signal("redacted_total", "Secrets and other matches that were replaced.", |counts| counts.redacted);
    if let Some(status) = &stored {
        page.of_store(status);
    }
    Ok(([(header::CONTENT_TYPE, PROMETHEUS)], page.0))
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn of_store(&mut self, status: &Status) {
        self.one("store_size_bytes", "The store's size on disk.", status.size_bytes);
        self.one("analysis_pending_records", "Records that are not analysed yet.", status.analysis.pending);
        if let Some(lag_ms) = status.analysis.lag_ms {
            self.one("analysis_lag_seconds", "How long the oldest of them has waited.", lag_ms / 1000);
        }
        let stored = status.signals.iter().map(|signal| (signal.signal.name(), signal.stored));
        self.each("stored_records", "Records in the store.", "signal", stored);
        let mut by_upstream = |name, help, count: fn(&Delivery) -> u64| {
            self.each(
                name,
                help,
                "upstream",
                status.upstreams.iter().map(|upstream| (upstream.name.as_str(), count(upstream))),
            );
        };
        by_upstream("upstream_pending_records", "Records that wait for it.", |upstream| upstream.pending);
        by_upstream("upstream_delivered_records_total", "Records that it took.", |upstream| {
            upstream.delivered
        });
        by_upstream("upstream_rejected_records", "Records that it refused.", |upstream| upstream.rejected);
        by_upstream("upstream_lost_records_total", "Records that retention removed first.", |upstream| {
            upstream.lost
        });
        by_upstream("upstream_failing", "Whether it has an error.", |upstream| {
            upstream.last_error.is_some().into()
        });
    }

    fn one(&mut self, name: &str, help: &str, value: u64) {
        self.describe(name, help);
        let _ = writeln!(self.0, "spanbook_{name} {value}");
    }

    fn each<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl Iterator<Item = (&'a str, u64)>,
    ) {
        self.describe(name, help);
        for (text, value) in values {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = writeln!(self.0, "spanbook_{name}{{{label}=\"{text}\"}} {value}");
        }
    }

    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP spanbook_{name} {help}\n# TYPE spanbook_{name} {kind}");
    }
}
