//! What the store holds, and how far analysis and forwarding have come.

use spanbook_schema::{
    analysis,
    otlp::Signal,
    query::{AnalysisStatus, Status, manual::Dialect},
};

use crate::{Core, error::Result, migrations::FORMAT_VERSION, raw, select};

pub(super) fn read(core: &Core) -> Result<Status> {
    let progress = core.derived.progress();
    let of_signal = |signal: Signal| {
        let table = raw::table(signal).0;
        format!(
            "SELECT '{signal}' AS signal, count(*) AS stored, max(received_at) AS last_received FROM {table}"
        )
    };
    core.database.read(|connection| {
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            format_version: FORMAT_VERSION,
            sql_dialect: Dialect::DuckDb.to_string(),
            size_bytes: core.database.size_bytes(),
            signals: select::rows(connection, &Signal::ALL.map(of_signal).join(" UNION ALL "), [])?,
            analysis: AnalysisStatus {
                version: analysis::VERSION,
                pending: core.tail.last_seq().saturating_sub(progress.analysed_through),
                lag_ms: None,
                rebuild_pending: progress.rebuild_pending,
                analyses: progress.analyses,
                last_error: progress.last_error,
            },
            upstreams: select::rows(connection, "FROM deliveries ORDER BY name", [])?,
            server: None,
        })
    })
}
