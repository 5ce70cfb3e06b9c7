//! Observations, gathered by the unit that they belong to.

use std::time::Instant;

use duckdb::{Connection, Row, types::Value};
use foldhash::HashMap;
use spanbook_analysis::{Analysis, Observation, Observer, Prices, RelatedRecords, TraceKey};
use spanbook_otlp::{Seq, Signal, TraceId};
use spanbook_schema::outbox::Stored;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::related::StoredUnit;
use crate::{
    error::{Result, StoreError},
    raw::Seqs,
    select::{self, sorted_distinct},
};

/// The key under which a unit is stored. Units that collide are merely analysed together.
pub(super) fn key(unit: &TraceKey) -> u64 {
    match unit {
        TraceKey::Trace(id) => xxh3_64_with_seed(id.as_bytes(), 1),
        TraceKey::Conversation(id) => conversation_key(id),
        TraceKey::Alone(seq) => xxh3_64_with_seed(&seq.to_le_bytes(), 3),
    }
}

pub(super) fn conversation_key(id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), 2)
}

pub(super) struct Members {
    pub(super) observations: Vec<Observation>,
    pub(super) seqs: Seqs,
    pub(super) has_root: bool,
    content_bytes: usize,
    pub(super) first_seq: Seq,
    pub(super) last_seq: Seq,
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct Units(pub(super) HashMap<TraceKey, Members>);

impl Units {
    pub(super) fn add(&mut self, observer: &mut Observer, stored: &Stored) {
        self.extend(stored.batch.signal(), observer.stored(stored));
    }

    pub(super) fn extend(&mut self, signal: Signal, observations: impl IntoIterator<Item = Observation>) {
        let now = Instant::now();
        for observation in observations {
            let seq = observation.seq();
            let members = self.0.entry(observation.unit().clone()).or_insert_with(|| Members {
                observations: Vec::new(),
                seqs: Seqs::default(),
                has_root: false,
                content_bytes: 0,
                first_seq: seq,
                last_seq: seq,
                since: now,
            });
            members.first_seq = members.first_seq.min(seq);
            members.last_seq = members.last_seq.max(seq);
            members.has_root |= observation.is_span_without_parent();
            members.content_bytes += observation.content_bytes();
            members.seqs.extend(signal, [seq]);
            members.observations.push(observation);
        }
    }

    /// Each group of related units with its rows, in commit order.
    pub(super) fn analyse(mut self, prices: &Prices) -> Vec<(Vec<StoredUnit>, Analysis)> {
        let mut observations = Vec::with_capacity(self.len());
        self.0.values_mut().for_each(|members| observations.append(&mut members.observations));
        let mut groups = RelatedRecords::split(&observations);
        groups.sort_by_cached_key(|group| group.observations().iter().map(|it| it.seq()).min());
        let mut member = |of_unit: &[&Observation]| {
            let seqs = self.0.remove(of_unit[0].unit()).map(|members| members.seqs);
            StoredUnit::new(of_unit, seqs.unwrap_or_default())
        };
        let analysed = |group: &RelatedRecords| {
            let members: Vec<_> =
                group.observations().chunk_by(|a, b| a.unit() == b.unit()).map(&mut member).collect();
            (members, group.analyse(prices))
        };
        groups.iter().map(analysed).collect()
    }

    /// In records.
    pub(super) fn len(&self) -> usize {
        self.0.values().map(|members| members.observations.len()).sum()
    }

    pub(super) fn content_bytes(&self) -> usize {
        self.0.values().map(|members| members.content_bytes).sum()
    }

    pub(super) fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.0.values().flat_map(|members| &members.observations)
    }
}

/// The groups that hold a unit with one of `keys`.
pub(super) fn groups_with(connection: &Connection, keys: &[u64]) -> Result<Vec<u64>> {
    let select = "SELECT group_no FROM store.units WHERE";
    match keys {
        [only] => select::column(connection, &format!("{select} key = ?"), [only]),
        _ => select::column(connection, &format!("{select} {}", select::among("key", keys)), []),
    }
}

/// The records of `groups`.
pub(super) fn members_of(connection: &Connection, groups: &[u64]) -> Result<Seqs> {
    const FEW: usize = 8;
    let mut seqs = Seqs::default();
    let add = |row: &Row<'_>| {
        for signal in Signal::ALL {
            let Value::List(list) = row.get(signal as usize)? else {
                return Err(StoreError::damaged("a unit lists no records"));
            };
            seqs.extend(
                signal,
                list.iter().filter_map(|seq| if let Value::UBigInt(seq) = seq { Some(*seq) } else { None }),
            );
        }
        Ok(())
    };
    let select = "SELECT span_seqs, log_seqs, point_seqs FROM store.units";
    // These rows are small, so many of them are best found in one scan, however far apart they lie.
    if groups.len() <= FEW {
        select::for_each_among(
            connection,
            select,
            "group_no",
            &sorted_distinct(groups.iter().copied()),
            add,
        )?;
    } else {
        select::for_each(
            connection,
            &format!("{select} WHERE {}", select::among("group_no", groups)),
            [],
            add,
        )?;
    }
    Ok(seqs)
}

/// The records of a trace, and of all that is analysed with it.
pub(crate) fn group_of_trace(connection: &Connection, id: TraceId) -> Result<Seqs> {
    members_of(connection, &groups_with(connection, &[key(&TraceKey::Trace(id))])?)
}
