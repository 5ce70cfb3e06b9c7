//! Aggregates and lists across traces.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use spanbook_schema::{
    Listed,
    query::{Arrivals, FindingGroup, Overview, Period, ThreadFilter, ThreadPage},
};

use super::{Parameters, Reply, Shared};

pub(super) async fn overview(collector: Shared, Parameters(period): Parameters<Period>) -> Reply<Overview> {
    Ok(Json(collector.query.overview(period).await?))
}

pub(super) async fn threads(
    collector: Shared,
    Parameters(filter): Parameters<ThreadFilter>,
) -> Reply<ThreadPage> {
    Ok(Json(collector.query.threads(filter).await?))
}

pub(super) async fn findings(collector: Shared) -> Reply<Listed<FindingGroup>> {
    Ok(Json(collector.query.findings().await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    after: Option<u64>,
}

pub(super) async fn arrivals(collector: Shared, Parameters(since): Parameters<Since>) -> Reply<Arrivals> {
    Ok(Json(collector.query.arrivals(since.after).await?))
}
