//! Lists across traces. Each first picks its few rows by narrow columns, and then reads only those whole.

use duckdb::{Connection, params_from_iter};
use foldhash::HashMap;
use serde::Deserialize;
use spanbook_schema::{
    Listed,
    query::{Arrivals, FindingGroup, ThreadFilter, ThreadKind, ThreadPage},
    rows::Finding,
};

use crate::{sandbox::Failure, select};

pub(super) fn threads(connection: &Connection, filter: &ThreadFilter) -> Result<ThreadPage, Failure> {
    let ThreadFilter { kind, id, parent_run_id, offset } = filter;
    if *kind == ThreadKind::Conversation && parent_run_id.is_some() {
        return Ok(ThreadPage::default());
    }
    let of_id = id.as_ref().map(|_| format!("WHERE {kind}_id = ?")).unwrap_or_default();
    let of_parent = if parent_run_id.is_some() {
        "HAVING min(parent_run_id) FILTER (parent_run_id <> run_id) = ?"
    } else {
        ""
    };
    let sql = format!(
        "SELECT {kind}_id FROM store.{kind}_shares {of_id} GROUP BY 1 {of_parent}
         ORDER BY max(last_time) DESC NULLS LAST, 1 LIMIT {} OFFSET {offset}",
        ThreadPage::SIZE + 1
    );
    let mut ids: Vec<String> =
        select::column(connection, &sql, params_from_iter(id.iter().chain(parent_run_id)))?;
    let has_more = ids.len() > ThreadPage::SIZE;
    ids.truncate(ThreadPage::SIZE);
    if ids.is_empty() {
        return Ok(ThreadPage::default());
    }
    let sql = format!("{} ORDER BY last_time DESC NULLS LAST, id", summed_shares(*kind, ids.len()));
    Ok(ThreadPage { threads: select::rows(connection, &sql, params_from_iter(ids))?, has_more })
}

/// The rows of `count` ids as their view has them. The view `runs` would first find the root of every run.
fn summed_shares(kind: ThreadKind, count: usize) -> String {
    let earliest = |column: &str| format!("arg_min({column}, (first_time, {column})) AS {column}");
    // As in `Totals::add`, a sum stops at the largest `i64`.
    let capped = |column: &str| format!("if(sum({column}) > {0}, {0}, sum({column})) AS {column}", i64::MAX);
    let counts = ["error_count", "llm_calls", "tool_calls", "unpriced_calls"].map(capped);
    let tokens = ["input", "output", "cache_read", "cache_write", "reasoning"]
        .map(|of| capped(&format!("{of}_tokens")));
    let labels = ["service_name", "user_id", "conversation_id"].map(earliest);
    let columns = [&counts[..], &tokens, &labels].concat().join(", ");
    let of_runs = match kind {
        ThreadKind::Conversation => "",
        ThreadKind::Run => {
            "min(parent_run_id) FILTER (parent_run_id <> run_id) AS parent_run_id,
             coalesce(arg_max(status, (last_time, status)), 'running') AS status,"
        }
    };
    format!(
        "FROM (
            SELECT {kind}_id AS id, {columns}, {of_runs}
                min(first_time) AS first_time, max(last_time) AS last_time,
                (epoch_us(max(last_time)) - epoch_us(min(first_time))) / 1000 AS duration_ms,
                count(DISTINCT trace_id) AS trace_count, sum(cost_usd) AS cost_usd,
                bool_and(len(incomplete_reasons) = 0) AS history_complete
            FROM store.{kind}_shares WHERE {kind}_id IN ({}) GROUP BY 1
        )",
        vec!["?"; count].join(", ")
    )
}

pub(super) fn findings(connection: &Connection) -> Result<Listed<FindingGroup>, Failure> {
    #[derive(Deserialize)]
    struct Group {
        place: i64,
        count: i64,
        total: usize,
    }
    #[derive(Deserialize)]
    struct Example {
        place: i64,
        #[serde(flatten)]
        finding: Finding,
    }
    let sql = format!(
        "SELECT max(rowid) AS place, count(*) AS count, count(*) OVER () AS total
         FROM store.findings GROUP BY service_name, rule, level, attribute
         ORDER BY level <> 'violation', level <> 'improvement', count DESC, service_name, rule, attribute
         LIMIT {}",
        FindingGroup::MOST_LISTED
    );
    let groups: Vec<Group> = select::rows(connection, &sql, [])?;
    let Some(&Group { total, .. }) = groups.first() else {
        return Ok(Listed { total: 0, shown: Vec::new() });
    };
    let places: Vec<String> = groups.iter().map(|group| group.place.to_string()).collect();
    let sql = format!(
        "SELECT rowid AS place, * REPLACE (spanbook_hex(span_id) AS span_id) FROM store.findings WHERE rowid IN ({})",
        places.join(", ")
    );
    let examples: Vec<Example> = select::rows(connection, &sql, [])?;
    let mut examples: HashMap<i64, Finding> =
        examples.into_iter().map(|example| (example.place, example.finding)).collect();
    let with_example =
        |group: &Group| Some(FindingGroup { count: group.count, example: examples.remove(&group.place)? });
    Ok(Listed { total, shown: groups.iter().filter_map(with_example).collect() })
}

/// A position is a group's number, since a trace that changes is written again under a higher one.
pub(super) fn arrivals(connection: &Connection, after: Option<u64>) -> Result<Arrivals, Failure> {
    let newest = select::number(connection, "SELECT max(group_no) FROM store.traces")?;
    let Some(after) = after.filter(|after| *after < newest) else {
        return Ok(Arrivals { traces: Vec::new(), position: newest });
    };
    let later = format!("store.traces WHERE group_no > {after}");
    let page = format!("SELECT group_no FROM {later} ORDER BY group_no LIMIT {}", Arrivals::PAGE_SIZE);
    let position = select::number(connection, &format!("SELECT max(group_no) FROM ({page})"))?;
    let sql = format!("FROM {later} AND group_no <= {position} ORDER BY group_no, trace_id");
    Ok(Arrivals { traces: select::rows(connection, &sql, [])?, position })
}
