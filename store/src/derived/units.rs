//! Observations, gathered by the unit that they belong to.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use duckdb::{Connection, types::Value};
use foldhash::HashMap;
use spanbook_schema::{
    Seq, TraceId,
    analysis::{Observation, Observer, Unit},
    otlp::{Batch, Origin, Signal},
    outbox::Stored,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    error::{Result, StoreError},
    raw::Seqs,
    select,
};

/// The key under which a unit is stored. Units that collide are merely analysed together.
pub(super) fn key(unit: &Unit) -> u64 {
    match unit {
        Unit::Trace(id) => xxh3_64_with_seed(id.as_bytes(), 1),
        Unit::Conversation(id) => conversation_key(id),
        Unit::Alone(seq) => xxh3_64_with_seed(&seq.to_le_bytes(), 3),
    }
}

pub(super) fn conversation_key(id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), 2)
}

pub(super) struct Members {
    pub(super) observations: Vec<Observation>,
    pub(super) seqs: Seqs,
    /// One origin for each service among the spans.
    pub(super) services: Vec<Arc<Origin>>,
    pub(super) has_root: bool,
    pub(super) first_seq: Seq,
    pub(super) last_seq: Seq,
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct Units(pub(super) HashMap<Unit, Members>);

impl Units {
    pub(super) fn add(&mut self, observer: &mut Observer, stored: &Stored) {
        let (signal, now) = (stored.batch.signal(), Instant::now());
        observe(observer, stored, |index, observation| {
            let members = self.insert(signal, observation, now);
            let Batch::Spans(spans) = &*stored.batch else { return };
            let origin = &spans[index].origin;
            let is_same = |known: &Arc<Origin>| {
                Arc::ptr_eq(known, origin) || known.service_name() == origin.service_name()
            };
            if !members.services.iter().any(is_same) {
                members.services.push(Arc::clone(origin));
            }
            members.has_root |= spans[index].parent_span_id().is_none();
        });
    }

    fn insert(&mut self, signal: Signal, observation: Observation, now: Instant) -> &mut Members {
        let seq = observation.seq();
        let members = self.0.entry(observation.unit().clone()).or_insert_with(|| Members {
            observations: Vec::new(),
            seqs: Seqs::default(),
            services: Vec::new(),
            has_root: false,
            first_seq: seq,
            last_seq: seq,
            since: now,
        });
        members.first_seq = members.first_seq.min(seq);
        members.last_seq = members.last_seq.max(seq);
        members.seqs.extend(signal, [seq]);
        members.observations.push(observation);
        members
    }

    pub(super) fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.0.values().flat_map(|members| &members.observations)
    }
}

/// Observes each record, and hands over the observation with the record's index.
pub(crate) fn observe(observer: &mut Observer, stored: &Stored, mut take: impl FnMut(usize, Observation)) {
    for (index, &seq) in stored.seqs.iter().enumerate() {
        // A fault in a rule must cost one record's analysis, not block every query for good.
        let observation = catch_unwind(AssertUnwindSafe(|| observer.record(seq, &stored.batch, index)));
        match observation {
            Ok(observation) => take(index, observation),
            Err(_) => tracing::error!("record {seq} is stored, but a bug kept it from being analysed"),
        }
    }
}

/// The groups that hold a unit with one of `keys`.
pub(super) fn groups_with(connection: &Connection, keys: &[u64]) -> Result<Vec<u64>> {
    let mut groups = Vec::new();
    let sql = format!("SELECT group_no FROM store.units WHERE {}", select::among("key", keys));
    select::for_each(connection, &sql, [], |row| {
        groups.push(row.get(0)?);
        Ok(())
    })?;
    Ok(groups)
}

/// The records of `groups`.
pub(super) fn members_of(connection: &Connection, groups: &[u64]) -> Result<Seqs> {
    let mut seqs = Seqs::default();
    let among = select::among("group_no", groups);
    let sql = format!("SELECT span_seqs, log_seqs, point_seqs FROM store.units WHERE {among}");
    select::for_each(connection, &sql, [], |row| {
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
    })?;
    Ok(seqs)
}

/// The records of a trace, and of all that is analysed with it.
pub(crate) fn group_of_trace(connection: &Connection, id: TraceId) -> Result<Seqs> {
    members_of(connection, &groups_with(connection, &[key(&Unit::Trace(id))])?)
}
