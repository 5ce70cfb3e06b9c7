//! Reading stored groups back, for a query or a removal.

use clickhouse::Row;
use foldhash::HashSet;
use serde::Deserialize;
use spanbook_analysis::{Analysis, Observation, RelatedRecords, Settings};
use spanbook_schema::outbox::Stored;

use super::{
    observing::{Numbers, Observers},
    routing::Relatives,
    rows::CEDING_PIECE,
    ties,
};
use crate::{
    Result,
    connection::Connection,
    raw::{self, KeyList, RecordKey},
    slices::UnitKey,
    sql,
};

/// A row of `units`, without its analysis.
#[derive(Row, Deserialize)]
pub(super) struct StoredPiece {
    pub(super) key: UnitKey,
    pub(super) piece: u32,
    pub(super) last_arrival: u64,
    pub(super) is_empty: bool,
    pub(super) relatives: Vec<UnitKey>,
    pub(super) keys: KeyList,
}

pub(super) async fn read_pieces(connection: &Connection, units: Vec<UnitKey>) -> Result<Vec<StoredPiece>> {
    let (columns, among) = (KeyList::COLUMNS, sql::among("key", units));
    // Without FINAL, ClickHouse reads the other columns only where the key matches.
    let sql = format!(
        "SELECT key, piece, last_arrival, is_empty, relatives, {columns} FROM units \
         WHERE {among} AND piece != {CEDING_PIECE} ORDER BY version DESC LIMIT 1 BY key, piece"
    );
    connection.fetch(&sql).await
}

/// Some whole groups as they are stored.
pub(crate) struct StoredGroups {
    /// It also has the units that were asked for and have no rows.
    pub(crate) units: HashSet<UnitKey>,
    pub(crate) records: Vec<(UnitKey, RecordKey)>,
}

impl StoredGroups {
    pub(crate) async fn with_units(connection: &Connection, mut unread: Vec<UnitKey>) -> Result<Self> {
        let mut groups = Self { units: unread.iter().copied().collect(), records: Vec::new() };
        while !unread.is_empty() {
            for StoredPiece { key, relatives, keys, .. } in
                read_pieces(connection, std::mem::take(&mut unread)).await?
            {
                unread.extend(relatives.into_iter().filter(|relative| groups.units.insert(*relative)));
                groups.records.extend(keys.into_keys().map(|record| (key, record)));
            }
        }
        Ok(groups)
    }

    /// The groups of `units`, and those that `records` belong to or are related to.
    pub(crate) async fn around(
        connection: &Connection,
        settings: &Settings,
        records: Vec<RecordKey>,
        mut units: Vec<UnitKey>,
    ) -> Result<Self> {
        let observed =
            Observers::new(settings.clone(), 1).read(connection, records, &mut Numbers::default()).await?;
        units.extend(Relatives::find(connection, &observed, &ties::of(&observed)).await?.sets.concat());
        Self::with_units(connection, units).await
    }
}

/// The records of some whole groups in memory, as observations.
pub(crate) struct LoadedRecords {
    groups: StoredGroups,
    observations: Vec<Observation>,
    numbers: Numbers,
}

impl LoadedRecords {
    pub(crate) async fn of_groups(
        connection: &Connection,
        settings: &Settings,
        units: Vec<UnitKey>,
    ) -> Result<Self> {
        let (groups, mut numbers) = (StoredGroups::with_units(connection, units).await?, Numbers::default());
        let records = groups.records.iter().map(|(_, record)| *record).collect();
        let observed = Observers::new(settings.clone(), 1).read(connection, records, &mut numbers).await?;
        Ok(Self { groups, observations: observed.into_values().flatten().collect(), numbers })
    }

    /// Reads the full records of one loaded unit, each with the `seq` of its observation.
    pub(crate) async fn read_in_full(&self, connection: &Connection, unit: UnitKey) -> Result<Vec<Stored>> {
        let keys = self.groups.records.iter().filter(|(key, _)| *key == unit).map(|(_, record)| *record);
        let mut records = raw::load(connection, keys.collect()).await?;
        for stored in &mut records {
            for (index, seq) in stored.seqs.iter_mut().enumerate() {
                *seq = self
                    .numbers
                    .seq(RecordKey::of(&stored.batch, index, stored.digests[index]))
                    .unwrap_or(*seq);
            }
        }
        Ok(records)
    }

    /// The analysis of each group. This blocks.
    pub(crate) fn analyse(&self, settings: &Settings) -> impl Iterator<Item = Analysis> {
        RelatedRecords::split(&self.observations).into_iter().map(|group| group.analyse(settings))
    }
}
