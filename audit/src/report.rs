//! The question "may this be released?", and its answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spanbook_schema::{Error, rows::Obstacle};

use super::{CheckResult, Command, Disposition, Event, EventType, RecordedEvent, Verdict};

/// The actor of the verdicts that the rules themselves issue.
pub const RULES_ACTOR: &str = "spanbook.rules";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Question {
    pub decision_id: String,
    /// The revision to release. Without a revision, nothing is releasable.
    pub revision: Option<String>,
    /// Checks that must have passed, whatever the plan says. An item may list several, with commas.
    pub require: Vec<String>,
    /// The same, each with the command that it must have run.
    pub checks: Vec<RequiredCheck>,
    pub policy_version: Option<String>,
}

/// A check that a policy requires, whatever the plan says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequiredCheck {
    pub id: String,
    /// The program and its arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Command>,
}

impl Question {
    pub fn new(decision_id: impl Into<String>) -> Self {
        Self { decision_id: decision_id.into(), ..Self::default() }
    }

    #[must_use]
    pub fn at(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), ..self }
    }

    pub(super) fn revision(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| !revision.trim().is_empty())
    }

    pub fn not_found(&self) -> Error {
        Error::not_found(format!("decision {:?} was not found, so nothing backs a release", self.decision_id))
            .with_hint("check its id, and that its events were written to this store; the view `decisions` lists them")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DecisionReport {
    pub decision_id: String,
    /// True only when `refusals` is empty.
    pub release: bool,
    /// Every reason not to release.
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
    /// The decision's history is complete. That alone does not authorise a release.
    pub history_complete: bool,
    pub incomplete_reasons: Vec<Obstacle>,
    /// The latest verdict.
    pub verdict: Option<Verdict>,
    pub rules: Rules,
    /// The revision that was asked about.
    pub revision: Option<String>,
    /// The plan's revision.
    pub source_revision: Option<String>,
    pub run_id: Option<String>,
    pub attempt_id: Option<String>,
    pub checks: Vec<CheckRow>,
    /// The events, in the order in which the rules read them.
    pub events: Vec<RecordedEvent>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    /// Selected or required checks with no result from an executor.
    pub missing: Vec<String>,
    pub not_passed: Vec<String>,
    /// Checks that were skipped without a reason.
    pub unexplained: Vec<String>,
    /// Checks that passed without an `evidence_ref`.
    pub no_evidence: Vec<String>,
    /// The ids of events that were refused as conflicts since the last verdict.
    pub conflicts: Vec<String>,
    /// The plan, a check's latest run or the verdict is for another revision or policy version.
    pub stale: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub code: Obstacle,
    pub explanation: String,
    /// What to do about it.
    #[serde(default)]
    pub fix: String,
}

/// A check with its latest run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRow {
    pub check_id: String,
    /// Null if the plan does not name the check.
    pub disposition: Option<Disposition>,
    /// The reason that the plan gives.
    pub reason: Option<String>,
    pub required: bool,
    /// The command that the policy or else the plan asks for.
    #[serde(default)]
    pub pinned_command: Option<Command>,
    /// The command of its latest run.
    #[serde(default)]
    pub command: Option<String>,
    pub runs: u64,
    pub result: Option<CheckResult>,
    pub exit_code: Option<i64>,
    pub source_revision: Option<String>,
    pub evidence_ref: Option<String>,
    pub evidence_sha256: Option<String>,
    /// The codes of the refusals that are about this check.
    #[serde(default)]
    pub obstacles: Vec<Obstacle>,
}

impl DecisionReport {
    /// Returns the verdict of the rules themselves, as an event. This report must be the answer to
    /// `question`.
    pub fn rules_verdict(&self, question: &Question, key_suffix: String) -> Event {
        let mut fired: Vec<&str> = (self.refusals.iter())
            .filter(|refusal| !refusal.code.is_about_verdicts())
            .map(|refusal| refusal.code.name())
            .collect();
        fired.dedup();
        let (verdict, summary) = match fired.as_slice() {
            [] => (Verdict::Support, "no rule fired".to_owned()),
            _ => (Verdict::Escalate, format!("rules fired: {}", fired.join(", "))),
        };
        let mut detail = json!({ "verdict": verdict, "summary": summary, "required": question.require });
        if !question.checks.is_empty() {
            detail[super::detail::POLICY_CHECKS] = json!(question.checks);
        }
        Event {
            source_revision: question.revision.clone(),
            policy_version: question.policy_version.clone(),
            seq: self.next_sender_seq(),
            key_suffix: Some(key_suffix),
            ..Event::new(&self.decision_id, EventType::VerdictIssued, RULES_ACTOR, detail)
        }
    }

    /// The `seq` that one more event needs, if the events are ordered by theirs. Without it, they would
    /// all fall back to the order of arrival.
    pub fn next_sender_seq(&self) -> Option<u64> {
        let numbers: Option<Vec<u64>> = self.events.iter().map(|event| event.sender_seq).collect();
        Some(numbers?.into_iter().max()?.saturating_add(1))
    }
}
