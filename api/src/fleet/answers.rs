//! Sends each query to the server's own store or to the warehouse, and joins the answers that need both.

use spanbook_audit::DecisionFilter;
use spanbook_schema::{
    Error, Reply,
    query::{Answer, CurrentStatus, Query, Request, Status, Trace, TraceRef, for_pages::PageRequest},
};

use super::{QueryRouter, Role};

impl Query for QueryRouter {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        Box::pin(async move {
            match (&self.role, request) {
                (_, Request::Sql(sql)) => match self.warehouse_for(&sql.query).await? {
                    Some(warehouse) => warehouse.ask(Request::Sql(sql)).await,
                    None => self.store.ask(Request::Sql(sql)).await,
                },
                (_, Request::Status(_)) => self.joined_status().await.map(Answer::to::<CurrentStatus>),
                (Role::ReadingNode { audit_node: None, .. }, Request::Trace(id)) => {
                    self.joined_trace(id).await.map(Answer::to::<TraceRef>)
                }
                (
                    Role::ReadingNode { audit_node: Some(_), .. },
                    Request::Page(PageRequest::AlertHistory(_)),
                ) => Err(self.no_alerts_here().await),
                (_, alerts @ Request::Page(PageRequest::AlertHistory(_))) => self.store.ask(alerts).await,
                (_, request) => self.telemetry_store().await?.ask(request).await,
            }
        })
    }
}

impl QueryRouter {
    /// The warehouse has the trace, but the decisions that name it are in the server's own audit log.
    async fn joined_trace(&self, id: TraceRef) -> Result<Trace, Error> {
        let mut trace = self.telemetry_store().await?.trace(id).await?;
        trace.decisions = self.audit.decisions(DecisionFilter::of_trace(trace.row.trace_id)).await?.decisions;
        Ok(trace)
    }

    /// A reading node reports the warehouse's records, and its own upstreams, alerts and damage.
    async fn joined_status(&self) -> Result<Status, Error> {
        let own = self.store.status().await?;
        let Role::ReadingNode { warehouse: Some((warehouse, _)), audit_node } = &self.role else {
            return Ok(own);
        };
        let Status { upstreams, firing_alerts, damage, torn_commits, .. } = own;
        let audit_node = audit_node.clone();
        Ok(Status { upstreams, firing_alerts, audit_node, damage, torn_commits, ..warehouse.status().await? })
    }
}
