//! Serves the HTTP API: its routes, who may use them, and which store answers each query.
//!
//! The same access control stands before OTLP, MCP and the web UI, whose routes come from other crates.

mod access;
mod annotations;
mod answers;
mod config;
mod error;
mod fleet;
mod forget;
mod restricted;
mod retention;
mod routes;

use std::sync::{Arc, OnceLock};

use axum::{Extension, Router, handler::Handler};
use parking_lot::Mutex;
use spanbook_alerts::{Alerts, Rule};
use spanbook_audit::{AuditLog, Thresholds};
use spanbook_collector::{Collector, LimitsConfig};
use spanbook_exporters::{ExporterFactory, UpstreamConfig};
use spanbook_otlp::redact::Redactor;
use spanbook_schema::{Error, query::ServerStatus, removal::RetentionStatus};
use spanbook_store::{AuditStore, Store};
use tokio_util::sync::CancellationToken;

use crate::{access::Guard, fleet::QueryRouter, restricted::Extracts, routes::PendingCount};
pub use crate::{
    access::{AccessLog, Caller, ErrorPage, Gate, Scope, TokenConfig, Tokens},
    config::ServerConfig,
    error::ErrorBody,
    fleet::Role,
    retention::RetentionConfig,
    routes::{
        DiagnosedTrace, ParquetRequest, ROW_COUNTS_HEADER, RecordCount, Score, ScoreReceipt, SendOptions,
        StateChange,
    },
};

/// What the routes share.
pub struct Api {
    store: Arc<Store>,
    collector: Arc<Collector>,
    query_router: Arc<QueryRouter>,
    audit: Arc<dyn AuditLog>,
    redactor: Redactor,
    access_log: Arc<AccessLog>,
    retention: Mutex<Option<RetentionStatus>>,
    reload_error: Mutex<Option<String>>,
    extracts: Arc<Extracts>,
    pending: PendingCount,
    upstreams: OnceLock<(Vec<UpstreamConfig>, ExporterFactory)>,
    alerts: OnceLock<Arc<Alerts>>,
}

impl Api {
    pub fn new(
        store: Arc<Store>,
        redactor: Redactor,
        limits: &LimitsConfig,
        thresholds: Thresholds,
        role: Role,
    ) -> Arc<Self> {
        let own_audit = Arc::new(AuditStore::new(Arc::clone(&store), redactor.clone(), thresholds));
        let query_router = QueryRouter::new(role, Arc::clone(&store), own_audit);
        let audit = query_router.audit();
        Arc::new(Self {
            collector: Collector::new(Arc::clone(&store), Arc::clone(&audit), redactor.clone(), limits),
            access_log: Arc::new(AccessLog::new(Arc::clone(&store), redactor.clone())),
            retention: Mutex::default(),
            reload_error: Mutex::default(),
            extracts: Extracts::new(Arc::clone(&store), Arc::clone(&query_router)),
            pending: PendingCount::default(),
            upstreams: OnceLock::new(),
            alerts: OnceLock::new(),
            query_router,
            audit,
            redactor,
            store,
        })
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn collector(&self) -> &Collector {
        &self.collector
    }

    pub fn audit(&self) -> Arc<dyn AuditLog> {
        Arc::clone(&self.audit)
    }

    pub fn access_log(&self) -> &Arc<AccessLog> {
        &self.access_log
    }

    /// Names the upstreams that this server forwards to, so that the API can probe them. Call it once.
    pub fn set_upstreams(&self, upstreams: &[UpstreamConfig], make_exporter: ExporterFactory) {
        self.upstreams.get_or_init(|| (upstreams.to_vec(), make_exporter));
    }

    /// Call it whenever the ports get their tokens.
    pub fn note_tokens(&self, tokens: &[TokenConfig]) {
        self.access_log.hide_tokens(tokens);
        let readers =
            tokens.iter().filter(|token| token.scopes.iter().any(|scope| scope.includes(Scope::Read)));
        self.extracts.keep_only(readers.filter_map(|token| token.restriction().services).collect());
    }

    /// The status shows this until the configuration is next read.
    pub fn set_reload_error(&self, error: Option<String>) {
        *self.reload_error.lock() = error;
    }

    /// Keeps the extracts of restricted tokens up to date until `stop`, and then deletes them.
    pub async fn keep_extracts(&self, stop: &CancellationToken) {
        stop.run_until_cancelled(self.extracts.follow()).await;
        if let Err(error) = self.extracts.discard(|_| true).await {
            tracing::warn!("an extract stays until the store is opened again: {error}");
        }
    }

    /// Checks the rules' SQL. The caller must run the result for as long as it serves. Call it once.
    pub async fn set_alerts(&self, rules: Vec<Rule>) -> Result<Arc<Alerts>, Error> {
        let alerts = Alerts::new(rules, Arc::clone(&self.query_router) as _, Arc::clone(&self.store)).await?;
        Ok(Arc::clone(self.alerts.get_or_init(|| alerts)))
    }

    /// The API's routes with no access control. Commands call them in their own process when no server runs.
    pub fn in_process_routes(self: &Arc<Self>) -> Router {
        routes::router(Arc::clone(self), CancellationToken::new()).layer(Extension(Caller::Local))
    }

    /// All that an HTTP port serves: OTLP, the API, and `others`, which are the routes of MCP and the web UI.
    /// `stop` ends the live tails, which would otherwise hold up a shutdown.
    pub fn http_routes(self: &Arc<Self>, others: Router, gate: Gate, stop: CancellationToken) -> Router {
        let own = self.collector.http_routes().merge(routes::router(Arc::clone(self), stop));
        let fallback = routes::no_such_route.with_state(gate.clone());
        self.guard(gate).protect(own.merge(others).fallback_service(fallback))
    }

    /// All that the gRPC port serves.
    pub fn grpc_routes(self: &Arc<Self>, gate: Gate) -> Router {
        self.guard(gate).protect(self.collector.grpc_routes())
    }

    fn guard(self: &Arc<Self>, gate: Gate) -> Guard {
        Guard { gate, listed_rule: routes::rule, api: Arc::clone(self) }
    }

    fn server_status(&self) -> ServerStatus {
        let slows_senders = self.store.is_slowed_by_removal();
        let retention =
            self.retention.lock().clone().map(|status| RetentionStatus { slows_senders, ..status });
        let alert_rules = self.alerts.get().map(|alerts| alerts.status()).unwrap_or_default();
        ServerStatus {
            retention,
            alert_rules,
            reload_error: self.reload_error.lock().clone(),
            ..self.collector.status()
        }
    }
}
