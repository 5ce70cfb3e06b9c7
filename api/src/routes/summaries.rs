//! Aggregates and lists across traces.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use spanbook_schema::{
    Listed,
    query::{Arrivals, FindingGroup, Overview, Period, Query, ThreadFilter, ThreadPage},
};

use super::{JsonReply, Parameters, Shared};

pub(super) async fn overview(api: Shared, Parameters(period): Parameters<Period>) -> JsonReply<Overview> {
    Ok(Json(api.query_router.overview(period).await?))
}

pub(super) async fn threads(
    api: Shared,
    Parameters(filter): Parameters<ThreadFilter>,
) -> JsonReply<ThreadPage> {
    Ok(Json(api.query_router.threads(filter).await?))
}

pub(super) async fn findings(api: Shared) -> JsonReply<Listed<FindingGroup>> {
    Ok(Json(api.query_router.findings().await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    after: Option<u64>,
}

pub(super) async fn arrivals(api: Shared, Parameters(since): Parameters<Since>) -> JsonReply<Arrivals> {
    Ok(Json(api.query_router.arrivals(since.after).await?))
}
