//! Reading back the stored groups that new records are related to, unless those are open and so in memory.
//!
//! The table `units` lists the records of each trace key. The table `ties` has their correlation keys, and the
//! conversations that traces name. Memory answers most searches, so that new traces cause no query at all.

use duckdb::Connection;
use foldhash::HashSet;
use spanbook_analysis::{Observation, Observer, OpenGroups, RecordIndex, SoughtKeys, TraceKey};
use spanbook_otlp::Seq;

use super::{
    key_index::{KeyIndex, key_of_naming_traces},
    observed::ObservedRecords,
    recent_ties::{NANOS_PER_SECOND, RecentTies},
    units::{StoredGroups, conversation_hash, key_hash},
};
use crate::{
    error::{Result, StoreError},
    select,
};

pub(super) struct RelatedSearch<'a> {
    pub(super) connection: &'a Connection,
    pub(super) index: &'a KeyIndex,
    pub(super) recent_ties: &'a RecentTies,
    pub(super) open: &'a OpenGroups,
    pub(super) observer: &'a mut Observer,
    pub(super) records: &'a mut ObservedRecords,
    pub(super) loaded_numbers: HashSet<u64>,
}

impl RelatedSearch<'_> {
    /// Adds the related records to `records`. Returns the numbers that they were stored under, whose rows are now
    /// outdated.
    pub(super) fn run(mut self) -> Result<Vec<u64>> {
        spanbook_analysis::load_related(&mut self)?;
        Ok(self.loaded_numbers.into_iter().collect())
    }
}

impl RecordIndex for RelatedSearch<'_> {
    /// A value of `group_no`.
    type Id = u64;
    type Error = StoreError;

    fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.records.observations()
    }

    fn find_trace_keys(&self, keys: Vec<TraceKey>) -> Result<Vec<u64>> {
        let hashes = keys.iter().filter(|key| !self.open.has_key(key)).map(key_hash);
        self.index.numbers(self.connection, &hashes.collect::<Vec<_>>())
    }

    fn find_traces_naming(&self, conversation_ids: Vec<String>) -> Result<Vec<u64>> {
        // An open group with a conversation's untraced log records has all its traces already.
        let not_open =
            conversation_ids.iter().filter(|id| !self.open.has_key(&TraceKey::Conversation((*id).clone())));
        let keys = not_open.map(|id| key_of_naming_traces(conversation_hash(id)));
        self.index.numbers(self.connection, &keys.collect::<Vec<_>>())
    }

    fn find_correlated(&self, sought: SoughtKeys) -> Result<Vec<u64>> {
        let Some(sought) = sought.filtered(|key| self.recent_ties.may_match(key)) else {
            return Ok(Vec::new());
        };
        let (start, end) = sought.period();
        let sql = format!(
            "SELECT group_no, key, first_second, last_second FROM store.ties \
             WHERE last_second >= {} AND first_second <= {} AND {}",
            start / NANOS_PER_SECOND,
            end / NANOS_PER_SECOND,
            select::among("key", &sought.keys())
        );
        let mut groups = Vec::new();
        select::for_each(self.connection, &sql, [], |row| {
            let (key, first_second, last_second): (u64, u64, u64) = (row.get(1)?, row.get(2)?, row.get(3)?);
            // The stored period may have lasted until the end of its last second.
            let end = last_second.saturating_mul(NANOS_PER_SECOND).saturating_add(NANOS_PER_SECOND - 1);
            if sought.matches(key, first_second.saturating_mul(NANOS_PER_SECOND), end) {
                groups.push(row.get(0)?);
            }
            Ok(())
        })?;
        Ok(groups)
    }

    fn load(&mut self, numbers: Vec<u64>) -> Result<Vec<u64>> {
        let is_wanted = |number| !self.open.has_number(number) && !self.loaded_numbers.contains(&number);
        let StoredGroups { numbers, mut seqs, .. } =
            StoredGroups::with_numbers(self.connection, self.index, numbers, is_wanted)?;
        if !numbers.is_empty() {
            let in_memory: HashSet<Seq> = self.records.observations().map(Observation::seq).collect();
            seqs.retain(|seq| !in_memory.contains(&seq));
            self.records.read_back(self.connection, self.observer, &seqs)?;
            self.loaded_numbers.extend(numbers);
        }
        // The groups were loaded whole.
        Ok(Vec::new())
    }
}
