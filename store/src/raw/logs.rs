//! Log records as rows of `raw_logs`.

use duckdb::{Connection, Row};
use prost::Message;
use spanbook_schema::{
    otlp::{Batch, LogRecord, Record, Signal, plain},
    time::{self, Timestamp},
};

use super::{
    Item, NewRow,
    attributes::{Rest, is_exact, write_value},
    common_columns, parse_json,
    pieces::{self, Pieces},
};
use crate::{error::Result, texts::Texts};

struct Encoded<'r, 'a> {
    new: &'r NewRow<'a, LogRecord>,
    body: Option<String>,
    attributes: String,
    oldest_piece: Option<u64>,
    rest: Option<Vec<u8>>,
}

fn encode<'r, 'a>(new: &'r NewRow<'a, LogRecord>, pieces: &mut Pieces<'a>) -> Encoded<'r, 'a> {
    let log = &new.record.item;
    let mut rest = Rest::default();
    let mut attributes = String::new();
    rest.write_list(0, &log.attributes, pieces, &mut attributes);
    let body = log.body.as_ref().map(|body| {
        let mut json = String::new();
        write_value(Some(body), pieces, &mut json);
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
    Encoded { new, body, attributes, oldest_piece: pieces.take_oldest_used(), rest: rest.into_column() }
}

pub(super) struct Partial {
    rest: Rest,
    body: Option<String>,
    attributes: String,
}

impl Item for LogRecord {
    const SIGNAL: Signal = Signal::Logs;
    const COLUMNS: &str = "rest, body, attributes";
    type Partial = Partial;

    fn message(&self) -> &impl Message {
        self
    }

    fn time(record: &Record<Self>) -> Option<Timestamp> {
        time::from_nanos(record.time_unix_nano())
    }

    fn records(batch: &Batch) -> &[Record<Self>] {
        if let Batch::Logs(records) = batch { records } else { &[] }
    }

    fn batch(records: Vec<Record<Self>>) -> Batch {
        Batch::Logs(records)
    }

    fn append<'a>(connection: &Connection, rows: &[NewRow<'a, Self>], pieces: &mut Pieces<'a>) -> Result<()> {
        let rows: Vec<Encoded<'_, '_>> = rows.iter().map(|new| encode(new, pieces)).collect();
        common_columns(&rows, |row| row.new)
            .time(|row| Self::time(row.new.record))
            .trace_id(|row| row.new.record.trace_id())
            .span_id(|row| row.new.record.span_id())
            .text(|row| row.new.record.severity())
            .i32(|row| row.new.record.item.severity_number)
            .text(|row| row.new.record.event_name())
            .text(|row| row.body.as_deref())
            .text(|row| row.attributes.as_str())
            .u64(|row| row.oldest_piece)
            .blob(|row| row.rest.as_deref())
            .append(connection, "raw_logs")
    }

    fn from_row(row: &Row<'_>, piece_ids: &mut Vec<u64>) -> Result<Partial> {
        let rest = Rest::from_column(row.get::<_, Option<Vec<u8>>>(0)?.as_deref())?;
        let (body, attributes): (Option<String>, String) = (row.get(1)?, row.get(2)?);
        piece_ids.extend([&attributes].into_iter().chain(&body).flat_map(|json| pieces::referenced_by(json)));
        Ok(Partial { rest, body, attributes })
    }

    fn restore(Partial { rest, body, attributes }: Partial, pieces: &Texts) -> Result<Self> {
        let mut log: Self = rest.record()?;
        log.attributes = rest.read_list(0, parse_json(&attributes, pieces)?);
        if let (None, Some(body)) = (&log.body, body) {
            log.body = Some(plain::from_json(parse_json(&body, pieces)?));
        }
        Ok(log)
    }
}
