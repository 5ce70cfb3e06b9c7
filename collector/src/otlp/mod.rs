//! The OTLP receivers. Both hand bytes to the same pipeline.

pub(crate) mod grpc;
pub(crate) mod http;

use ::http::HeaderMap;
use prost::Message;
use spanbook_exporters::Route;
use spanbook_schema::audit::Writer;

use crate::{Caller, Collector, ingest::Receipt};

/// The export response, which has the same encoding for every signal.
#[derive(Clone, PartialEq, Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Clone, PartialEq, Message)]
struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    rejected: u64,
    #[prost(string, tag = "2")]
    error_message: String,
}

impl From<Receipt> for ExportResponse {
    fn from(Receipt { rejected, reason, .. }: Receipt) -> Self {
        Self { partial_success: reason.map(|error_message| PartialSuccess { rejected, error_message }) }
    }
}

/// Who may write the audit events of a request. What another spanbook forwards is a copy of some of its
/// events, without their authors or its refusals, and must not pass for a history.
fn audit_writer(headers: &HeaderMap, caller: &Caller) -> Option<Writer> {
    (!headers.contains_key(Route::HEADER)).then(|| caller.writer())
}

impl Collector {
    fn observe_route(&self, headers: &HeaderMap) {
        if let Some(via) = headers.get(Route::HEADER) {
            self.route.observe(via);
        }
    }
}
