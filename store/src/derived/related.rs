//! Finding the stored units that must be analysed together with those in memory.

use duckdb::Connection;
use foldhash::HashSet;
use spanbook_analysis::{CorrelationKey, Observation, Observer, TraceKey};
use spanbook_otlp::Seq;

use super::observed::{self, Units};
use crate::{
    error::Result,
    raw::{self, Seqs},
    select::{self, sorted_distinct},
};

/// How a group can be found by a record of another unit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tie {
    pub(super) key: u64,
    /// The first and last second of a call. A trace's tie to its conversation has none.
    pub(super) seconds: Option<(i64, i64)>,
}

impl From<CorrelationKey> for Tie {
    fn from(CorrelationKey { key, start_unix_nano: start, end_unix_nano: end, .. }: CorrelationKey) -> Self {
        let second = |nanos: u64| (nanos / 1_000_000_000).cast_signed();
        Self { key, seconds: Some((second(start.min(end)), second(start.max(end)))) }
    }
}

/// The keys of the conversations that a trace's observations name.
fn conversation_keys<'a>(
    unit: &TraceKey,
    observations: impl Iterator<Item = &'a Observation>,
) -> impl Iterator<Item = u64> {
    let (is_trace, mut previous) = (matches!(unit, TraceKey::Trace(_)), None);
    let ids = observations.filter(move |_| is_trace).filter_map(Observation::conversation_id);
    ids.filter(move |id| previous.replace(*id) != Some(id)).map(observed::conversation_key)
}

/// Adds to `units` every stored record that is related to them, and returns the groups that those
/// came from, whose rows are now outdated.
pub(super) fn gather(
    connection: &Connection,
    observer: &mut Observer,
    units: &mut Units,
) -> Result<Vec<u64>> {
    const RECORDS_AT_ONCE: usize = 2048;
    let mut outdated = HashSet::default();
    let mut searched = HashSet::default();
    loop {
        let mut groups = stored_relatives(connection, units, &mut searched)?;
        groups.retain(|group| outdated.insert(*group));
        if groups.is_empty() {
            return Ok(sorted_distinct(outdated));
        }
        let present: HashSet<Seq> = units.observations().map(Observation::seq).collect();
        let mut absent = observed::members_of(connection, &groups)?;
        absent.retain(|seq| !present.contains(&seq));
        for part in absent.parts(RECORDS_AT_ONCE) {
            raw::load(connection, &part)?.iter().for_each(|stored| units.add(observer, stored));
        }
    }
}

/// Searches for what `units` are related to, leaving out what was `searched` before.
fn stored_relatives(
    connection: &Connection,
    units: &Units,
    searched: &mut HashSet<Search>,
) -> Result<Vec<u64>> {
    let (mut unit_keys, mut conversations, mut responses) = (Vec::new(), Vec::new(), Vec::new());
    for (unit, members) in &units.0 {
        let keys = conversation_keys(unit, members.observations.iter()).chain([observed::key(unit)]);
        unit_keys.extend(keys.filter(|key| searched.insert(Search::TraceKey(*key))));
        if matches!(unit, TraceKey::Conversation(_))
            && searched.insert(Search::Conversation(observed::key(unit)))
        {
            conversations.push(observed::key(unit));
        }
        let ties =
            members.observations.iter().flat_map(Observation::ties).map(|tie| Tie::from(tie.counterpart()));
        responses.extend(ties.filter(|tie| searched.insert(Search::Response(tie.key, tie.seconds))));
    }
    let mut groups =
        if unit_keys.is_empty() { Vec::new() } else { observed::groups_with(connection, &unit_keys)? };
    if !conversations.is_empty() {
        let sql = format!("SELECT group_no FROM store.ties WHERE {}", select::among("key", &conversations));
        groups.extend(select::column::<u64>(connection, &sql, [])?);
    }
    groups.extend(groups_with_responses(connection, responses)?);
    Ok(groups)
}

#[derive(PartialEq, Eq, Hash)]
enum Search {
    TraceKey(u64),
    Conversation(u64),
    Response(u64, Option<(i64, i64)>),
}

fn groups_with_responses(connection: &Connection, mut wanted: Vec<Tie>) -> Result<Vec<u64>> {
    let windows = wanted.iter().filter_map(|tie| tie.seconds);
    let Some((first, last)) = windows.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else {
        return Ok(Vec::new());
    };
    wanted.sort_unstable();
    let keys: Vec<u64> = wanted.iter().map(|tie| tie.key).collect();
    let sql = format!(
        "SELECT group_no, key, first_second, last_second FROM store.ties \
         WHERE last_second >= {first} AND first_second <= {last} AND {}",
        select::among("key", &keys)
    );
    let mut groups = Vec::new();
    select::for_each(connection, &sql, [], |row| {
        let (key, first, last): (u64, i64, i64) = (row.get(1)?, row.get(2)?, row.get(3)?);
        let same_key =
            wanted[keys.partition_point(|other| *other < key)..].iter().take_while(|tie| tie.key == key);
        if same_key.filter_map(|tie| tie.seconds).any(|(start, end)| start <= last && first <= end) {
            groups.push(row.get(0)?);
        }
        Ok(())
    })?;
    Ok(groups)
}

/// A unit, ready to be stored.
pub(super) struct StoredUnit {
    pub(super) unit: TraceKey,
    pub(super) seqs: Seqs,
    pub(super) ties: Vec<Tie>,
    /// Those of its spans.
    pub(super) services: Vec<String>,
}

impl StoredUnit {
    /// `observations` are all of one unit's, and `seqs` its records.
    pub(super) fn new(observations: &[&Observation], seqs: Seqs) -> Self {
        let (unit, all) = (observations[0].unit(), || observations.iter().copied());
        let conversations = conversation_keys(unit, all()).map(|key| Tie { key, seconds: None });
        let ties = sorted_distinct(all().flat_map(Observation::ties).map(Tie::from).chain(conversations));
        let services = sorted_distinct(all().filter_map(Observation::span_service));
        Self { unit: unit.clone(), seqs, ties, services: services.into_iter().map(str::to_owned).collect() }
    }
}
