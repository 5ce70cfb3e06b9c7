//! What a node remembers of its open groups, so that a new record replaces only the rows that it changes.
//!
//! The analysis gives a finished trace one row set, and an open group many. A row set has a row in `units` for each
//! unit that it has records of, and a unit numbers those rows as its *pieces*. ClickHouse replaces rows but is slow to
//! delete them, so the piece of an outdated row set is overwritten: by a new one, or else by an empty row.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use spanbook_analysis::{Analysis, Arrival, OpenGroups, RowSet, Settings, TraceKey};
use spanbook_otlp::Seq;

use super::{
    observing::{ByUnit, Numbers},
    related::read_pieces,
    routing::{Kept, Route},
    rows::{Row, Update},
};
use crate::{Result, connection::Connection, raw::RecordKey, slices::UnitKey};

/// Open groups are dropped from memory when together they take more than this, or when they were idle this long.
const MOST_OPEN_BYTES: usize = 512 << 20;
const LONGEST_IDLE: Duration = Duration::from_secs(30 * 60);

pub(super) struct Memory {
    groups: OpenGroups,
    pub(super) numbers: Numbers,
    /// The units of the open groups, and during a round the others that it touches.
    units: HashMap<UnitKey, Unit>,
    /// Where each row set of an open group is stored, by its number.
    places: HashMap<u64, Vec<(UnitKey, u32)>>,
    /// The units that have pieces which must be overwritten in this round.
    outdated: Vec<UnitKey>,
}

#[derive(Default)]
struct Unit {
    /// `None` until one of its records is observed.
    trace_key: Option<TraceKey>,
    seqs: Vec<Seq>,
    group_key: UnitKey,
    leader: UnitKey,
    /// It never decreases, or retention would delete a row and leave an older version of it.
    last_arrival: u64,
    piece_count: u32,
    outdated_pieces: Vec<u32>,
    empty_pieces: Vec<u32>,
}

impl Unit {
    fn take_piece(&mut self) -> u32 {
        self.outdated_pieces.pop().or_else(|| self.empty_pieces.pop()).unwrap_or_else(|| {
            self.piece_count += 1;
            self.piece_count - 1
        })
    }

    fn empty_row(&self, key: UnitKey, piece: u32) -> Row {
        let arrivals = (self.last_arrival, self.last_arrival);
        Row { key, piece, group_key: self.group_key, leader: self.leader, arrivals, ..Row::default() }
    }
}

impl Memory {
    pub(super) fn new(threads: usize) -> Self {
        let (numbers, units, places, outdated) = Default::default();
        Self { groups: OpenGroups::new(0, threads), numbers, units, places, outdated }
    }

    /// Forgets the groups that are ceded, and takes the records that are passed on out of `new`. Returns their slices.
    pub(super) fn let_go(&mut self, route: &Route, new: &mut ByUnit) -> HashMap<RecordKey, u32> {
        let mut slices = HashMap::default();
        for (unit, slice) in &route.passed_on {
            for observation in new.remove(unit).unwrap_or_default() {
                slices.insert(self.numbers.record(observation.seq()), *slice);
                self.numbers.remove(observation.seq());
            }
        }
        for ceded in &route.ceded {
            if let Some(key) = self.units.get(&ceded.group_key).and_then(|unit| unit.trace_key.as_ref()) {
                self.groups.drop_group_with_key(key);
            }
        }
        self.forget_closed_units();
        slices
    }

    /// Learns the pieces of the kept units and of their groups, unless those are open. Returns the records that the
    /// pieces list, which must be analysed again.
    pub(super) async fn read_units(
        &mut self,
        connection: &Connection,
        kept: &[Kept],
    ) -> Result<Vec<RecordKey>> {
        let (mut unread, mut records) = (Vec::new(), Vec::new());
        for &Kept { unit, leader, is_stored } in kept {
            unread.extend((self.add_unit(unit, leader) && is_stored).then_some(unit));
        }
        while !unread.is_empty() {
            for piece in read_pieces(connection, std::mem::take(&mut unread)).await? {
                let unit = self.units.entry(piece.key).or_default();
                unit.last_arrival = unit.last_arrival.max(piece.last_arrival);
                unit.piece_count = unit.piece_count.max(piece.piece + 1);
                if piece.is_empty { &mut unit.empty_pieces } else { &mut unit.outdated_pieces }
                    .push(piece.piece);
                let leader = unit.leader;
                self.outdated.push(piece.key);
                unread
                    .extend(piece.relatives.into_iter().filter(|relative| self.add_unit(*relative, leader)));
                records.extend(piece.keys.into_keys());
            }
        }
        Ok(records)
    }

