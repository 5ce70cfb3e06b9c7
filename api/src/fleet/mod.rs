//! Which store answers. That depends on the server's role among several that forward to one warehouse.

mod answers;
mod audit;
mod views;

use std::{sync::Arc, time::Duration};

use spanbook_audit::AuditLog;
use spanbook_schema::{
    Error, ErrorCode,
    extract::ChangeFeed,
    fleet::{Directory, LastRemovals, Warehouse},
};
use spanbook_store::Store;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use self::{audit::RefusingAuditLog, views::NamedViews};

const DELIVERY_WAIT: Duration = Duration::from_secs(20);
/// How long the audit node's address is remembered.
const ADDRESS_CACHE_TIME: Duration = Duration::from_secs(5);

/// A server's role in a fleet. A variant holds `None` for a command that found no server running: it
/// reads no secrets, and so has no way to the warehouse.
pub enum Role {
    Alone,
    /// Forwards to a warehouse, whose audit node holds the audit log.
    Collector(Option<Arc<dyn Directory>>),
    ReadingNode {
        /// It answers from the warehouse, to which it forwards as the upstream of this name.
        warehouse: Option<(Arc<dyn Warehouse>, String)>,
        /// The URL of the node that keeps the audit log and evaluates the alerts, unless this one does.
        audit_node: Option<String>,
    },
}

pub(crate) struct QueryRouter {
    role: Role,
    store: Arc<Store>,
    audit: Arc<dyn AuditLog>,
    /// When the audit node's URL was last asked for, and the last that was known.
    address: Mutex<(Option<Instant>, Option<String>)>,
}

impl QueryRouter {
    pub(crate) fn new(role: Role, store: Arc<Store>, audit: Arc<dyn AuditLog>) -> Arc<Self> {
        Arc::new(Self { role, store, audit, address: Mutex::default() })
    }

    /// The server's own audit log, or one that refers every caller to the audit node.
    pub(crate) fn audit(self: &Arc<Self>) -> Arc<dyn AuditLog> {
        if self.keeps_audit_log() {
            Arc::clone(&self.audit)
        } else {
            Arc::new(RefusingAuditLog(Arc::clone(self)))
        }
    }

    fn keeps_audit_log(&self) -> bool {
        matches!(self.role, Role::Alone | Role::ReadingNode { audit_node: None, .. })
    }

    /// On a reading node that is not the audit node, the URL of the one that is.
    pub(crate) fn other_audit_node(&self) -> Option<&str> {
        if let Role::ReadingNode { audit_node, .. } = &self.role { audit_node.as_deref() } else { None }
    }

    /// When any node last removed records from the warehouse.
    pub(crate) async fn last_removals(&self) -> Result<LastRemovals, Error> {
        match &self.role {
            Role::ReadingNode { warehouse: Some((warehouse, _)), .. } => warehouse.last_removals().await,
            _ => Ok(LastRemovals::default()),
        }
    }

    /// On a reading node, the upstream that is its warehouse.
    pub(crate) fn upstream(&self) -> Option<String> {
        if let Role::ReadingNode { warehouse: Some((_, upstream)), .. } = &self.role {
            Some(upstream.clone())
        } else {
            None
        }
    }

    /// On a reading node, waits until the warehouse has all that this server has acknowledged.
    pub(crate) async fn warehouse(&self) -> Result<Option<&dyn Warehouse>, Error> {
        match &self.role {
            Role::Alone | Role::Collector(_) => Ok(None),
            Role::ReadingNode { warehouse: Some((warehouse, upstream)), .. } => {
                self.wait_for_delivery(&**warehouse, upstream).await?;
                Ok(Some(&**warehouse))
            }
            Role::ReadingNode { warehouse: None, .. } => {
                Err(Error::unavailable("this is a reading node, and only its server reads ClickHouse")
                    .with_hint("start `spanbook serve` here, or name a running one with --url"))
            }
        }
    }

