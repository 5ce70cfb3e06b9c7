//! The occurrences of problems: over time, one by one, and by version and user.

use chrono::Utc;
use futures_util::future::try_join3;
use serde::Deserialize;

use super::{conditions::row_passes_in_time, measures::bucket};
use crate::{
    Counted, Error, Listed,
    query::{
        filters::GivenFilters,
        for_pages::{ListOccurrences, OccurrenceCount, Occurrences, PAGE_ROWS, ProblemTrends, TrendPoint},
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
    },
    time::Timestamp,
};

const NAMES_SHOWN: usize = 8;

/// What follows `FROM` to read the occurrences that pass the filters.
fn passing<D: SqlDialect>(filters: &GivenFilters) -> Result<(String, Values<D>), Error> {
    let mut values = Values::default();
    let passes = row_passes_in_time(&mut values, Table::ProblemEvents, filters, Utc::now())?;
    Ok((format!("(SELECT * FROM {} WHERE {passes}) AS it", D::table(Table::ProblemEvents)), values))
}

pub(super) async fn trends<C: SqlConnection>(
    connection: &C,
    ProblemTrends { problem_ids, filters, timeline }: &ProblemTrends,
) -> Result<Vec<TrendPoint>, C::Error> {
    #[derive(Deserialize)]
    struct Row {
        problem_id: String,
        bucket: i64,
        occurrences: i64,
    }
    let (events, mut values) = passing(filters)?;
    let ids: Vec<&str> = problem_ids.iter().map(String::as_str).collect();
    let is_listed = C::Dialect::is_among(&mut values, "problem_id", &ids);
    let last = timeline.end.timestamp_millis().div_euclid(timeline.bucket_ms);
    let sql = format!(
        "SELECT problem_id, least({}, {last}) AS bucket, count(*) AS occurrences
        FROM {events} WHERE time IS NOT NULL AND {is_listed} GROUP BY problem_id, bucket",
        bucket::<C::Dialect>("time", timeline.bucket_ms)
    );
    let point = |Row { problem_id, bucket, occurrences }| {
        Some(TrendPoint {
            problem_id,
            start: Timestamp::from_timestamp_millis(bucket * timeline.bucket_ms)?,
            occurrences,
        })
    };
    Ok(connection.read_rows(&sql, values).await?.into_iter().filter_map(point).collect())
}

pub(super) async fn list<C: SqlConnection>(
    connection: &C,
    ListOccurrences { filters, offset }: &ListOccurrences,
) -> Result<Occurrences, C::Error> {
    let (events, values) = passing(filters)?;
    let sql = format!(
        "SELECT time, trace_id, {} AS span_id, conversation_id, user_id, version, is_recovered, message
        FROM {events} ORDER BY time DESC NULLS LAST, trace_id, it.span_id LIMIT {PAGE_ROWS} OFFSET {offset}",
        C::Dialect::SPAN_ID
    );
    let (page, by_version, by_user) = try_join3(
        connection.read_rows(&sql, values),
        count_by(connection, filters, "version"),
        count_by(connection, filters, "user_id"),
    )
    .await?;
    Ok(Occurrences { page, by_version, by_user })
}

async fn count_by<C: SqlConnection>(
    connection: &C,
    filters: &GivenFilters,
    column: &str,
) -> Result<Listed<OccurrenceCount>, C::Error> {
    let (events, values) = passing(filters)?;
    let sql = format!(
        "SELECT {column} AS name, count(*) AS occurrences, count(*) OVER () AS total FROM {events}
        WHERE {column} IS NOT NULL GROUP BY name ORDER BY occurrences DESC, name LIMIT {NAMES_SHOWN}"
    );
    Ok(connection.read_rows::<Counted<OccurrenceCount>>(&sql, values).await?.into())
}
