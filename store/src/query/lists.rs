//! Lists across traces. Each first picks its few rows by narrow columns, and then reads only those whole.

use duckdb::{Connection, params_from_iter};
use foldhash::HashMap;
use serde::Deserialize;
use spanbook_schema::{
    diagnosis::Listed,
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
    let mut ids: Vec<String> = Vec::new();
    select::for_each(connection, &sql, params_from_iter(id.iter().chain(parent_run_id)), |row| {
        ids.push(row.get(0)?);
        Ok(())
    })?;
    let has_more = ids.len() > ThreadPage::SIZE;
    ids.truncate(ThreadPage::SIZE);
    if ids.is_empty() {
        return Ok(ThreadPage::default());
    }
    // As in `Totals::add`, a sum stops at the largest `i64`.
    let capped = ["input", "output", "cache_read", "cache_write", "reasoning"]
        .map(|kind| format!("if({kind}_tokens > {0}, {0}, {kind}_tokens) AS {kind}_tokens", i64::MAX));
    let sql = format!(
        "SELECT {kind}_id AS id, * REPLACE ({}) FROM {kind}s WHERE {kind}_id IN ({})
         ORDER BY last_time DESC NULLS LAST, id",
        capped.join(", "),
        vec!["?"; ids.len()].join(", ")
    );
    Ok(ThreadPage { threads: select::rows(connection, &sql, params_from_iter(ids))?, has_more })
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
    let sql = format!("SELECT rowid AS place, * FROM store.findings WHERE rowid IN ({})", places.join(", "));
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
