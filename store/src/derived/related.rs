//! Which units must be analysed together, in the store and among those in memory.

use duckdb::Connection;
use foldhash::{HashMap, HashSet};
use spanbook_schema::{
    Seq,
    analysis::{Observation, Observer, Unit},
};

use super::units::{self, Members, Units};
use crate::{error::Result, raw, select, texts::sorted};

/// How a group can be found by a record of another unit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tie {
    pub(super) key: u64,
    /// The first and last second of a call. A trace's tie to its conversation has none.
    pub(super) seconds: Option<(i64, i64)>,
}

fn response_tie(observation: &Observation) -> Option<Tie> {
    let tie = observation.response_tie()?;
    let (start, end) = (tie.start_unix_nano, tie.end_unix_nano);
    let second = |nanos: u64| (nanos / 1_000_000_000).cast_signed();
    Some(Tie { key: tie.key, seconds: Some((second(start.min(end)), second(start.max(end)))) })
}

/// The keys of the conversations that a trace's observations name.
fn conversation_keys<'a>(unit: &Unit, members: &'a Members) -> impl Iterator<Item = u64> + 'a {
    let of_trace = if matches!(unit, Unit::Trace(_)) { members.observations.as_slice() } else { &[] };
    let mut previous = None;
    let ids = of_trace.iter().filter_map(Observation::conversation_id);
    ids.filter(move |id| previous.replace(*id) != Some(id)).map(units::conversation_key)
}

pub(super) fn ties(unit: &Unit, members: &Members) -> Vec<Tie> {
    let conversations = conversation_keys(unit, members).map(|key| Tie { key, seconds: None });
    let mut ties: Vec<Tie> =
        members.observations.iter().filter_map(response_tie).chain(conversations).collect();
    ties.sort_unstable();
    ties.dedup();
    ties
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
            return Ok(sorted(outdated));
        }
        let present: HashSet<Seq> = units.observations().map(Observation::seq).collect();
        let mut absent = units::members_of(connection, &groups)?;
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
        let keys = conversation_keys(unit, members).chain([units::key(unit)]);
        unit_keys.extend(keys.filter(|key| searched.insert(Search::Unit(*key))));
        if matches!(unit, Unit::Conversation(_)) && searched.insert(Search::Conversation(units::key(unit))) {
            conversations.push(units::key(unit));
        }
        let ties = members.observations.iter().filter_map(response_tie);
        responses.extend(ties.filter(|tie| searched.insert(Search::Response(tie.key, tie.seconds))));
    }
    let mut groups =
        if unit_keys.is_empty() { Vec::new() } else { units::groups_with(connection, &unit_keys)? };
    if !conversations.is_empty() {
        let sql = format!("SELECT group_no FROM store.ties WHERE {}", select::among("key", &conversations));
        select::for_each(connection, &sql, [], |row| {
            groups.push(row.get(0)?);
            Ok(())
        })?;
    }
    groups.extend(groups_with_responses(connection, responses)?);
    Ok(groups)
}

#[derive(PartialEq, Eq, Hash)]
enum Search {
    Unit(u64),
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

/// A unit, ready to be analysed and stored.
pub(super) struct Member {
    pub(super) unit: Unit,
    pub(super) members: Members,
    pub(super) ties: Vec<Tie>,
}

/// Splits `units` into the groups that are related among themselves, in commit order.
pub(super) fn into_groups(units: Units) -> Vec<Vec<Member>> {
    let member = |(unit, members)| Member { ties: ties(&unit, &members), unit, members };
    let mut all: Vec<Member> = units.0.into_iter().map(member).collect();
    all.sort_unstable_by_key(|member| member.members.first_seq);

    let mut sets = DisjointSets((0..all.len()).collect());
    let untraced = all.iter().enumerate().filter(|(_, member)| matches!(member.unit, Unit::Conversation(_)));
    let untraced: HashMap<u64, usize> =
        untraced.map(|(index, member)| (units::key(&member.unit), index)).collect();
    let mut responses = Vec::new();
    for (index, member) in all.iter().enumerate() {
        for tie in &member.ties {
            match (tie.seconds, untraced.get(&tie.key)) {
                (Some((first, last)), _) => responses.push((tie.key, first, last, index)),
                (None, Some(logs)) => sets.join(index, *logs),
                (None, None) => {}
            }
        }
    }
    responses.sort_unstable();
    for same_key in responses.chunk_by(|a, b| a.0 == b.0) {
        let (_, _, mut reach, mut reached_by) = same_key[0];
        for &(_, first, last, index) in &same_key[1..] {
            if first <= reach {
                sets.join(index, reached_by);
            }
            if last > reach {
                (reach, reached_by) = (last, index);
            }
        }
    }

    let mut groups: Vec<Vec<Member>> = all.iter().map(|_| Vec::new()).collect();
    all.into_iter().enumerate().for_each(|(index, member)| groups[sets.find(index)].push(member));
    groups.retain(|group| !group.is_empty());
    groups
}

struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn find(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
