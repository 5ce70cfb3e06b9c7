//! [`Query`] as MCP and the web UI see it: with the server's counters, and with users' SQL logged.

use spanbook_schema::{
    Listed, Reply,
    access::Action,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Query, Search,
        SearchPage, Sql, SqlResult, Status, ThreadFilter, ThreadPage, Trace, TraceRef,
    },
};

use crate::{Caller, Collector};

impl Query for Collector {
    /// An MCP call runs apart from its request, with no caller, and is logged as a whole instead.
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult> {
        let Some(caller) = Caller::of_this_request() else { return self.query.sql(request) };
        Box::pin(async move {
            self.logged(&caller, Action::Sql, &request.query.clone(), self.query.sql(request)).await
        })
    }

    fn status(&self) -> Reply<'_, Status> {
        Box::pin(async { Ok(Status { server: Some(self.server_status()), ..self.query.status().await? }) })
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        self.query.search(search)
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        self.query.trace(id)
    }

    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        self.query.trace_otlp(id)
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        self.query.conversation(id)
    }

    fn export(&self, request: Export) -> Reply<'_, ExportPage> {
        self.query.export(request)
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        self.query.overview(period)
    }

    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        self.query.threads(filter)
    }

    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        self.query.findings()
    }

    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        self.query.arrivals(after)
    }
}
