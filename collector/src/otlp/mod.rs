//! The OTLP receivers. Both hand bytes to the same pipeline.

pub(crate) mod grpc;
pub(crate) mod http;

use ::http::HeaderMap;
use spanbook_audit::Writer;
use spanbook_exporters::LoopDetector;
use spanbook_otlp::{ExportResponse, PartialSuccess};

use crate::{Collector, ingest::Receipt};

impl From<Receipt> for ExportResponse {
    fn from(Receipt { rejected, reason, .. }: Receipt) -> Self {
        let rejected = rejected.cast_signed();
        Self { partial_success: reason.map(|error_message| PartialSuccess { rejected, error_message }) }
    }
}

/// Who writes the audit events of a request. Returns `None` for a request that another spanbook forwarded: it
/// holds only some of that server's events, without their authors, and must not pass for a whole history.
fn audit_writer(headers: &HeaderMap, sender: Writer) -> Option<Writer> {
    (!headers.contains_key(LoopDetector::HEADER)).then_some(sender)
}

impl Collector {
    fn watch_for_a_loop(&self, headers: &HeaderMap) {
        if let Some(via) = headers.get(LoopDetector::HEADER) {
            self.loop_detector.observe(via);
        }
    }
}
