//! Records as rows of the raw tables.

use std::sync::Arc;

use prost::Message;
use serde_json::{Value as Json, json};
use spanbook_exporters::Records;
use spanbook_otlp::{Batch, KeyValue, LogRecord, Origin, Point, Record, Signal, Span, json_text, plain};
use spanbook_schema::{
    rows::{EventRow, LinkRow, PointNumbers, SpanKind, SpanStatus, exemplar_json},
    time,
};

use super::{ListedRecord, RecordKey};
use crate::{
    block::{Block, Shared},
    slices::slice_of_record,
};

/// Records that are ready to be inserted into a raw table.
pub(crate) struct RawInsert {
    pub(crate) block: Block,
    pub(crate) records: Vec<ListedRecord>,
}

struct RawRow<'a, T> {
    key: RecordKey,
    slice: u32,
    /// The record's position in the commit order of this batch.
    place: u64,
    record: &'a Record<T>,
    protobuf: Vec<u8>,
    origin: Arc<EncodedOrigin>,
}

/// What the records of one resource and scope share.
struct EncodedOrigin {
    protobuf: Vec<u8>,
    resource: String,
    scope_attributes: String,
}

/// Turns `records` into rows. Their arrival times are a nanosecond apart.
pub(crate) fn prepare_insert(records: &Records, first_arrival: u64) -> RawInsert {
    let mut block = Block::new(records.len());
    match records.signal() {
        Signal::Traces => {
            let rows = rows(records, Span::encode_to_vec, Batch::spans);
            add_spans(&mut block, &rows);
            finish_with_common_columns(block, &rows, first_arrival, |span| &span.attributes)
        }
        Signal::Logs => {
            let rows = rows(records, LogRecord::encode_to_vec, Batch::logs);
            add_logs(&mut block, &rows);
            finish_with_common_columns(block, &rows, first_arrival, |log| &log.attributes)
        }
        Signal::Metrics => {
            let encode = |point: &Point| point.metric().encode_to_vec();
            let rows = rows(records, encode, Batch::points);
            add_points(&mut block, &rows);
            finish_with_common_columns(block, &rows, first_arrival, Point::attributes)
        }
    }
}

fn rows<T>(
    records: &Records,
    encode: fn(&T) -> Vec<u8>,
    of: fn(&Batch) -> &[Record<T>],
) -> Vec<RawRow<'_, T>> {
    let mut rows: Vec<RawRow<T>> = Vec::with_capacity(records.len());
    let places = records.parts().flat_map(|(batch, range)| range.map(move |index| (batch, index)));
    for ((batch, index), digest) in places.zip(records.digests()) {
        let record = &of(batch)[index];
        let origin = match rows.last() {
            Some(last) if Arc::ptr_eq(&last.record.origin, &record.origin) => Arc::clone(&last.origin),
            _ => Arc::new(EncodedOrigin::of(&record.origin)),
        };
        let key = RecordKey::of(batch, index, digest);
        let trace_id = match batch {
            Batch::Spans(spans) => Some(spans[index].trace_id()),
            Batch::Logs(logs) => logs[index].trace_id(),
            Batch::Points(_) => None,
        };
        rows.push(RawRow {
            key,
            slice: slice_of_record(key, trace_id),
            place: rows.len() as u64,
            record,
            protobuf: encode(&record.item),
            origin,
        });
    }
    // The rows are put in the table's order, so that ClickHouse need not move the long values.
    rows.sort_unstable_by_key(|row| row.key);
    rows
}

impl EncodedOrigin {
    fn of(origin: &Origin) -> Self {
        Self {
            protobuf: origin.encode_to_vec(),
            resource: object(origin.resource_attributes()),
            scope_attributes: object(origin.scope.as_ref().map_or(&[], |scope| &scope.attributes)),
        }
    }
}

fn finish_with_common_columns<T>(
    mut block: Block,
    rows: &[RawRow<T>],
    first_arrival: u64,
    attributes: fn(&T) -> &[KeyValue],
) -> RawInsert {
    let bytes: usize = rows.iter().map(|row| row.protobuf.len()).sum();
    let size = |row: &RawRow<T>| u32::try_from(row.protobuf.len()).unwrap_or(u32::MAX);
    // This makes room for the protobuf, and for about as much again as JSON.
    block.reserve(2 * bytes + 64 * rows.len());
    block
        .columns(rows)
        .add("time", |row| row.key.time)
        .add("digest", |row| row.key.digest)
        .add("arrival", |row| first_arrival + row.place)
        .add("bytes", size)
        .add("origin", |row| Shared(&row.origin.protobuf))
        .add("record", |row| row.protobuf.as_slice())
        .add("service_name", |row| row.record.origin.service_name())
        .add("scope_name", |row| row.record.origin.scope_name())
        .add("resource", |row| Shared(row.origin.resource.as_bytes()))
        .add("attributes", |row| object(attributes(&row.record.item)));
    RawInsert {
        block,
        records: rows
            .iter()
            .map(|row| ListedRecord { key: row.key, slice: row.slice, bytes: size(row) })
            .collect(),
    }
}

