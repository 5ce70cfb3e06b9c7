//! Finding and reading all the records that must be analysed together with some others.

use std::mem;

use clickhouse::Row;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use spanbook_analysis as analysis;
use spanbook_analysis::{Analysis, Observation, Observer, Prices, TraceKey};
use spanbook_otlp::Seq;
use spanbook_schema::outbox::Stored;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::correlation;
use crate::{
    Result, blocking,
    connection::Connection,
    raw::{KeyList, Loader, RecordKey},
    sql,
};

pub(crate) type UnitKey = u128;

/// `None` for a record that stands alone, whose key is its own.
pub(crate) fn unit_key(unit: &TraceKey) -> Option<UnitKey> {
    match unit {
        TraceKey::Trace(id) => Some(xxh3_128_with_seed(id.as_bytes(), 1)),
        TraceKey::Conversation(id) => Some(xxh3_128_with_seed(id.as_bytes(), 2)),
        TraceKey::Alone(_) => None,
    }
}

#[derive(Default)]
pub(crate) struct Gathering {
    observer: Observer,
    observations: Vec<Observation>,
    /// By each observation's `seq`.
    places: HashMap<Seq, (UnitKey, RecordKey)>,
    pub(crate) units: HashMap<UnitKey, Members>,
    records_sought: HashSet<RecordKey>,
    units_sought: HashSet<UnitKey>,
}

#[derive(Default)]
pub(crate) struct Members {
    pub(crate) records: Vec<RecordKey>,
    /// Of its spans.
    pub(super) services: Vec<String>,
    /// The `last_arrival` of the unit's row, if it has one.
    stored_arrival: Option<u64>,
}

/// Related units, analysed.
pub(crate) struct Group<'g> {
    /// The first one's row holds the analysis.
    pub(super) units: Vec<(UnitKey, &'g Members)>,
    pub(super) observations: Vec<(UnitKey, &'g Observation)>,
    pub(crate) analysis: Analysis,
    /// The digests of the spans that other versions replace.
    pub(crate) superseded: Vec<u64>,
}

#[derive(Row, Deserialize)]
struct StoredUnit {
    key: UnitKey,
    last_arrival: u64,
    relatives: Vec<UnitKey>,
    keys: KeyList,
}

impl Gathering {
    /// Records that may be new, and all that is stored and related to them.
    pub(crate) async fn around(connection: &Connection, records: Vec<RecordKey>) -> Result<Self> {
        let gathering = Self::default().read(connection, records).await?;
        let mut units = correlation::find(connection, &gathering.observations).await?;
        let conversations: HashSet<&str> =
            gathering.observations.iter().filter_map(Observation::conversation_id).collect();
        units.extend(
            conversations.into_iter().filter_map(|id| unit_key(&TraceKey::Conversation(id.to_owned()))),
        );
        gathering.with_units(connection, units).await
    }

    /// Adds these stored units, the stored records of those that it has, and the rest of their groups.
    pub(crate) async fn with_units(
        mut self,
        connection: &Connection,
        mut keys: Vec<UnitKey>,
    ) -> Result<Self> {
        loop {
            keys.extend(self.units.keys());
            keys.retain(|key| self.units_sought.insert(*key));
            if keys.is_empty() {
                return Ok(self);
            }
            let (columns, among) = (KeyList::COLUMNS, sql::among("key", mem::take(&mut keys)));
            // Without FINAL, ClickHouse reads the other columns only where the key matches.
            let sql = format!(
                "SELECT key, last_arrival, relatives, {columns} FROM units WHERE {among} \
                 ORDER BY version DESC LIMIT 1 BY key"
            );
            let mut records = Vec::new();
            for unit in connection.fetch::<StoredUnit>(&sql).await? {
                self.units.entry(unit.key).or_default().stored_arrival = Some(unit.last_arrival);
                keys.extend(unit.relatives);
                records.extend(unit.keys.into_keys());
            }
            self = self.read(connection, records).await?;
        }
    }

    async fn read(mut self, connection: &Connection, mut records: Vec<RecordKey>) -> Result<Self> {
        records.retain(|key| self.records_sought.insert(*key));
        self.observations.reserve(records.len());
        let mut loader = Loader::new(connection, records);
        while let Some(part) = loader.next().await? {
            self = blocking(move || self.observe(&part.decode())).await?;
        }
        Ok(self)
    }

    fn observe(mut self, Stored { seqs, digests, batch }: &Stored) -> Self {
        for (index, (&arrival, &digest)) in seqs.iter().zip(digests).enumerate() {
            // Two collectors can give two records the same arrival.
            let seq = (arrival..).find(|seq| !self.places.contains_key(seq)).unwrap_or(arrival);
            let observation = self.observer.record(seq, batch, index);
            let record = RecordKey::of(batch, index, digest);
            let key =
                unit_key(observation.unit()).unwrap_or(u128::from(record.time) << 64 | u128::from(digest));
            let members = self.units.entry(key).or_default();
            members.records.push(record);
            if let Some(service) = observation.span_service()
                && !members.services.iter().any(|known| known == service)
            {
                members.services.push(service.to_owned());
            }
            self.places.insert(seq, (key, record));
            self.observations.push(observation);
        }
        self
    }

    /// The groups whose rows must be written. A stored unit with no record left is one, and empty. This blocks.
    pub(crate) fn analyse(&self, prices: &Prices) -> Vec<Group<'_>> {
        let related = analysis::RelatedRecords::split(&self.observations);
        let mut groups: Vec<Group> = related.iter().map(|group| self.analyse_group(group, prices)).collect();
        groups.retain(Group::needs_rows);
        let emptied = self.units.iter().filter(|(_, members)| members.records.is_empty());
        groups.extend(emptied.map(|(key, members)| Group {
            units: vec![(*key, members)],
            observations: Vec::new(),
            analysis: Analysis::default(),
            superseded: Vec::new(),
        }));
        groups
    }

    fn analyse_group<'g>(&'g self, group: &analysis::RelatedRecords<'g>, prices: &Prices) -> Group<'g> {
        let observations: Vec<_> =
            group.observations().iter().map(|it| (self.places[&it.seq()].0, *it)).collect();
        let units = observations.chunk_by(|a, b| a.0 == b.0).map(|of_unit| of_unit[0].0);
        let analysis = group.analyse(prices);
        Group {
            units: units.map(|key| (key, &self.units[&key])).collect(),
            superseded: analysis.superseded.iter().map(|seq| self.places[seq].1.digest).collect(),
            observations,
            analysis,
        }
    }
}

impl Group<'_> {
    /// Most data points and plain logs give no rows, and nothing will ever look for them.
    fn needs_rows(&self) -> bool {
        let is_alone =
            matches!(self.observations[..], [(_, only)] if matches!(only.unit(), TraceKey::Alone(_)));
        !is_alone || self.units[0].1.stored_arrival.is_some() || self.analysis != Analysis::default()
    }

    pub(super) fn first_arrival(&self) -> u64 {
        self.observations.iter().map(|(_, it)| it.seq()).min().unwrap_or(0)
    }

    /// It never goes back, or retention would delete a row and leave an older version of it.
    pub(super) fn last_arrival(&self) -> u64 {
        let stored = self.units.iter().filter_map(|(_, members)| members.stored_arrival);
        self.observations.iter().map(|(_, it)| it.seq()).chain(stored).max().unwrap_or(0)
    }
}
