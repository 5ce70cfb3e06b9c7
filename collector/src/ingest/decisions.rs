//! Log records that are audit events. One that the audit takes is kept among the logs too; one that it
//! refuses is rejected, so that no trace of it can pass for an event later.

use std::collections::HashSet;

use spanbook_audit::{EVENT_NAME, Event, EventType, Submission, Writer, event_of_log_record};
use spanbook_otlp::{Batch, LogRecord, Record, Rejected};
use spanbook_schema::{Error, ErrorCode};

use super::{IngestError, audit_queue::AuditQueue};

#[derive(Default)]
pub(super) struct AuditRecords {
    records: Vec<Record<LogRecord>>,
    /// The event that each record holds, in the same order.
    events: Vec<Result<Event, Error>>,
}

impl AuditRecords {
    pub(super) fn take_from(batch: &mut Batch) -> Self {
        let Batch::Logs(all) = batch else { return Self::default() };
        let mut events = Vec::new();
        let take_event = |record: &mut _| {
            let Some(event) = event_of_log_record(record) else { return false };
            events.push(event);
            true
        };
        Self { records: all.extract_if(.., take_event).collect(), events }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Returns the records whose events are in the log now, and adds the others to `rejected`.
    pub(super) async fn write(
        self,
        log: &AuditQueue,
        writer: &Writer,
        rejected: &mut Option<Rejected>,
    ) -> Result<Batch, IngestError> {
        if let Ok(all) = self.events.iter().cloned().collect::<Result<Vec<_>, _>>()
            && log.append(Submission::Events(all), writer).await.is_ok()
        {
            return Ok(Batch::Logs(self.records));
        }
        // An SDK batches records that have nothing to do with each other, so each gets its own answer.
        let (mut kept, mut refusals, mut contested) = (Vec::new(), Vec::new(), HashSet::new());
        for (record, event) in self.records.into_iter().zip(self.events) {
            match write_one(log, writer, event, &mut contested).await {
                Ok(()) => kept.push(record),
                Err(error) if error.code == ErrorCode::Unavailable => return Err(IngestError::Store(error)),
                Err(error) => refusals.push(error),
            }
        }
        if let Some(Error { message, hint, .. }) = refusals.first() {
            let (count, other_reason) = rejected.take().map(|other| (other.count, other.reason)).unzip();
            let reasons =
                [Some(format!("a {EVENT_NAME} record was refused: {message}")), hint.clone(), other_reason];
            let reason = reasons.into_iter().flatten().collect::<Vec<_>>().join("; ");
            *rejected = Some(Rejected { count: count.unwrap_or(0) + refusals.len() as u64, reason });
        }
        Ok(Batch::Logs(kept))
    }
}

/// `contested` are the decisions that have had a conflict in this request.
async fn write_one(
    log: &AuditQueue,
    writer: &Writer,
    event: Result<Event, Error>,
    contested: &mut HashSet<String>,
) -> Result<(), Error> {
    let event = event?;
    let decision_id = event.decision_id.clone();
    // A verdict settles the conflicts before it, but this one was issued without knowing of them.
    let is_support = event.event_type == EventType::VerdictIssued
        && event.detail.get("verdict").is_some_and(|verdict| verdict == "support");
    if is_support && contested.contains(&decision_id) {
        return Err(Error::new(ErrorCode::Conflict, "an earlier event of its decision was refused"));
    }
    let written = log.append(Submission::Events(vec![event]), writer).await;
    if written.as_ref().is_err_and(|error| error.code == ErrorCode::Conflict) {
        contested.insert(decision_id);
    }
    written.map(drop)
}
