//! Sends each query of the web UI to its statements.

use super::{calls, cost, lists, occurrences, overview, releases, search};
use crate::{
    Error,
    query::{
        Answer,
        for_pages::{
            BreakDownCost, ChoicesWithin, CursorAfter, FindCostJump, ListCalls, ListOccurrences,
            ListReleases, PageRequest, ProblemTrends, ScoresOf, TraceTotals,
        },
        sql_dialect::SqlConnection,
    },
};

/// A store must answer the requests for loose records and for alerts itself.
pub async fn answer<C: SqlConnection>(connection: &C, request: &PageRequest) -> Result<Answer, C::Error> {
    Ok(match request {
        PageRequest::ChoicesWithin(it) => {
            Answer::for_page::<ChoicesWithin>(overview::choices(connection, &it.0).await?)
        }
        PageRequest::TraceTotals(it) => {
            Answer::for_page::<TraceTotals>(overview::trace_totals(connection, &it.0).await?)
        }
        PageRequest::CursorAfter(it) => {
            Answer::for_page::<CursorAfter>(search::cursor_after(connection, it).await?)
        }
        PageRequest::ListCalls(it) => Answer::for_page::<ListCalls>(calls::page(connection, it).await?),
        PageRequest::ScoresOf(it) => Answer::for_page::<ScoresOf>(lists::scores(connection, it).await?),
        PageRequest::ListReleases(it) => {
            Answer::for_page::<ListReleases>(releases::list(connection, it).await?)
        }
        PageRequest::ProblemTrends(it) => {
            Answer::for_page::<ProblemTrends>(occurrences::trends(connection, it).await?)
        }
        PageRequest::ListOccurrences(it) => {
            Answer::for_page::<ListOccurrences>(occurrences::list(connection, it).await?)
        }
        PageRequest::FindCostJump(it) => {
            Answer::for_page::<FindCostJump>(cost::jump(connection, &it.0).await?)
        }
        PageRequest::BreakDownCost(it) => {
            Answer::for_page::<BreakDownCost>(cost::break_down(connection, &it.0).await?)
        }
        PageRequest::LooseRecordsOf(_) | PageRequest::AlertHistory(_) => {
            return Err(Error::unavailable("a bug in spanbook: this store cannot answer that").into());
        }
    })
}
