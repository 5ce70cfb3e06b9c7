//! The first step: each record, alone, is read into an [`Observation`].

use std::sync::Arc;

use prost::Message;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    ResponseTie, Unit,
    attributes::Attributes,
    content::MessageCache,
    dialects,
    reader::{Facts, Fill, Kind, Reader},
};
use crate::{
    Seq, SpanId, TraceId, conventions,
    otlp::{
        Batch, LogRecord, Origin, Point, Record, Span, Value,
        trace::{SpanFlags, status::StatusCode},
    },
    rows::Finding,
    time::{self, Timestamp},
};

/// What analysis needs to know of one record.
#[derive(Debug, Clone)]
pub struct Observation {
    pub(super) seq: Seq,
    pub(super) unit: Unit,
    pub(super) sender: Arc<Sender>,
    /// A span's own id, or that of the span that a log record was written in.
    pub(super) span_id: Option<SpanId>,
    pub(super) span: Option<SpanFacts>,
    /// Unix nanoseconds; 0 when not set. A log record stands at the end of what it describes.
    pub(super) start: u64,
    pub(super) end: u64,
    /// Reports in one voice come from one piece of code, which does not report a call twice.
    pub(super) voice: u64,
    /// These two order records that have the same time and no id of their own.
    pub(super) observed: u64,
    pub(super) digest: u64,
    pub(super) has_dropped_data: bool,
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
    service_hash: u64,
    scope_hash: u64,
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
        if let Unit::Alone(own) = &mut self.unit {
            *own = seq;
        }
    }

    pub fn is_span_without_parent(&self) -> bool {
        self.span.as_ref().is_some_and(|span| matches!(span.parent, Parent::None | Parent::Malformed))
    }

    /// The service, if this is a span.
    pub fn span_service(&self) -> Option<&str> {
        self.sender.service_name.as_deref().filter(|_| self.is_span())
    }

    pub fn unit(&self) -> &Unit {
        &self.unit
    }

    pub fn conversation_id(&self) -> Option<&str> {
        self.facts.conversation_id.as_deref().or(self.sender.ids.conversation_id.as_deref())
    }

    pub fn response_tie(&self) -> Option<ResponseTie> {
        let is_call =
            self.facts.is(Kind::Model) || (self.facts.kind.is_none() && self.facts.usage.has_tokens());
        let response_id = self.facts.response_id.filter(|_| is_call && self.start != 0)?;
        let lag = if self.trace_id().is_none() { super::clusters::LOG_LAG_NANOS } else { 0 };
        Some(ResponseTie {
            key: xxh3_64_with_seed(&response_id.0.to_le_bytes(), self.sender.service_hash),
            start_unix_nano: self.start.saturating_sub(lag),
            end_unix_nano: self.last(),
        })
    }

    pub(super) fn trace_id(&self) -> Option<TraceId> {
        match self.unit {
            Unit::Trace(trace_id) => Some(trace_id),
            Unit::Conversation(_) | Unit::Alone(_) => None,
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
    fn signed(mut self) -> Self {
        let trace_id = self.trace_id();
        for finding in &mut self.findings {
            (finding.trace_id, finding.span_id) = (trace_id, self.span_id);
            finding.service_name.fill(self.sender.service_name.as_deref());
        }
        for evaluation in &mut self.facts.evaluations {
            (evaluation.trace_id, evaluation.span_id) = (trace_id, self.span_id);
        }
        self
    }
}

/// Reads records. It remembers recent messages, within a bound, so that a resent history is parsed once.
#[derive(Debug, Default)]
pub struct Observer {
    messages: MessageCache,
    last_sender: Option<(Arc<Origin>, Arc<Sender>)>,
    /// Stands in for the senders of data points, whose ids join nothing.
    no_sender: Arc<Sender>,
}

impl Observer {
    /// Reads the batch's record `index`, whatever its signal.
    pub fn record(&mut self, seq: Seq, batch: &Batch, index: usize) -> Observation {
        match batch {
            Batch::Spans(records) => self.span(seq, &records[index]),
            Batch::Logs(records) => self.log(seq, &records[index]),
            Batch::Points(records) => self.point(seq, &records[index]),
        }
    }

    pub fn span(&mut self, seq: Seq, record: &Record<Span>) -> Observation {
        let span = &record.item;
        let sender = self.sender(&record.origin);
        let parent = parent_of(record);
        let has_error_status = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
        let (facts, mut findings) = read(Reader {
            name: &span.name,
            attributes: Attributes::new(&span.attributes),
            events: &span.events,
            body: None,
            is_log: false,
            is_root: matches!(parent, Parent::None | Parent::Remote(_)),
            facts: Box::new(Facts { failed: has_error_status, ..Facts::default() }),
            findings: Vec::new(),
            cache: &mut self.messages,
        });
        conventions::check_span(record, &mut findings);
        let dropped = span.dropped_attributes_count | span.dropped_events_count | span.dropped_links_count;
        let observation = Observation {
            seq,
            unit: Unit::Trace(record.trace_id()),
            span_id: Some(record.span_id()),
            span: Some(SpanFacts { name: span.name.clone(), parent, has_error_status }),
            start: span.start_time_unix_nano,
            end: span.end_time_unix_nano,
            voice: xxh3_64_with_seed(facts.dialect.as_bytes(), sender.scope_hash),
            observed: 0,
            digest: 0,
            has_dropped_data: dropped != 0
                || span.events.iter().any(|event| event.dropped_attributes_count != 0)
                || span.links.iter().any(|link| link.dropped_attributes_count != 0),
            sender,
            facts,
            findings,
        };
        observation.signed()
    }

    pub fn log(&mut self, seq: Seq, record: &Record<LogRecord>) -> Observation {
        let sender = self.sender(&record.origin);
        let name = record.event_name().or_else(|| name_in_body(&record.item)).unwrap_or_default();
        let (facts, mut findings) = read(Reader {
            name,
            attributes: Attributes::new(&record.item.attributes),
            events: &[],
            body: record.item.body.as_ref(),
            is_log: true,
            is_root: false,
            facts: Box::default(),
            findings: Vec::new(),
            cache: &mut self.messages,
        });
        conventions::check_log(record, &mut findings);
        let conversation_id = facts.conversation_id.as_ref().or(sender.ids.conversation_id.as_ref());
        let by_conversation = || conversation_id.cloned().map(Unit::Conversation);
        let end = record.time_unix_nano();
        let observation = Observation {
            seq,
            unit: record.trace_id().map(Unit::Trace).or_else(by_conversation).unwrap_or(Unit::Alone(seq)),
            span_id: record.trace_id().and(record.span_id()),
            span: None,
            start: end.checked_sub(facts.duration_nanos).unwrap_or(end),
            end,
            voice: xxh3_64_with_seed(name.as_bytes(), !sender.scope_hash),
            observed: record.item.observed_time_unix_nano,
            digest: xxh3_64_with_seed(&record.item.encode_to_vec(), sender.service_hash ^ sender.scope_hash),
            has_dropped_data: record.item.dropped_attributes_count != 0,
            sender,
            facts,
            findings,
        };
        observation.signed()
    }

    /// Metrics repeat what spans and logs say, so a point gives only findings.
    pub fn point(&mut self, seq: Seq, record: &Record<Point>) -> Observation {
        let mut findings = Vec::new();
        conventions::check_point(record, &mut findings);
        let texts = findings
            .iter()
            .flat_map(|finding| [finding.service_name.as_deref().unwrap_or_default(), &finding.message]);
        let digest = texts.fold(0, |seed, text| xxh3_64_with_seed(text.as_bytes(), seed));
        Observation {
            seq,
            unit: Unit::Alone(seq),
            span_id: None,
            span: None,
            start: 0,
            end: 0,
            voice: 0,
            observed: 0,
            digest,
            has_dropped_data: false,
            sender: Arc::clone(&self.no_sender),
            facts: Box::default(),
            findings,
        }
    }

    fn sender(&mut self, origin: &Arc<Origin>) -> Arc<Sender> {
        if let Some((last, sender)) = &self.last_sender
            && Arc::ptr_eq(last, origin)
        {
            return Arc::clone(sender);
        }
        let mut ids = Facts::default();
        dialects::read_ids(&Attributes::new(origin.resource_attributes()), &mut ids);
        let sender = Arc::new(Sender {
            service_name: origin.service_name().map(Into::into),
            service_hash: xxh3_64(origin.service_name().unwrap_or_default().as_bytes()),
            scope_hash: xxh3_64(origin.scope_name().unwrap_or_default().as_bytes()),
            ids,
        });
        self.last_sender = Some((Arc::clone(origin), Arc::clone(&sender)));
        sender
    }
}

fn read(mut reader: Reader) -> (Box<Facts>, Vec<Finding>) {
    dialects::read(&mut reader);
    dialects::read_ids(&reader.attributes, &mut reader.facts);
    (reader.facts, reader.findings)
}

/// Older SDKs have no field for an event's name, so some senders make it the body.
fn name_in_body(log: &LogRecord) -> Option<&str> {
    match &log.body.as_ref()?.value {
        Some(Value::StringValue(text)) if text.len() < 64 && !text.contains(' ') => Some(text),
        _ => None,
    }
}

fn parent_of(record: &Record<Span>) -> Parent {
    let is_remote = record.item.flags & SpanFlags::ContextIsRemoteMask as u32 != 0;
    match record.parent_span_id() {
        Some(id) if is_remote => Parent::Remote(id),
        Some(id) => Parent::Local(id),
        None if record.item.parent_span_id.iter().all(|byte| *byte == 0) => Parent::None,
        None => Parent::Malformed,
    }
}
