//! [`Query`] as MCP and the web UI see it: with the server's counters, and with users' SQL logged.

use spanbook_schema::{
    Listed, Reply,
    access::Action,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Query, Search,
        SearchPage, Sql, SqlResult, Status, ThreadFilter, ThreadPage, Trace, TraceRef,
    },
};

use crate::{Api, Caller};

impl Query for Api {
    /// An MCP call runs apart from its request, with no caller, and is logged as a whole instead.
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult> {
        let Some(caller) = Caller::of_this_request() else { return self.query_router.sql(request) };
        Box::pin(async move {
            self.access_log
                .run_and_record(&caller, Action::Sql, &request.query.clone(), self.query_router.sql(request))
                .await
        })
    }

    fn status(&self) -> Reply<'_, Status> {
        Box::pin(async {
            Ok(Status { server: Some(self.server_status()), ..self.query_router.status().await? })
        })
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        self.query_router.search(search)
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        self.query_router.trace(id)
    }

    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        self.query_router.trace_otlp(id)
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        self.query_router.conversation(id)
    }

    fn export(&self, request: Export) -> Reply<'_, ExportPage> {
        self.query_router.export(request)
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        self.query_router.overview(period)
    }

    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        self.query_router.threads(filter)
    }

    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        self.query_router.findings()
    }

    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        self.query_router.arrivals(after)
    }
}
