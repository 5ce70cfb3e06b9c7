//! Reports on each fixed gate: how often it agreed with the audit, and whether it may be retired.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AuditEntry, Condition, DecisionRow, EntryKind, GateOutcome, Quadrants, Review, RoundReport, Thresholds,
    gates::Comparison, retirement,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub run_id: Option<String>,
    pub attempt_id: String,
    /// True for a possible miss of the audit, false for a possible false block.
    pub gate_blocked: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateReport {
    pub gate_name: String,
    #[serde(flatten)]
    pub quadrants: Quadrants,
    pub block_rate: f64,
    pub absent_rate: f64,
    /// Disagreements without a review.
    pub awaiting_review: Vec<Attempt>,
    /// The gate may go from blocking to advisory. This is advice; nothing is switched.
    pub may_retire: bool,
    /// The three conditions of the latest round, followed by the condition on rounds in a row.
    pub conditions: Vec<Condition>,
    /// The audited attempts that a round needs.
    pub min_sample: u64,
    /// The rounds, oldest first.
    pub rounds: Vec<RoundReport>,
}

/// `entries` are the log's gate outcomes and reviews, in its order.
pub fn gate_reports(
    entries: &[AuditEntry],
    decisions: &[DecisionRow],
    thresholds: Thresholds,
    is_chain_intact: bool,
) -> Vec<GateReport> {
    let of_kind = |kind| entries.iter().filter(move |entry| entry.is(kind));
    let reviews: HashMap<&str, Review> =
        of_kind(EntryKind::Review).filter_map(|entry| Some((entry.key.as_str(), entry.read()?))).collect();
    let audits = audit_outcomes(decisions);
    let mut gates: BTreeMap<String, Vec<Comparison>> = BTreeMap::new();
    for entry in of_kind(EntryKind::Gate) {
        let Some(outcome) = entry.read::<GateOutcome>() else { continue };
        let audit_passed = audits.get(&(outcome.run_id.as_deref(), outcome.attempt_id.as_str())).copied();
        let review = reviews.get(entry.key.as_str()).cloned();
        gates.entry(outcome.gate_name.clone()).or_default().push(Comparison {
            outcome,
            audit_passed,
            review,
        });
    }
    gates
        .into_iter()
        .map(|(name, comparisons)| report(name, &comparisons, thresholds, is_chain_intact))
        .collect()
}

/// Whether each attempt passed, by the last verdict of any of its decisions. Absent audits are left out.
fn audit_outcomes(decisions: &[DecisionRow]) -> HashMap<(Option<&str>, &str), bool> {
    let mut judged: Vec<&DecisionRow> =
        decisions.iter().filter(|row| row.last_verdict_seq.is_some()).collect();
    judged.sort_by_key(|row| row.last_verdict_seq);
    let mut outcomes = HashMap::new();
    for row in judged {
        let Some(attempt_id) = row.attempt_id.as_deref() else { continue };
        let attempt = (row.run_id.as_deref(), attempt_id);
        if row.passed.is_some() || outcomes.contains_key(&attempt) {
            outcomes.insert(attempt, row.passed == Some(true));
        }
    }
    outcomes
}

fn report(
    gate_name: String,
    all: &[Comparison],
    thresholds: Thresholds,
    is_chain_intact: bool,
) -> GateReport {
    let quadrants = Quadrants::of(all);
    let blocks = all.iter().filter(|comparison| comparison.outcome.blocked).count() as u64;
    let min_sample = thresholds.min_sample_for(blocks, quadrants.attempts);
    let rounds = retirement::rounds(all, min_sample);
    let conditions = retirement::conditions(&rounds, thresholds, is_chain_intact);
    let unreviewed =
        all.iter().filter(|comparison| comparison.is_disagreement() && comparison.review.is_none());
    GateReport {
        gate_name,
        quadrants,
        block_rate: blocks as f64 / quadrants.attempts as f64,
        absent_rate: quadrants.audit_absent as f64 / quadrants.attempts as f64,
        awaiting_review: unreviewed
            .map(|Comparison { outcome, .. }| Attempt {
                run_id: outcome.run_id.clone(),
                attempt_id: outcome.attempt_id.clone(),
                gate_blocked: outcome.blocked,
            })
            .collect(),
        may_retire: conditions.iter().all(|condition| condition.holds),
        conditions,
        min_sample,
        rounds,
    }
}
