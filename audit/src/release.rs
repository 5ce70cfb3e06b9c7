//! Records releases. A release is never refused: one that no decision backs is recorded as unaudited.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::redact::Redactor;
use spanbook_schema::{Error, time::Timestamp};

use super::{
    AuditEntry, Decision, Question, detail,
    fields::{self, check_name, invalid},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub revision: String,
    pub actor: String,
    #[serde(default, deserialize_with = "fields::optional_id")]
    pub decision_id: Option<String>,
    #[serde(default)]
    pub reason: Option<String>,
    /// Tells a second release of the same revision from a retry.
    #[serde(default, deserialize_with = "fields::moment")]
    pub occurred_at: Option<Timestamp>,
}

impl Release {
    pub(super) fn prepare(&mut self, redactor: &Redactor) -> Result<(), Error> {
        check_name("revision", self.revision.as_str())?;
        check_name("actor", self.actor.as_str())?;
        check_name("decision_id", self.decision_id.as_deref())?;
        prepare_reason(&mut self.reason, redactor)
    }
}

pub(super) fn prepare_reason(reason: &mut Option<String>, redactor: &Redactor) -> Result<(), Error> {
    if reason.as_ref().is_some_and(|reason| reason.len() > detail::MAX_BYTES) {
        return Err(invalid("reason is over 64 kB").with_hint("keep the text elsewhere, and refer to it"));
    }
    *reason = reason.as_deref().map(|reason| redactor.redact_text(reason).into_owned());
    Ok(())
}

/// A row of the view `releases`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedRelease {
    pub revision: String,
    pub actor: String,
    pub decision_id: Option<String>,
    pub reason: Option<String>,
    pub occurred_at: Option<Timestamp>,
    pub recorded_at: Timestamp,
    /// The decision was releasable for this revision when the release was recorded.
    pub audited: bool,
    /// Why the release is unaudited: `no_decision`, `unknown_decision`, or the codes of the decision's
    /// refusals.
    pub unaudited_reasons: Vec<String>,
}

impl RecordedRelease {
    /// An entry that was edited cannot vouch for a release.
    pub fn read(entry: &AuditEntry) -> Option<Self> {
        let mut release: Self = entry.read()?;
        if !entry.matches_its_hash() {
            release.audited = false;
            release.unaudited_reasons = vec![super::Obstacle::ChainBroken.name().to_owned()];
        }
        Some(release)
    }

    pub(super) fn judge(release: Release, decision: Option<&Decision>, now: Timestamp) -> Self {
        let Release { revision, actor, decision_id, reason, occurred_at } = release;
        let mut unaudited_reasons: Vec<String> = match (decision, &decision_id) {
            (Some(decision), _) => {
                let refusals = decision.report(&Question::new(decision.id()).at(&revision)).refusals;
                refusals.iter().map(|refusal| refusal.code.name().to_owned()).collect()
            }
            (None, Some(_)) => vec!["unknown_decision".to_owned()],
            (None, None) => vec!["no_decision".to_owned()],
        };
        unaudited_reasons.dedup();
        let audited = unaudited_reasons.is_empty();
        Self {
            revision,
            actor,
            decision_id,
            reason,
            occurred_at,
            recorded_at: now,
            audited,
            unaudited_reasons,
        }
    }

    pub(super) fn is_repeated_by(&self, later: &Self) -> bool {
        *self == Self { recorded_at: self.recorded_at, ..later.clone() }
    }
}
