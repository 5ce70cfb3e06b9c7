//! The role of a running server among several that share one ClickHouse.

use std::sync::Arc;

use spanbook_api::Role;
use spanbook_clickhouse::{Reader, ReaderOptions};
use spanbook_exporters::Protocol;
use spanbook_schema::Error;

use crate::{config::Config, data_folder::ServerNote};

/// The role of a running server, and on a reading node the reader, whose analysis the caller must run.
pub(crate) fn role(
    config: &Config,
    store_id: &str,
    note: &ServerNote,
) -> Result<(Role, Option<Arc<Reader>>), Error> {
    let Some(upstream) = config.query.upstream(&config.upstreams) else {
        let warehouse = config.upstreams.iter().find(|upstream| upstream.protocol() == Protocol::ClickHouse);
        let directory = warehouse.map(spanbook_clickhouse::directory).transpose()?;
        return Ok((directory.map_or(Role::Alone, |directory| Role::Collector(Some(directory))), None));
    };
    let audit_node = config.query.other_audit_node();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let options = ReaderOptions {
        store_id: store_id.to_owned(),
        url: config.query.url.clone().unwrap_or_else(|| url_for_others(note)),
        keeps_audit_log: audit_node.is_none(),
        analysis_threads: config.query.analysis_threads.unwrap_or(cores),
        settings: config.settings.clone(),
        stalled_after: config.runs.stalled_after,
        query_time: config.limits.query_time,
        query_memory_bytes: config.limits.query_memory.0,
    };
    let reader = Reader::new(&upstream, options)?;
    let warehouse = Some((Arc::clone(&reader) as _, upstream.name()));
    Ok((Role::ReadingNode { warehouse, audit_node }, Some(reader)))
}

/// The address of this server for other machines, as far as it can tell.
pub(crate) fn url_for_others(note: &ServerNote) -> String {
    let scheme = if note.tls { "https" } else { "http" };
    match std::fs::read_to_string("/etc/hostname") {
        Ok(host) if note.http.ip().is_unspecified() => {
            format!("{scheme}://{}:{}", host.trim(), note.http.port())
        }
        _ => format!("{scheme}://{}", note.http),
    }
}
