//! One decision: whether it allows a release and why not, then its plan, evidence and verdicts.

use maud::{Markup, html};
use spanbook_audit::{
    CheckResult, CheckRow, DecisionReport, Disposition, EventType, Obstacle, Question, RecordedEvent,
};

use super::summary;
use crate::{
    Sources,
    format::{self, counted, known, words},
    links,
    page::{Outcome, Page},
    parts::{self, Tone, badge, related},
    request::{Id, Parameters},
};

pub(crate) async fn page(ui: Sources, Id(id): Id, parameters: Parameters) -> Outcome {
    let trimmed =
        |name| parameters.get(name).map(str::trim).filter(|value| !value.is_empty()).map(str::to_owned);
    let question = Question {
        decision_id: id.clone(),
        revision: trimmed("revision"),
        require: parameters.all("require").map(str::to_owned).collect(),
        checks: Vec::new(),
        policy_version: trimmed("policy_version"),
    };
    let mut report = ui.audit.report(question.clone()).await?;
    if let (None, Some(planned)) = (&question.revision, &report.source_revision) {
        report = ui.audit.report(question.at(planned)).await?;
    }
    let mut traces: Vec<_> = report.events.iter().filter_map(|event| event.trace_id).collect();
    traces.sort();
    traces.dedup();
    let content = html! {
        header.heading {
            div {
                h1 { span.muted { "Decision " } (id) }
                p.meta {
                    (related("run", report.run_id.as_deref(), links::run))
                    @if let Some(attempt) = &report.attempt_id { span { "attempt " (attempt) } }
                    @for id in traces { span { "trace " a href=(links::trace(id)) { code { (id.to_string()[..8]) } } } }
                }
            }
            form.controls autocomplete="off" {
                @for (name, value) in &parameters.without("revision").0 { input type="hidden" name=(name) value=(value); }
                input.mono name="revision" value=[&report.revision] aria-label="Revision" placeholder="Revision";
                button { "Check this revision" }
            }
        }
        (answer(&report))
        .stages { (plan(&report)) (evidence(&report)) (verdicts(&report)) }
        h2.title { "Events " small { "in the order that the rules read them" } }
        .card { @for each in &report.events { (event(each)) } }
    };
    Ok(Page::new(&id, content))
}

fn answer(report: &DecisionReport) -> Markup {
    html! {
        .notice.verdict.(Tone::good_if(report.release)) {
            h2 {
                (if report.release { "Releasable" } else { "Not releasable" })
                @if let Some(revision) = &report.revision { " at " code { (revision) } }
            }
            @if report.release { p { "The history is complete, no rule fires, and someone other than the planner supports it." } }
            ul { @for refusal in &report.refusals {
                li { b { (words(refusal.code.name())) ": " } (parts::prose(&refusal.explanation)) ". " span.muted { (parts::prose(&refusal.fix)) } }
            } }
        }
        @for warning in &report.warnings { p.notice.warning { (parts::prose(warning)) } }
    }
}

fn of_type(report: &DecisionReport, event_type: EventType) -> impl Iterator<Item = &RecordedEvent> {
    report.events.iter().filter(move |event| event.event_type == event_type)
}

fn author(event: &RecordedEvent) -> Markup {
    html! { "by " (event.actor) @if let Some(token) = &event.written_by { ", with the token " (token) } }
}

fn plan(report: &DecisionReport) -> Markup {
    let plan = of_type(report, EventType::PlanCreated).next();
    html! {
        section.card {
            h2 { "1. Plan " @if let Some(plan) = plan { small { (author(plan)) } } }
            @if plan.is_none() { p.entry.bad { "No plan was recorded." } }
            @for check in &report.checks { @if let Some(disposition) = check.disposition {
                .entry {
                    p.spread { b { (check.check_id) } span.tag { (disposition.name()) } }
                    @if let Some(command) = &check.pinned_command { p { code { (command) } } }
                    @if let Some(reason) = &check.reason { p.muted { (reason) } }
                }
            } }
            @if let Some(facts) = plan.and_then(|plan| plan.detail.get("risk_facts")) {
                .entry { p.muted { "Risk facts" } pre { (parts::payload(facts)) } }
            }
        }
    }
}

fn evidence(report: &DecisionReport) -> Markup {
    let is_expected = |check: &&CheckRow| {
        check.runs > 0 || check.required || check.disposition != Some(Disposition::Skipped)
    };
    html! {
        section.card {
            h2 { "2. Evidence " small { "each check's latest run" } }
            @if !report.checks.iter().any(|check| is_expected(&check)) { p.entry.muted { "No check was selected, and none ran." } }
            @for check in report.checks.iter().filter(is_expected) {
                .entry {
                    p.spread { b { (check.check_id) } (result(check)) }
                    @if let Some(command) = &check.command { p { span.muted { "ran " } code { (command) } } }
                    @if let Some(reference) = &check.evidence_ref { p { code title=[&check.evidence_sha256] { (reference) } } }
                    @if check.runs > 0 {
                        p.muted {
                            (counted(check.runs, "run")) ", at " code { (known(check.source_revision.as_ref())) }
                            @if let Some(code) = check.exit_code { ", exit code " (code) }
                        }
                    }
                }
            }
        }
    }
}

/// A check is green only if it passed, and the rules hold nothing against it.
fn result(check: &CheckRow) -> Markup {
    let objection = |obstacle: &Obstacle| match obstacle {
        Obstacle::NoEvidence => "without evidence".to_owned(),
        Obstacle::Conflicts | Obstacle::SupersededConflict => "but in conflict".to_owned(),
        Obstacle::CommandChanged => "with another command".to_owned(),
        Obstacle::Stale => "but stale".to_owned(),
        other => format!("but counts as {}", words(other.name())),
    };
    let mut objections: Vec<String> = check.obstacles.iter().map(objection).collect();
    objections.dedup();
    match check.result {
        Some(CheckResult::Passed) if objections.is_empty() => badge(Tone::Good, "passed"),
        Some(CheckResult::Passed) => badge(Tone::Bad, format!("passed {}", objections.join(", "))),
        Some(result) => badge(Tone::Bad, words(result.name())),
        None => badge(Tone::Bad, if check.runs > 0 { "never finished" } else { "never ran" }),
    }
}

fn verdicts(report: &DecisionReport) -> Markup {
    let is_judgement = |event: &&RecordedEvent| {
        matches!(event.event_type, EventType::VerdictIssued | EventType::DecisionInvalidated)
    };
    html! {
        section.card {
            h2 { "3. Verdict" }
            @if report.verdict.is_none() { p.entry.bad { "Nobody has issued a verdict." } }
            @for event in report.events.iter().filter(is_judgement) {
                .entry {
                    p.spread {
                        span { (author(event)) }
                        (badge(summary(event).0, event.verdict().map_or("invalidated", |verdict| verdict.name())))
                    }
                    @if let Some(words) = event.text("summary").or(event.text("reason")) { p.muted { (words) } }
                    @if let Some(missing) = event.detail.get("missing_boundaries") {
                        p.muted { "Missing boundaries" } pre { (parts::payload(missing)) }
                    }
                }
            }
        }
    }
}

fn event(event: &RecordedEvent) -> Markup {
    let (tone, words) = summary(event);
    let record = serde_json::json!(event);
    html! {
        details.record {
            summary {
                span.topic.(tone) { (words) }
                span.muted.grow { (author(event)) }
                span.muted { (format::time(Some(event.occurred_at))) }
            }
            @if let Some(fields) = record.as_object() { (parts::attributes(fields)) }
        }
    }
}
