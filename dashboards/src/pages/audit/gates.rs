//! Each gate beside the audit: where they agreed, and whether the gate may be retired.

use maud::{Markup, html};
use spanbook_audit::{ConditionKind, GateReport, Quadrants, RoundReport, Thresholds};

use super::titled;
use crate::{
    Sources,
    format::{counted, known, percent, whole},
    links,
    page::Outcome,
    parts::{self, Tone, badge},
};

const ROUNDS_SHOWN: usize = 12;
const REVIEWS_SHOWN: usize = 10;

pub(crate) async fn page(ui: Sources) -> Outcome {
    let gates = ui.audit.gates(Thresholds::default()).await?;
    let advice = "Post what your fixed gates decided to `/api/v1/audit/gates`, to see where the audit agrees with them.";
    titled(
        "Gates",
        html! {},
        html! {
            @if gates.is_empty() { (parts::empty("No gate outcomes", parts::prose(advice))) }
            @for each in &gates { (gate(each)) }
        },
    )
}

fn gate(gate: &GateReport) -> Markup {
    let attempts = gate.quadrants.attempts;
    html! {
        section.card.gate {
            header {
                h2 { (gate.gate_name) }
                @if gate.may_retire { (badge(Tone::Good, "may be retired")) } @else { (badge(Tone::Warning, "keep it")) }
                span.muted { (counted(attempts, "attempt")) ", " (known(percent(gate.block_rate, 1.0))) " blocked" }
            }
            (quadrants(&gate.quadrants))
            div {
                @for condition in &gate.conditions {
                    @let has_no_sample = condition.condition != ConditionKind::RoundsInARow && gate.rounds.last().is_none_or(|round| audited(round) == 0);
                    .entry {
                        p.spread {
                            b { (title(condition.condition)) }
                            @if has_no_sample && condition.condition != ConditionKind::ChainIntact { (badge(Tone::Warning, "no audited attempt")) }
                            @else { (badge(Tone::good_if(condition.holds), if condition.holds { "holds" } else { "fails" })) }
                        }
                        p.muted { (parts::prose(&condition.explanation)) }
                    }
                }
                @let rounds = &gate.rounds[gate.rounds.len().saturating_sub(ROUNDS_SHOWN)..];
                p.chips {
                    "Latest rounds"
                    @for round in rounds { (badge(Tone::good_if(round.holds), format!("{}: {}", name(round), if round.holds { "held" } else { "failed" }))) }
                }
                ul.why { @for round in rounds.iter().rev().skip(1) { @for condition in round.conditions.iter().filter(|it| !it.holds) {
                    li { "Round " (name(round)) " failed. It had " (parts::prose(&condition.explanation)) "." }
                } } }
                @if !gate.awaiting_review.is_empty() {
                    p.chips {
                        (whole(gate.awaiting_review.len())) " to review"
                        @for attempt in gate.awaiting_review.iter().take(REVIEWS_SHOWN) {
                            @if let Some(run) = &attempt.run_id { a.tag href=(links::run(run)) { (run) " · " (attempt.attempt_id) } }
                            @else { span.tag { (attempt.attempt_id) } }
                        }
                    }
                }
            }
        }
    }
}

fn name(round: &RoundReport) -> String {
    round.round.as_ref().map_or("unnamed".to_owned(), ToString::to_string)
}

fn audited(round: &RoundReport) -> u64 {
    round.quadrants.attempts - round.quadrants.audit_absent
}

fn title(condition: ConditionKind) -> &'static str {
    match condition {
        ConditionKind::NoRealMiss => "In the latest round, the audit missed no real problem",
        ConditionKind::FalseBlockRate => "In the latest round, it blocked falsely no more than the gate",
        ConditionKind::DisagreementsAttributed => "In the latest round, every disagreement has a cause",
        ConditionKind::RoundsInARow => "Enough rounds in a row",
        ConditionKind::ChainIntact => "The log is intact",
    }
}

fn quadrants(counts: &Quadrants) -> Markup {
    let cell = |count: u64, name: &str, tone: Tone| {
        html! { td.(if count > 0 { tone } else { Tone::Plain }) { strong { (whole(count)) } (name) } }
    };
    html! {
        div {
            table.quadrants {
                tr { td.corner {} th scope="col" { "Audit passed" } th scope="col" { "Audit blocked" } }
                tr {
                    th scope="row" { "Gate passed" }
                    (cell(counts.both_passed, "both passed", Tone::Good))
                    (cell(counts.audit_false_block, "false block?", Tone::Warning))
                }
                tr {
                    th scope="row" { "Gate blocked" }
                    (cell(counts.audit_missed, "audit missed", Tone::Bad))
                    (cell(counts.both_blocked, "both blocked", Tone::Good))
                }
            }
            p.muted.absent { "These are of all rounds. Besides them, " (counted(counts.audit_absent, "attempt")) " had no complete audit." }
        }
    }
}
