//! Keeps in memory the groups that are likely to get further records, and tells a store which rows those change.
//!
//! A finished trace is analysed once, gives one [`RowSet`], and is not kept. Any other group is *open*: it has a
//! row set for each block and page of its [parts](crate::parts), and new records replace only some of them.
//! Memory is only a cache. A group that is dropped from it is read back from the store when it is next needed.

mod directory;
mod job;
mod row_set;

use std::time::{Duration, Instant};

use foldhash::HashMap;
use spanbook_otlp::Seq;

pub use self::row_set::{Footprint, KeyRecords, RowSet};
use self::{
    directory::{Directory, GroupId},
    job::{Job, OpenGroup, Outcome},
};
use crate::{Observation, Settings, TraceKey, groups, observation::Parent, parts::RowSetId};

/// Some records of one trace key, at least one.
pub struct Arrival {
    /// First the new records, and then those that were read back from the store.
    pub records: Vec<Observation>,
    pub new_count: usize,
}

/// What a store must delete and write, in one transaction.
#[derive(Default)]
pub struct Changes {
    pub outdated: Vec<Footprint>,
    /// In the order of their numbers.
    pub written: Vec<RowSet>,
    pub analysed_groups: usize,
}

/// The open groups. If a store fails to commit their [`Changes`], it must drop them all.
pub struct OpenGroups {
    groups: HashMap<GroupId, Box<OpenGroup>>,
    directory: Directory,
    group_of_number: HashMap<u64, GroupId>,
    next_id: GroupId,
    last_number: u64,
    most_threads: usize,
}

/// The arrivals and the open groups that are related to each other.
#[derive(Default)]
struct Related {
    arrivals: Vec<Arrival>,
    groups: Vec<GroupId>,
}

impl OpenGroups {
    /// Row sets get numbers above `last_number`.
    pub fn new(last_number: u64, most_threads: usize) -> Self {
        Self {
            groups: HashMap::default(),
            directory: Directory::default(),
            group_of_number: HashMap::default(),
            next_id: 0,
            last_number,
            most_threads,
        }
    }

    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub fn has_key(&self, key: &TraceKey) -> bool {
        self.directory.group_with(key).is_some()
    }

    /// Whether the row set with this number is part of an open group.
    pub fn has_number(&self, number: u64) -> bool {
        self.group_of_number.contains_key(&number)
    }

    /// `arrivals` must hold all the records of each related group that is stored but not open. The caller deletes
    /// the rows of those groups.
    pub fn update(&mut self, arrivals: Vec<Arrival>, settings: &Settings, now: Instant) -> Changes {
        let mut changes = Changes::default();
        let related = self.relate(arrivals);
        let jobs: Vec<Job> =
            related.into_iter().map(|related| self.plan(related, now, &mut changes)).collect();
        changes.analysed_groups = jobs.len();
        let mut pages = Vec::new();
        for Outcome { group, known_records, is_broken, outdated, written } in
            job::run_all(jobs, settings, self.most_threads)
        {
            changes.outdated.extend(outdated);
            let mut group_id = None;
            match group {
                Some(group) if is_broken => self.directory.remove(&group.records, group.id),
                Some(group) => {
                    self.directory.add(&group.records[known_records..], group.id);
                    group_id = Some(group.id);
                    self.groups.insert(group.id, group);
                }
                None => {}
            }
            for (id, rows) in written {
                match id {
                    Some(RowSetId::Page { .. }) => pages.push((group_id.zip(id), rows)),
                    _ => changes.written.push(self.number(group_id.zip(id), rows)),
                }
            }
        }
        // The next update is likely to replace all these pages, and can then delete one range of numbers.
        changes.written.extend(pages.into_iter().map(|(place, rows)| self.number(place, rows)));
        for footprint in &changes.outdated {
            self.group_of_number.remove(&footprint.number);
        }
        changes
    }

    /// Drops the groups that have one of these row sets, and leaves their rows to the caller.
    pub fn drop_groups_with(&mut self, numbers: &[u64]) {
        for number in numbers {
            if let Some(id) = self.group_of_number.get(number) {
                self.take(*id);
            }
        }
    }

    /// Drops the group that has this key, and leaves its rows as they are.
    pub fn drop_group_with_key(&mut self, key: &TraceKey) {
        if let Some(id) = self.directory.group_with(key) {
            self.take(id);
        }
    }

