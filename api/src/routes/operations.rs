//! Running a collector: its state, its upstreams, and records in and out in bulk.

use axum::{Extension, Json, body::Body, extract::Path};
use http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_exporters::probe::{self, UpstreamDiagnosis};
use spanbook_schema::{
    Error,
    access::{Access, Action},
    query::{Export, ExportPage, Query, Status},
};

use super::{JsonBody, Receipt, Reply, Shared};
use crate::{Caller, otlp};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecordCount {
    pub records: u64,
}

/// Like OTLP/HTTP, but the reply says how many records were new, and none becomes an audit event.
pub(super) async fn import(
    collector: Shared,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Receipt> {
    Ok(Json(otlp::http::accept(&collector, name.parse()?, &headers, body, None).await?))
}

pub(super) async fn export(collector: Shared, JsonBody(request): JsonBody<Export>) -> Reply<ExportPage> {
    Ok(Json(collector.query.export(request).await?))
}

pub(super) async fn probe_upstream(collector: Shared, Path(name): Path<String>) -> Reply<UpstreamDiagnosis> {
    let found = collector.upstreams.get().and_then(|(upstreams, supply)| {
        Some((upstreams.iter().find(|upstream| upstream.name() == name)?, *supply))
    });
    let (upstream, supply) = found.ok_or_else(|| {
        Error::not_found(format!("this server forwards to no upstream named {name:?}"))
            .with_hint("the `deliveries` view lists them")
    })?;
    Ok(Json(probe::diagnose(upstream, supply).await))
}

pub(super) async fn replay_upstream(collector: Shared, Path(name): Path<String>) -> Reply<RecordCount> {
    Ok(Json(RecordCount { records: collector.store.replay_upstream(name).await? }))
}

pub(super) async fn drop_upstream(
    collector: Shared,
    caller: Extension<Caller>,
    Path(name): Path<String>,
) -> Reply<RecordCount> {
    let what = format!("drop the backlog of the upstream {name}");
    let records =
        collector.logged(&caller, Action::Delete, &what, collector.store.drop_upstream(name)).await?;
    Ok(Json(RecordCount { records }))
}

pub(super) async fn log_mcp_call(
    collector: Shared,
    caller: Extension<Caller>,
    JsonBody(call): JsonBody<Access>,
) -> Json<()> {
    collector.log_access(&caller, Action::Mcp, call);
    Json(())
}

pub(super) async fn status(collector: Shared) -> Reply<Status> {
    Ok(Json(collector.status().await?))
}

pub(super) async fn scan_store(collector: Shared) -> Reply<Status> {
    collector.store.scan_for_damage().await?;
    status(collector).await
}
