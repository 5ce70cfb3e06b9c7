//! What ClickHouse holds, and how far the analysis lags.

use spanbook_analysis as analysis;
use spanbook_otlp::Signal;
use spanbook_schema::{
    query::{AnalysisStatus, SignalStatus, Status, manual::Dialect},
    time,
};

use crate::{
    Reader, Result,
    inbox::{self, Reason},
    layout::FORMAT_VERSION,
    raw,
};

pub(super) async fn read(reader: &Reader) -> Result<Status> {
    let connection = &reader.connection;
    connection.prepare().await?;
    let waiting = inbox::backlog(connection, Reason::Change, u64::MAX).await?;
    let rebuilding = inbox::backlog(connection, Reason::Rebuild, u64::MAX).await?.records;
    let mut signals = Vec::new();
    for signal in Signal::ALL {
        let sql = format!("SELECT count(), max(arrival) FROM {} FINAL", raw::table(signal));
        let (stored, last_arrival) = connection.value(&sql).await?;
        signals.push(SignalStatus { signal, stored, last_received: time::from_nanos(last_arrival) });
    }
    let size = format!("SELECT sum(bytes_on_disk) FROM {} AND active", connection.parts());
    let progress = reader.progress.borrow().clone();
    Ok(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        format_version: FORMAT_VERSION,
        sql_dialect: Dialect::ClickHouse.to_string(),
        size_bytes: connection.value(&size).await?,
        signals,
        analysis: AnalysisStatus {
            version: analysis::VERSION,
            pending: waiting.records,
            lag_ms: Some(waiting.oldest_age_ms),
            slices: Some(progress.slices.0.count_ones()),
            rebuild_pending: Some(rebuilding).filter(|records| *records > 0),
            analyses: progress.analyses,
            last_error: progress.last_error.or(progress.warning),
        },
        upstreams: Vec::new(),
        firing_alerts: Default::default(),
        audit_node: None,
        server: None,
        damage: None,
        torn_commits: Vec::new(),
    })
}