    /// Drops the groups that have been idle for `longest_idle`, and then the least recently used until the rest
    /// take at most `most_bytes`. The most recent group stays whatever its size.
    pub fn shrink(&mut self, most_bytes: usize, longest_idle: Duration, now: Instant) {
        let mut by_use: Vec<_> =
            self.groups.values().map(|group| (group.last_used, group.bytes(), group.id)).collect();
        by_use.sort_unstable();
        let mut total_bytes: usize = by_use.iter().map(|(_, bytes, _)| bytes).sum();
        for (last_used, bytes, id) in by_use {
            if now.duration_since(last_used) < longest_idle
                && (total_bytes <= most_bytes || self.groups.len() == 1)
            {
                break;
            }
            total_bytes -= bytes;
            self.take(id);
        }
    }

    /// Returns the groups in the order of their first records.
    fn relate(&self, arrivals: Vec<Arrival>) -> Vec<Related> {
        let by_key: Vec<&[Observation]> = arrivals.iter().map(|arrival| arrival.records.as_slice()).collect();
        let mut sets = groups::relate_keys(&by_key);
        let mut first_arrival_of_group = HashMap::default();
        if !self.groups.is_empty() {
            for (index, records) in by_key.iter().enumerate() {
                self.directory.for_each_related(records, |group| {
                    sets.join(*first_arrival_of_group.entry(group).or_insert(index), index);
                });
            }
        }
        let mut related: Vec<Related> = arrivals.iter().map(|_| Related::default()).collect();
        for (index, arrival) in arrivals.into_iter().enumerate() {
            related[sets.find(index)].arrivals.push(arrival);
        }
        for (group, index) in first_arrival_of_group {
            related[sets.find(index)].groups.push(group);
        }
        related.retain(|related| !related.arrivals.is_empty());
        related.sort_by_cached_key(|related| -> Option<Seq> {
            related.arrivals.iter().map(|arrival| arrival.records[0].seq).min()
        });
        related
    }

    fn plan(
        &mut self,
        Related { arrivals, mut groups }: Related,
        now: Instant,
        changes: &mut Changes,
    ) -> Job {
        let mut job = Job::default();
        if !self.is_finished(&arrivals, &groups) {
            // The largest group keeps its rows, and the records of the others join it.
            groups.sort_unstable_by_key(|id| (self.groups[id].records.len(), *id));
            let mut group = groups.pop().and_then(|id| self.groups.remove(&id)).unwrap_or_else(|| {
                self.next_id += 1;
                Box::new(OpenGroup::new(self.next_id, now))
            });
            group.last_used = now;
            job.group = Some(group);
        }
        for group in groups.into_iter().filter_map(|id| self.take(id)) {
            changes.outdated.extend(group.stored.into_values());
            job.records.extend(group.records);
            job.may_repeat_records = true;
        }
        for Arrival { records, .. } in arrivals {
            if job.records.is_empty() {
                job.records = records;
            } else {
                job.records.extend(records);
            }
        }
        job
    }

    /// Whether no further record is expected: the group arrived with all its roots, or it is one trace whose
    /// root has just come. A trace that gets records after its root is likely to get more.
    fn is_finished(&self, arrivals: &[Arrival], groups: &[GroupId]) -> bool {
        let is_first_analysis =
            groups.is_empty() && arrivals.iter().all(|it| it.new_count == it.records.len());
        if is_first_analysis {
            let may_be_top = |record: &Observation| match &record.span {
                Some(span) => !matches!(span.parent, Parent::Local(_)),
                None => matches!(record.trace_key, TraceKey::Alone(_)),
            };
            return arrivals.iter().all(|arrival| arrival.records.iter().any(may_be_top));
        }
        let [Arrival { records, new_count }] = arrivals else { return false };
        let has_root = |records: &[Observation]| records.iter().any(Observation::is_span_without_parent);
        let is_same_open_trace = |id: &GroupId| {
            let group = &self.groups[id];
            !group.has_root && group.has_one_key() && group.records[0].trace_key == records[0].trace_key
        };
        has_root(&records[..*new_count])
            && !has_root(&records[*new_count..])
            && groups.iter().all(is_same_open_trace)
    }

    fn number(&mut self, place: Option<(GroupId, RowSetId)>, mut rows: RowSet) -> RowSet {
        self.last_number += 1;
        rows.number = self.last_number;
        if let Some((group_id, id)) = place
            && let Some(group) = self.groups.get_mut(&group_id)
        {
            group.stored.insert(id, rows.footprint());
            self.group_of_number.insert(rows.number, group_id);
        }
        rows
    }

    fn take(&mut self, id: GroupId) -> Option<Box<OpenGroup>> {
        let group = self.groups.remove(&id)?;
        self.directory.remove(&group.records, id);
        for footprint in group.stored.values() {
            self.group_of_number.remove(&footprint.number);
        }
        Some(group)
    }
}
