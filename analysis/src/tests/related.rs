//! A store that analyses records as they arrive must end with the groups of analysing everything at once.

use std::{collections::BTreeSet, convert::Infallible, mem};

use fastrand::Rng;
use serde_json::{Value as Json, json};
use spanbook_otlp::Seq;

use super::{
    fixture::{batch, chat, with},
    observe,
};
use crate::{
    CorrelationKey, Observation, RecordIndex, RelatedRecords, SoughtKeys, TraceKey, conversations_of_trace,
    load_related,
};

/// An index that has a row for each trace key, and finds nothing that it was not asked for.
#[derive(Default)]
struct MemoryIndex {
    /// A row that was replaced is `None`.
    rows: Vec<Option<Row>>,
    in_memory: Vec<Observation>,
}

struct Row {
    records: Vec<Observation>,
    /// The next row of its group, in a ring, so that loading a group takes several rounds.
    next: usize,
}

impl MemoryIndex {
    /// Does what a store does with a batch of new records.
    fn add(&mut self, new_records: &[Observation]) {
        self.in_memory = new_records.to_vec();
        let Ok(outdated) = load_related(self);
        for row in outdated {
            self.rows[row] = None;
        }
        for group in RelatedRecords::split(&mem::take(&mut self.in_memory)) {
            let (first, count) = (self.rows.len(), group.by_trace_key().count());
            for (offset, records) in group.by_trace_key().enumerate() {
                let records = records.iter().copied().cloned().collect();
                self.rows.push(Some(Row { records, next: first + (offset + 1) % count }));
            }
        }
    }

    fn row(&self, id: usize) -> &Row {
        self.rows[id].as_ref().expect("a group was replaced only in part")
    }

    fn find(&self, is_sought: impl Fn(&Row) -> bool) -> Result<Vec<usize>, Infallible> {
        Ok((0..self.rows.len()).filter(|id| self.rows[*id].as_ref().is_some_and(&is_sought)).collect())
    }

    fn groups(&self) -> BTreeSet<Vec<Seq>> {
        let mut groups = BTreeSet::new();
        for first in (0..self.rows.len()).filter(|id| self.rows[*id].is_some()) {
            let (mut records, mut id) = (Vec::from_iter(&self.row(first).records), self.row(first).next);
            while id != first {
                records.extend(&self.row(id).records);
                id = self.row(id).next;
            }
            groups.insert(sorted_seqs(&records));
        }
        groups
    }
}

impl RecordIndex for MemoryIndex {
    type Id = usize;
    type Error = Infallible;

    fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.in_memory.iter()
    }

    fn find_trace_keys(&self, keys: Vec<TraceKey>) -> Result<Vec<usize>, Infallible> {
        assert!(!keys.is_empty());
        self.find(|row| keys.contains(row.records[0].trace_key()))
    }

    fn find_traces_naming(&self, ids: Vec<String>) -> Result<Vec<usize>, Infallible> {
        assert!(!ids.is_empty());
        self.find(|row| {
            let named = conversations_of_trace(&Vec::from_iter(&row.records));
            ids.iter().any(|id| named.contains(&id.as_str()))
        })
    }

    fn find_correlated(&self, sought: SoughtKeys) -> Result<Vec<usize>, Infallible> {
        let (hashes, (start, end)) = (sought.keys(), sought.period());
        let is_sought = |CorrelationKey { key, start_unix_nano, end_unix_nano, .. }| {
            let is_selected = hashes.contains(&key) && start <= end_unix_nano && start_unix_nano <= end;
            is_selected && sought.matches(key, start_unix_nano, end_unix_nano)
        };
        self.find(|row| row.records.iter().flat_map(Observation::correlation_keys).any(is_sought))
    }

    fn load(&mut self, ids: Vec<usize>) -> Result<Vec<usize>, Infallible> {
        assert!(!ids.is_empty());
        for &id in &ids {
            for record in self.row(id).records.clone() {
                if self.in_memory.iter().all(|known| known.seq() != record.seq()) {
                    self.in_memory.push(record);
                }
            }
        }
        Ok(ids.iter().map(|id| self.row(*id).next).collect())
    }
}

fn sorted_seqs(records: &[&Observation]) -> Vec<Seq> {
    let mut seqs: Vec<Seq> = records.iter().map(|record| record.seq()).collect();
    seqs.sort_unstable();
    seqs
}

/// Ids and times come from small ranges, so that some records are related in each possible way, and some not.
fn random_record(rng: &mut Rng, id: u64) -> Json {
    let (trace, start) = (rng.u64(1..=40), rng.i64(0..12) * 500);
    let (conversation, response) = (format!("c{}", rng.u8(..6)), format!("r{}", rng.u8(..6)));
    let span = json!({ "id": id, "trace": trace, "start": start, "end": start + rng.i64(0..4) * 500 });
    let call = with(chat(id, 0, 10), span.clone());
    match rng.u8(..7) {
        0 => with(span, json!({ "attributes": { "session.id": conversation } })),
        1 => json!({ "log": "note", "time": start, "attributes": { "session.id": conversation } }),
        2 | 3 => with(call, json!({ "attributes": { "gen_ai.response.id": response } })),
        4 => json!({ "log": "gen_ai.client.inference.operation.details", "time": start, "attributes": {
            "gen_ai.operation.name": "chat", "gen_ai.response.id": response, "gen_ai.usage.input_tokens": 10,
        }}),
        5 if rng.bool() => json!({ "log": "gen_ai.evaluation.result", "time": start, "attributes": {
            "gen_ai.evaluation.name": "relevance", "gen_ai.response.id": response,
        }}),
        _ => span,
    }
}

#[test]
fn any_order_and_batching_of_arrival_gives_the_groups_of_analysing_everything_at_once() {
    let (mut joined_groups, mut all_groups) = (0, 0);
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let batches: Vec<_> = (1..=40).map(|id| batch(&random_record(&mut rng, id))).collect();
        let mut records = observe(&batches);
        let at_once = RelatedRecords::split(&records);
        let expected: BTreeSet<Vec<Seq>> = at_once.iter().map(|it| sorted_seqs(it.observations())).collect();
        joined_groups += at_once.iter().filter(|group| group.by_trace_key().count() > 1).count();
        all_groups += at_once.len();

        for largest_batch in [1, 4, 20] {
            rng.shuffle(&mut records);
            let mut index = MemoryIndex::default();
            let mut rest = records.as_slice();
            while !rest.is_empty() {
                let (arrived, later) = rest.split_at(rng.usize(1..=largest_batch.min(rest.len())));
                index.add(arrived);
                // After a crash, a store analyses some records a second time.
                if rng.u8(..8) == 0 {
                    index.add(arrived);
                }
                rest = later;
            }
            assert_eq!(index.groups(), expected, "seed {seed}, batches of up to {largest_batch}");
        }
    }
    // The comparison would prove little if hardly any records were related, or nearly all of them.
    assert!(joined_groups > 200 && all_groups > 3 * joined_groups, "{joined_groups} of {all_groups}");
}

#[test]
fn a_record_that_new_rules_give_another_trace_key_joins_the_group_of_that_key() {
    let log = |id: &str| batch(&json!({ "log": "note", "attributes": { "session.id": id } }));
    let records = observe(&[log("a"), log("b"), log("b"), log("a")]);
    let mut index = MemoryIndex::default();
    index.add(&records[..2]);
    // Earlier rules took the third record for one of conversation a.
    index.rows[0].as_mut().unwrap().records.push(records[2].clone());
    index.add(&records[3..]);
    assert_eq!(index.groups(), BTreeSet::from([vec![1, 4], vec![2, 3]]));
}
