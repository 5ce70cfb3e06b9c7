//! The audit log on a server of a fleet that is not its audit node.
//!
//! It forwards nothing: an invalidation must never wait in a queue while a release is granted. Nor does it
//! answer from events that it took before it joined, since later ones may have overturned them.

use std::sync::Arc;

use spanbook_audit::{
    AuditLog, ChainCheck, DecisionFilter, DecisionPage, DecisionReport, GateReport, Question, Receipt,
    RecordedRelease, Submission, Thresholds, Writer,
};
use spanbook_schema::Reply;

use super::QueryRouter;

pub(super) struct RefusingAuditLog(pub(super) Arc<QueryRouter>);

impl RefusingAuditLog {
    fn refuse<T>(&self) -> Reply<'_, T> {
        Box::pin(async { Err(self.0.no_audit_here().await) })
    }
}

impl AuditLog for RefusingAuditLog {
    fn append(&self, _: Submission, _: Writer) -> Reply<'_, Receipt> {
        self.refuse()
    }

    fn report(&self, _: Question) -> Reply<'_, DecisionReport> {
        self.refuse()
    }

    fn decisions(&self, _: DecisionFilter) -> Reply<'_, DecisionPage> {
        self.refuse()
    }

    fn gates(&self, _: Thresholds) -> Reply<'_, Vec<GateReport>> {
        self.refuse()
    }

    fn releases(&self) -> Reply<'_, Vec<RecordedRelease>> {
        self.refuse()
    }

    fn check(&self, _: Option<String>) -> Reply<'_, ChainCheck> {
        self.refuse()
    }
}
