//! Random, damaged and reordered histories against a small model that shares no code with the rules.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const CHECKS: [&str; 2] = ["a", "b"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Act {
    Plan { selects_b: bool },
    Start { check: &'static str },
    Finish { check: &'static str, passed: bool, evidence: bool },
    Verdict { supports: bool, overrides: Option<u8> },
    Invalidate,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Step {
    act: Act,
    suffix: u8,
    actor: &'static str,
    is_stale: bool,
    number: Option<u8>,
}

impl Step {
    fn key(&self) -> (std::mem::Discriminant<Act>, Option<&str>, u8) {
        (std::mem::discriminant(&self.act), self.check(), self.suffix)
    }

    fn check(&self) -> Option<&'static str> {
        match self.act {
            Act::Start { check } | Act::Finish { check, .. } => Some(check),
            _ => None,
        }
    }

    fn is_plan(&self) -> bool {
        matches!(self.act, Act::Plan { .. })
    }

    fn is_verdict(&self) -> bool {
        matches!(self.act, Act::Verdict { .. })
    }

    fn is_finish(&self) -> bool {
        matches!(self.act, Act::Finish { .. })
    }

    fn json(&self) -> Json {
        let (event_type, detail) = match self.act {
            Act::Plan { selects_b } => {
                let b = json!({"check_id": "b", "disposition": if selects_b { "selected" } else { "skipped" }, "reason": "x"});
                ("plan_created", json!({"checks": [{"check_id": "a", "disposition": "selected"}, b]}))
            }
            Act::Start { check } => ("check_started", json!({"check_id": check})),
            Act::Finish { check, passed, evidence } => {
                let result = if passed { "passed" } else { "failed" };
                (
                    "check_finished",
                    json!({"check_id": check, "result": result, "evidence_ref": evidence.then_some("log")}),
                )
            }
            Act::Verdict { supports, overrides } => {
                let overrides = overrides.map(|suffix| [format!("d:verdict_issued:{suffix}")]);
                (
                    "verdict_issued",
                    json!({"verdict": if supports { "support" } else { "escalate" }, "overrides": overrides}),
                )
            }
            Act::Invalidate => ("decision_invalidated", json!({})),
        };
        let fields = json!({
            "key_suffix": format!("{}{}", self.check().unwrap_or_default(), self.suffix),
            "source_revision": if self.is_stale { "r0" } else { "r1" },
            "seq": self.number,
        });
        with(event(event_type, self.actor, detail), fields)
    }
}

/// A sound history, with a few things done to it.
fn history(rng: &mut Rng) -> Vec<Step> {
    let step = |act, actor| Step { act, suffix: 0, actor, is_stale: false, number: None };
    let mut steps = vec![step(Act::Plan { selects_b: rng.bool() }, "agent")];
    for check in CHECKS {
        steps.extend(
            [Act::Start { check }, Act::Finish { check, passed: true, evidence: true }]
                .map(|act| step(act, "ci")),
        );
    }
    steps.push(step(Act::Verdict { supports: true, overrides: None }, "judge"));
    for _ in 0..rng.usize(..5) {
        let (here, there, check) =
            (rng.usize(..steps.len()), rng.usize(..steps.len()), CHECKS[rng.usize(..2)]);
        let mut added = |act, actor| Step { suffix: rng.u8(..3), ..step(act, actor) };
        let verdict = Act::Verdict { supports: there % 2 == 0, overrides: (here < 3).then_some(here as u8) };
        let candidates = [
            added(Act::Start { check }, "ci"),
            added(Act::Finish { check, passed: there % 2 == 0, evidence: there % 3 != 0 }, "ci"),
            added(verdict, "judge"),
            added(verdict, "reviewer"),
            added(Act::Plan { selects_b: true }, "agent"),
            added(Act::Invalidate, "platform"),
            steps[there],
        ];
        match rng.usize(..13) {
            0 => drop(steps.remove(here)),
            1 => steps.swap(here, there),
            2 => steps[here].is_stale = true,
            3 => steps[here].actor = "agent",
            4 | 5 => steps.push(candidates[rng.usize(2..4)]),
            choice => steps.insert(here + 1, candidates[choice - 6]),
        }
    }
    if rng.usize(..3) == 0 {
        (0..).zip(&mut steps).for_each(|(number, step)| step.number = Some(number));
        rng.shuffle(&mut steps);
    }
    steps
}

/// Each step comes with its time of arrival.
#[derive(Default)]
struct Model {
    kept: Vec<(usize, Step)>,
    last_conflict: Option<usize>,
}

impl Model {
    fn write(&mut self, time: usize, step: Step) -> bool {
        let has_plan = self.kept.iter().any(|(_, kept)| kept.is_plan());
        match self.kept.iter().find(|(_, kept)| kept.key() == step.key()) {
            Some((_, kept)) if *kept == step => return true,
            None if has_plan && step.check().is_some() && step.actor == "agent" => return false,
            None if !(has_plan && step.is_plan()) => self.kept.push((time, step)),
            _ => self.last_conflict = Some(time),
        }
        self.last_conflict != Some(time)
    }

    /// The reasons for incompleteness, and whether it releases.
    fn read(mut self) -> (BTreeSet<&'static str>, bool) {
        self.kept.sort_by_key(|(_, step)| step.number);
        let steps: Vec<Step> = self.kept.iter().map(|(_, step)| *step).collect();
        let plan = steps.iter().find(|step| step.is_plan());
        let verdict = self.kept.iter().rfind(|(_, step)| step.is_verdict());
        let (mut is_unfinished, mut checks_hold) = (false, true);
        for check in CHECKS {
            let of_check: Vec<&Step> = steps.iter().filter(|step| step.check() == Some(check)).collect();
            let began = |suffix| of_check.iter().position(|step| step.suffix == suffix);
            let Some(latest) = of_check.iter().map(|step| step.suffix).max_by_key(|suffix| began(*suffix))
            else {
                checks_hold &=
                    check == "b" && plan.is_some_and(|plan| plan.act == Act::Plan { selects_b: false });
                continue;
            };
            let run = || of_check.iter().filter(|step| step.suffix == latest);
            is_unfinished |= !run().any(|step| step.is_finish());
            let is_good = |step: &&Step| {
                step.act == Act::Finish { check, passed: true, evidence: true } && step.actor != "agent"
            };
            checks_hold &= run()
                .chain(of_check.iter().rfind(|step| step.is_finish()))
                .all(|step| !step.is_stale && (!step.is_finish() || is_good(step)));
        }
        let mut escalations = BTreeMap::new();
        for step in &steps {
            let Act::Verdict { supports, overrides } = step.act else { continue };
            escalations.retain(|suffix, actor| {
                !(supports && *actor == step.actor || overrides == Some(*suffix) && step.actor != "agent")
            });
            escalations.extend((!supports).then_some((step.suffix, step.actor)));
        }
        let reasons: BTreeSet<&str> = [
            ("no_plan", plan.is_none()),
            ("plan_not_first", plan.is_some() && !steps[0].is_plan()),
            ("no_verdict", verdict.is_none()),
            ("verdict_not_last", verdict.is_some() && !steps[steps.len() - 1].is_verdict()),
            ("invalidated", steps.iter().any(|step| step.act == Act::Invalidate)),
            ("unfinished_check", is_unfinished),
        ]
        .into_iter()
        .filter_map(|(reason, applies)| applies.then_some(reason))
        .collect();
        let is_approved = verdict.is_some_and(|(time, step)| {
            matches!(step.act, Act::Verdict { supports: true, .. })
                && step.actor != "agent"
                && !step.is_stale
                && self.last_conflict < Some(*time)
        });
        let is_fresh = plan.is_some_and(|plan| !plan.is_stale);
        let releases = reasons.is_empty() && is_fresh && checks_hold && is_approved && escalations.is_empty();
        (reasons, releases)
    }
}

fn tamper(log: &mut Log, rng: &mut Rng) {
    let (count, index) = (log.entries.len(), rng.usize(..log.entries.len()));
    match rng.u8(..5) {
        0 => drop(log.entries.remove(index)),
        1 => log.entries[index].decision_id = Some("another".into()),
        2 => log.entries.insert(index, log.entries[index].clone()),
        3 if count > 1 => {
            let other = (index + rng.usize(1..count)) % count;
            log.entries.swap(index, other);
            (1..).zip(&mut log.entries).for_each(|(seq, entry)| entry.seq = seq);
        }
        _ => {
            let body = &mut log.entries[index].body;
            body.remove(rng.usize(..body.len()));
        }
    }
}

#[test]
fn the_rules_agree_with_a_small_model_and_never_release_an_incomplete_history() {
    let (mut released, mut seen) = (0, BTreeSet::new());
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let (steps, mut log, mut model) = (history(&mut rng), Log::default(), Model::default());
        for (time, step) in steps.iter().enumerate() {
            assert_eq!(log.write(step.json()).is_ok(), model.write(time, *step), "seed {seed}: {steps:#?}");
        }
        let report = log.report();
        let reasons = report.incomplete_reasons.iter().map(|reason| reason.name()).collect();
        assert_eq!((reasons, report.release), model.read(), "seed {seed}: {steps:?} {:?}", report.refusals);
        assert!(report.history_complete || !report.release);
        assert!(log.check(None).intact);
        released += u32::from(report.release);
        seen.extend(log.obstacles());

        tamper(&mut log, &mut rng);
        let report = log.report();
        assert!(report.incomplete_reasons.contains(&Obstacle::ChainBroken), "seed {seed}");
        assert!(!report.history_complete && !report.release && !log.check(None).intact, "seed {seed}");
    }
    assert!(released > 200 && seen.len() >= 14, "the histories are too alike: {released} released, {seen:?}");
}
