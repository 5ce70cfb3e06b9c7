//! Fetching entries and stubs. Whatever a row was edited into, it is read and handed to the rules.

use duckdb::{Connection, Params, params};
use serde_json::json;
use spanbook_audit::{AuditEntry, ChainCheck, ChainChecker, Decision, DecisionFilter, DecisionPage, Stub};
use spanbook_schema::{Error, time::Timestamp};

use crate::{
    error::Result,
    select::{self, IN_LIST},
};

const DEFAULT_PAGE_ROWS: usize = 100;
/// So many decisions have their events in memory at once.
pub(super) const DECISIONS_PER_READ: usize = 2048;

pub(super) fn for_each_entry(
    connection: &Connection,
    condition: &str,
    params: impl Params,
    mut visit: impl FnMut(AuditEntry),
) -> Result<()> {
    let sql = format!(
        "SELECT seq, kind, key, decision_id, written_by, epoch_us(recorded_at), body, previous_hash, hash \
         FROM store.audit_log WHERE {condition} ORDER BY seq"
    );
    select::for_each(connection, &sql, params, |row| {
        visit(AuditEntry {
            seq: row.get(0)?,
            kind: row.get(1)?,
            key: row.get(2)?,
            decision_id: row.get(3)?,
            written_by: row.get(4)?,
            recorded_at: row
                .get::<_, Option<i64>>(5)?
                .and_then(Timestamp::from_timestamp_micros)
                .unwrap_or_default(),
            body: row.get(6)?,
            previous_hash: row.get(7)?,
            hash: row.get(8)?,
        });
        Ok(())
    })
}

pub(super) fn entries(
    connection: &Connection,
    condition: &str,
    params: impl Params,
) -> Result<Vec<AuditEntry>> {
    let mut entries = Vec::new();
    for_each_entry(connection, condition, params, |entry| entries.push(entry))?;
    Ok(entries)
}

pub(super) fn stubs(connection: &Connection, condition: &str, params: impl Params) -> Result<Vec<Stub>> {
    select::rows(connection, &format!("FROM store.audit_stubs WHERE {condition} ORDER BY seq"), params)
}

/// Reads these decisions, the newest first. Call this within a transaction, or a write between its two
/// reads looks like damage.
pub(super) fn decisions(connection: &Connection, ids: &[String]) -> Result<Vec<Decision>> {
    decisions_from(connection, ids, 0)
}

/// Like [`decisions`], for decisions that are known to have no entry before `first_seq`.
pub(super) fn decisions_from(
    connection: &Connection,
    ids: &[String],
    first_seq: u64,
) -> Result<Vec<Decision>> {
    let (condition, ids) = (format!("decision_id {IN_LIST} AND seq >= $2"), json!(ids).to_string());
    let params = params![ids, first_seq];
    Ok(Decision::assemble(entries(connection, &condition, params)?, stubs(connection, &condition, params)?))
}

pub(super) fn page(connection: &Connection, filter: &DecisionFilter) -> Result<DecisionPage> {
    let trace_id = filter.trace_id.map(|id| id.to_string());
    // Most traces have no decision, which a much simpler query can tell.
    let mentions = "SELECT seq FROM store.audit_log WHERE contains(body, ?)";
    if trace_id.is_some() && select::column::<u64>(connection, mentions, [&trace_id])?.is_empty() {
        return Ok(DecisionPage::default());
    }
    let sql = "
        WITH events AS (
            SELECT seq, decision_id, body FROM store.audit_log WHERE kind = 'event'
            UNION ALL
            SELECT seq, decision_id, NULL FROM store.audit_stubs WHERE kind = 'event'
        )
        SELECT decision_id FROM events WHERE decision_id IS NOT NULL
        GROUP BY decision_id
        HAVING ($1::VARCHAR IS NULL OR bool_or(contains(body, $1) AND spanbook_field(body, 'trace_id') = $1))
            AND ($2::VARCHAR IS NULL OR bool_or(spanbook_field(body, 'run_id') = $2))
            AND ($3::UBIGINT IS NULL OR min(seq) < $3)
        ORDER BY min(seq) DESC";
    let mut ids: Vec<String> =
        select::column(connection, sql, params![trace_id, filter.run_id, filter.cursor])?;
    let limit = filter.limit.unwrap_or(DEFAULT_PAGE_ROWS).max(1);
    let total = ids.len();
    ids.drain(..filter.offset.min(total));
    let has_more = ids.len() > limit;
    ids.truncate(limit);
    let mut rows = Vec::with_capacity(ids.len());
    for ids in ids.chunks(DECISIONS_PER_READ) {
        rows.extend(decisions(connection, ids)?.iter().map(Decision::row));
    }
    let next_cursor = rows.last().filter(|_| has_more).map(|row| row.first_seq);
    Ok(DecisionPage { decisions: rows, next_cursor, total })
}

pub(super) fn check(connection: &Connection, pinned_head: Option<&str>) -> Result<Result<ChainCheck, Error>> {
    let mut checker = match ChainChecker::new(stubs(connection, "true", [])?, pinned_head) {
        Ok(checker) => checker,
        Err(refusal) => return Ok(Err(refusal)),
    };
    for_each_entry(connection, "true", [], |entry| checker.push(&entry))?;
    Ok(Ok(checker.finish()))
}
