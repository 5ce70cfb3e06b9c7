//! Decides whether the audit can replace a fixed gate. A disagreement that nobody reviewed counts against the
//! audit.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::named_enum;

use super::{Quadrants, Round, gates::Comparison};

/// Only an attempt that the gate blocks can show a miss by the audit. If there is no miss in three rounds of
/// ten blocks, the audit misses under a tenth of such attempts, at 95% confidence.
const BLOCKS_PER_ROUND: u64 = 10;
const DEFAULT_ROUNDS: u64 = 3;
const SMALLEST_DEFAULT_SAMPLE: u64 = 20;
/// The default sample reaches this size at a block rate of 1%. The cap lets a gate that never blocks be
/// retired too.
const LARGEST_DEFAULT_SAMPLE: u64 = 1000;

/// The `[audit]` section of the configuration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// The audited attempts that a round needs. By default enough to expect ten blocks, from 20 to 1000.
    pub min_sample: Option<NonZeroU64>,
    /// The rounds in a row in which all conditions must hold. By default 3.
    pub rounds: Option<NonZeroU64>,
}

impl Thresholds {
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self { min_sample: self.min_sample.or(fallback.min_sample), rounds: self.rounds.or(fallback.rounds) }
    }

    pub(super) fn min_sample_for(self, blocks: u64, attempts: u64) -> u64 {
        match (self.min_sample, blocks) {
            (Some(configured), _) => configured.get(),
            (None, 0) => LARGEST_DEFAULT_SAMPLE,
            (None, _) => (BLOCKS_PER_ROUND * attempts)
                .div_ceil(blocks)
                .clamp(SMALLEST_DEFAULT_SAMPLE, LARGEST_DEFAULT_SAMPLE),
        }
    }
}

named_enum! {
    ConditionKind {
        NoRealMiss = "no_real_miss",
        FalseBlockRate = "false_block_rate",
        DisagreementsAttributed = "disagreements_attributed",
        RoundsInARow = "rounds_in_a_row",
        /// Listed only when it fails.
        ChainIntact = "chain_intact",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    pub condition: ConditionKind,
    pub holds: bool,
    pub explanation: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RoundReport {
    /// Null for the round that is made up of all outcomes that name no round.
    pub round: Option<Round>,
    #[serde(flatten)]
    pub quadrants: Quadrants,
    pub holds: bool,
    pub conditions: Vec<Condition>,
}

/// Judges each round, and returns them oldest first. Numbered rounds are ordered by their numbers, and named
/// rounds by their first outcome. Outcomes without a round are placed by the latest of them, so that a fresh
/// miss cannot hide in the past.
pub(super) fn rounds(comparisons: &[Comparison], min_sample: u64) -> Vec<RoundReport> {
    let mut groups: Vec<(&Option<Round>, Vec<&Comparison>)> = Vec::new();
    for comparison in comparisons {
        let round = &comparison.outcome.round;
        match groups.iter().rposition(|(known, _)| *known == round) {
            Some(place) => {
                groups[place].1.push(comparison);
                if round.is_none() {
                    groups[place..].rotate_left(1);
                }
            }
            None => groups.push((round, vec![comparison])),
        }
    }
    let mut rounds: Vec<RoundReport> =
        groups.into_iter().map(|(round, members)| judge(round.clone(), &members, min_sample)).collect();
    let is_numbered = |report: &RoundReport| matches!(report.round, Some(Round::Number(_)));
    let mut numbered: Vec<RoundReport> =
        rounds.iter().filter(|report| is_numbered(report)).cloned().collect();
    numbered.sort_by(|one, other| one.round.cmp(&other.round));
    for (place, report) in rounds.iter_mut().filter(|report| is_numbered(report)).zip(numbered) {
        *place = report;
    }
    rounds
}

fn judge(round: Option<Round>, members: &[&Comparison], min_sample: u64) -> RoundReport {
    let count = |test: fn(&Comparison) -> bool| {
        members.iter().filter(|one| one.audit_passed.is_some() && test(one)).count() as u64
    };
    let sample = count(|_| true);
    let real_misses =
        count(|one| one.is_disagreement() && one.outcome.blocked && one.real_problem() == Some(true));
    let unreviewed = count(|one| one.is_disagreement() && one.outcome.blocked && one.review.is_none());
    let gate_false_blocks = count(|one| one.outcome.blocked && one.real_problem() == Some(false));
    // Without a review, a block is taken as right only if the gate blocked too.
    let audit_false_blocks =
        count(|one| one.audit_passed == Some(false) && !one.real_problem().unwrap_or(one.outcome.blocked));
    let (disagreements, unattributed) =
        (count(Comparison::is_disagreement), count(Comparison::lacks_a_cause));
    let conditions = vec![
        Condition {
            condition: ConditionKind::NoRealMiss,
            holds: real_misses == 0 && unreviewed == 0 && sample >= min_sample,
            explanation: format!(
                "real misses: {real_misses}; candidates not reviewed: {unreviewed}; \
                 sample: {sample} audited attempts, of {min_sample} needed"
            ),
        },
        Condition {
            condition: ConditionKind::FalseBlockRate,
            holds: audit_false_blocks <= gate_false_blocks,
            explanation: format!(
                "false blocks in {sample} attempts: {audit_false_blocks} by the audit, {gate_false_blocks} by the gate"
            ),
        },
        Condition {
            condition: ConditionKind::DisagreementsAttributed,
            holds: unattributed == 0,
            explanation: format!("disagreements without a known cause: {unattributed} of {disagreements}"),
        },
    ];
    let holds = conditions.iter().all(|condition| condition.holds);
    RoundReport { round, quadrants: Quadrants::of(members.iter().copied()), holds, conditions }
}

pub(super) fn conditions(
    rounds: &[RoundReport],
    thresholds: Thresholds,
    is_chain_intact: bool,
) -> Vec<Condition> {
    let needed = thresholds.rounds.map_or(DEFAULT_ROUNDS, NonZeroU64::get);
    let streak = rounds.iter().rev().take_while(|round| round.holds).count() as u64;
    let mut conditions = rounds.last().map(|latest| latest.conditions.clone()).unwrap_or_default();
    conditions.push(Condition {
        condition: ConditionKind::RoundsInARow,
        holds: streak >= needed,
        explanation: format!("latest rounds in a row in which all three held: {streak}, of {needed} needed"),
    });
    if !is_chain_intact {
        conditions.push(Condition {
            condition: ConditionKind::ChainIntact,
            holds: false,
            explanation: "the log was tampered with; `spanbook audit check` shows where".to_owned(),
        });
    }
    conditions
}
