//! The inbox: a table that lists the records that are waiting for analysis.
//!
//! A collector lists records here once they are in the raw tables, and only then counts them as delivered. Each entry
//! is for one [slice](crate::slices), whose node closes it once its rows are written. There is no cursor for a slow
//! insert or a wrong clock to fall behind: an entry is open until it is closed.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use clickhouse::Row;
use foldhash::HashMap;
use serde::Deserialize;

use crate::{
    Result,
    block::Block,
    connection::Connection,
    raw::{KeyList, ListedRecord, RecordKey},
    slices::{SLICE_COUNT, Slices},
    sql,
};

/// A round never needs more entries than this, unless each has only a record or two.
const MOST_ENTRIES_READ: usize = 10_000;
const WRITTEN_MICROS: &str = "toUInt64(toUnixTimestamp64Micro(written_at))";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    /// Records were added or removed. Queries wait until these entries are analysed.
    Change,
    /// The rules or the settings changed. These entries are analysed last, and queries get the old rows
    /// meanwhile.
    Rebuild,
}

#[derive(Row, Deserialize)]
pub(crate) struct InboxEntry {
    /// Its lowest bits are its slice. The first release leaves those to chance, so its records are passed on.
    id: u128,
    is_rebuild: bool,
    count: u64,
    /// The records' size, encoded as protobuf.
    bytes: u64,
    written_micros: u64,
}

impl InboxEntry {
    pub(crate) fn size(&self) -> (u64, u64) {
        (self.count, self.bytes)
    }
}

/// The entries that are open for one reason.
#[derive(Row, Deserialize)]
pub(crate) struct Backlog {
    pub(crate) records: u64,
    pub(crate) oldest_age_ms: u64,
    pub(crate) newest_micros: u64,
}

/// What the records of one new entry have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Heading {
    slice: u32,
    is_rebuild: bool,
    /// `None` leaves the time to ClickHouse.
    written_micros: Option<u64>,
}

pub(crate) async fn add(connection: &Connection, records: &[ListedRecord], reason: Reason) -> Result<()> {
    let is_rebuild = reason == Reason::Rebuild;
    let headed = records
        .iter()
        .map(|it| (Heading { slice: it.slice, is_rebuild, written_micros: None }, it.key, it.bytes));
    connection.insert("inbox", block(headed)).await
}

/// Lists some of the records of `taken` again, each for another slice. They keep the time of their first listing, so
/// that a query which waited for them goes on waiting.
pub(crate) async fn pass_on(
    connection: &Connection,
    taken: &[TakenEntry],
    slices: &HashMap<RecordKey, u32>,
) -> Result<()> {
    let mut headed = Vec::new();
    for TakenEntry { entry, keys } in taken {
        let (is_rebuild, written_micros) = (entry.is_rebuild, Some(entry.written_micros));
        let mean_bytes = u32::try_from(entry.bytes / entry.count.max(1)).unwrap_or(u32::MAX);
        headed.extend(keys.iter().filter_map(|key| {
            Some((Heading { slice: *slices.get(key)?, is_rebuild, written_micros }, *key, mean_bytes))
        }));
    }
    connection.insert("inbox", block(headed)).await
}

fn block(records: impl IntoIterator<Item = (Heading, RecordKey, u32)>) -> Block {
    let mut entries: BTreeMap<Heading, (Vec<RecordKey>, u64)> = BTreeMap::new();
    for (heading, key, bytes) in records {
        let entry = entries.entry(heading).or_default();
        entry.0.push(key);
        entry.1 += u64::from(bytes);
    }
    // The id starts with the time only so that the oldest entries sort first.
    let now = Utc::now().timestamp_micros().unsigned_abs();
    let id = |heading: &Heading| {
        let random = fastrand::u64(..) / u64::from(SLICE_COUNT) * u64::from(SLICE_COUNT);
        u128::from(heading.written_micros.unwrap_or(now)) << 64
            | u128::from(random + u64::from(heading.slice))
    };
    let mut block = Block::new(entries.len());
    block
        .columns(&entries)
        .add("id", |(heading, _)| id(heading))
        .add("is_rebuild", |(heading, _)| heading.is_rebuild)
        .add("count", |(_, (keys, _))| keys.len() as u64)
        .add("bytes", |(_, (_, bytes))| *bytes);
    let time = |heading: &Heading| DateTime::from_timestamp_micros(heading.written_micros? as i64);
    if let Some(times) = entries.keys().map(time).collect::<Option<Vec<_>>>() {
        block.columns(times).add("written_at", |time| time);
    }
    KeyList::write(&mut block, entries.values().map(|(keys, _)| keys.as_slice()));
    block
}

/// The first open entries of these slices, in the order in which to analyse them.
pub(crate) async fn open(connection: &Connection, slices: Slices) -> Result<Vec<InboxEntry>> {
    let sql = format!(
        "SELECT id, is_rebuild, count, bytes, {WRITTEN_MICROS} AS written_micros FROM inbox FINAL
        WHERE NOT is_done AND bitTest(toUInt32({}), toUInt32(id) % {SLICE_COUNT})
        ORDER BY is_rebuild, id LIMIT {MOST_ENTRIES_READ}",
        slices.0
    );
    connection.fetch(&sql).await
}

/// Counts the open entries that were listed up to `through_micros`, by ClickHouse's clock.
pub(crate) async fn backlog(connection: &Connection, reason: Reason, through_micros: u64) -> Result<Backlog> {
    let sql = format!(
        "SELECT sum(count) AS records,
            toUInt64(max(greatest(dateDiff('millisecond', written_at, now64(3)), 0))) AS oldest_age_ms,
            max({WRITTEN_MICROS}) AS newest_micros
        FROM inbox FINAL WHERE NOT is_done AND is_rebuild = {} AND {WRITTEN_MICROS} <= {through_micros}",
        reason == Reason::Rebuild
    );
    let backlog: Backlog = connection.value(&sql).await?;
    // Shards are not read at one moment, so one look can miss records on their way from one entry to another.
    if backlog.records == 0 && connection.cluster.is_some() {
        connection.value(&sql).await
    } else {
        Ok(backlog)
    }
}

/// An entry with its records.
pub(crate) struct TakenEntry {
    entry: InboxEntry,
    pub(crate) keys: Vec<RecordKey>,
}

pub(crate) async fn take(connection: &Connection, entries: Vec<InboxEntry>) -> Result<Vec<TakenEntry>> {
    #[derive(Row, Deserialize)]
    struct KeysRow {
        id: u128,
        keys: KeyList,
    }
    let ids = sql::among("id", entries.iter().map(|entry| entry.id));
    let sql = format!("SELECT id, {} FROM inbox WHERE {ids} AND NOT is_done", KeyList::COLUMNS);
    let rows = connection.fetch::<KeysRow>(&sql).await?;
    let mut keys: HashMap<u128, _> =
        rows.into_iter().map(|row| (row.id, row.keys.into_keys().collect())).collect();
    Ok(entries
        .into_iter()
        .map(|entry| TakenEntry { keys: keys.remove(&entry.id).unwrap_or_default(), entry })
        .collect())
}

pub(crate) async fn close(connection: &Connection, taken: &[TakenEntry]) -> Result<()> {
    let mut block = Block::new(taken.len());
    block.columns(taken).add("id", |taken| taken.entry.id).add("is_done", |_| true);
    connection.insert("inbox", block).await
}
