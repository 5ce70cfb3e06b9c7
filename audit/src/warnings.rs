//! Warnings about a decision. They are worth knowing, but block no release.

use super::{
    Disposition, EventType, RecordedEvent,
    checks::{Check, has_passed},
    detail,
    history::History,
};

pub(super) fn about(history: History, checks: &[Check]) -> Vec<String> {
    let mut warnings = Vec::new();
    for check in checks {
        about_check(history, check, &mut warnings);
    }
    if history.plan().is_some() && checks.iter().all(|check| check.disposition != Some(Disposition::Selected))
    {
        warnings.push("the plan selects no check".to_owned());
    }
    for verdict in history.of_type(EventType::VerdictIssued) {
        about_verdict(history, verdict, &mut warnings);
    }
    let numbered = history.events.iter().filter(|event| event.sender_seq.is_some()).count();
    if numbered > 0 && numbered < history.events.len() {
        warnings.push("only some events have a seq, so all are read in order of arrival".to_owned());
    }
    for event in history.events {
        if let Some(version) = event.detail.get(detail::SCHEMA_VERSION).filter(|version| **version != 1) {
            warnings
                .push(format!("{:?} has a detail of version {version}, which was read as 1", event.event_id));
        }
    }
    warnings
}

fn about_check(history: History, check: &Check, warnings: &mut Vec<String>) {
    let Some(finish) = check.finish() else { return };
    let id = check.id;
    if finish.inherited_revision && check.start().is_none_or(|start| start.inherited_revision) {
        warnings.push(format!("{id:?} did not say which revision it ran on; it inherited the plan's"));
    }
    if history.plan().is_some() && check.disposition.is_none() {
        warnings.push(format!("{id:?} ran, but is not in the plan"));
    }
    let failures = check.earlier_finishes().filter(|earlier| !has_passed(earlier)).count();
    if failures > 0 && has_passed(finish) {
        warnings.push(format!("{id:?} passed after {failures} earlier run(s) did not"));
    }
}

fn about_verdict(history: History, verdict: &RecordedEvent, warnings: &mut Vec<String>) {
    let models = history.plan().and_then(|plan| plan.text("model")).zip(verdict.text("model"));
    if let Some((model, _)) =
        models.filter(|(planned, judged)| planned.trim().eq_ignore_ascii_case(judged.trim()))
    {
        warnings.push(format!(
            "the planner and the verifier {:?} state the same model, {model:?}, so they may share blind spots",
            verdict.actor
        ));
    }
    for id in detail::overrides(&verdict.detail) {
        if history.is_by_planner(verdict) {
            warnings.push(format!("the planner cannot override {id}"));
        } else if !history.of_type(EventType::VerdictIssued).any(|other| *id == other.event_id) {
            warnings
                .push(format!("{:?} overrides {id}, which is no verdict of this decision", verdict.event_id));
        }
    }
}
