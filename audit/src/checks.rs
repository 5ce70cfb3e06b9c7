//! Each check of a decision: what the plan said of it, and the run that counts.

use std::collections::HashMap;

use super::{
    CheckRow, Command, Disposition, EventType, Obstacle, Question, RecordedEvent, command::StatedCommand,
    detail, history::History,
};

#[derive(Debug, Clone, Copy)]
struct CheckRun<'a> {
    key_suffix: Option<&'a str>,
    start: Option<&'a RecordedEvent>,
    finish: Option<&'a RecordedEvent>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Check<'a> {
    pub(super) id: &'a str,
    /// `None` if the plan does not name it.
    pub(super) disposition: Option<Disposition>,
    pub(super) reason: Option<&'a str>,
    pub(super) is_required: bool,
    pub(super) planned_command: Option<Command>,
    /// Several policies may name one check.
    pub(super) required_commands: Vec<Command>,
    /// The check's runs, in the order in which they began.
    runs: Vec<CheckRun<'a>>,
    last_finish: Option<&'a RecordedEvent>,
    /// What the rules hold against it.
    pub(super) obstacles: Vec<Obstacle>,
}

/// Returns the plan's checks in the plan's order, then those that ran unplanned, then those that are only
/// required.
pub(super) fn of<'a>(history: History<'a>, question: &'a Question) -> Vec<Check<'a>> {
    let mut checks = CheckList::default();
    if let Some(plan) = history.plan() {
        for item in detail::planned_checks(&plan.detail) {
            let check = checks.get_or_add(detail::text(item, "check_id").unwrap_or_default());
            check.disposition = Some(detail::word(item, "disposition").unwrap_or(Disposition::Selected));
            check.reason = detail::text(item, "reason");
            check.planned_command = detail::pinned_command(&plan.detail, item);
        }
    }
    for event in history.events.iter().filter(|event| event.event_type.is_check()) {
        checks.get_or_add(event.check_id().unwrap_or_default()).add(event);
    }
    let asked = question.checks.iter().map(|required| (required.id.as_str(), required.command.clone()));
    for (id, command) in asked.chain(history.recorded_policy()) {
        let check = checks.get_or_add(id);
        check.is_required = true;
        check.required_commands.extend(command.filter(|command| !check.required_commands.contains(command)));
    }
    for listed in &question.require {
        let is_one_id = checks.index_by_id.contains_key(listed.as_str());
        for id in listed.split(|letter| letter == ',' && !is_one_id) {
            checks.get_or_add(if is_one_id { id } else { id.trim() }).is_required = true;
        }
    }
    checks.list
}

#[derive(Default)]
struct CheckList<'a> {
    list: Vec<Check<'a>>,
    index_by_id: HashMap<&'a str, usize>,
}

impl<'a> CheckList<'a> {
    fn get_or_add(&mut self, id: &'a str) -> &mut Check<'a> {
        let index = *self.index_by_id.entry(id).or_insert_with(|| {
            self.list.push(Check { id, ..Check::default() });
            self.list.len() - 1
        });
        &mut self.list[index]
    }
}

impl<'a> Check<'a> {
    fn add(&mut self, event: &'a RecordedEvent) {
        let (key_suffix, is_start) =
            (event.key_suffix.as_deref(), event.event_type == EventType::CheckStarted);
        let lacks_it = |run: &CheckRun| if is_start { run.start.is_none() } else { run.finish.is_none() };
        let latest_alike = self.runs.iter().rposition(|run| run.key_suffix == key_suffix);
        let index = latest_alike.filter(|index| lacks_it(&self.runs[*index])).unwrap_or_else(|| {
            self.runs.push(CheckRun { key_suffix, start: None, finish: None });
            self.runs.len() - 1
        });
        if is_start {
            self.runs[index].start = Some(event);
        } else {
            self.runs[index].finish = Some(event);
            self.last_finish = Some(event);
        }
    }

    pub(super) fn must_run(&self) -> bool {
        self.is_required || self.disposition == Some(Disposition::Selected)
    }

    pub(super) fn start(&self) -> Option<&'a RecordedEvent> {
        self.runs.last()?.start
    }

    pub(super) fn finish(&self) -> Option<&'a RecordedEvent> {
        self.runs.last()?.finish
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.start().is_some() && self.finish().is_none()
    }

    /// Returns the finish of the latest run. Where runs overlap, the run that began last and the run that
    /// ended last can both claim to be the latest, so both finishes are returned and both must have passed.
    pub(super) fn finishes(&self) -> impl Iterator<Item = &'a RecordedEvent> + use<'a> {
        let latest = self.finish();
        let finished_last =
            self.last_finish.filter(|last| latest.is_some_and(|latest| latest.seq != last.seq));
        latest.into_iter().chain(finished_last)
    }

    pub(super) fn earlier_finishes(&self) -> impl Iterator<Item = &'a RecordedEvent> {
        self.runs.iter().rev().skip(1).filter_map(|run| run.finish)
    }

    /// What the start and the finish of one run say of its command.
    pub(super) fn commands_of(&self, event: &RecordedEvent) -> impl Iterator<Item = StatedCommand> {
        let events = self.runs.iter().map(|run| run.start.into_iter().chain(run.finish));
        let run = events.rev().find(|events| events.clone().any(|other| other.seq == event.seq));
        run.into_iter().flatten().filter_map(StatedCommand::of)
    }

    pub(super) fn pinned_command(&self) -> Option<&Command> {
        self.required_commands.first().or(self.planned_command.as_ref())
    }

    pub(super) fn row(&self) -> CheckRow {
        let finish = self.finishes().find(|finish| !has_passed(finish)).or(self.finish());
        let text = |key| finish?.text(key).map(str::to_owned);
        CheckRow {
            check_id: self.id.to_owned(),
            disposition: self.disposition,
            reason: self.reason.map(str::to_owned),
            required: self.is_required,
            pinned_command: self.pinned_command().cloned(),
            command: finish
                .or(self.start())
                .and_then(|event| self.commands_of(event).next())
                .map(|it| it.line),
            runs: self.runs.len() as u64,
            result: finish.and_then(RecordedEvent::result),
            exit_code: finish.and_then(|finish| finish.detail.get("exit_code")?.as_i64()),
            source_revision: finish.or(self.start()).and_then(|event| event.source_revision.clone()),
            evidence_ref: text("evidence_ref"),
            evidence_sha256: text("evidence_sha256"),
            obstacles: self.obstacles.clone(),
        }
    }
}

pub(super) fn has_passed(finish: &RecordedEvent) -> bool {
    finish.result() == Some(super::CheckResult::Passed) && !detail::has_failing_exit_code(&finish.detail)
}
