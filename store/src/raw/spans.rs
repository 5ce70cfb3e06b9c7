//! Spans as rows of `raw_spans`.

use duckdb::{Connection, Row};
use prost::Message;
use serde::Deserialize;
use serde_json::json;
use spanbook_otlp::{
    Batch, Record, Signal, Span, json_text,
    trace::{Status, span::Event},
};
use spanbook_schema::{
    rows::{Attributes, LinkRow},
    time::{self, Timestamp},
};

use super::{
    FetchedTexts, Item, NewRow, NewTexts, Shaped, TextIds, attributes::Rest, common_columns, not_empty,
};
use crate::error::{Result, StoreError};

struct Encoded<'r, 'a> {
    new: &'r NewRow<'a, Span>,
    span: &'a Span,
    attributes: Shaped,
    events: Option<String>,
    links: Option<String>,
    oldest_piece: Option<u64>,
    rest: Option<Vec<u8>>,
}

fn encode<'r, 'a>(new: &'r NewRow<'a, Span>, texts: &mut NewTexts<'a>) -> Encoded<'r, 'a> {
    let span = &new.record.item;
    let mut rest = Rest::default();
    let attributes = rest.write_own(&span.attributes, texts);

    let mut events = String::new();
    for (number, event) in (1..).zip(&span.events) {
        events.push_str(if number == 1 { "[{\"name\":" } else { ",{\"name\":" });
        json_text::write_text(&event.name, &mut events);
        events.push_str(&format!(
            ",\"time\":{},\"attributes\":",
            json!(time::from_nanos(event.time_unix_nano))
        ));
        rest.write_of_event(number, &event.attributes, &mut texts.pieces, &mut events);
        events.push('}');
    }

    let without_attributes =
        |event: &Event| Event { name: event.name.clone(), attributes: Vec::new(), ..*event };
    let has_valid_parent = new.record.parent_span_id().is_some();
    let unlisted = Span {
        parent_span_id: if has_valid_parent { Vec::new() } else { span.parent_span_id.clone() },
        trace_state: span.trace_state.clone(),
        flags: span.flags,
        dropped_attributes_count: span.dropped_attributes_count,
        events: span.events.iter().map(without_attributes).collect(),
        dropped_events_count: span.dropped_events_count,
        links: span.links.clone(),
        dropped_links_count: span.dropped_links_count,
        ..Span::default()
    };
    rest.record = unlisted.encode_to_vec();

    let links: Vec<LinkRow> = span.links.iter().map(LinkRow::from).collect();
    Encoded {
        new,
        span,
        attributes,
        events: (!events.is_empty()).then(|| events + "]"),
        links: (!links.is_empty()).then(|| json!(links).to_string()),
        oldest_piece: texts.pieces.take_oldest_used(),
        rest: rest.into_column(),
    }
}

pub(super) struct Partial {
    span: Span,
    attributes: Shaped,
    events: Option<String>,
    rest: Rest,
}

impl Item for Span {
    const SIGNAL: Signal = Signal::Traces;
    const COLUMNS: &str = "rest, trace_id, span_id, parent_span_id, name, kind, epoch_us(start_time), \
        start_nanos, epoch_us(end_time), end_nanos, status_code, status_message, shape_id, attribute_values, events";
    type Partial = Partial;

    fn message(&self) -> &impl Message {
        self
    }

    fn time(record: &Record<Self>) -> Option<Timestamp> {
        time::from_nanos(record.item.end_time_unix_nano)
    }

    fn records(batch: &Batch) -> &[Record<Self>] {
        batch.spans()
    }

    fn batch(records: Vec<Record<Self>>) -> Batch {
        Batch::Spans(records)
    }

    fn append<'a>(
        connection: &Connection,
        rows: &[NewRow<'a, Self>],
        texts: &mut NewTexts<'a>,
    ) -> Result<()> {
        let rows: Vec<Encoded<'_, '_>> = rows.iter().map(|new| encode(new, texts)).collect();
        let left_over = |nanos: u64| (nanos % 1000) as i32;
        common_columns(&rows, |row| row.new)
            .trace_id(|row| row.new.record.trace_id())
            .span_id(|row| row.new.record.span_id())
            .span_id(|row| row.new.record.parent_span_id())
            .text(|row| row.span.name.as_str())
            .i32(|row| row.span.kind)
            .time(|row| time::from_nanos(row.span.start_time_unix_nano))
            .i32(|row| left_over(row.span.start_time_unix_nano))
            .time(|row| time::from_nanos(row.span.end_time_unix_nano))
            .i32(|row| left_over(row.span.end_time_unix_nano))
            .i32(|row| row.span.status.as_ref().map(|status| status.code))
            .text(|row| row.span.status.as_ref().and_then(|status| not_empty(&status.message)))
            .text(|row| row.new.record.operation())
            .u64(|row| row.attributes.shape_id)
            .text(|row| row.attributes.values.as_str())
            .text(|row| row.events.as_deref())
            .text(|row| row.links.as_deref())
            .u64(|row| row.oldest_piece)
            .blob(|row| row.rest.as_deref())
            .append(connection, "raw_spans")
    }

    fn from_row(row: &Row<'_>, ids: &mut TextIds) -> Result<Partial> {
        let span_id = |id: u64| id.to_be_bytes().to_vec();
        let nanos = |at: usize| -> Result<u64> {
            Ok(row.get::<_, Option<u64>>(at)?.unwrap_or(0) * 1000 + row.get::<_, u64>(at + 1)?)
        };
        let rest = Rest::from_column(row.get::<_, Option<Vec<u8>>>(0)?.as_deref())?;
        let unlisted: Self = rest.record()?;
        let message = row.get::<_, Option<String>>(11)?.unwrap_or_default();
        let span = Self {
            trace_id: const_hex::decode(row.get::<_, String>(1)?).map_err(StoreError::damaged)?,
            span_id: span_id(row.get(2)?),
            parent_span_id: row.get::<_, Option<u64>>(3)?.map_or(unlisted.parent_span_id, span_id),
            name: row.get(4)?,
            kind: row.get(5)?,
            start_time_unix_nano: nanos(6)?,
            end_time_unix_nano: nanos(8)?,
            status: row.get::<_, Option<i32>>(10)?.map(|code| Status { code, message }),
            ..unlisted
        };
        let attributes = Shaped { shape_id: row.get(12)?, values: row.get(13)? };
        let events: Option<String> = row.get(14)?;
        ids.note_attributes(&attributes);
        ids.note_json(events.as_deref());
        Ok(Partial { span, attributes, events, rest })
    }

    fn restore(
        Partial { mut span, attributes, events, rest }: Partial,
        texts: &FetchedTexts,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        struct Shown {
            attributes: Attributes,
        }
        span.attributes = rest.read_list(0, texts.attributes(&attributes)?);
        let shown: Vec<Shown> = events.map_or(Ok(Vec::new()), |events| texts.parse(&events))?;
        for ((number, event), shown) in (1..).zip(&mut span.events).zip(shown) {
            event.attributes = rest.read_list(number, shown.attributes);
        }
        Ok(span)
    }
}
