//! Extending the chain.

use chrono::{SubsecRound, Utc};
use duckdb::Connection;
use serde_json::json;
use spanbook_audit::{Admission, AuditEntry, Decision, EntryKind, Lookup, Receipt, Stub, Submission, Writer};
use spanbook_otlp::redact::Redactor;
use spanbook_schema::Error;

use super::read;
use crate::{
    columns::Columns,
    error::{Result, StoreError},
    select::{self, IN_LIST},
};

/// The inner error is a refusal. The transaction must still commit, since it may record a conflict.
pub(super) fn append(
    connection: &Connection,
    submission: Submission,
    writer: &Writer,
    redactor: &Redactor,
) -> Result<Result<Receipt, Error>> {
    let now = Utc::now().trunc_subsecs(6);
    let Admission { drafts, answer } = Admission::of(submission, writer, redactor, &Log(connection), now)?;
    let mut head = head(connection)?;
    let mut entries = Vec::with_capacity(drafts.len());
    for draft in drafts {
        let entry = draft.seal(head.as_ref(), writer.name(), now);
        head = Some(entry.stub());
        entries.push(entry);
    }
    Columns::of(&entries)
        .u64(|entry| entry.seq)
        .text(|entry| entry.kind.as_str())
        .text(|entry| entry.key.as_str())
        .text(|entry| entry.decision_id.as_deref())
        .text(|entry| entry.written_by.as_deref())
        .time(|entry| Some(entry.recorded_at))
        .text(|entry| entry.body.as_str())
        .text(|entry| entry.previous_hash.as_str())
        .text(|entry| entry.hash.as_str())
        .append(connection, "audit_log")?;
    Columns::of(&entries)
        .u64(|entry| entry.seq)
        .text(|entry| entry.kind.as_str())
        .text(|entry| entry.decision_id.as_deref())
        .text(|entry| entry.hash.as_str())
        .append(connection, "audit_stubs")?;
    Ok(answer)
}

/// The last link of the chain. It is read from both tables, so that new entries never take the place of
/// removed ones and cover the gap.
fn head(connection: &Connection) -> Result<Option<Stub>> {
    let sql = "SELECT seq, kind, decision_id, hash FROM store.audit_stubs UNION ALL \
        SELECT seq, kind, decision_id, hash FROM store.audit_log ORDER BY seq DESC LIMIT 1";
    Ok(select::rows(connection, sql, [])?.pop())
}

struct Log<'a>(&'a Connection);

impl Lookup for Log<'_> {
    type Error = StoreError;

    fn entries(&self, kind: EntryKind, keys: &[String]) -> Result<Vec<AuditEntry>> {
        read::entries(
            self.0,
            &format!("key {IN_LIST} AND kind = $2"),
            [&json!(keys).to_string(), kind.name()],
        )
    }

    fn decisions(&self, ids: &[String]) -> Result<Vec<Decision>> {
        read::decisions(self.0, ids)
    }

    fn last_release(&self) -> Result<Option<AuditEntry>> {
        let is_last = "seq = (SELECT max(seq) FROM store.audit_log WHERE kind = 'release')";
        Ok(read::entries(self.0, is_last, [])?.pop())
    }
}
