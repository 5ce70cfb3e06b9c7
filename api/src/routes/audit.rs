//! Writing to the decision audit, and reading its reports.

use axum::{Extension, Json, body::Body, extract::Path};
use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use spanbook_audit::{
    ChainCheck, DecisionFilter, DecisionPage, DecisionReport, GateReport, Question, Receipt, RecordedRelease,
    SubmissionKind, Thresholds,
};
use spanbook_schema::Error;

use super::{Parameters, Reply, Shared};
use crate::Caller;

pub(super) async fn append(
    kind: SubmissionKind,
    collector: Shared,
    caller: Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Receipt> {
    let payload = collector.ingest.receive(body, &headers).await?;
    Ok(Json(collector.ingest.accept_audit(kind, payload, caller.writer()).await?))
}

/// The parameters of a report.
#[derive(Default, JsonSchema)]
pub(super) struct Asked {
    /// The revision to be released.
    revision: Option<String>,
    policy_version: Option<String>,
    /// Checks that must have passed, whatever the plan says.
    require: Vec<String>,
}

/// A misspelt parameter is refused: to skip `require` would be to pass without it.
pub(super) async fn report(
    collector: Shared,
    Path(id): Path<String>,
    Parameters(parameters): Parameters<Vec<(String, String)>>,
) -> Reply<DecisionReport> {
    let mut asked = Asked::default();
    for (name, value) in parameters {
        let earlier = match name.as_str() {
            "revision" => asked.revision.replace(value),
            "policy_version" => asked.policy_version.replace(value),
            "require" => {
                asked.require.push(value);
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
    let Asked { revision, policy_version, require } = asked;
    let question = Question { revision, policy_version, require, ..Question::new(id) };
    Ok(Json(collector.audit.report(question).await?))
}

pub(super) async fn decisions(
    collector: Shared,
    Parameters(filter): Parameters<DecisionFilter>,
) -> Reply<DecisionPage> {
    Ok(Json(collector.audit.decisions(filter).await?))
}

pub(super) async fn gates(
    collector: Shared,
    Parameters(thresholds): Parameters<Thresholds>,
) -> Reply<Vec<GateReport>> {
    Ok(Json(collector.audit.gates(thresholds).await?))
}

pub(super) async fn releases(collector: Shared) -> Reply<Vec<RecordedRelease>> {
    Ok(Json(collector.audit.releases().await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pin {
    /// A head from an earlier check, which the chain must still hold.
    head: Option<String>,
}

pub(super) async fn check(collector: Shared, Parameters(pin): Parameters<Pin>) -> Reply<ChainCheck> {
    Ok(Json(collector.audit.check(pin.head).await?))
}
