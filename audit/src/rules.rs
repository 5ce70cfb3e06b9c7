//! The verifier. Every obstacle to a release is written down with its explanation, and a decision is
//! releasable only when that list is empty.

use super::{
    CheckResult, Disposition, EventType, Obstacle, Question, RecordedEvent, Refusal, Rules, Verdict,
    checks::{self, Check, has_passed},
    history::History,
};

pub(super) struct Judgement<'a> {
    pub(super) checks: Vec<Check<'a>>,
    pub(super) rules: Rules,
    pub(super) refusals: Vec<Refusal>,
}

pub(super) fn judge<'a>(history: History<'a>, question: &'a Question) -> Judgement<'a> {
    let mut checks = checks::of(history, question);
    let mut judgement = Judgement { checks: Vec::new(), rules: Rules::default(), refusals: Vec::new() };
    judgement.judge_completeness(history, &checks);
    for check in &mut checks {
        let earlier = judgement.refusals.len();
        judgement.judge_check(history, check);
        judgement.judge_command(check);
        check.obstacles.extend(judgement.refusals[earlier..].iter().map(|refusal| refusal.code));
    }
    judgement.judge_conflicts(history, &mut checks);
    judgement.judge_staleness(history, &mut checks, question);
    judgement.judge_verdicts(history);
    judgement.refusals.sort_by_key(|refusal| refusal.code);
    Judgement { checks, ..judgement }
}

