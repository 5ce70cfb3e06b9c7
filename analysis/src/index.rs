//! Finding the stored records that must be analysed together with new ones.
//!
//! A store keeps its records in groups, and no stored record is related to one outside its group. So only
//! the new records need to be searched for, and each group that is found is loaded in full.

use std::hash::Hash;

use foldhash::HashSet;

use super::{Observation, TraceKey, correlation::SoughtKeys, observation::named_conversations};

/// A store's index of the records that it has analysed, together with the records that are in memory.
///
/// A search may find too much, which only costs time. No method is called with nothing to look for.
pub trait RecordIndex {
    /// What the store loads records by: a whole group, or a part of one that leads to the other parts.
    type Id: Copy + Eq + Hash;
    type Error;

    /// The records in memory: the new ones, and those that [`Self::load`] has added.
    fn observations(&self) -> impl Iterator<Item = &Observation>;

    /// Finds the records that have one of these trace keys.
    fn find_trace_keys(&self, keys: Vec<TraceKey>) -> Result<Vec<Self::Id>, Self::Error>;

    /// Finds the records whose [`Observation::conversation_of_trace`] is one of these.
    fn find_traces_naming(&self, conversation_ids: Vec<String>) -> Result<Vec<Self::Id>, Self::Error>;

    /// Finds the records that have a correlation key which `sought` matches.
    fn find_correlated(&self, sought: SoughtKeys) -> Result<Vec<Self::Id>, Self::Error>;

    /// Observes the records stored under `ids` that are not in memory yet. Returns the ids under which the
    /// rest of their groups is stored.
    fn load(&mut self, ids: Vec<Self::Id>) -> Result<Vec<Self::Id>, Self::Error>;
}

/// The conversations under which a store must index `observations`, which are all the records of one trace key.
pub fn conversations_of_trace<'a>(observations: &[&'a Observation]) -> Vec<&'a str> {
    let mut ids: Vec<&str> = named_conversations(observations.iter().copied()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Loads every stored record that is related to the records in memory. Returns the ids that it loaded,
/// whose rows the next analysis replaces.
pub fn load_related<I: RecordIndex>(index: &mut I) -> Result<Vec<I::Id>, I::Error> {
    let named_by_traces: HashSet<&str> = named_conversations(index.observations()).collect();
    let mut of_untraced_logs = HashSet::default();
    let mut correlation_keys = Vec::new();
    for observation in index.observations() {
        if let TraceKey::Conversation(id) = observation.trace_key() {
            of_untraced_logs.insert(id.as_str());
        }
        correlation_keys.extend(observation.correlation_keys());
    }
    let untraced_logs = named_by_traces.into_iter().map(|id| TraceKey::Conversation(id.to_owned())).collect();
    let conversation_ids: Vec<String> = of_untraced_logs.into_iter().map(str::to_owned).collect();

    let mut ids = Vec::new();
    if !conversation_ids.is_empty() {
        ids.extend(index.find_traces_naming(conversation_ids)?);
    }
    if let Some(sought) = SoughtKeys::new(correlation_keys) {
        ids.extend(index.find_correlated(sought)?);
    }
    load_with_trace_keys(index, ids, untraced_logs)
}

fn load_with_trace_keys<I: RecordIndex>(
    index: &mut I,
    mut ids: Vec<I::Id>,
    mut keys: Vec<TraceKey>,
) -> Result<Vec<I::Id>, I::Error> {
    let mut searched_keys: HashSet<TraceKey> = keys.iter().cloned().collect();
    let mut loaded_ids = HashSet::default();
    loop {
        // The keys of loaded records are searched for too. New rules can give a record another key than it
        // was stored under, and a key must never end up in two groups.
        for observation in index.observations() {
            let key = observation.trace_key();
            if !searched_keys.contains(key) {
                searched_keys.insert(key.clone());
                keys.push(key.clone());
            }
        }
        if !keys.is_empty() {
            ids.extend(index.find_trace_keys(std::mem::take(&mut keys))?);
        }
        ids.retain(|id| loaded_ids.insert(*id));
        if ids.is_empty() {
            return Ok(loaded_ids.into_iter().collect());
        }
        ids = index.load(ids)?;
    }
}
