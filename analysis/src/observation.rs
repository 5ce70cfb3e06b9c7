//! What is kept of a record between reading it and relating it to others.

use std::sync::Arc;

use spanbook_otlp::{Seq, SpanId, TraceId};
use spanbook_schema::{
    rows::Finding,
    time::{self, Timestamp},
};

use super::{
    TraceKey,
    reader::{Facts, Fill},
};

/// What analysis needs to know of one record.
#[derive(Debug, Clone)]
pub struct Observation {
    pub(super) seq: Seq,
    pub(super) unit: TraceKey,
    pub(super) sender: Arc<Sender>,
    /// A span's own id, or that of the span that a log record was written in.
    pub(super) span_id: Option<SpanId>,
    pub(super) span: Option<SpanFacts>,
    /// Unix nanoseconds; 0 when not set. A log record stands at the end of what it describes.
    pub(super) start: u64,
    pub(super) end: u64,
    /// A voice is one instrumentation: a scope with its dialect or event name. It reports no call twice.
    pub(super) voice: u64,
    /// These two order records that have the same time and no id of their own.
    pub(super) observed: u64,
    pub(super) digest: u64,
    pub(super) has_dropped_data: bool,
    /// Reading it panicked.
    pub(super) is_unread: bool,
    pub(super) content_bytes: usize,
    /// Boxed, since it is large and an observation is moved many times.
    pub(super) facts: Box<Facts>,
    pub(super) findings: Vec<Finding>,
}

#[derive(Debug, Clone)]
pub(super) struct SpanFacts {
    pub name: String,
    pub parent: Parent,
    pub has_error_status: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Parent {
    None,
    Local(SpanId),
    /// In another process, which need not send its spans here.
    Remote(SpanId),
    Malformed,
}

/// What the records of one resource and scope share.
#[derive(Debug, Default)]
pub(super) struct Sender {
    pub service_name: Option<String>,
    pub service_hash: u64,
    pub scope_hash: u64,
    /// The ids on the resource, which hold for records that inherit none.
    pub ids: Facts,
}

impl Observation {
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// For a record that was observed before it had its place.
    pub fn set_seq(&mut self, seq: Seq) {
        self.seq = seq;
        if let TraceKey::Alone(own) = &mut self.unit {
            *own = seq;
        }
    }

    /// Of the tool payloads that it holds, and of the messages that no recent observation holds too.
    pub fn content_bytes(&self) -> usize {
        self.content_bytes
    }

    pub fn is_span_without_parent(&self) -> bool {
        self.span.as_ref().is_some_and(|span| matches!(span.parent, Parent::None | Parent::Malformed))
    }

    /// The service, if this is a span.
    pub fn span_service(&self) -> Option<&str> {
        self.sender.service_name.as_deref().filter(|_| self.is_span())
    }

    pub fn unit(&self) -> &TraceKey {
        &self.unit
    }

    pub fn conversation_id(&self) -> Option<&str> {
        self.facts.conversation_id.as_deref().or(self.sender.ids.conversation_id.as_deref())
    }

    pub(super) fn trace_id(&self) -> Option<TraceId> {
        match self.unit {
            TraceKey::Trace(trace_id) => Some(trace_id),
            TraceKey::Conversation(_) | TraceKey::Alone(_) => None,
        }
    }

    pub(super) fn is_span(&self) -> bool {
        self.span.is_some()
    }

    /// The end, or the start of a span whose end is missing or before it.
    pub(super) fn last(&self) -> u64 {
        self.end.max(self.start)
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.start <= other.start && other.last() <= self.last()
    }

    pub(super) fn start_time(&self) -> Option<Timestamp> {
        time::from_nanos(self.start)
    }

    pub(super) fn duration_ms(&self) -> Option<f64> {
        time::duration_ms(self.start, self.end).filter(|_| self.is_span() || self.facts.duration_nanos > 0)
    }

    /// Gives the findings and evaluations the record's ids.
    pub(super) fn with_own_ids(mut self) -> Self {
        let trace_id = self.trace_id();
        for finding in &mut self.findings {
            (finding.trace_id, finding.span_id) = (trace_id, self.span_id);
            finding.service_name.fill(self.sender.service_name.as_deref());
        }
        for evaluation in &mut self.facts.evaluations {
            (evaluation.row.trace_id, evaluation.row.span_id) = (trace_id, self.span_id);
        }
        self
    }
}