impl Judgement<'_> {
    pub(super) fn releases(&self) -> bool {
        self.refusals.is_empty()
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.refusals.iter().any(|refusal| refusal.code.is_incompleteness())
    }

    pub(super) fn incomplete_reasons(&self) -> Vec<Obstacle> {
        let codes = self.refusals.iter().map(|refusal| refusal.code);
        let mut reasons: Vec<Obstacle> = codes.filter(|code| code.is_incompleteness()).collect();
        reasons.dedup();
        reasons
    }

    fn refuse(&mut self, code: Obstacle, explanation: impl Into<String>) {
        self.refusals.push(Refusal { code, explanation: explanation.into(), fix: code.fix().to_owned() });
    }

    fn judge_completeness(&mut self, history: History, checks: &[Check]) {
        match history.plan().zip(history.events.first()) {
            None => {
                self.refuse(Obstacle::NoPlan, "no plan was recorded, so nobody knows what should have run")
            }
            Some((plan, first)) if plan.seq != first.seq => {
                self.refuse(Obstacle::PlanNotFirst, format!("{:?} came before the plan", first.event_id));
            }
            Some(_) => {}
        }
        match history.last_verdict().zip(history.events.last()) {
            None => self.refuse(Obstacle::NoVerdict, "no verifier has issued a verdict"),
            Some((verdict, last)) if verdict.seq != last.seq => {
                let explanation =
                    format!("{:?} came after the last verdict, which did not weigh it", last.event_id);
                self.refuse(Obstacle::VerdictNotLast, explanation);
            }
            Some(_) => {}
        }
        for event in history.of_type(EventType::DecisionInvalidated) {
            let explanation = format!(
                "{:?} invalidated the decision{}; start a new one",
                event.actor,
                quoted_detail(event, "reason")
            );
            self.refuse(Obstacle::Invalidated, explanation);
        }
        for check in checks.iter().filter(|check| check.is_unfinished()) {
            let explanation = format!("the latest run of {:?} started and never finished", check.id);
            self.refuse(Obstacle::UnfinishedCheck, explanation);
        }
        if !history.is_intact {
            let explanation =
                "events were edited, moved or removed in the store; `spanbook audit check` shows which";
            self.refuse(Obstacle::ChainBroken, explanation);
        }
    }

    fn judge_check(&mut self, history: History, check: &Check) {
        let id = check.id;
        let is_self_reported = check.finishes().any(|finish| history.is_by_planner(finish));
        if is_self_reported || (check.must_run() && check.finish().is_none()) {
            let why = match check.disposition {
                _ if is_self_reported => "was reported by the planner, which does not count",
                Some(Disposition::Selected) => "was selected, but has no result",
                Some(Disposition::Skipped) => "is required, but the plan skipped it",
                None => "is required, but was not planned and has no result",
            };
            self.rules.missing.push(id.to_owned());
            self.refuse(Obstacle::Missing, format!("{id:?} {why}"));
        }
        if let Some(finish) = check.finishes().find(|finish| !has_passed(finish)) {
            let result = finish.result().map_or("unreadable", CheckResult::name);
            self.rules.not_passed.push(id.to_owned());
            self.refuse(
                Obstacle::NotPassed,
                format!("the result of {id:?} is {result}{}", quoted_detail(finish, "reason")),
            );
        }
        if check.disposition == Some(Disposition::Skipped) && check.reason.is_none() {
            self.rules.unexplained.push(id.to_owned());
            self.refuse(Obstacle::Unexplained, format!("{id:?} was skipped without a reason"));
        }
        if check.finishes().any(|finish| has_passed(finish) && finish.text("evidence_ref").is_none()) {
            self.rules.no_evidence.push(id.to_owned());
            self.refuse(
                Obstacle::NoEvidence,
                format!("{id:?} is said to have passed, but has no evidence_ref"),
            );
        }
    }

    fn judge_command(&mut self, check: &Check) {
        let Some(pinned) = check.pinned_command() else { return };
        let (id, who) = (
            check.id,
            if check.required_commands.is_empty() { "the plan pins" } else { "the policy requires" },
        );
        let mut refuse = |what: String| {
            self.refuse(Obstacle::CommandChanged, format!("{what}, but {who} {}", pinned.quoted()))
        };
        if let Some(other) = check.required_commands.iter().find(|other| *other != pinned) {
            refuse(format!("another policy names {} for {id:?}", other.quoted()));
        }
        if let Some(planned) = check.planned_command.as_ref().filter(|planned| *planned != pinned) {
            return refuse(format!("the plan pins {} for {id:?}", planned.quoted()));
        }
        if pinned.is_redacted() {
            return refuse(format!(
                "a secret cannot be compared, and {id:?} must get it from its environment"
            ));
        }
        for finish in check.finishes() {
            if check.commands_of(finish).next().is_none() {
                refuse(format!("the run of {id:?} does not say its command"));
            } else if let Some(other) = check.commands_of(finish).find(|stated| !stated.is(pinned)) {
                refuse(format!("{id:?} ran {}", other.quoted()));
            }
        }
    }

    fn judge_conflicts(&mut self, history: History, checks: &mut [Check]) {
        for conflict in history.open_conflicts() {
            let (code, next_step) = match conflict.check_id() {
                _ if history.was_run_again(conflict) => {
                    (Obstacle::SupersededConflict, "the check has run again since, and needs a new verdict")
                }
                Some(_) => {
                    (Obstacle::Conflicts, "run the check again, or have a reviewer give a new verdict")
                }
                None => (Obstacle::Conflicts, "have a reviewer give a new verdict"),
            };
            if let Some(check) = checks.iter_mut().find(|check| conflict.check_id() == Some(check.id)) {
                check.obstacles.extend(Some(code).filter(|code| !check.obstacles.contains(code)));
            }
            let said = conflict.result().map(CheckResult::name).or(conflict.verdict().map(Verdict::name));
            let explanation = format!(
                "{:?} from {:?}{} contradicted the log and was refused; {next_step}",
                conflict.event_id,
                conflict.actor,
                said.map(|word| format!(", saying {word},")).unwrap_or_default(),
            );
            if !self.rules.conflicts.contains(&conflict.event_id) {
                self.rules.conflicts.push(conflict.event_id.clone());
            }
            if !self.refusals.iter().any(|refusal| refusal.explanation == explanation) {
                self.refuse(code, explanation);
            }
        }
    }

    fn judge_staleness(&mut self, history: History, checks: &mut [Check], question: &Question) {
        if question.revision().is_none() {
            self.refuse(Obstacle::NoRevision, "no revision was asked about, and a release is always of one");
        }
        if let Some(difference) = history.plan().and_then(|plan| difference(plan, question)) {
            self.refuse_as_stale(Obstacle::Stale, format!("the plan {difference}"));
        }
        for check in checks {
            if let Some(difference) =
                check.finishes().chain(check.start()).find_map(|run| difference(run, question))
            {
                check.obstacles.push(Obstacle::Stale);
                self.refuse_as_stale(
                    Obstacle::Stale,
                    format!("the latest run of {:?} {difference}", check.id),
                );
            }
        }
        if let Some(difference) = history.last_verdict().and_then(|verdict| difference(verdict, question)) {
            self.refuse_as_stale(Obstacle::StaleVerdict, format!("the verdict {difference}"));
        }
    }

    fn refuse_as_stale(&mut self, code: Obstacle, explanation: String) {
        self.rules.stale = true;
        self.refuse(code, explanation);
    }

    fn judge_verdicts(&mut self, history: History) {
        for escalation in history.standing_escalations() {
            let explanation = format!(
                "{:?} escalated{}; that stands until it supports, or a later verdict has {:?} in detail.overrides",
                escalation.actor,
                quoted_detail(escalation, "summary"),
                escalation.event_id
            );
            self.refuse(Obstacle::Escalated, explanation);
        }
        if let Some(verdict) = history.last_verdict().filter(|verdict| history.is_by_planner(verdict)) {
            let explanation = format!(
                "the verdict of {:?} has the planner's name or token; someone else must give it",
                verdict.actor
            );
            self.refuse(Obstacle::SelfApproved, explanation);
        }
    }
}

/// How the event differs from what was asked about. Naming nothing is a difference too.
fn difference(event: &RecordedEvent, question: &Question) -> Option<String> {
    let differs = |what: &str, named: Option<&str>, asked: Option<&str>| match (named, asked?) {
        (Some(named), asked) => (named != asked).then(|| format!("is for {what} {named:?}, not {asked:?}")),
        (None, asked) => Some(format!("names no {what}, and {asked:?} was asked about")),
    };
    differs("revision", event.source_revision.as_deref(), question.revision()).or_else(|| {
        differs("policy version", event.policy_version.as_deref(), question.policy_version.as_deref())
    })
}

/// Returns a text field of the event's detail, quoted and in brackets, or nothing if the field is absent.
fn quoted_detail(event: &RecordedEvent, key: &str) -> String {
    const MAX_CHARACTERS: usize = 200;
    let Some(text) = event.text(key) else { return String::new() };
    let shown: String = text.chars().take(MAX_CHARACTERS).collect();
    format!(" ({shown:?}{})", if shown.len() < text.len() { "…" } else { "" })
}
