//! The versions of each service, or its prompts, models or environments, in the order in which they appeared.

use chrono::Utc;
use foldhash::HashMap;

use super::conditions::traces_passing;
use crate::query::{
    CompareBy,
    filters::UNDATED_MODEL,
    for_pages::{ListReleases, Release},
    sql_dialect::{SqlConnection, SqlDialect, Table, Values},
};

const MOST_RELEASES: usize = 1000;

/// Returns the name that `by` gives a row, and what follows `FROM` to read such rows of some traces.
pub(super) fn named_rows<D: SqlDialect>(by: CompareBy, traces: &str) -> (&'static str, String) {
    if by != CompareBy::Model {
        return (by.name(), traces.to_owned());
    }
    let (calls, is_in) = (D::table(Table::LlmCalls), D::IN_SUBQUERY);
    (UNDATED_MODEL, format!("(SELECT * FROM {calls} WHERE trace_id {is_in} (SELECT trace_id FROM {traces}))"))
}

pub(super) async fn list<C: SqlConnection>(
    connection: &C,
    ListReleases { by, filters }: &ListReleases,
) -> Result<Vec<Release>, C::Error> {
    let mut values = Values::default();
    let (name, rows) = named_rows::<C::Dialect>(*by, &traces_passing(&mut values, filters, Utc::now())?);
    let sql = format!(
        "SELECT service_name, {name} AS name, min(start_time) AS first_seen, max(start_time) AS last_seen
        FROM {rows} WHERE {by} IS NOT NULL GROUP BY service_name, name
        ORDER BY first_seen DESC NULLS LAST, name, service_name LIMIT {MOST_RELEASES}"
    );
    let mut releases: Vec<Release> = connection.read_rows(&sql, values).await?;
    let mut latest = HashMap::default();
    for release in releases.iter_mut().rev() {
        release.previous = latest.insert(release.service_name.clone(), release.name.clone());
    }
    Ok(releases)
}
