//! Writing to the decision audit, and reading its reports.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Path, Query, rejection::QueryRejection},
    routing::{get, post},
};
use http::HeaderMap;
use serde::Deserialize;
use spanbook_schema::{
    Error,
    audit::{
        ChainCheck, DecisionFilter, DecisionPage, GateReport, Question, Receipt, RecordedRelease, Report,
        Submission, SubmissionKind, Thresholds,
    },
};

use super::{Reply, Shared};
use crate::{Caller, Collector, ingest::Compression};

type Parameters<T> = Result<Query<T>, QueryRejection>;

pub(super) fn router() -> Router<Arc<Collector>> {
    let write =
        |kind| post(move |collector, caller, headers, body| append(kind, collector, caller, headers, body));
    Router::new()
        .route("/api/v1/audit/events", write(SubmissionKind::Events))
        .route("/api/v1/audit/gates", write(SubmissionKind::Gates).get(gates))
        .route("/api/v1/audit/reviews", write(SubmissionKind::Reviews))
        .route("/api/v1/audit/releases", write(SubmissionKind::Releases).get(releases))
        .route("/api/v1/audit/decisions", get(decisions))
        .route("/api/v1/audit/decisions/{*id}", get(report))
        .route("/api/v1/audit/chain", get(check))
}

async fn append(
    kind: SubmissionKind,
    collector: Shared,
    caller: Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Receipt> {
    let payload = collector.ingest.receive(body, Compression::of(&headers)?).await?;
    let text = str::from_utf8(&payload.bytes)
        .map_err(|error| Error::bad_request(format!("the body is not UTF-8: {error}")))?;
    let submission = Submission::parse(Some(kind), text)?;
    Ok(Json(collector.audit.append(submission, caller.writer()).await?))
}

/// A misspelt parameter is refused: to skip `require` would be to pass without it.
async fn report(
    collector: Shared,
    Path(id): Path<String>,
    parameters: Parameters<Vec<(String, String)>>,
) -> Reply<Report> {
    let mut question = Question::new(id);
    for (name, value) in read(parameters)? {
        let earlier = match name.as_str() {
            "revision" => question.revision.replace(value),
            "policy_version" => question.policy_version.replace(value),
            "require" => {
                question.require.push(value);
                None
            }
            _ => {
                let error = Error::bad_request(format!("there is no parameter {name:?}"));
                return Err(error.with_hint("there are revision, require and policy_version").into());
            }
        };
        if earlier.is_some() {
            return Err(Error::bad_request(format!("{name} is given twice")).into());
        }
    }
    Ok(Json(collector.audit.report(question).await?))
}

async fn decisions(collector: Shared, filter: Parameters<DecisionFilter>) -> Reply<DecisionPage> {
    Ok(Json(collector.audit.decisions(read(filter)?).await?))
}

async fn gates(collector: Shared, thresholds: Parameters<Thresholds>) -> Reply<Vec<GateReport>> {
    Ok(Json(collector.audit.gates(read(thresholds)?).await?))
}

async fn releases(collector: Shared) -> Reply<Vec<RecordedRelease>> {
    Ok(Json(collector.audit.releases().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pin {
    head: Option<String>,
}

async fn check(collector: Shared, pin: Parameters<Pin>) -> Reply<ChainCheck> {
    Ok(Json(collector.audit.check(read(pin)?.head).await?))
}

fn read<T>(parameters: Parameters<T>) -> Result<T, Error> {
    parameters.map(|Query(read)| read).map_err(|rejection| Error::bad_request(rejection.body_text()))
}
