//! Where the audit log names what was forgotten. The log is only read.

use duckdb::Connection;
use foldhash::HashSet;
use serde_json::Value as Json;
use spanbook_otlp::TraceId;
use spanbook_schema::removal::AuditReference;

use crate::{error::Result, select};

/// Finds the entries that name one of `traces` or `names`. A name must be an entire value, but a trace id also
/// counts as a part of one, as in a link to the evidence.
pub(super) fn find(
    connection: &Connection,
    traces: &HashSet<TraceId>,
    names: &HashSet<String>,
) -> Result<Vec<AuditReference>> {
    let named_in = |text: &str| {
        let mut ids = text.split(|letter: char| !letter.is_ascii_hexdigit()).filter(|word| word.len() == 32);
        let trace = ids.find_map(|word| word.parse().ok().filter(|id| traces.contains(id)));
        trace.map(|id: TraceId| id.to_string()).or_else(|| names.get(text).cloned())
    };
    let mut references = Vec::new();
    let sql = "SELECT seq, kind, key, decision_id, body FROM store.audit_log ORDER BY seq";
    select::for_each(connection, sql, [], |row| {
        let body: String = row.get(4)?;
        let body = serde_json::from_str(&body).unwrap_or(Json::String(body));
        if let Some(refers_to) = first_in(&body, &named_in) {
            let (seq, kind, key, decision_id) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            references.push(AuditReference { seq, kind, key, decision_id, refers_to });
        }
        Ok(())
    })?;
    Ok(references)
}

fn first_in(json: &Json, named_in: &impl Fn(&str) -> Option<String>) -> Option<String> {
    match json {
        Json::String(text) => named_in(text),
        Json::Array(items) => items.iter().find_map(|item| first_in(item, named_in)),
        Json::Object(fields) => fields.values().find_map(|value| first_in(value, named_in)),
        Json::Null | Json::Bool(_) | Json::Number(_) => None,
    }
}
