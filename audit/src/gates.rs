//! The outcomes of fixed gates, reviews of them, and how each compares with the audit's result.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spanbook_otlp::redact::Redactor;
use spanbook_schema::Error;

use super::{
    fields::{self, check_name},
    release::prepare_reason,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GateOutcome {
    pub gate_name: String,
    #[serde(deserialize_with = "fields::id")]
    pub attempt_id: String,
    #[serde(default, deserialize_with = "fields::optional_id")]
    pub run_id: Option<String>,
    pub blocked: bool,
    #[serde(default)]
    pub round: Option<Round>,
}

/// A period over which a gate is judged, such as a week.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a round is a whole number or a name")]
pub enum Round {
    Number(i64),
    Name(String),
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl GateOutcome {
    pub(super) fn key(&self) -> String {
        attempt_key(&self.gate_name, self.run_id.as_deref(), &self.attempt_id)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        check_name("round", self.round.as_ref().map(Round::to_string).as_deref())?;
        check_names(&self.gate_name, self.run_id.as_deref(), &self.attempt_id)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Review {
    pub gate_name: String,
    #[serde(deserialize_with = "fields::id")]
    pub attempt_id: String,
    #[serde(default, deserialize_with = "fields::optional_id")]
    pub run_id: Option<String>,
    /// The attempt really had something wrong with it.
    pub real_problem: bool,
    pub cause: Cause,
    #[serde(default)]
    pub actor: Option<String>,
    #[serde(default)]
    pub reason: Option<String>,
}

/// Why gate and audit disagreed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Policy,
    Coverage,
    Environment,
    Unknown,
}

impl Review {
    pub(super) fn key(&self) -> String {
        attempt_key(&self.gate_name, self.run_id.as_deref(), &self.attempt_id)
    }

    pub(super) fn prepare(&mut self, redactor: &Redactor) -> Result<(), Error> {
        check_names(&self.gate_name, self.run_id.as_deref(), &self.attempt_id)?;
        check_name("actor", self.actor.as_deref())?;
        prepare_reason(&mut self.reason, redactor)
    }
}

/// Returns the key that joins a review to its outcome.
fn attempt_key(gate_name: &str, run_id: Option<&str>, attempt_id: &str) -> String {
    json!([gate_name, run_id, attempt_id]).to_string()
}

fn check_names(gate_name: &str, run_id: Option<&str>, attempt_id: &str) -> Result<(), Error> {
    check_name("gate_name", gate_name)?;
    check_name("run_id", run_id)?;
    check_name("attempt_id", attempt_id)
}

/// The columns of the view `gate_disagreements`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quadrants {
    pub attempts: u64,
    pub both_passed: u64,
    pub both_blocked: u64,
    /// The gate blocked and the audit passed.
    pub audit_missed: u64,
    /// The gate passed and the audit blocked.
    pub audit_false_block: u64,
    /// The attempt had no complete history at any verdict.
    pub audit_absent: u64,
}

impl Quadrants {
    pub(super) fn of<'a>(comparisons: impl IntoIterator<Item = &'a Comparison>) -> Self {
        let mut counts = Self::default();
        for comparison in comparisons {
            counts.attempts += 1;
            match (comparison.outcome.blocked, comparison.audit_passed) {
                (_, None) => counts.audit_absent += 1,
                (false, Some(true)) => counts.both_passed += 1,
                (true, Some(false)) => counts.both_blocked += 1,
                (true, Some(true)) => counts.audit_missed += 1,
                (false, Some(false)) => counts.audit_false_block += 1,
            }
        }
        counts
    }
}

/// What one gate, the audit and a reviewer each made of one attempt.
#[derive(Debug)]
pub(super) struct Comparison {
    pub(super) outcome: GateOutcome,
    pub(super) audit_passed: Option<bool>,
    pub(super) review: Option<Review>,
}

impl Comparison {
    pub(super) fn is_disagreement(&self) -> bool {
        self.audit_passed == Some(self.outcome.blocked)
    }

    pub(super) fn lacks_a_cause(&self) -> bool {
        self.is_disagreement() && self.review.as_ref().is_none_or(|review| review.cause == Cause::Unknown)
    }

    pub(super) fn real_problem(&self) -> Option<bool> {
        self.review.as_ref().map(|review| review.real_problem)
    }
}