fn add_spans(block: &mut Block, rows: &[RawRow<Span>]) {
    block
        .columns(rows.iter().map(|row| row.record))
        .add("scope_version", |span| scope_version(&span.origin))
        .add("trace_id", Record::<Span>::trace_id)
        .add("span_id", Record::<Span>::span_id)
        .add("parent_span_id", Record::parent_span_id)
        .add("operation", Record::operation);
    block
        .columns(rows.iter().map(|row| &row.record.item))
        .add("trace_state", |span| span.trace_state.as_str())
        .add("name", |span| span.name.as_str())
        .add("kind", |span| SpanKind::of(span).name())
        .add("start_nanos", |span| span.start_time_unix_nano)
        .add("start_time", |span| time::from_nanos(span.start_time_unix_nano))
        .add("status", |span| SpanStatus::of(span).name())
        .add("status_message", |span| not_empty(&span.status.as_ref()?.message))
        .add("events", |span| array(&span.events, |event| json!(EventRow::from(event))))
        .add("event_nanos", |span| Vec::from_iter(span.events.iter().map(|event| event.time_unix_nano)))
        .add("links", |span| array(&span.links, |link| json!(LinkRow::from(link))))
        .add("link_states", |span| Vec::from_iter(span.links.iter().map(|link| link.trace_state.as_str())));
}

fn add_logs(block: &mut Block, rows: &[RawRow<LogRecord>]) {
    block.columns(rows).add("scope_attributes", |row| row.origin.scope_attributes.as_str());
    block
        .columns(rows.iter().map(|row| row.record))
        .add("shown_time", |log| time::from_nanos(log.time_unix_nano()))
        .add("scope_version", |log| scope_version(&log.origin))
        .add("resource_schema_url", |log| log.origin.resource_schema_url.as_str())
        .add("scope_schema_url", |log| log.origin.scope_schema_url.as_str())
        .add("trace_id", Record::<LogRecord>::trace_id)
        .add("span_id", Record::<LogRecord>::span_id)
        .add("flags", |log| log.item.flags)
        .add("severity", Record::severity)
        .add("severity_text", |log| log.item.severity_text.as_str())
        .add("severity_number", |log| log.item.severity_number)
        .add("event_name", Record::event_name)
        .add("body", |log| match plain::to_json(log.item.body.as_ref()) {
            Json::Null => None,
            Json::String(text) => Some(text),
            other => Some(other.to_string()),
        });
}

fn add_points(block: &mut Block, rows: &[RawRow<Point>]) {
    let points = || rows.iter().map(|row| &row.record.item);
    block
        .columns(points())
        .add("shown_time", |point| time::from_nanos(point.time_unix_nano()))
        .add("start_time", |point| time::from_nanos(point.start_time_unix_nano()))
        .add("name", |point| point.metric().name.as_str())
        .add("unit", |point| not_empty(&point.metric().unit))
        .add("exemplars", |point| array(point.exemplars(), exemplar_json));
    let numbers: Vec<PointNumbers> = points().map(|point| PointNumbers::of(point.data())).collect();
    block
        .columns(&numbers)
        .add("type", |it| it.kind)
        .add("temporality", PointNumbers::temporality)
        .add("value", |it| it.value)
        .add("int_value", |it| it.int_value)
        .add("count", |it| it.count)
        .add("sum", |it| it.sum)
        .add("buckets", |it| it.buckets.as_deref());
}

fn object(attributes: &[KeyValue]) -> String {
    let mut json = String::with_capacity(64 * attributes.len());
    plain::write_object(attributes, &plain::repeated_keys(attributes), &mut json_text::write_text, &mut json);
    json
}

fn array<T>(items: &[T], to_json: impl Fn(&T) -> Json) -> String {
    items.iter().map(to_json).collect::<Json>().to_string()
}

fn scope_version(origin: &Origin) -> &str {
    origin.scope.as_ref().map_or("", |scope| &scope.version)
}

fn not_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
