//! What users see of alerts.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{named_enum, time::Timestamp};

named_enum! {
    AlertState {
        Firing = "firing",
        Resolved = "resolved",
    }
}

/// An alert that has begun and not ended. The view `alerts` also has its row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FiringAlert {
    /// The name of its rule.
    pub name: String,
    pub key: Option<String>,
    pub started_at: Timestamp,
    /// The page that shows its cause.
    pub url: String,
}

/// One time that an alert began, with what became of its two messages.
#[derive(Debug, Clone, Deserialize)]
pub struct AlertRecord {
    pub name: String,
    pub key: Option<String>,
    /// JSON. It is `None` once something in it has been forgotten.
    pub row: Option<String>,
    /// The page that shows its cause.
    pub path: String,
    pub started_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    pub firing_delivered_at: Option<Timestamp>,
    pub resolved_delivered_at: Option<Timestamp>,
    pub last_error: Option<String>,
}

/// How an `[[alert]]` of the running server fares.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleStatus {
    pub name: String,
    /// The web UI shows these two.
    #[serde(skip)]
    pub every: Duration,
    #[serde(skip)]
    pub condition: RuleCondition,
    /// When its query last gave an answer.
    pub last_success: Option<Timestamp>,
    /// Why its query fails. Meanwhile none of its alerts begins or ends.
    pub error: Option<String>,
    /// Why its messages wait.
    pub webhook_error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RuleCondition {
    /// The value of `on`, for a built-in rule.
    pub built_in: Option<&'static str>,
    pub sql: String,
}

impl RuleStatus {
    /// What is wrong, as sentences for an operator.
    pub fn faults(&self) -> impl Iterator<Item = String> {
        let Self { name, error, webhook_error, .. } = self;
        let of_rule = error
            .iter()
            .map(move |error| format!("the alert rule {name} fails, so it notices nothing: {error}"));
        of_rule.chain(
            webhook_error.iter().map(move |error| format!("messages of the alert rule {name} wait: {error}")),
        )
    }
}
