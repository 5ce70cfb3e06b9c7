//! [`Query`] on DuckDB.

mod conversation;
mod delivery;
mod export;
mod lists;
mod overview;
mod search;
mod status;
mod trace;

use spanbook_schema::{
    Listed, Reply,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Query, Search,
        SearchPage, Sql, SqlResult, Status, ThreadFilter, ThreadPage, Trace, TraceRef,
    },
};

use crate::Store;

impl Query for Store {
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult> {
        Box::pin(self.run_sql(request))
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        Box::pin(self.answer(move |_, connection| search::page(connection, &search)))
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        Box::pin(self.answer(move |core, connection| trace::analysed(connection, &core.prices, &id)))
    }

    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        Box::pin(self.answer(move |_, connection| trace::as_otlp(connection, &id)))
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        Box::pin(self.answer(move |_, connection| conversation::read(connection, &id)))
    }

    fn export(&self, request: Export) -> Reply<'_, ExportPage> {
        Box::pin(self.answer(move |core, connection| export::page(core, connection, &request)))
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        Box::pin(self.answer(move |_, connection| overview::read(connection, &period)))
    }

    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        Box::pin(self.answer(move |_, connection| lists::threads(connection, &filter)))
    }

    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        Box::pin(self.answer(|_, connection| lists::findings(connection)))
    }

    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        Box::pin(self.answer(move |_, connection| lists::arrivals(connection, after)))
    }

    fn status(&self) -> Reply<'_, Status> {
        Box::pin(self.blocking(status::read))
    }
}
