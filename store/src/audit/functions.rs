//! The SQL functions that give the views the same answers as the API.

use std::sync::Arc;

use duckdb::arrow::{
    array::{ArrayRef, AsArray, LargeStringArray, RecordBatch},
    datatypes::UInt64Type,
};
use foldhash::HashMap;
use serde_json::json;
use spanbook_audit::RecordedRelease;

use super::read;
use crate::{
    error::Result,
    pool::{Pool, in_transaction},
    select,
};

/// `(decision_id)`: its row of the view `decisions`, as JSON.
pub(crate) fn decision(pool: &Pool, arguments: &RecordBatch) -> Result<ArrayRef> {
    let ids = arguments.column(0).as_string::<i32>();
    let wanted: Vec<String> = ids.iter().flatten().map(str::to_owned).collect();
    let decisions = pool.with(|connection| {
        in_transaction(connection, "BEGIN TRANSACTION READ ONLY", |snapshot| {
            read::decisions(snapshot, &wanted)
        })
    })?;
    let rows: HashMap<&str, String> =
        decisions.iter().map(|decision| (decision.id(), json!(decision.row()).to_string())).collect();
    Ok(Arc::new(ids.iter().map(|id| rows.get(id?)).collect::<LargeStringArray>()))
}

/// `(seq)`: that row of the view `releases`, as JSON.
pub(crate) fn release(pool: &Pool, arguments: &RecordBatch) -> Result<ArrayRef> {
    let seqs = arguments.column(0).as_primitive::<UInt64Type>();
    let wanted: Vec<u64> = seqs.iter().flatten().collect();
    let entries = pool.with(|connection| read::entries(connection, &select::among("seq", &wanted), []))?;
    let rows: HashMap<u64, String> = entries
        .iter()
        .filter_map(|entry| Some((entry.seq, json!(RecordedRelease::read(entry)?).to_string())))
        .collect();
    Ok(Arc::new(seqs.iter().map(|seq| rows.get(&seq?)).collect::<LargeStringArray>()))
}
