//! A log in memory, and short ways to write events into it.

mod gates;
mod model;
mod reading;
mod writing;

use std::convert::Infallible;

use serde_json::{Value as Json, json};
use spanbook_otlp::redact::{RedactConfig, Redactor};
use spanbook_schema::{Error, time::Timestamp};

use super::*;

#[derive(Default, Clone)]
struct Log {
    entries: Vec<AuditEntry>,
    stubs: Vec<Stub>,
}

impl Lookup for Log {
    type Error = Infallible;

    fn entries(&self, kind: EntryKind, keys: &[String]) -> Result<Vec<AuditEntry>, Infallible> {
        Ok(self.entries.iter().filter(|entry| entry.is(kind) && keys.contains(&entry.key)).cloned().collect())
    }

    fn decisions(&self, ids: &[String]) -> Result<Vec<Decision>, Infallible> {
        let is_wanted = |id: &Option<String>| id.as_ref().is_some_and(|id| ids.contains(id));
        Ok(Decision::assemble(
            self.entries.iter().filter(|entry| is_wanted(&entry.decision_id)).cloned().collect(),
            self.stubs.iter().filter(|stub| is_wanted(&stub.decision_id)).cloned().collect(),
        ))
    }

    fn last_release(&self) -> Result<Option<AuditEntry>, Infallible> {
        Ok(self.entries.iter().rfind(|entry| entry.is(EntryKind::Release)).cloned())
    }
}

impl Log {
    fn of(events: impl IntoIterator<Item = Json>) -> Self {
        let mut log = Self::default();
        log.write(events.into_iter().collect()).unwrap();
        log
    }

    fn write_as(&mut self, writer: &Writer, items: Json) -> Result<Receipt, Error> {
        let (redactor, now) = (Redactor::new(&RedactConfig::default())?, Timestamp::UNIX_EPOCH);
        let Ok(admission) =
            Admission::of(Submission::parse(None, &items.to_string())?, writer, &redactor, self, now);
        for draft in admission.drafts {
            let entry = draft.seal(self.stubs.last(), writer.name(), now);
            self.stubs.push(entry.stub());
            self.entries.push(entry);
        }
        admission.answer
    }

    fn write(&mut self, items: Json) -> Result<Receipt, Error> {
        self.write_as(&Writer::unrestricted(), items)
    }

    fn ask(&self, question: &Question) -> Option<DecisionReport> {
        let Ok(found) = self.decisions(std::slice::from_ref(&question.decision_id));
        Some(found.first()?.report(question))
    }

    fn report(&self) -> DecisionReport {
        self.ask(&question()).unwrap()
    }

    /// What stands against the release of `d` at `r1`.
    fn obstacles(&self) -> Vec<&'static str> {
        let report = self.report();
        assert_eq!(report.release, report.refusals.is_empty());
        report.refusals.iter().map(|refusal| refusal.code.name()).collect()
    }

    fn record_rules_verdict(&mut self) {
        let verdict = self.report().rules_verdict(&question(), self.entries.len().to_string());
        self.write(json!(verdict)).unwrap();
    }

    fn check(&self, pinned_head: Option<&str>) -> ChainCheck {
        let mut checker = ChainChecker::new(self.stubs.clone(), pinned_head).unwrap();
        self.entries.iter().for_each(|entry| checker.push(entry));
        checker.finish()
    }
}

fn question() -> Question {
    Question::new("d").at("r1")
}

fn event(event_type: &str, actor: &str, detail: Json) -> Json {
    json!({"decision_id": "d", "event_type": event_type, "actor": actor, "detail": detail})
}

/// Sets fields, those of `detail` one by one.
fn with(mut event: Json, fields: Json) -> Json {
    for (key, value) in fields.as_object().unwrap() {
        event[key] = if key == "detail" { with(event[key].take(), value.clone()) } else { value.clone() };
    }
    event
}

fn plan() -> Json {
    let checks = json!({"checks": [{"check_id": "unit", "disposition": "selected"}]});
    with(event("plan_created", "agent", checks), json!({"source_revision": "r1"}))
}

fn start(key_suffix: &str) -> Json {
    with(event("check_started", "ci", json!({"check_id": "unit"})), json!({"key_suffix": key_suffix}))
}

fn finish(key_suffix: &str, result: &str) -> Json {
    let detail = json!({"check_id": "unit", "result": result, "evidence_ref": "unit.log"});
    with(event("check_finished", "ci", detail), json!({"key_suffix": key_suffix}))
}

fn verdict(actor: &str, verdict: &str, key_suffix: &str) -> Json {
    with(event("verdict_issued", actor, json!({"verdict": verdict})), json!({"key_suffix": key_suffix}))
}

fn support() -> Json {
    verdict("judge", "support", "")
}

fn invalidation() -> Json {
    event("decision_invalidated", "platform", json!({}))
}

fn releasable() -> Log {
    let log = Log::of([plan(), start("1"), finish("1", "passed"), support()]);
    assert!(log.report().release);
    log
}
