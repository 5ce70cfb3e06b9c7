//! Reads records back from the raw tables. A record's `Seq` here is its arrival time, in nanoseconds.

use std::sync::Arc;

use clickhouse::{Row, query::RowCursor};
use foldhash::HashMap;
use prost::{DecodeError, Message};
use serde::Deserialize;
use spanbook_otlp::{Batch, LogRecord, Metric, Origin, Point, Record, Signal, Span};
use spanbook_schema::outbox::Stored;

use super::{ListedRecord, RecordKey, conditions, table};
use crate::{Result, blocking, connection::Connection, slices::slice_of_record};

/// A part ends once it holds this many bytes of protobuf.
const MAX_PART_BYTES: usize = 2 << 20;

#[derive(Row, Deserialize)]
struct EncodedRow {
    time: u64,
    digest: u64,
    arrival: u64,
    #[serde(with = "serde_bytes")]
    origin: Vec<u8>,
    #[serde(with = "serde_bytes")]
    record: Vec<u8>,
}

/// Reads records in parts of bounded size. A record that is not stored is left out.
pub(crate) struct Loader<'c> {
    connection: &'c Connection,
    conditions: std::vec::IntoIter<(Signal, String)>,
    reading: Option<(Signal, RowCursor<EncodedRow>)>,
}

/// Records of one signal, not decoded yet.
pub(crate) struct Part {
    signal: Signal,
    rows: Vec<EncodedRow>,
}

impl<'c> Loader<'c> {
    pub(crate) fn new(connection: &'c Connection, keys: Vec<RecordKey>) -> Self {
        Self { connection, conditions: conditions(keys).into_iter(), reading: None }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Part>> {
        let connection = self.connection;
        connection
            .call(async {
                let (signal, mut cursor) = match self.reading.take() {
                    Some(reading) => reading,
                    None => {
                        let Some((signal, condition)) = self.conditions.next() else { return Ok(None) };
                        let table = table(signal);
                        let sql = format!(
                            "SELECT time, digest, arrival, origin, record FROM {table} FINAL WHERE {condition}"
                        );
                        (signal, connection.query(&sql).fetch::<EncodedRow>()?)
                    }
                };
                let (mut rows, mut bytes) = (Vec::new(), 0);
                while let Some(row) = cursor.next().await? {
                    bytes += row.origin.len() + row.record.len();
                    rows.push(row);
                    if bytes >= MAX_PART_BYTES {
                        self.reading = Some((signal, cursor));
                        break;
                    }
                }
                Ok(Some(Part { signal, rows }))
            })
            .await
    }
}

impl Part {
    /// Gives each record the `Seq` that `number` makes of its key and its arrival, or leaves it out.
    pub(crate) fn renumber(&mut self, mut number: impl FnMut(RecordKey, u64) -> Option<u64>) {
        self.rows.retain_mut(|row| {
            let seq =
                number(RecordKey { signal: self.signal, time: row.time, digest: row.digest }, row.arrival);
            seq.map(|seq| row.arrival = seq).is_some()
        });
    }

    /// Decodes the records, in their order of arrival. This takes CPU time, so call it off the async threads.
    pub(crate) fn decode(mut self) -> Stored {
        self.rows.sort_unstable_by_key(|row| row.arrival);
        let (mut seqs, mut digests) = (Vec::new(), Vec::new());
        let mut note = |row: &EncodedRow| {
            seqs.push(row.arrival);
            digests.push(row.digest);
        };
        let batch = match self.signal {
            Signal::Traces => Batch::Spans(self.records(&mut note, |bytes| Span::decode(bytes).map(Some))),
            Signal::Logs => Batch::Logs(self.records(&mut note, |bytes| LogRecord::decode(bytes).map(Some))),
            Signal::Metrics => {
                Batch::Points(self.records(&mut note, |bytes| Ok(Point::split(Metric::decode(bytes)?).pop())))
            }
        };
        Stored { seqs, digests, batch: Arc::new(batch) }
    }

    /// A damaged row must cost its own record, and not hold up all the others for good.
    fn records<T>(
        &self,
        note: &mut impl FnMut(&EncodedRow),
        decode: fn(&[u8]) -> Result<Option<T>, DecodeError>,
    ) -> Vec<Record<T>> {
        let mut origins: HashMap<&[u8], Option<Arc<Origin>>> = HashMap::default();
        let mut records = Vec::with_capacity(self.rows.len());
        for row in &self.rows {
            let origin =
                origins.entry(&row.origin).or_insert_with(|| Origin::decode(&*row.origin).ok().map(Arc::new));
            if let (Some(origin), Ok(Some(item))) = (origin, decode(&row.record)) {
                records.push(Record { origin: Arc::clone(origin), item });
                note(row);
            } else {
                let table = table(self.signal);
                tracing::error!(
                    "the row of {table} with the digest {} is damaged, and is left out",
                    row.digest
                );
            }
        }
        records
    }
}

/// Loads all of the records at once, with one batch for each signal that has any.
pub(crate) async fn load(connection: &Connection, keys: Vec<RecordKey>) -> Result<Vec<Stored>> {
    let (mut loader, mut parts) = (Loader::new(connection, keys), Vec::<Part>::new());
    while let Some(mut part) = loader.next().await? {
        match parts.last_mut() {
            Some(last) if last.signal == part.signal => last.rows.append(&mut part.rows),
            _ => parts.push(part),
        }
    }
    blocking(|| parts.into_iter().filter(|part| !part.rows.is_empty()).map(Part::decode).collect()).await
}

/// The records of `signal` that pass `condition`, which may end in `ORDER BY` and `LIMIT`.
pub(crate) async fn list(
    connection: &Connection,
    signal: Signal,
    condition: &str,
) -> Result<Vec<ListedRecord>> {
    let trace_id = if signal == Signal::Metrics { "''" } else { "coalesce(trace_id, '')" };
    let sql =
        format!("SELECT time, digest, bytes, {trace_id} FROM {} FINAL WHERE {condition}", table(signal));
    let listed = |(time, digest, bytes, trace_id): (u64, u64, u32, String)| {
        let key = RecordKey { signal, time, digest };
        ListedRecord { key, slice: slice_of_record(key, trace_id.parse().ok()), bytes }
    };
    Ok(connection.fetch(&sql).await?.into_iter().map(listed).collect())
}

/// The next `limit` records of `signal` past `after`, in the table's order, among those that pass `condition`.
pub(crate) async fn list_after(
    connection: &Connection,
    signal: Signal,
    after: Option<RecordKey>,
    condition: &str,
    limit: usize,
) -> Result<Vec<ListedRecord>> {
    let past = after.map_or("true".to_owned(), |RecordKey { time, digest, .. }| {
        format!("time >= {time} AND (time > {time} OR digest > {digest})")
    });
    list(connection, signal, &format!("{past} AND {condition} ORDER BY time, digest LIMIT {limit}")).await
}