    /// Returns whether the unit was unknown.
    fn add_unit(&mut self, key: UnitKey, leader: UnitKey) -> bool {
        let is_unknown = !self.units.contains_key(&key);
        self.units.entry(key).or_insert_with(|| Unit { group_key: key, ..Unit::default() }).leader = leader;
        is_unknown
    }

    /// `stored` are the records that [`Self::read_units`] asked for. This blocks.
    pub(super) fn analyse(&mut self, new: ByUnit, stored: ByUnit, settings: &Settings) -> Update {
        let arrivals = self.arrivals(new, stored);
        let changes = self.groups.update(arrivals, settings, Instant::now());
        for (key, piece) in
            changes.outdated.iter().filter_map(|set| self.places.remove(&set.number)).flatten()
        {
            self.units.entry(key).or_default().outdated_pieces.push(piece);
            self.outdated.push(key);
        }
        let mut rows = Vec::new();
        for set in changes.written {
            self.place(set, &mut rows);
        }
        for key in self.outdated.drain(..) {
            let unit = self.units.entry(key).or_default();
            rows.extend(unit.outdated_pieces.iter().map(|piece| unit.empty_row(key, *piece)));
            unit.empty_pieces.append(&mut unit.outdated_pieces);
        }
        Update { rows, groups: changes.analysed_groups as u64 }
    }

    fn arrivals(&mut self, new: ByUnit, stored: ByUnit) -> Vec<Arrival> {
        let as_arrival =
            |(key, records): (UnitKey, Vec<_>)| (key, Arrival { new_count: records.len(), records });
        let mut arrivals: HashMap<UnitKey, Arrival> = new.into_iter().map(as_arrival).collect();
        for (key, records) in stored {
            if self.units.contains_key(&key) {
                arrivals
                    .entry(key)
                    .or_insert(Arrival { records: Vec::new(), new_count: 0 })
                    .records
                    .extend(records);
            } else {
                // New rules moved these to a unit that may be another node's. Their rebuild brings them there.
                records.iter().for_each(|record| self.numbers.remove(record.seq()));
            }
        }
        for (key, Arrival { records, .. }) in &arrivals {
            let unit = self.units.entry(*key).or_default();
            unit.trace_key.get_or_insert_with(|| records[0].trace_key().clone());
            unit.seqs.extend(records.iter().map(|record| record.seq()));
            unit.last_arrival = records.iter().map(|record| record.seq()).fold(unit.last_arrival, u64::max);
        }
        arrivals.into_values().collect()
    }

    /// Adds the rows of a row set. The first is of the group's key, has the analysis, and names the other units.
    fn place(&mut self, RowSet { number, keys, analysis }: RowSet, rows: &mut Vec<Row>) {
        let units: Vec<UnitKey> = keys.iter().map(|records| self.numbers.unit(&records.trace_key)).collect();
        let (group_key, first_row) = (units[0], rows.len());
        let leader = self.units.entry(group_key).or_default().leader;
        for (&key, records) in units.iter().zip(&keys) {
            let (unit, seqs) = (self.units.entry(key).or_default(), records.seqs.iter().flatten().copied());
            (unit.group_key, unit.leader) = (group_key, leader);
            let piece = unit.take_piece();
            rows.push(Row {
                arrivals: (seqs.clone().fold(unit.last_arrival, u64::min), unit.last_arrival),
                relatives: if key == group_key { units[1..].to_vec() } else { vec![group_key] },
                records: seqs.map(|seq| self.numbers.record(seq)).collect(),
                ..unit.empty_row(key, piece)
            });
        }
        if self.groups.has_number(number) {
            self.places.insert(number, rows[first_row..].iter().map(|row| (row.key, row.piece)).collect());
        }
        let Analysis { rows: derived, superseded, other_services, .. } = analysis;
        let first = &mut rows[first_row];
        first.superseded = superseded.into_iter().map(|seq| self.numbers.record(seq).digest).collect();
        first.analysis = Some(Box::new((derived, other_services)));
    }

    /// Call it after each round. It keeps only the open groups that fit.
    pub(super) fn shrink(&mut self) {
        self.groups.shrink(MOST_OPEN_BYTES, LONGEST_IDLE, Instant::now());
        self.forget_closed_units();
    }

    fn forget_closed_units(&mut self) {
        let is_closed = |_: &UnitKey, unit: &mut Unit| {
            unit.trace_key.as_ref().is_none_or(|key| !self.groups.has_key(key))
        };
        for (_, unit) in self.units.extract_if(is_closed) {
            unit.seqs.into_iter().for_each(|seq| self.numbers.remove(seq));
        }
        self.places.retain(|number, _| self.groups.has_number(*number));
    }
}
