//! [`AuditLog`] over the HTTP API.

use serde::Serialize;
use serde_json::{Value as Json, json};
use spanbook_schema::{
    Reply,
    audit::{
        AuditLog, ChainCheck, DecisionFilter, DecisionPage, GateReport, Question, Receipt, RecordedRelease,
        Report, Submission, Thresholds, Writer,
    },
};

use super::{Client, path_segment};

impl AuditLog for Client {
    fn append(&self, submission: Submission, _: Writer) -> Reply<'_, Receipt> {
        self.post(format!("/api/v1/audit/{}", submission.kind().name()), submission)
    }

    fn report(&self, question: Question) -> Reply<'_, Report> {
        let Question { decision_id, revision, require, policy_version } = &question;
        // No decision has such an id, and as a path it would name another route.
        if matches!(decision_id.as_str(), "" | "." | "..") {
            return Box::pin(async move { Err(question.not_found()) });
        }
        let parameters =
            json!({ "revision": revision, "require": require, "policy_version": policy_version });
        self.get(path(&format!("decisions/{}", path_segment(decision_id)), &parameters))
    }

    fn decisions(&self, filter: DecisionFilter) -> Reply<'_, DecisionPage> {
        self.get(path("decisions", &filter))
    }

    fn gates(&self, thresholds: Thresholds) -> Reply<'_, Vec<GateReport>> {
        self.get(path("gates", &thresholds))
    }

    fn releases(&self) -> Reply<'_, Vec<RecordedRelease>> {
        self.get("/api/v1/audit/releases".to_owned())
    }

    fn check(&self, pinned_head: Option<String>) -> Reply<'_, ChainCheck> {
        self.get(path("chain", &json!({ "head": pinned_head })))
    }
}

/// Each field that is set becomes a parameter, and a list one for each of its items.
fn path(route: &str, fields: &impl Serialize) -> String {
    let mut parameters = Vec::new();
    for (name, value) in json!(fields).as_object().into_iter().flatten() {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            match item {
                Json::Null => {}
                Json::String(text) => parameters.push(format!("{name}={}", path_segment(text))),
                number => parameters.push(format!("{name}={number}")),
            }
        }
    }
    format!("/api/v1/audit/{route}?{}", parameters.join("&"))
}
