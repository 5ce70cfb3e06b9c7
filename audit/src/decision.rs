//! One decision, read from its entries.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::TraceId;

use super::{
    AuditEntry, DecisionReport, DecisionRow, EntryKind, EventType, Question, RecordedEvent, Stub,
    history::History, rules, warnings,
};

#[derive(Debug, Clone)]
pub struct Decision {
    id: String,
    /// The events, in the order in which the rules read them.
    events: Vec<RecordedEvent>,
    /// Refused writes, in the log's order.
    conflicts: Vec<RecordedEvent>,
    is_intact: bool,
    first_seq: u64,
}

impl Decision {
    /// Groups entries and stubs into decisions, and returns the newest first. Both must be in the order of
    /// their `seq`. A decision of which only stubs are left is returned too, as a broken one.
    pub fn assemble(entries: Vec<AuditEntry>, stubs: Vec<Stub>) -> Vec<Self> {
        let mut parts: BTreeMap<String, (Vec<AuditEntry>, Vec<Stub>)> = BTreeMap::new();
        for entry in entries {
            if let Some(id) = entry.decision_id.clone() {
                parts.entry(id).or_default().0.push(entry);
            }
        }
        for stub in stubs {
            if let Some(id) = stub.decision_id.clone() {
                parts.entry(id).or_default().1.push(stub);
            }
        }
        let mut decisions: Vec<Self> =
            parts.into_iter().filter_map(|(id, (entries, stubs))| Self::read(id, &entries, &stubs)).collect();
        decisions.sort_by_key(|decision| std::cmp::Reverse(decision.first_seq));
        decisions
    }

    fn read(id: String, entries: &[AuditEntry], stubs: &[Stub]) -> Option<Self> {
        let of_kind = |kind| entries.iter().filter(move |entry| entry.is(kind));
        let stubbed = stubs.iter().filter(|stub| stub.kind == EntryKind::Event.name()).map(|stub| stub.seq);
        let first_seq = of_kind(EntryKind::Event).map(|entry| entry.seq).chain(stubbed).min()?;
        let mut events: Vec<_> = of_kind(EntryKind::Event).filter_map(RecordedEvent::read).collect();
        let conflicts: Vec<_> = of_kind(EntryKind::RefusedEvent).filter_map(RecordedEvent::read).collect();
        let is_intact = events.len() + conflicts.len() == entries.len()
            && entries.iter().all(AuditEntry::matches_its_hash)
            && entries.iter().map(AuditEntry::stub).eq(stubs.iter().cloned());

        if are_numbered(&events) {
            events.sort_by_key(|event| event.sender_seq);
        }
        if let Some(plan) = events.iter().find(|event| event.event_type == EventType::PlanCreated).cloned() {
            events.iter_mut().for_each(|event| event.inherit_from(&plan));
        }
        Some(Self { id, events, conflicts, is_intact, first_seq })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn history(&self) -> History<'_> {
        History { events: &self.events, conflicts: &self.conflicts, is_intact: self.is_intact }
    }

    /// Returns the plan's value of `field`, or else the value in the first event that has one.
    fn stated<T: Clone>(&self, field: impl Fn(&RecordedEvent) -> &Option<T>) -> Option<T> {
        self.history().plan().into_iter().chain(&self.events).find_map(|event| field(event).clone())
    }

    fn planned_revision(&self) -> Option<String> {
        self.history().plan()?.source_revision.clone()
    }

    pub fn report(&self, question: &Question) -> DecisionReport {
        let history = self.history();
        let judgement = rules::judge(history, question);
        let incomplete_reasons = judgement.incomplete_reasons();
        DecisionReport {
            decision_id: self.id.clone(),
            history_complete: incomplete_reasons.is_empty(),
            incomplete_reasons,
            verdict: history.last_verdict().and_then(RecordedEvent::verdict),
            release: judgement.releases(),
            rules: judgement.rules,
            refusals: judgement.refusals,
            warnings: warnings::about(history, &judgement.checks),
            revision: question.revision().map(str::to_owned),
            source_revision: self.planned_revision(),
            run_id: self.stated(|event| &event.run_id),
            attempt_id: self.stated(|event| &event.attempt_id),
            checks: judgement.checks.iter().map(|check| check.row()).collect(),
            events: self.events.clone(),
        }
    }

    pub fn row(&self) -> DecisionRow {
        let history = self.history();
        let as_planned = Question { revision: self.planned_revision(), ..Question::new(&self.id) };
        let judgement = rules::judge(history, &as_planned);
        let incomplete_reasons = judgement.incomplete_reasons();
        let was_complete =
            history.at_each_verdict().any(|then| rules::judge(then, &as_planned).is_complete());
        let at_last_verdict = history.at_each_verdict().next_back();
        DecisionRow {
            decision_id: self.id.clone(),
            run_id: self.stated(|event| &event.run_id),
            attempt_id: self.stated(|event| &event.attempt_id),
            source_revision: as_planned.revision.clone(),
            history_complete: incomplete_reasons.is_empty(),
            incomplete_reasons,
            verdict: history.last_verdict().and_then(RecordedEvent::verdict),
            release: judgement.releases(),
            planner: history.plan().map(|plan| plan.actor.clone()),
            trace_id: self.stated(|event| &event.trace_id),
            event_count: self.events.len() as u64,
            first_seq: self.first_seq,
            first_time: self.events.iter().map(|event| event.recorded_at).min(),
            last_time: self.events.iter().map(|event| event.recorded_at).max(),
            last_verdict_seq: history.last_verdict().map(|verdict| verdict.seq),
            passed: at_last_verdict
                .filter(|_| was_complete)
                .map(|then| rules::judge(then, &as_planned).releases()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DecisionFilter {
    /// Decisions of which any event carries this trace id.
    pub trace_id: Option<TraceId>,
    /// Decisions of which any event carries this run id.
    pub run_id: Option<String>,
    /// The most decisions to return. The default is 100.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<u64>,
    /// How many to skip. Only the web UI pages this way.
    #[serde(skip)]
    pub offset: usize,
}

impl DecisionFilter {
    /// Every decision, on one page.
    pub fn all() -> Self {
        Self { limit: Some(u32::MAX as usize), ..Self::default() }
    }

    pub fn of_trace(id: TraceId) -> Self {
        Self { trace_id: Some(id), ..Self::all() }
    }

    pub fn of_run(id: impl Into<String>) -> Self {
        Self { run_id: Some(id.into()), ..Self::all() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DecisionPage {
    pub decisions: Vec<DecisionRow>,
    pub next_cursor: Option<u64>,
    /// How many pass the filter, from the cursor on.
    #[serde(skip)]
    pub total: usize,
}

/// Whether every event has a sender's number of its own. Repeated numbers give no order: a restarted executor
/// that counts from 1 again would put its failure before the older pass.
fn are_numbered(events: &[RecordedEvent]) -> bool {
    let numbers: HashSet<u64> = events.iter().filter_map(|event| event.sender_seq).collect();
    numbers.len() == events.len()
}
