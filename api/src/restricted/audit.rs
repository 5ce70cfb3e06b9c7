//! The audit log as a restricted token finds it. Decisions belong to no service, so it sees none.

use spanbook_audit::{
    AuditLog, ChainCheck, DecisionFilter, DecisionPage, DecisionReport, GateReport, Question, Receipt,
    RecordedRelease, Submission, Thresholds, Writer,
};
use spanbook_schema::{Error, ErrorCode, Reply};

pub(super) struct HiddenAuditLog;

fn refuse<T>(code: ErrorCode) -> Reply<'static, T> {
    Box::pin(async move { Err(Error { code, ..super::refusal("the decision audit") }) })
}

impl AuditLog for HiddenAuditLog {
    fn append(&self, _: Submission, _: Writer) -> Reply<'_, Receipt> {
        refuse(ErrorCode::Forbidden)
    }

    fn report(&self, _: Question) -> Reply<'_, DecisionReport> {
        refuse(ErrorCode::NotFound)
    }

    /// A run or a trace can be shown without its decisions.
    fn decisions(&self, filter: DecisionFilter) -> Reply<'_, DecisionPage> {
        if filter.run_id.is_none() && filter.trace_id.is_none() {
            return refuse(ErrorCode::Forbidden);
        }
        Box::pin(async { Ok(DecisionPage::default()) })
    }

    fn gates(&self, _: Thresholds) -> Reply<'_, Vec<GateReport>> {
        refuse(ErrorCode::Forbidden)
    }

    fn releases(&self) -> Reply<'_, Vec<RecordedRelease>> {
        refuse(ErrorCode::Forbidden)
    }

    fn check(&self, _: Option<String>) -> Reply<'_, ChainCheck> {
        refuse(ErrorCode::Forbidden)
    }
}
