//! The aggregates that fill a [`Measures`](crate::query::Measures). The overview and the lists that it links to both
//! use these, so their numbers agree.

use serde::Deserialize;

use super::conditions::{is_within, passes_filters, row_passes};
use crate::{
    query::{
        filters::GivenFilters,
        search::TimeWindow,
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
    },
    rows::Outcome,
    time::Timestamp,
    unpriced,
};

/// The same name that the search filter `agent` compares.
pub(super) const AGENT_NAME: &str = "coalesce(agent_name, service_name)";
/// Takes apart the list that [`percentiles`] selects.
pub(super) const PERCENTILE_COLUMNS: &str =
    "percentiles[1] AS p50_ms, percentiles[2] AS p95_ms, percentiles[3] AS p99_ms";
/// Takes apart the further list that [`of_traces`] selects.
pub(super) const ACTIVE_COLUMNS: &str = "active[1] AS active_p50_ms, active[2] AS active_p95_ms";

fn counts<D: SqlDialect>(is_error: &str) -> String {
    format!("count(*) AS count, {} AS errors", D::count_where(is_error))
}

pub(super) fn percentiles<D: SqlDialect>() -> String {
    format!("{} AS percentiles", D::percentiles("duration_ms", &[0.5, 0.95, 0.99]))
}

/// The aggregates that fill an [`OutcomeCounts`](crate::query::OutcomeCounts).
pub(super) fn count_outcomes<D: SqlDialect>() -> String {
    let count = |outcome| format!("{} AS {outcome}", D::count_where(&format!("outcome = '{outcome}'")));
    Outcome::ALL.iter().map(count).collect::<Vec<_>>().join(", ")
}

pub(super) fn errors_and_latency_of_traces<D: SqlDialect>() -> String {
    format!("{}, {}", counts::<D>("error_count > 0"), percentiles::<D>())
}

pub(super) fn of_traces<D: SqlDialect>() -> String {
    format!(
        "{}, {}, {} AS active, CAST(coalesce(sum(it.unread_reports), 0) AS BIGINT) AS unread_reports",
        errors_and_latency_of_traces::<D>(),
        count_outcomes::<D>(),
        D::percentiles("active_ms", &[0.5, 0.95])
    )
}

pub(super) fn of_tool_calls<D: SqlDialect>() -> String {
    counts::<D>("is_error")
}

pub(super) fn of_llm_calls<D: SqlDialect>() -> String {
    let tokens = ["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"]
        .map(|column| format!("{} AS {column}", D::to_double(&D::wide_sum(&format!("it.{column}")))));
    let (counts, tokens) = (counts::<D>("is_error"), tokens.join(", "));
    let unpriced_calls = D::count_where(&unpriced::sql_condition("it"));
    format!("{counts}, {tokens}, sum(it.cost_usd) AS cost_usd, {unpriced_calls} AS unpriced_calls")
}

/// The number of the bucket, counted from the epoch, in which the time in `column` lies.
pub(super) fn bucket<D: SqlDialect>(column: &str, bucket_ms: i64) -> String {
    D::integer_division(&D::micros_of_time(column), bucket_ms * 1000)
}

/// Counts the unread reports of traces and of sessions without spans. Such a report names no model or tool that
/// could be trusted, so only the filters on who sent it apply.
pub(super) async fn unread_reports<C: SqlConnection>(
    connection: &C,
    filters: &GivenFilters,
    window: TimeWindow,
    now: Timestamp,
) -> Result<i64, C::Error> {
    #[derive(Deserialize)]
    struct Row {
        reports: Option<i64>,
    }
    let (filters, mut values) =
        (filters.filtered(|filter| filter.row_condition.is_some()), Values::default());
    let trace_passes =
        passes_filters(&mut values, filters.as_slice().iter().collect(), &Default::default(), now)?;
    let share_passes = row_passes(&mut values, Table::ConversationShares, &filters, now)?;
    let (traces, shares) = (C::Dialect::table(Table::Traces), C::Dialect::table(Table::ConversationShares));
    let sql = format!(
        "SELECT sum(unread_reports) AS reports FROM (
            SELECT unread_reports, start_time FROM {traces} WHERE unread_reports > 0 AND {trace_passes}
            UNION ALL
            SELECT unread_reports, last_time AS start_time FROM {shares}
            WHERE unread_reports > 0 AND span_count = 0 AND {share_passes}
        ) WHERE {}",
        is_within::<C::Dialect>("start_time", window)
    );
    let row: Option<Row> = connection.read_rows(&sql, values).await?.pop();
    Ok(row.and_then(|row| row.reports).unwrap_or(0))
}
