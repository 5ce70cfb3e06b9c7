//! Which node analyses a record, when its relatives lie in several slices.
//!
//! A stored group has a *leader*, which at first is its one unit. Only the node that holds the leader's slice writes the
//! group's rows, so no two nodes ever count the same record.
//!
//! A node stores the ties of its new records before it searches for others. Of two related records, at least one
//! therefore finds the other. If the related groups are not all its own, the node *cedes* its groups to the smallest
//! leader and passes the new records on. If that leader is its own, it passes them to a node that must cede. Leaders
//! only get smaller that way, so the records end up at a node that has all of their relatives.

use foldhash::{HashMap, HashSet};
use spanbook_analysis::DisjointSets;

use super::{observing::ByUnit, ties};
use crate::{
    Result,
    connection::Connection,
    slices::{Slices, UnitKey, slice_of},
    sql,
};

#[derive(Default)]
pub(super) struct Route {
    /// The units that this node analyses: those with new records, and those that lead to their stored relatives.
    pub(super) kept: Vec<Kept>,
    /// The units whose new records go to another slice.
    pub(super) passed_on: Vec<(UnitKey, u32)>,
    pub(super) ceded: Vec<Ceded>,
}

pub(super) struct Kept {
    pub(super) unit: UnitKey,
    pub(super) leader: UnitKey,
    pub(super) is_stored: bool,
}

pub(super) struct Ceded {
    pub(super) group_key: UnitKey,
    pub(super) leader: UnitKey,
    pub(super) arrival: u64,
}

/// What the newest row of a unit says.
#[derive(Clone, Copy)]
struct Home {
    group_key: UnitKey,
    /// It counts only in the unit that is its group's key, so that one row can cede a whole group.
    leader: UnitKey,
}

pub(super) async fn route(connection: &Connection, new: &ByUnit, held: Slices) -> Result<Route> {
    let ties = ties::of(new);
    ties::insert(connection, &ties).await?;
    let Relatives { sets, homes } = Relatives::find(connection, new, &ties).await?;
    let mut route = Route::default();
    for units in sets {
        let groups = units.iter().filter_map(|unit| match homes.get(unit) {
            Some(home) => (home.group_key == *unit).then_some((*unit, home.leader)),
            None => Some((*unit, *unit)),
        });
        let (own, foreign): (Vec<_>, Vec<_>) = groups.partition(|(_, leader)| held.has_unit(*leader));
        let leader = own.iter().chain(&foreign).map(|(_, leader)| *leader).min().unwrap_or(units[0]);
        let Some(&(_, foreign_leader)) = foreign.first() else {
            route.kept.extend(units.into_iter().map(|unit| Kept {
                unit,
                leader,
                is_stored: homes.contains_key(&unit),
            }));
            continue;
        };
        let slice = slice_of(if held.has_unit(leader) { foreign_leader } else { leader });
        if !held.has_unit(leader) {
            let arrival =
                units.iter().filter_map(|unit| new.get(unit)).flatten().map(|it| it.seq()).max().unwrap_or(0);
            route.ceded.extend(own.into_iter().map(|(group_key, _)| Ceded { group_key, leader, arrival }));
        }
        route
            .passed_on
            .extend(units.into_iter().filter(|unit| new.contains_key(unit)).map(|unit| (unit, slice)));
    }
    Ok(route)
}

/// The units of some records, the units that they are tied to, and the keys of all their groups.
pub(super) struct Relatives {
    /// The units that are connected to each other.
    pub(super) sets: Vec<Vec<UnitKey>>,
    /// A unit that has no rows has no home.
    homes: HashMap<UnitKey, Home>,
}

impl Relatives {
    pub(super) async fn find(connection: &Connection, records: &ByUnit, ties: &[ties::Tie]) -> Result<Self> {
        let mut pairs = ties::find(connection, ties).await?;
        let mut known: HashSet<UnitKey> =
            records.keys().copied().chain(pairs.iter().flat_map(|(one, other)| [*one, *other])).collect();
        let (mut unasked, mut homes) = (Vec::from_iter(known.iter().copied()), HashMap::default());
        while !unasked.is_empty() {
            let sql = format!(
                "SELECT key, argMax(group_key, version), argMax(leader, version) FROM units WHERE {} GROUP BY key",
                sql::among("key", unasked.drain(..))
            );
            for (unit, group_key, leader) in connection.fetch::<(UnitKey, UnitKey, UnitKey)>(&sql).await? {
                homes.insert(unit, Home { group_key, leader });
                pairs.push((unit, group_key));
                unasked.extend(known.insert(group_key).then_some(group_key));
            }
        }
        let places: HashMap<UnitKey, usize> = known.iter().copied().zip(0..).collect();
        let (mut connected, mut sets) = (DisjointSets::new(places.len()), vec![Vec::new(); places.len()]);
        for (one, other) in pairs {
            connected.join(places[&one], places[&other]);
        }
        for (unit, place) in places {
            sets[connected.find(place)].push(unit);
        }
        sets.retain(|units| !units.is_empty());
        Ok(Self { sets, homes })
    }
}
