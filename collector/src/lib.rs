//! The front door: OTLP receivers, the ingest pipeline and the HTTP API.

#[path = "../../api/src/access/mod.rs"]
mod access;
#[path = "../../api/src/answers.rs"]
mod answers;
#[path = "../../api/src/routes/mod.rs"]
pub mod api;
mod config;
mod counters;
#[path = "../../api/src/fleet/mod.rs"]
mod fleet;
#[path = "../../api/src/forget.rs"]
mod forget;
mod ingest;
mod listener;
mod otlp;
#[path = "../../api/src/retention.rs"]
mod retention;

use std::{
    net::Ipv4Addr,
    sync::{Arc, OnceLock},
};

use axum::{Extension, Router};
use parking_lot::Mutex;
use spanbook_audit::{AuditLog, Thresholds};
use spanbook_exporters::{ExporterFactory, LoopDetector, Secret, UpstreamConfig};
use spanbook_otlp::redact::Redactor;
use spanbook_schema::{
    outbox::Outbox,
    query::{Query, ServerStatus},
    removal::RetentionStatus,
};
use spanbook_store::{AuditStore, Store};

pub use crate::{
    access::{Caller, Gate, Scope, TokenConfig},
    config::{LimitsConfig, ServerConfig},
    fleet::Role,
    listener::{Listener, Reach, Tls},
    retention::RetentionConfig,
};
use crate::{fleet::QueryRouter, ingest::Ingest};

/// What every route shares.
pub struct Collector {
    store: Arc<Store>,
    fleet: Arc<QueryRouter>,
    query: Arc<dyn Query>,
    audit: Arc<dyn AuditLog>,
    ingest: Arc<Ingest>,
    loops: LoopDetector,
    retention: Mutex<Option<RetentionStatus>>,
    /// Taken out of the access log whatever `[redact]` says.
    own_secrets: OnceLock<Vec<Secret>>,
    pending: api::PendingCount,
    upstreams: OnceLock<(Vec<UpstreamConfig>, ExporterFactory)>,
}

impl Collector {
    pub fn new(
        store: Arc<Store>,
        redactor: Redactor,
        limits: &LimitsConfig,
        thresholds: Thresholds,
        role: Role,
    ) -> Arc<Self> {
        let own_audit = Arc::new(AuditStore::new(Arc::clone(&store), redactor.clone(), thresholds));
        let fleet = QueryRouter::new(role, Arc::clone(&store), own_audit);
        let audit = fleet.audit();
        Arc::new(Self {
            ingest: Arc::new(Ingest::new(Arc::clone(&store), Arc::clone(&audit), redactor, limits)),
            audit,
            loops: LoopDetector::new(store.store_id()),
            retention: Mutex::default(),
            own_secrets: OnceLock::new(),
            pending: api::PendingCount::default(),
            upstreams: OnceLock::new(),
            query: Arc::clone(&fleet) as _,
            fleet,
            store,
        })
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn query(self: &Arc<Self>) -> Arc<dyn Query> {
        Arc::clone(self) as _
    }

    pub fn audit(&self) -> Arc<dyn AuditLog> {
        Arc::clone(&self.audit)
    }

    pub fn loop_detector(&self) -> LoopDetector {
        self.loops.clone()
    }

    /// Names the upstreams that this server forwards to, so that the API can probe them. Call it once.
    pub fn set_upstreams(&self, upstreams: &[UpstreamConfig], supply: ExporterFactory) {
        self.upstreams.get_or_init(|| (upstreams.to_vec(), supply));
    }

    /// Names the tokens, so that a query that quotes one does not put it in the access log. Call it once.
    pub fn set_tokens(&self, tokens: &[TokenConfig]) {
        self.own_secrets.get_or_init(|| tokens.iter().map(|token| token.secret.clone()).collect());
    }

    fn server_status(&self) -> ServerStatus {
        self.ingest.counters.status(self.loops.has_found_one(), self.retention.lock().clone())
    }

    /// The API alone. Commands call it in their own process when no server runs.
    pub fn api(self: &Arc<Self>) -> Router {
        api::router().with_state(Arc::clone(self)).layer(Extension(Caller::Local))
    }

    /// All that the HTTP port serves. `others` are the routes of the crates that only need [`Query`].
    pub fn http(self: &Arc<Self>, others: Router, gate: Gate) -> Router {
        let own = otlp::http::router().merge(api::router()).with_state(Arc::clone(self));
        gate.before(own.merge(others).fallback(api::no_such_route), self)
    }

    /// All that the gRPC port serves.
    pub fn grpc(self: &Arc<Self>, gate: Gate) -> Router {
        // Probes cannot send a token, so theirs is the gate of a gRPC port that has none.
        let (_, open_gate) = Gate::pair(&ServerConfig::default(), &[], (Ipv4Addr::LOCALHOST, 0).into());
        let health = open_gate.before(otlp::grpc::health::router().with_state(Arc::clone(self)), self);
        health.merge(gate.before(otlp::grpc::router().with_state(Arc::clone(self)), self))
    }
}
