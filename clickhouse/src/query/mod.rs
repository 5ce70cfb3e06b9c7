//! [`Query`] on ClickHouse.

mod export;
mod lists;
mod overview;
mod search;
mod statement;
mod status;
mod trace;
mod user_sql;

use std::fs::File;

use spanbook_schema::{
    Listed, Reply,
    fleet::Warehouse,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Query, Search,
        SearchPage, Sql, SqlResult, Status, ThreadFilter, ThreadPage, Trace, TraceRef,
    },
    removal::{Forget, Forgotten, Names, Removed},
    time::Timestamp,
};

use crate::Reader;

impl Query for Reader {
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult> {
        Box::pin(async move { user_sql::rows(self.caught_up().await?, &request).await })
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        Box::pin(async move { search::page(self.caught_up().await?, &search).await })
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        Box::pin(async move { trace::analysed(self.caught_up().await?, self.prices.clone(), &id).await })
    }

    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        Box::pin(async move { trace::as_otlp(self.caught_up().await?, &id).await })
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        Box::pin(async move { trace::conversation(self.caught_up().await?, self.prices.clone(), id).await })
    }

    fn export(&self, request: Export) -> Reply<'_, ExportPage> {
        Box::pin(async move { export::page(self.caught_up().await?, &request).await })
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        Box::pin(async move { overview::read(self.caught_up().await?, &period).await })
    }

    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        Box::pin(async move { lists::threads(self.caught_up().await?, &filter).await })
    }

    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        Box::pin(async move { lists::findings(self.caught_up().await?).await })
    }

    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        Box::pin(async move { lists::arrivals(self.caught_up().await?, after).await })
    }

    fn status(&self) -> Reply<'_, Status> {
        Box::pin(status::read(self))
    }
}

impl Warehouse for Reader {
    fn sql_to_parquet(&self, sql: String) -> Reply<'_, File> {
        Box::pin(async move { user_sql::parquet(self.caught_up().await?, &sql).await })
    }

    fn forget<'a>(&'a self, request: &'a Forget) -> Reply<'a, (Forgotten, Names)> {
        Box::pin(crate::removal::forget(self, request))
    }

    fn expire(&self, cutoff: Timestamp) -> Reply<'_, Removed> {
        Box::pin(crate::removal::expire(self, cutoff))
    }
}
