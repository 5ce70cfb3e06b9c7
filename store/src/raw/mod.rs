//! The raw tables: every record as it was received, in commit order.

mod attributes;
mod duplicates;
mod logs;
pub(crate) mod pieces;
mod points;
mod read;
mod shapes;
mod shared;
mod spans;
mod write;

use duckdb::{Connection, Row};
use prost::Message;
use spanbook_otlp::{Batch, Record, Signal};
use spanbook_schema::time::Timestamp;

use self::shared::{FetchedTexts, NewTexts};
pub use self::write::Incoming;
pub(crate) use self::{
    read::{Seqs, load, next_seqs, stored_among},
    shared::{Shaped, TextIds},
    write::{Committed, RawWriter},
};
use crate::{columns::Columns, error::Result};

/// The table of a signal, and the column by which its duplicates are looked for.
pub(crate) fn table(signal: Signal) -> (&'static str, &'static str) {
    match signal {
        // Spans are sent when they end, so end times follow the table's order most closely.
        Signal::Traces => ("store.raw_spans", "end_time"),
        Signal::Logs => ("store.raw_logs", "time"),
        Signal::Metrics => ("store.raw_points", "time"),
    }
}

/// A span, log record or data point, as its raw table holds it.
trait Item: Sized {
    const SIGNAL: Signal;
    /// The columns that [`Item::from_row`] reads.
    const COLUMNS: &str;
    /// A row as read, before its shared texts are fetched.
    type Partial;

    fn message(&self) -> &impl Message;

    /// The value of the time column that [`table`] names.
    fn time(record: &Record<Self>) -> Option<Timestamp>;

    fn records(batch: &Batch) -> &[Record<Self>];

    fn batch(records: Vec<Record<Self>>) -> Batch;

    fn append<'a>(connection: &Connection, rows: &[NewRow<'a, Self>], texts: &mut NewTexts<'a>)
    -> Result<()>;

    /// Reads a row, and notes in `ids` the texts that it refers to.
    fn from_row(row: &Row<'_>, ids: &mut TextIds) -> Result<Self::Partial>;

    fn restore(partial: Self::Partial, texts: &FetchedTexts) -> Result<Self>;
}

/// A record with the columns that every raw table starts with.
struct NewRow<'a, T> {
    seq: u64,
    received_at: Timestamp,
    digest: u64,
    bytes: u32,
    origin_id: u64,
    service_name: Option<&'a str>,
    record: &'a Record<T>,
}

fn common_columns<'r, R, T: 'r>(rows: &'r [R], new: impl Fn(&'r R) -> &'r NewRow<'r, T>) -> Columns<'r, R> {
    Columns::of(rows)
        .u64(|row| new(row).seq)
        .time(|row| Some(new(row).received_at))
        .u64(|row| new(row).digest)
        .u32(|row| new(row).bytes)
        .u64(|row| new(row).origin_id)
        .text(|row| new(row).service_name)
        .text(|row| new(row).record.origin.scope_name())
}

fn not_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