    /// The store that answers queries about telemetry.
    pub(crate) async fn telemetry_store(&self) -> Result<&dyn ChangeFeed, Error> {
        match self.warehouse().await? {
            Some(warehouse) => Ok(warehouse),
            None if self.store.analyses_records() => Ok(&*self.store),
            None => Err(self
                .refer_to_audit_node(
                    ErrorCode::BadRequest,
                    "this collector only buffers, and analyses nothing",
                )
                .await),
        }
    }

    /// Sets a note in the store that answers queries about telemetry.
    pub(crate) async fn set_note(&self, key: String, value: String) -> Result<(), Error> {
        match self.warehouse().await? {
            Some(warehouse) => warehouse.set_note(key, value).await,
            None => self.store.set_note(key, value).await,
        }
    }

    /// Where a user's SQL goes: `None` is the server's own store.
    pub(crate) async fn warehouse_for(&self, sql: &str) -> Result<Option<&dyn Warehouse>, Error> {
        if matches!(self.role, Role::Alone) {
            return Ok(None);
        }
        match (&self.role, NamedViews::named_in(sql)) {
            (Role::ReadingNode { .. }, NamedViews { own: None, .. }) => self.warehouse().await,
            (_, NamedViews { has_audit: true, .. }) if !self.keeps_audit_log() => {
                Err(self.no_audit_here().await)
            }
            (_, NamedViews { own: Some("alerts"), .. }) if self.other_audit_node().is_some() => {
                Err(self.no_alerts_here().await)
            }
            (Role::ReadingNode { .. }, NamedViews { own: Some(own), telemetry: Some(other), .. }) => {
                let problem = format!("{own} is in this server's own store and {other} in ClickHouse");
                Err(Error::new(ErrorCode::BadQuery, problem).with_hint("ask each in a query of its own"))
            }
            (Role::Collector(_), NamedViews { has_derived: true, .. }) => {
                self.telemetry_store().await.map(|_| None)
            }
            _ => Ok(None),
        }
    }

    async fn wait_for_delivery(&self, warehouse: &dyn Warehouse, upstream: &str) -> Result<(), Error> {
        let (deadline, through) = (Instant::now() + DELIVERY_WAIT, self.store.last_seq());
        loop {
            let (behind, last_error) = self.store.backlog(upstream, through).await?;
            if behind == 0 {
                return Ok(());
            }
            if last_error.is_some() {
                // If the warehouse is still down, that is the answer.
                warehouse.status().await?;
            }
            if Instant::now() > deadline {
                let problem =
                    format!("{behind} records that this server acknowledged are not in ClickHouse yet");
                let hint = last_error.unwrap_or_else(|| "try again in a moment".to_owned());
                return Err(Error::new(ErrorCode::CatchingUp, problem).with_hint(hint));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn no_audit_here(&self) -> Error {
        self.refer_to_audit_node(ErrorCode::Forbidden, "this server keeps no audit log").await
    }

    async fn no_alerts_here(&self) -> Error {
        self.refer_to_audit_node(ErrorCode::BadRequest, "this server evaluates no alerts").await
    }

    /// An error that gives `why` and sends the caller to the reading node that keeps the audit log.
    async fn refer_to_audit_node(&self, code: ErrorCode, why: &str) -> Error {
        let (asked, url) = &mut *self.address.lock().await;
        if let Role::Collector(Some(directory)) = &self.role
            && asked.is_none_or(|at| at.elapsed() > ADDRESS_CACHE_TIME)
        {
            *url = directory.audit_node().await.ok().flatten().or(url.take());
            *asked = Some(Instant::now());
        }
        let (place, hint) = match self.other_audit_node().or(url.as_deref()) {
            Some(url) => (format!("at {url}"), format!("commands reach it with --url {url}")),
            None => (
                "of its ClickHouse".to_owned(),
                "that is the server with [query] clickhouse, or the one that query.audit_node names"
                    .to_owned(),
            ),
        };
        Error::new(code, format!("{why}: use the reading node {place}")).with_hint(hint)
    }
}
