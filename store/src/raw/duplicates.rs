//! Telling a resent record from a new one, without an index.
//!
//! A record is known by its own time and a digest of it and its origin. Recent ones are kept in
//! memory. The table is searched only for a record that is older than those, and its time bounds the search.

use std::sync::Arc;

use duckdb::Connection;
use foldhash::{HashMap, HashSet};
use prost::Message;
use spanbook_otlp::{Origin, Record, Signal};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Item, table};
use crate::{error::Result, select};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Identity {
    /// The record's own time in microseconds, or `None` if it has none.
    pub(super) time: Option<i64>,
    pub(super) digest: u64,
}

/// Each record's identity and its size as protobuf. Stored digests rest on this never changing.
pub(super) fn identify<T: Item>(records: &[Record<T>]) -> Vec<(Identity, u32)> {
    let mut identities = Vec::with_capacity(records.len());
    let mut occurrences: HashMap<u64, u64> = HashMap::default();
    let mut encoded = Vec::new();
    for same_origin in records.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin)) {
        let origin = xxh3_64(&Origin::encode_to_vec(&same_origin[0].origin));
        for record in same_origin {
            encoded.clear();
            record.item.message().encode_raw(&mut encoded);
            let mut digest = xxh3_64_with_seed(&encoded, origin);
            // Logs and points have no id, so two equal ones in a request are two events.
            if T::SIGNAL != Signal::Traces {
                let ordinal = occurrences.entry(digest).or_default();
                digest = digest.wrapping_add(*ordinal);
                *ordinal += 1;
            }
            let time = T::time(record).map(|time| time.timestamp_micros());
            identities.push((Identity { time, digest }, u32::try_from(encoded.len()).unwrap_or(u32::MAX)));
        }
    }
    identities
}

/// The stored records of one signal, as far as memory knows them.
pub(super) struct Seen {
    signal: Signal,
    recent: HashSet<Identity>,
    older: HashSet<Identity>,
    /// Every stored record with a later time than this is in one of the sets.
    horizon: Option<i64>,
}

impl Seen {
    const GENERATION: usize = 50_000;

    pub(super) fn load(connection: &Connection, signal: Signal) -> Result<Self> {
        let (table, time) = table(signal);
        let latest = format!("SELECT epoch_us(max({time})) FROM {table}");
        let horizon = connection.query_row(&latest, [], |row| row.get(0))?;
        Ok(Self { signal, recent: HashSet::default(), older: HashSet::default(), horizon })
    }

    /// Looks up in the table those of `arriving` that memory may have forgotten, so that [`Seen::insert`] knows them.
    pub(super) fn recall(
        &mut self,
        connection: &Connection,
        arriving: impl Iterator<Item = Identity>,
    ) -> Result<()> {
        if self.recent.len() >= Self::GENERATION {
            self.horizon = self.older.drain().map(|identity| identity.time).fold(self.horizon, Ord::max);
            std::mem::swap(&mut self.recent, &mut self.older);
        }
        let suspects = arriving.filter(|identity| identity.time <= self.horizon).collect();
        self.recent.extend(already_stored(connection, self.signal, suspects)?);
        Ok(())
    }

    /// Whether the record is new. It then counts as stored, so drop `self` if the commit fails.
    pub(super) fn insert(&mut self, identity: Identity) -> bool {
        !self.older.contains(&identity) && self.recent.insert(identity)
    }
}

/// Those of `suspects` that are stored already.
fn already_stored(
    connection: &Connection,
    signal: Signal,
    mut suspects: Vec<Identity>,
) -> Result<HashSet<Identity>> {
    const HOUR_MICROS: i64 = 3_600_000_000;
    const MOST_SEARCHES: usize = 8;
    let (table, time) = table(signal);
    suspects.sort_unstable();
    let (timeless, timed) = suspects.split_at(suspects.partition_point(|suspect| suspect.time.is_none()));
    // One straggler must not stretch the search over all that lies between it and the rest.
    let is_near = |a: &Identity, b: &Identity| b.time.unwrap_or(0) - a.time.unwrap_or(0) < HOUR_MICROS;
    let mut searches: Vec<&[Identity]> = timed.chunk_by(is_near).collect();
    if searches.len() > MOST_SEARCHES {
        searches = vec![timed];
    }
    let mut stored = HashSet::default();
    for search in searches.into_iter().chain([timeless]).filter(|search| !search.is_empty()) {
        let when = match (search[0].time, search[search.len() - 1].time) {
            (Some(first), Some(last)) => {
                format!("BETWEEN make_timestamptz({first}::BIGINT) AND make_timestamptz({last}::BIGINT)")
            }
            _ => "IS NULL".to_owned(),
        };
        let digests: Vec<u64> = search.iter().map(|suspect| suspect.digest).collect();
        let among = select::among("digest", &digests);
        let sql = format!("SELECT epoch_us({time}), digest FROM {table} WHERE {time} {when} AND {among}");
        select::for_each(connection, &sql, [], |row| {
            stored.insert(Identity { time: row.get(0)?, digest: row.get(1)? });
            Ok(())
        })?;
    }
    Ok(stored)
}
