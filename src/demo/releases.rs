//! A release agent's day: its traces, its decisions, and two fixed gates that judged the same changes.

use serde_json::{Value as Json, json};
use spanbook_audit::{Cause, Event, EventType, GateOutcome, Release, Review, Round, Submission};

use super::{
    agent::{Agent, Dialect, text},
    chat::Chat,
    recorder::Recorder,
    stories::tool,
};

const ROUNDS: usize = 3;
const CHANGES_PER_ROUND: usize = 15;

static PLANNER: Agent = Agent {
    name: "release-planner",
    dialect: Dialect::GenAi,
    provider: "openai",
    model: "gpt-5",
    instructions: "Choose the checks that a change needs, and give a reason for each that you skip.",
    context_tokens: 7000,
    ms_per_token: 20.0,
};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Sound,
    TestsFail,
    /// The verifier supports it although a selected check never ran.
    CheckNeverRuns,
    NoVerdict,
    Invalidated,
    /// The audit passes it, and the security gate does not.
    RiskOverlooked,
}

pub(super) fn record(recorder: &mut Recorder) -> [Submission; 4] {
    let (mut events, mut outcomes, mut reviews, mut releases) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let changes = ROUNDS * CHANGES_PER_ROUND;
    for index in 0..changes {
        let fate = match index % CHANGES_PER_ROUND {
            2 | 7 | 12 => Fate::TestsFail,
            4 => Fate::NoVerdict,
            9 => Fate::Invalidated,
            10 => Fate::RiskOverlooked,
            14 => Fate::CheckNeverRuns,
            _ => Fate::Sound,
        };
        recorder.enter("releases", 0.3 + 0.69 * index as f64 / changes as f64);
        let change = Change { run: format!("change-{}", 1400 + index), revision: recorder.id(""), fate };
        events.extend(change.decide(recorder));
        for (gate, blocked) in [
            ("test-suite", fate == Fate::TestsFail),
            ("security-review", matches!(fate, Fate::TestsFail | Fate::RiskOverlooked)),
        ] {
            let (gate_name, attempt_id, run_id) = (gate.to_owned(), "1".to_owned(), Some(change.run.clone()));
            if fate == Fate::CheckNeverRuns {
                let (gate_name, attempt_id, run_id) = (gate_name.clone(), attempt_id.clone(), run_id.clone());
                let (actor, reason) =
                    (Some("on-call".to_owned()), Some("the gate does not cover migrations".to_owned()));
                reviews.push(Review {
                    gate_name,
                    attempt_id,
                    run_id,
                    real_problem: true,
                    cause: Cause::Coverage,
                    actor,
                    reason,
                });
            }
            let round = Some(Round::Number((index / CHANGES_PER_ROUND + 1) as i64));
            outcomes.push(GateOutcome { gate_name, attempt_id, run_id, blocked, round });
        }
        let is_forced = fate == Fate::NoVerdict && index > CHANGES_PER_ROUND;
        if is_forced || (fate == Fate::Sound && index % 3 == 0) {
            releases.push(Release {
                decision_id: Some(change.decision_id()),
                revision: change.revision,
                actor: if is_forced { "on-call" } else { "deployer" }.to_owned(),
                reason: is_forced.then(|| "a hotfix, while the verifier was down".to_owned()),
                occurred_at: Some(recorder.now),
            });
        }
    }
    [
        Submission::Events(events),
        Submission::Gates(outcomes),
        Submission::Reviews(reviews),
        Submission::Releases(releases),
    ]
}

struct Change {
    run: String,
    revision: String,
    fate: Fate,
}

impl Change {
    fn decision_id(&self) -> String {
        format!("release-{}", self.run)
    }

    fn decide(&self, recorder: &mut Recorder) -> Vec<Event> {
        let mut chat = Chat::new(&PLANNER);
        chat.ask(
            recorder,
            vec![text(&format!("Plan the checks for {}.", self.revision))],
            json!({ "run.id": self.run }),
        );
        let (mut events, trace_id) = (Vec::new(), recorder.trace_id());
        let mut write = |recorder: &Recorder, event_type, actor, detail: Json| {
            events.push(Event {
                run_id: Some(self.run.clone()),
                attempt_id: Some("1".to_owned()),
                source_revision: Some(self.revision.clone()),
                trace_id,
                occurred_at: Some(recorder.now),
                ..Event::new(&self.decision_id(), event_type, actor, detail)
            });
        };
        let touched = json!(["src/checkout/tax.ts", "migrations/042_tax.sql"]);
        chat.use_tools(
            recorder,
            None,
            &[tool("read_diff", json!({ "revision": self.revision }), touched.clone(), 300.0)],
        );
        chat.answer(
            recorder,
            "Run the unit tests and a dry run of the migration. No page changed, so skip the browser tests.",
        );
        let checks = json!([
            { "check_id": "unit-tests", "disposition": "selected", "reason": "the checkout's logic changed" },
            { "check_id": "migration-dry-run", "disposition": "selected", "reason": "a migration was added" },
            { "check_id": "browser-tests", "disposition": "skipped", "reason": "no page changed" },
        ]);
        write(
            recorder,
            EventType::PlanCreated,
            PLANNER.name,
            json!({ "checks": checks, "risk_facts": { "touches": touched } }),
        );

        let that_run = if self.fate == Fate::CheckNeverRuns { 1 } else { 2 };
        for check in ["unit-tests", "migration-dry-run"].into_iter().take(that_run) {
            let fails = self.fate == Fate::TestsFail && check == "unit-tests";
            recorder.start(&format!("check {check}"), json!({}));
            write(recorder, EventType::CheckStarted, "ci-runner", json!({ "check_id": check }));
            recorder.wait(3500.0);
            let outcome = json!({
                "check_id": check,
                "result": if fails { "failed" } else { "passed" },
                "exit_code": i32::from(fails),
                "evidence_ref": format!("s3://demo-evidence/{}/{check}.log", self.revision),
            });
            write(recorder, EventType::CheckFinished, "ci-runner", outcome);
            if fails {
                recorder.fail("CheckFailed", "2 of 214 tests failed");
            }
            recorder.end();
        }
        recorder.wait(900.0);
        let verdict = match self.fate {
            Fate::NoVerdict => None,
            Fate::TestsFail => {
                Some(json!({ "verdict": "escalate", "summary": "Two tests of tax rounding fail." }))
            }
            _ => Some(json!({ "verdict": "support", "summary": "The checks cover the change." })),
        };
        if let Some(verdict) = verdict {
            write(recorder, EventType::VerdictIssued, "release-verifier", verdict);
        }
        recorder.wait(200.0);
        recorder.end();
        if self.fate == Fate::Invalidated {
            recorder.wait(120_000.0);
            write(
                recorder,
                EventType::DecisionInvalidated,
                "platform",
                json!({ "reason": "the branch was pushed to again" }),
            );
        }
        events
    }
}
