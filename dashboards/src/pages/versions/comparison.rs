//! A comparison of two versions: the verdict, the metrics, the new problems and the change in the prompt.

use maud::{Markup, html};
use spanbook_schema::{
    Listed,
    display::format_cost,
    query::{CompareOptions, PromptChange, Side, VersionComparison},
};

use super::metrics;
use crate::{
    format::{counted, whole},
    links,
    parts::{diff, problems},
    request::Parameters,
};

/// `filters` are those within which the two sides were compared.
pub(super) fn render(comparison: &VersionComparison, filters: &Parameters, hides_content: bool) -> Markup {
    let VersionComparison { by, base, candidate, new_problems, new_problem_count, prompt_change, .. } =
        comparison;
    let of_side = |side: &Side| filters.with(by.name(), &side.name);
    html! {
        (verdict(comparison))
        .side-by-side { @for (role, side) in [("Base", base), ("Candidate", candidate)] {
            .card.side {
                .spread { h2 { span.muted { (role) " " } (side.name) } a href=(of_side(side).at("/traces")) { "Its traces" } }
                p.muted { (traces_of(side)) }
            }
        } }
        (metrics::table(comparison))
        h2.title { "New problems " small { "in " (candidate.name) ", and never in " (base.name) } }
        @if new_problems.is_empty() { p.notice { "There are none." } } @else {
            .card {
                ul.items { @for problem in new_problems { li { a href=(problems::link(problem, &of_side(candidate).only(&crate::scope::MENUS))) {
                    b dir="auto" { (problem.title) } " " (problems::state(problem.state)) " " span.muted { (problems::reach(problem)) }
                } } } }
                @if *new_problem_count > new_problems.len() { p.footnote { "The gravest " (new_problems.len()) " of " (whole(new_problem_count)) "." } }
            }
        }
        h2.title { "The prompt " small { "the commonest of each side" } }
        @match prompt_change {
            Some(change) => (prompt(change)),
            None if hides_content => p.notice { "Prompts are hidden from this token." },
            None if base.prompt_hash.is_none() || candidate.prompt_hash.is_none() => p.notice { "It was not recorded for both sides." },
            None if base.prompt_hash == candidate.prompt_hash => p.notice { "Both have the same instructions and tools." },
            None => p.notice { "They differ, but their texts could not be read." },
        }
    }
}

fn verdict(comparison: &VersionComparison) -> Markup {
    let VersionComparison { base, candidate, metrics, .. } = comparison;
    let cost = metrics.iter().find(|metric| metric.name == "cost_per_trace" && metric.is_significant());
    let extra = cost.and_then(|cost| {
        Some(((cost.candidate? - cost.base?) * cost.candidate_samples as f64, cost.candidate_samples))
    });
    html! {
        @if !comparison.undecided.is_empty() {
            p.notice.warning {
                "There is too little to go on: each side needs " (CompareOptions::DEFAULT_MIN_TRACES) " traces that have ended. Read the intervals with care."
            }
        } @else if let Some(worse) = metrics::what_is_worse(comparison) {
            .notice.verdict.bad {
                h2 { (candidate.name) " is worse than " (base.name) }
                p { "At 95% confidence, " (worse) "." @if let Some((usd, traces)) = extra.filter(|(usd, _)| *usd > 0.0) {
                    " Its " (counted(traces, "trace")) " cost about " b { (format_cost(usd)) } " more than they would have at the base's rate."
                } }
            }
        } @else {
            p.notice { "Neither the failure rate nor the cost per trace is clearly worse in " (candidate.name) "." }
        }
    }
}

fn traces_of(Side { traces, outcomes, other_traces, .. }: &Side) -> String {
    let mut text = format!(
        "{} that ended: {} failed, {} recovered.",
        counted(traces, "trace"),
        whole(outcomes.failed),
        whole(outcomes.recovered)
    );
    let left_out = [
        (outcomes.running, "running"),
        (outcomes.waiting, "waiting"),
        (outcomes.stalled, "stalled"),
        (*other_traces, "that are no agent's runs"),
    ];
    let left_out: Vec<String> = left_out
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", whole(count)))
        .collect();
    if !left_out.is_empty() {
        text += &format!(" Left out: {}.", left_out.join(", "));
    }
    text
}

fn prompt(change: &PromptChange) -> Markup {
    let tools = |what: &str, names: &Listed<String>| {
        html! {
            @if names.total > 0 { p.chips {
                "Tools " (what) @for name in &names.shown { span.tag { (name) } }
                @if names.total > names.shown.len() { "and " (whole(names.total - names.shown.len())) " more" }
            } }
        }
    };
    let [old, new] = &change.instructions;
    let has_other_tools =
        change.added_tools.total + change.removed_tools.total + change.changed_tools.total > 0;
    html! {
        .card.prompt {
            @if let Some(diff) = diff::of_prompts(old, new) { (diff) } @else {
                p.muted { "The instructions are the same." @if !has_other_tools { " The tools differ in their order or their form." } }
            }
            (tools("added", &change.added_tools)) (tools("removed", &change.removed_tools)) (tools("changed", &change.changed_tools))
            p { small {
                "From " a href=(links::trace(change.base_trace_id)) { "a trace of the base" } " and "
                a href=(links::trace(change.candidate_trace_id)) { "one of the candidate" } "."
            } }
        }
    }
}
