//! What the store holds, and how far analysis and forwarding have come.

use chrono::DateTime;
use duckdb::Connection;
use serde::Deserialize;
use spanbook_analysis as analysis;
use spanbook_otlp::{Seq, Signal};
use spanbook_schema::query::{AnalysisStatus, Delivery, SignalStatus, Status, manual::Dialect};

use crate::{
    Core,
    damage::torn_tail,
    error::{Result, StoreError},
    journal::Heading,
    migrations::FORMAT_VERSION,
    raw, scan, select,
};

pub(super) fn read(core: &Core) -> Result<Status> {
    let progress = core.derived.progress();
    let database = &core.database;
    if let Err(error) = scan::cover_the_start(database) {
        tracing::warn!("the scan for damage failed: {error}");
    }
    // This comes before the snapshot of the tables, so that no record is missed while it moves into them.
    let unloaded = core.pipeline.unloaded();
    Ok(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        format_version: FORMAT_VERSION,
        sql_dialect: Dialect::DuckDb.to_string(),
        size_bytes: core.size_bytes(),
        signals: unless_damaged(core, |connection| signals(connection, &unloaded))?,
        analysis: AnalysisStatus {
            version: analysis::VERSION,
            pending: core.pipeline.last_seq().saturating_sub(progress.analysed_through),
            lag_ms: None,
            slices: None,
            rebuild_pending: progress.rebuild_pending,
            analyses: progress.analyses,
            last_error: progress.error().map(str::to_owned),
        },
        upstreams: unless_damaged(core, |connection| deliveries(connection, &unloaded))?,
        firing_alerts: unless_damaged(core, crate::alerts::firing)?.into(),
        audit_node: None,
        server: None,
        damage: database.damage.found().map(|block| block.to_string()),
        torn_commits: torn_tail::files_in(database.folder())
            .iter()
            .map(|path| torn_tail::describe(path))
            .collect(),
    })
}

/// Counts the records in the tables and in the journal. Asking for the status makes the loader do nothing.
fn signals(connection: &Connection, unloaded: &[Heading]) -> Result<Vec<SignalStatus>> {
    let of_signal = |signal: Signal| {
        let table = raw::table(signal).0;
        format!(
            "SELECT '{signal}' AS signal, count(*) AS stored, max(received_at) AS last_received FROM {table}"
        )
    };
    let mut signals: Vec<SignalStatus> =
        select::rows(connection, &Signal::ALL.map(of_signal).join(" UNION ALL "), [])?;
    let loaded_through = if unloaded.is_empty() { 0 } else { raw::last_seq(connection)? };
    for status in &mut signals {
        for heading in unloaded.iter().filter(|heading| heading.signal == status.signal) {
            status.stored += heading.count_past(loaded_through);
            status.last_received =
                status.last_received.max(DateTime::from_timestamp_micros(heading.received_at_micros));
        }
    }
    Ok(signals)
}

fn deliveries(connection: &Connection, unloaded: &[Heading]) -> Result<Vec<Delivery>> {
    #[derive(Deserialize)]
    struct Lane {
        upstream: String,
        signal: Signal,
        cursor: Seq,
    }
    let mut deliveries: Vec<Delivery> = select::rows(connection, "FROM deliveries ORDER BY name", [])?;
    if unloaded.is_empty() || deliveries.is_empty() {
        return Ok(deliveries);
    }
    let loaded_through = raw::last_seq(connection)?;
    let lanes: Vec<Lane> = select::rows(connection, "SELECT upstream, signal, cursor FROM store.lanes", [])?;
    for delivery in &mut deliveries {
        for lane in lanes.iter().filter(|lane| lane.upstream == delivery.name) {
            let of_signal = unloaded.iter().filter(|heading| heading.signal == lane.signal);
            delivery.pending +=
                of_signal.map(|heading| heading.count_past(lane.cursor.max(loaded_through))).sum::<u64>();
        }
    }
    Ok(deliveries)
}

/// No rows where damage hides them, so that the status can still name the damage.
fn unless_damaged<T>(core: &Core, rows: impl FnOnce(&Connection) -> Result<Vec<T>>) -> Result<Vec<T>> {
    match core.database.read(rows) {
        Err(StoreError::Damaged(_)) if core.database.damage.found().is_some() => Ok(Vec::new()),
        rows => rows,
    }
}
