//! The raw tables: every record as it was received.

mod read;
mod write;

use spanbook_otlp::{Batch, Signal};

pub(crate) use self::{
    read::{Loader, list, list_after, load},
    write::{RawInsert, prepare_insert},
};
use crate::{block::Block, sql};

pub(crate) fn table(signal: Signal) -> &'static str {
    match signal {
        Signal::Traces => "raw_spans",
        Signal::Logs => "raw_logs",
        Signal::Metrics => "raw_points",
    }
}

/// A record's identity, which is the same whichever collector it came through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RecordKey {
    pub(crate) signal: Signal,
    pub(crate) time: u64,
    pub(crate) digest: u64,
}

impl RecordKey {
    pub(crate) fn of(batch: &Batch, index: usize, digest: u64) -> Self {
        let time = match batch {
            // Spans are sent when they end, so by this time each insert lies near the end of the table.
            Batch::Spans(spans) => spans[index].item.end_time_unix_nano,
            Batch::Logs(logs) => logs[index].time_unix_nano(),
            Batch::Points(points) => points[index].item.time_unix_nano(),
        };
        Self { signal: batch.signal(), time, digest }
    }
}

/// What the inbox needs to know of a record.
#[derive(Clone, Copy)]
pub(crate) struct ListedRecord {
    pub(crate) key: RecordKey,
    pub(crate) slice: u32,
    /// Its size, encoded as protobuf.
    pub(crate) bytes: u32,
}

/// The columns `records.*` of a row, as [`KeyList::COLUMNS`] selects them.
#[derive(serde::Deserialize)]
pub(crate) struct KeyList(Vec<(u8, u64, u64)>);

impl KeyList {
    pub(crate) const COLUMNS: &str = "arrayZip(records.signal, records.time, records.digest) AS keys";

    pub(crate) fn write<'k>(block: &mut Block, rows: impl IntoIterator<Item = &'k [RecordKey]>) {
        block
            .nested("records", rows)
            .add("signal", |key| key.signal as u8)
            .add("time", |key| key.time)
            .add("digest", |key| key.digest);
    }

    pub(crate) fn into_keys(self) -> impl Iterator<Item = RecordKey> {
        self.0.into_iter().filter_map(|(signal, time, digest)| {
            Some(RecordKey { signal: *Signal::ALL.get(usize::from(signal))?, time, digest })
        })
    }
}

/// Conditions that together select the records with `keys`, each for the table of one signal.
pub(crate) fn conditions(mut keys: Vec<RecordKey>) -> Vec<(Signal, String)> {
    const KEYS_AT_ONCE: usize = 100_000;
    keys.sort_unstable();
    keys.dedup();
    // A set of pairs would cost ClickHouse more than reading the records does.
    let condition = |keys: &[RecordKey]| {
        let digests = sql::among("digest", keys.iter().map(|key| key.digest));
        (keys[0].signal, format!("indexHint({}) AND {digests}", time_ranges(keys)))
    };
    keys.chunk_by(|a, b| a.signal == b.signal)
        .flat_map(|keys| keys.chunks(KEYS_AT_ONCE))
        .map(condition)
        .collect()
}

/// Returns a condition on `time` that covers the sorted `keys`, and leaves out the longest gaps between them.
fn time_ranges(keys: &[RecordKey]) -> String {
    const MAX_RANGES: usize = 64;
    let mut gaps: Vec<u64> = keys.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
    gaps.sort_unstable();
    let longest_covered_gap = gaps.len().checked_sub(MAX_RANGES).map_or(0, |index| gaps[index]);
    let range =
        |near: &[RecordKey]| format!("time BETWEEN {} AND {}", near[0].time, near[near.len() - 1].time);
    keys.chunk_by(|a, b| b.time - a.time <= longest_covered_gap).map(range).collect::<Vec<_>>().join(" OR ")
}
