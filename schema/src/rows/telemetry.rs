//! Spans and log records as the views show them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use spanbook_otlp::{LogRecord, Record, Span, SpanId, TraceId, plain, trace::span};

use crate::{
    named_enum,
    time::{self, Timestamp},
};

pub type Attributes = Map<String, Json>;

named_enum! {
    SpanKind {
        Unspecified = "unspecified",
        Internal = "internal",
        Server = "server",
        Client = "client",
        Producer = "producer",
        Consumer = "consumer",
    }
}

named_enum! {
    SpanStatus {
        Unset = "unset",
        Ok = "ok",
        Error = "error",
    }
}

/// The values are declared in the order of OTLP's numbers. An unknown number reads as the first.
fn by_number<T: Copy>(all: &[T], number: i32) -> T {
    *usize::try_from(number).ok().and_then(|index| all.get(index)).unwrap_or(&all[0])
}

impl SpanKind {
    pub fn of(span: &Span) -> Self {
        by_number(Self::ALL, span.kind)
    }
}

impl SpanStatus {
    pub fn of(span: &Span) -> Self {
        by_number(Self::ALL, span.status.as_ref().map_or(0, |status| status.code))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpanRow {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub parent_span_id: Option<SpanId>,
    pub name: String,
    pub kind: SpanKind,
    pub service_name: Option<String>,
    pub scope_name: Option<String>,
    pub start_time: Option<Timestamp>,
    pub end_time: Option<Timestamp>,
    pub duration_ms: Option<f64>,
    pub status: SpanStatus,
    pub status_message: Option<String>,
    pub operation: Option<String>,
    pub attributes: Attributes,
    pub resource: Attributes,
    pub events: Vec<EventRow>,
    pub links: Vec<LinkRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EventRow {
    pub name: String,
    pub time: Option<Timestamp>,
    pub attributes: Attributes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkRow {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub attributes: Attributes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogRow {
    pub time: Option<Timestamp>,
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub service_name: Option<String>,
    pub severity: Option<String>,
    /// From 1 (TRACE) to 24 (FATAL4).
    pub severity_number: Option<i32>,
    pub event_name: Option<String>,
    pub body: Json,
    pub attributes: Attributes,
    pub resource: Attributes,
}

impl From<&Record<Span>> for SpanRow {
    fn from(record: &Record<Span>) -> Self {
        let Record { origin, item: span } = record;
        Self {
            trace_id: record.trace_id(),
            span_id: record.span_id(),
            parent_span_id: record.parent_span_id(),
            name: span.name.clone(),
            kind: SpanKind::of(span),
            service_name: origin.service_name().map(str::to_owned),
            scope_name: origin.scope_name().map(str::to_owned),
            start_time: time::from_nanos(span.start_time_unix_nano),
            end_time: time::from_nanos(span.end_time_unix_nano),
            duration_ms: time::duration_ms(span.start_time_unix_nano, span.end_time_unix_nano),
            status: SpanStatus::of(span),
            status_message: span
                .status
                .as_ref()
                .map(|status| status.message.clone())
                .filter(|m| !m.is_empty()),
            operation: record.operation().map(str::to_owned),
            attributes: plain::to_object(&span.attributes),
            resource: plain::to_object(origin.resource_attributes()),
            events: span.events.iter().map(EventRow::from).collect(),
            links: span.links.iter().map(LinkRow::from).collect(),
        }
    }
}

impl From<&span::Event> for EventRow {
    fn from(event: &span::Event) -> Self {
        Self {
            name: event.name.clone(),
            time: time::from_nanos(event.time_unix_nano),
            attributes: plain::to_object(&event.attributes),
        }
    }
}

impl From<&span::Link> for LinkRow {
    fn from(link: &span::Link) -> Self {
        Self {
            trace_id: TraceId::from_bytes(&link.trace_id),
            span_id: SpanId::from_bytes(&link.span_id),
            attributes: plain::to_object(&link.attributes),
        }
    }
}

impl From<&Record<LogRecord>> for LogRow {
    fn from(record: &Record<LogRecord>) -> Self {
        Self {
            time: time::from_nanos(record.time_unix_nano()),
            trace_id: record.trace_id(),
            span_id: record.span_id(),
            service_name: record.origin.service_name().map(str::to_owned),
            severity: record.severity().map(str::to_owned),
            severity_number: Some(record.item.severity_number).filter(|number| (1..=24).contains(number)),
            event_name: record.event_name().map(str::to_owned),
            body: plain::to_json(record.item.body.as_ref()),
            attributes: plain::to_object(&record.item.attributes),
            resource: plain::to_object(record.origin.resource_attributes()),
        }
    }
}
