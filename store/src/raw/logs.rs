//! Log records as rows of `raw_logs`.

use duckdb::{Connection, Row};
use prost::Message;
use spanbook_otlp::{Batch, LogRecord, Record, Signal, plain};
use spanbook_schema::time::{self, Timestamp};

use super::{
    FetchedTexts, Item, NewRow, NewTexts, Shaped, TextIds,
    attributes::{Rest, is_exact, write_value},
    common_columns,
};
use crate::error::Result;

struct Encoded<'r, 'a> {
    new: &'r NewRow<'a, LogRecord>,
    body: Option<String>,
    attributes: Shaped,
    oldest_piece: Option<u64>,
    rest: Option<Vec<u8>>,
}

fn encode<'r, 'a>(new: &'r NewRow<'a, LogRecord>, texts: &mut NewTexts<'a>) -> Encoded<'r, 'a> {
    let log = &new.record.item;
    let mut rest = Rest::default();
    let attributes = rest.write_own(&log.attributes, texts);
    let body = log.body.as_ref().map(|body| {
        let mut json = String::new();
        write_value(Some(body), &mut texts.pieces, &mut json);
        json
    });
    // The columns for time, ids, severity and event name are interpreted, so the fields stay here too.
    let unlisted = LogRecord {
        body: log.body.as_ref().filter(|body| !is_exact(body)).cloned(),
        attributes: Vec::new(),
        severity_text: log.severity_text.clone(),
        trace_id: log.trace_id.clone(),
        span_id: log.span_id.clone(),
        event_name: log.event_name.clone(),
        ..*log
    };
    rest.record = unlisted.encode_to_vec();
    Encoded { new, body, attributes, oldest_piece: texts.pieces.take_oldest_used(), rest: rest.into_column() }
}

pub(super) struct Partial {
    rest: Rest,
    body: Option<String>,
    attributes: Shaped,
}

impl Item for LogRecord {
    const SIGNAL: Signal = Signal::Logs;
    const COLUMNS: &str = "rest, body, shape_id, attribute_values";
    type Partial = Partial;

    fn message(&self) -> &impl Message {
        self
    }

    fn time(record: &Record<Self>) -> Option<Timestamp> {
        time::from_nanos(record.time_unix_nano())
    }

    fn records(batch: &Batch) -> &[Record<Self>] {
        batch.logs()
    }

    fn batch(records: Vec<Record<Self>>) -> Batch {
        Batch::Logs(records)
    }

    fn append<'a>(
        connection: &Connection,
        rows: &[NewRow<'a, Self>],
        texts: &mut NewTexts<'a>,
    ) -> Result<()> {
        let rows: Vec<Encoded<'_, '_>> = rows.iter().map(|new| encode(new, texts)).collect();
        common_columns(&rows, |row| row.new)
            .time(|row| Self::time(row.new.record))
            .trace_id(|row| row.new.record.trace_id())
            .span_id(|row| row.new.record.span_id())
            .text(|row| row.new.record.severity())
            .i32(|row| row.new.record.item.severity_number)
            .text(|row| row.new.record.event_name())
            .text(|row| row.body.as_deref())
            .u64(|row| row.attributes.shape_id)
            .text(|row| row.attributes.values.as_str())
            .u64(|row| row.oldest_piece)
            .blob(|row| row.rest.as_deref())
            .append(connection, "raw_logs")
    }

    fn from_row(row: &Row<'_>, ids: &mut TextIds) -> Result<Partial> {
        let rest = Rest::from_column(row.get::<_, Option<Vec<u8>>>(0)?.as_deref())?;
        let body: Option<String> = row.get(1)?;
        let attributes = Shaped { shape_id: row.get(2)?, values: row.get(3)? };
        ids.note_json(body.as_deref());
        ids.note_attributes(&attributes);
        Ok(Partial { rest, body, attributes })
    }

    fn restore(Partial { rest, body, attributes }: Partial, texts: &FetchedTexts) -> Result<Self> {
        let mut log: Self = rest.record()?;
        log.attributes = rest.read_list(0, texts.attributes(&attributes)?);
        if let (None, Some(body)) = (&log.body, body) {
            log.body = Some(plain::from_json(texts.parse(&body)?));
        }
        Ok(log)
    }
}
