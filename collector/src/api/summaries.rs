//! Aggregates and lists across traces.

use axum::{
    Json,
    extract::{Query, rejection::QueryRejection},
};
use schemars::JsonSchema;
use serde::Deserialize;
use spanbook_schema::{
    Error,
    diagnosis::Listed,
    query::{Arrivals, FindingGroup, Overview, Period, ThreadFilter, ThreadPage},
};

use super::{Reply, Shared};

type Parameters<T> = Result<Query<T>, QueryRejection>;

fn read<T>(parameters: Parameters<T>) -> Result<T, Error> {
    parameters.map(|Query(read)| read).map_err(|rejection| Error::bad_request(rejection.body_text()))
}

pub(super) async fn overview(collector: Shared, period: Parameters<Period>) -> Reply<Overview> {
    Ok(Json(collector.query.overview(read(period)?).await?))
}

pub(super) async fn threads(collector: Shared, filter: Parameters<ThreadFilter>) -> Reply<ThreadPage> {
    Ok(Json(collector.query.threads(read(filter)?).await?))
}

pub(super) async fn findings(collector: Shared) -> Reply<Listed<FindingGroup>> {
    Ok(Json(collector.query.findings().await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    after: Option<u64>,
}

pub(super) async fn arrivals(collector: Shared, since: Parameters<Since>) -> Reply<Arrivals> {
    Ok(Json(collector.query.arrivals(read(since)?.after).await?))
}
