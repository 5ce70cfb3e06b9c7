//! [`Query`] on ClickHouse.

mod changes;
mod export;
mod lists;
mod pages;
mod sql_dialect;
mod statement;
mod status;
mod trace;
mod user_sql;

use std::fs::File;

use spanbook_schema::{
    Error, Reply,
    fleet::{LastRemovals, Warehouse},
    query::{
        AllFindings, Answer, ArrivalsAfter, CompareVersions, ConversationId, CurrentStatus, ExplainCost,
        Export, ListProblems, Period, Query, Request, Search, Sql, ThreadFilter, TraceAsOtlp, TraceRef,
        statements,
    },
    removal::{Forget, Forgotten, ForgottenIds, Removed},
    time::Timestamp,
};

pub(crate) use self::sql_dialect::ClickHouseDialect;
use crate::{Reader, notes};

impl Query for Reader {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        Box::pin(answer(self, request))
    }
}

async fn answer(reader: &Reader, request: Request) -> Result<Answer, Error> {
    // Every query but `Status` waits for the analysis to catch up.
    let connection = reader.caught_up();
    Ok(match request {
        Request::Sql(sql) => Answer::to::<Sql>(user_sql::rows(connection.await?, &sql).await?),
        Request::Search(search) => Answer::to::<Search>(lists::search(connection.await?, &search).await?),
        Request::Trace(id) => Answer::to::<TraceRef>(trace::analysed(connection.await?, reader, &id).await?),
        Request::TraceOtlp(TraceAsOtlp(id)) => {
            Answer::from_json(trace::as_otlp(connection.await?, &id).await?)
        }
        Request::Conversation(ConversationId(id)) => {
            let conversation = trace::conversation(connection.await?, reader.settings.clone(), id).await?;
            Answer::to::<ConversationId>(conversation)
        }
        Request::Overview(period) => {
            Answer::to::<Period>(statements::overview::read(connection.await?, &period).await?)
        }
        Request::Threads(filter) => {
            Answer::to::<ThreadFilter>(lists::threads(connection.await?, &filter).await?)
        }
        Request::Findings(_) => Answer::to::<AllFindings>(lists::findings(connection.await?).await?),
        Request::Arrivals(ArrivalsAfter { after }) => {
            let connection = connection.await?;
            let newest = reader.settled_version(after.unwrap_or(0)).await?;
            Answer::to::<ArrivalsAfter>(lists::arrivals_through(connection, after, newest).await?)
        }
        Request::Export(export) => Answer::to::<Export>(export::page(connection.await?, &export).await?),
        Request::Problems(request) => {
            Answer::to::<ListProblems>(statements::problems::page(connection.await?, &request).await?)
        }
        Request::Compare(request) => {
            let connection = connection.await?;
            let afresh = |id| trace::afresh(connection, reader.settings.clone(), id);
            Answer::to::<CompareVersions>(statements::compare::read(connection, &request, afresh).await?)
        }
        Request::Cost(request) => {
            Answer::to::<ExplainCost>(statements::cost::read(connection.await?, &request).await?)
        }
        Request::Page(request) => pages::answer(connection.await?, reader.settings.clone(), request).await?,
        Request::Status(_) => Answer::to::<CurrentStatus>(status::read(reader).await?),
    })
}

impl Warehouse for Reader {
    fn sql_to_parquet(&self, sql: String) -> Reply<'_, File> {
        Box::pin(async move { user_sql::parquet(self.caught_up().await?, &sql).await })
    }

    fn forget<'a>(&'a self, request: &'a Forget) -> Reply<'a, (Forgotten, ForgottenIds)> {
        Box::pin(crate::removal::forget(self, request))
    }

    fn set_note(&self, key: String, value: String) -> Reply<'_, ()> {
        Box::pin(async move { notes::set(&self.connection, &key, &value).await })
    }

    fn last_removals(&self) -> Reply<'_, LastRemovals> {
        Box::pin(async {
            let [forget, expiry] =
                notes::get(&self.connection, [notes::LAST_FORGET, notes::LAST_EXPIRY]).await?;
            Ok(LastRemovals { forget: forget.written_micros, expiry: expiry.written_micros })
        })
    }

    fn expire(&self, cutoff: Timestamp) -> Reply<'_, Removed> {
        Box::pin(crate::removal::expire(self, cutoff))
    }
}
