//! [`Query`], from the server's own store or from the warehouse.

use spanbook_audit::DecisionFilter;
use spanbook_schema::{
    Listed, Reply,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Query, Search,
        SearchPage, Sql, SqlResult, Status, ThreadFilter, ThreadPage, Trace, TraceRef,
    },
};

use super::{QueryRouter, Role};

impl QueryRouter {
    fn ask<'a, T>(&'a self, ask: impl FnOnce(&'a dyn Query) -> Reply<'a, T> + Send + 'a) -> Reply<'a, T> {
        Box::pin(async {
            let source = self.telemetry().await?;
            ask(source).await
        })
    }
}

impl Query for QueryRouter {
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult> {
        Box::pin(async {
            match self.warehouse_for(&request.query).await? {
                Some(warehouse) => warehouse.sql(request).await,
                None => self.store.sql(request).await,
            }
        })
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        Box::pin(async {
            let mut trace = self.ask(|source| source.trace(id)).await?;
            if let Role::ReadingNode(_) = self.role {
                trace.decisions =
                    self.audit.decisions(DecisionFilter::of_trace(trace.row.trace_id)).await?.decisions;
            }
            Ok(trace)
        })
    }

    fn status(&self) -> Reply<'_, Status> {
        Box::pin(async {
            let own = self.store.status().await?;
            let Role::ReadingNode(Some((warehouse, _))) = &self.role else { return Ok(own) };
            let Status { upstreams, damage, torn_commits, .. } = own;
            Ok(Status { upstreams, damage, torn_commits, ..warehouse.status().await? })
        })
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        self.ask(|source| source.search(search))
    }

    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        self.ask(|source| source.trace_otlp(id))
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        self.ask(|source| source.conversation(id))
    }

    fn export(&self, request: Export) -> Reply<'_, ExportPage> {
        self.ask(|source| source.export(request))
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        self.ask(|source| source.overview(period))
    }

    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        self.ask(|source| source.threads(filter))
    }

    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        self.ask(|source| source.findings())
    }

    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        self.ask(move |source| source.arrivals(after))
    }
}
