//! Lists across traces.

use serde::de::DeserializeOwned;
use spanbook_schema::{
    Counted, Listed,
    query::{Arrivals, FindingGroup, ThreadFilter, ThreadPage},
};

use crate::{Result, connection::Connection, sql};

pub(super) async fn threads(connection: &Connection, filter: &ThreadFilter) -> Result<ThreadPage> {
    let ThreadFilter { kind, id, parent_run_id, offset } = filter;
    let equal = |column, value: &Option<String>| {
        value.as_ref().map(|value| format!("AND {column} = {}", sql::text(value))).unwrap_or_default()
    };
    let sql = format!(
        "{} WHERE kind = '{kind}' {} {} ORDER BY last_time DESC NULLS LAST, id LIMIT {} OFFSET {offset}",
        select_threads(),
        equal("id", id),
        equal("parent_run_id", parent_run_id),
        ThreadPage::SIZE + 1
    );
    let mut threads = connection.rows(&sql).await?;
    let has_more = threads.len() > ThreadPage::SIZE;
    threads.truncate(ThreadPage::SIZE);
    Ok(ThreadPage { threads, has_more })
}

/// Conversations and runs. As in `Totals::add`, a sum stops at the largest `i64`.
pub(super) fn select_threads() -> String {
    let capped = ["input", "output", "cache_read", "cache_write", "reasoning"]
        .map(|of| format!("if({of}_tokens > {0}, {0}, {of}_tokens) AS {of}_tokens", i64::MAX));
    format!("SELECT * REPLACE ({}) FROM thread_rows", capped.join(", "))
}

pub(super) async fn findings(connection: &Connection) -> Result<Listed<FindingGroup>> {
    let sql = format!(
        "SELECT service_name, rule, level, attribute, count, count() OVER () AS total,
            latest.1 AS trace_id, latest.2 AS span_id, latest.3 AS message, latest.4 AS fix
         FROM (
            SELECT service_name, rule, level, attribute, count() AS count,
                argMax((trace_id, span_id, message, fix), version) AS latest
            FROM finding_rows GROUP BY service_name, rule, level, attribute
         )
         ORDER BY level != 'violation', level != 'improvement', count DESC, service_name, rule, attribute
         LIMIT {}",
        FindingGroup::MOST_LISTED
    );
    listed(connection, &sql).await
}

/// Each row of the query also has the `total` from before its limit.
pub(super) async fn listed<T: DeserializeOwned>(connection: &Connection, sql: &str) -> Result<Listed<T>> {
    Ok(connection.rows::<Counted<T>>(sql).await?.into())
}

/// A position is a group's version, since a trace that changes is written again under a higher one.
pub(super) async fn arrivals(connection: &Connection, after: Option<u64>) -> Result<Arrivals> {
    let newest = connection.value("SELECT max(version) FROM units").await?;
    let Some(after) = after.filter(|after| *after < newest) else {
        return Ok(Arrivals { traces: Vec::new(), position: newest });
    };
    let later = |through: u64| {
        format!("FROM trace_rows WHERE version > {after} AND version <= {through} ORDER BY version")
    };
    let last_of_page = format!("SELECT version {} LIMIT 1 OFFSET {}", later(newest), Arrivals::PAGE_SIZE - 1);
    let position = connection.fetch(&last_of_page).await?.pop().unwrap_or(newest);
    Ok(Arrivals {
        traces: connection.rows(&format!("SELECT * {}, trace_id", later(position))).await?,
        position,
    })
}
