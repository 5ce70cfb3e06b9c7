//! [`AuditLog`] on DuckDB. The rules are the audit crate's; this only keeps and fetches entries.

pub(crate) mod functions;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use spanbook_audit::{
    AuditLog, ChainCheck, DecisionFilter, DecisionPage, DecisionReport, GateReport, Question, Receipt,
    RecordedRelease, Submission, Thresholds, Writer, gate_reports,
};
use spanbook_otlp::redact::Redactor;
use spanbook_schema::Reply;

pub(crate) use self::read::page as decision_page;
use crate::Store;

/// A store's audit log. It never waits for telemetry to be analysed.
#[derive(Clone)]
pub struct AuditStore {
    store: Arc<Store>,
    redactor: Redactor,
    thresholds: Thresholds,
}

impl AuditStore {
    pub fn new(store: Arc<Store>, redactor: Redactor, thresholds: Thresholds) -> Self {
        Self { store, redactor, thresholds }
    }
}

impl AuditLog for AuditStore {
    fn append(&self, submission: Submission, writer: Writer) -> Reply<'_, Receipt> {
        let redactor = self.redactor.clone();
        Box::pin(async move {
            let append = move |core: &crate::Core| {
                // Two transactions at once would both extend the same head.
                let _alone = core.audit_writer.lock();
                core.database.write(|connection| write::append(connection, submission, &writer, &redactor))
            };
            self.store.blocking(append).await?
        })
    }

    fn report(&self, question: Question) -> Reply<'_, DecisionReport> {
        Box::pin(async move {
            let report = self.store.read(move |connection| {
                let found = read::decisions(connection, std::slice::from_ref(&question.decision_id))?;
                Ok(found
                    .first()
                    .map(|decision| decision.report(&question))
                    .ok_or_else(|| question.not_found()))
            });
            report.await?
        })
    }

    fn decisions(&self, filter: DecisionFilter) -> Reply<'_, DecisionPage> {
        Box::pin(self.store.read(move |connection| read::page(connection, &filter)))
    }

    fn gates(&self, thresholds: Thresholds) -> Reply<'_, Vec<GateReport>> {
        let thresholds = thresholds.or(self.thresholds);
        Box::pin(self.store.read(move |connection| {
            let decisions = read::page(connection, &DecisionFilter::all())?.decisions;
            let entries = read::entries(connection, "kind IN ('gate', 'review')", [])?;
            let is_intact = read::check(connection, None)?.is_ok_and(|check| check.intact);
            Ok(gate_reports(&entries, &decisions, thresholds, is_intact))
        }))
    }

    fn releases(&self) -> Reply<'_, Vec<RecordedRelease>> {
        Box::pin(self.store.read(|connection| {
            let entries = read::entries(connection, "kind = 'release'", [])?;
            Ok(entries.iter().rev().filter_map(RecordedRelease::read).collect())
        }))
    }

    fn check(&self, pinned_head: Option<String>) -> Reply<'_, ChainCheck> {
        Box::pin(async move {
            self.store.read(move |connection| read::check(connection, pinned_head.as_deref())).await?
        })
    }
}
