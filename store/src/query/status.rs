//! What the store holds, and how far analysis and forwarding have come.

use serde::de::DeserializeOwned;
use spanbook_analysis as analysis;
use spanbook_otlp::Signal;
use spanbook_schema::query::{AnalysisStatus, Status, manual::Dialect};

use crate::{
    Core,
    damage::torn_tail,
    error::{Result, StoreError},
    migrations::FORMAT_VERSION,
    raw, scan, select,
};

pub(super) fn read(core: &Core) -> Result<Status> {
    let progress = core.derived.progress();
    let of_signal = |signal: Signal| {
        let table = raw::table(signal).0;
        format!(
            "SELECT '{signal}' AS signal, count(*) AS stored, max(received_at) AS last_received FROM {table}"
        )
    };
    let database = &core.database;
    if let Err(error) = scan::cover_the_start(database) {
        tracing::warn!("the scan for damage failed: {error}");
    }
    Ok(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        format_version: FORMAT_VERSION,
        sql_dialect: Dialect::DuckDb.to_string(),
        size_bytes: database.size_bytes(),
        signals: unless_damaged(core, &Signal::ALL.map(of_signal).join(" UNION ALL "))?,
        analysis: AnalysisStatus {
            version: analysis::VERSION,
            pending: core.tail.last_seq().saturating_sub(progress.analysed_through),
            lag_ms: None,
            rebuild_pending: progress.rebuild_pending,
            analyses: progress.analyses,
            last_error: progress.last_error,
        },
        upstreams: unless_damaged(core, "FROM deliveries ORDER BY name")?,
        server: None,
        damage: database.damage.found().map(|block| block.to_string()),
        torn_commits: torn_tail::files_in(database.folder())
            .iter()
            .map(|path| torn_tail::describe(path))
            .collect(),
    })
}

/// No rows where damage hides them, so that the status can still name the damage.
fn unless_damaged<T: DeserializeOwned>(core: &Core, sql: &str) -> Result<Vec<T>> {
    match core.database.read(|connection| select::rows(connection, sql, [])) {
        Err(StoreError::Damaged(_)) if core.database.damage.found().is_some() => Ok(Vec::new()),
        rows => rows,
    }
}
