//! [`Query`] on DuckDB.

mod across_runs;
mod changes;
mod conversation;
mod delivery;
mod export;
mod lists;
mod overview;
mod pages;
pub(crate) mod passing;
mod scope;
mod search;
mod sql_dialect;
mod status;
mod trace;

use duckdb::Connection;
use spanbook_schema::{
    Error, Reply,
    query::{
        Answer, CurrentStatus, Query, Request, Sql, TraceAsOtlp, TraceRef,
        for_pages::{AlertHistory, PageRequest},
        route::Arguments,
    },
};

pub(crate) use self::sql_dialect::DuckDbDialect;
use crate::{
    Core, Store,
    sandbox::{Failure, Reach},
};

impl Query for Store {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        Box::pin(async move {
            let reach = reach_of(&request);
            match request {
                Request::Sql(sql) => self.run_sql(sql).await.map(Answer::to::<Sql>),
                Request::Search(search) => self.answer_typed(reach, search, search::page).await,
                Request::Trace(id) => self.answer_typed(reach, id, trace::analysed).await,
                Request::TraceOtlp(TraceAsOtlp(id)) => self
                    .answer(reach, move |core, connection| trace::as_otlp(core, connection, &id))
                    .await
                    .map(Answer::from_json),
                Request::Conversation(id) => {
                    self.answer_typed(reach, id, |core, connection, id| {
                        conversation::read(core, connection, &id.0)
                    })
                    .await
                }
                Request::Overview(period) => {
                    self.answer_typed(reach, period, |_, connection, period| {
                        overview::read(connection, period)
                    })
                    .await
                }
                Request::Threads(filter) => {
                    self.answer_typed(reach, filter, |_, connection, filter| {
                        lists::threads(connection, filter)
                    })
                    .await
                }
                Request::Findings(all) => {
                    self.answer_typed(reach, all, |_, connection, _| lists::findings(connection)).await
                }
                Request::Arrivals(since) => {
                    self.answer_typed(reach, since, |_, connection, since| {
                        lists::arrivals(connection, since.after)
                    })
                    .await
                }
                Request::Export(export) => self.answer_typed(reach, export, export::page).await,
                Request::Problems(request) => self.answer_typed(reach, request, across_runs::problems).await,
                Request::Compare(request) => self.answer_typed(reach, request, across_runs::compare).await,
                Request::Cost(request) => self.answer_typed(reach, request, across_runs::cost).await,
                Request::Page(PageRequest::AlertHistory(wanted)) => {
                    let history = self.read(move |connection| crate::alerts::history(connection, &wanted));
                    history.await.map(Answer::for_page::<AlertHistory>)
                }
                Request::Page(request) => {
                    self.answer(reach, move |core, connection| pages::answer(core, connection, &request))
                        .await
                }
                Request::Status(_) => self.blocking(status::read).await.map(Answer::to::<CurrentStatus>),
            }
        })
    }
}

fn reach_of(request: &Request) -> Reach {
    let is_whole = |id: &TraceRef| id.whole().is_some();
    match request {
        Request::Trace(id) | Request::TraceOtlp(TraceAsOtlp(id)) if is_whole(id) => Reach::Lookup,
        Request::Search(search) if search::is_lookup(search) => Reach::Lookup,
        Request::Arrivals(_) => Reach::Lookup,
        _ => Reach::Scan,
    }
}

impl Store {
    /// Like [`Store::answer`], but the compiler checks that `work` gives the answer that `arguments` ask for.
    async fn answer_typed<T: Arguments + Send + Sync>(
        &self,
        reach: Reach,
        arguments: T,
        work: fn(&Core, &Connection, &T) -> Result<T::Answer, Failure>,
    ) -> Result<Answer, Error> {
        let value = self.answer(reach, move |core, connection| work(core, connection, &arguments)).await?;
        Ok(Answer::to::<T>(value))
    }
}
