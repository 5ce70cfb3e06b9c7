//! Reading stored records into observations, on several threads.

use foldhash::HashMap;
use spanbook_analysis::{Observation, Observer, Settings, TraceKey};
use spanbook_otlp::Seq;
use tokio::task::JoinSet;

use crate::{
    Result,
    connection::Connection,
    raw::{Loader, RecordKey},
    slices::{UnitKey, unit_of_conversation, unit_of_lone_record, unit_of_trace},
    stopped_by_bug,
};

/// The observations of each unit. No list is empty.
pub(super) type ByUnit = HashMap<UnitKey, Vec<Observation>>;

/// The `Seq` of each record that is in memory. It is the record's time of arrival, or the next that is free, since two
/// collectors can give two records the same.
#[derive(Default)]
pub(super) struct Numbers {
    records: HashMap<Seq, RecordKey>,
    seqs: HashMap<RecordKey, Seq>,
}

impl Numbers {
    pub(super) fn record(&self, seq: Seq) -> RecordKey {
        self.records[&seq]
    }

    pub(super) fn seq(&self, record: RecordKey) -> Option<Seq> {
        self.seqs.get(&record).copied()
    }

    pub(super) fn unit(&self, key: &TraceKey) -> UnitKey {
        match key {
            TraceKey::Trace(id) => unit_of_trace(*id),
            TraceKey::Conversation(id) => unit_of_conversation(id),
            TraceKey::Alone(seq) => unit_of_lone_record(self.record(*seq)),
        }
    }

    pub(super) fn remove(&mut self, seq: Seq) {
        if let Some(record) = self.records.remove(&seq) {
            self.seqs.remove(&record);
        }
    }

    fn add(&mut self, record: RecordKey, arrival: u64) -> Seq {
        let seq = (arrival..).find(|seq| !self.records.contains_key(seq)).unwrap_or(arrival);
        self.records.insert(seq, record);
        self.seqs.insert(record, seq);
        seq
    }
}

pub(super) struct Observers {
    settings: Settings,
    threads: usize,
    /// They are kept, since each remembers what it has worked out about senders and texts.
    idle: Vec<Observer>,
}

impl Observers {
    pub(super) fn new(settings: Settings, threads: usize) -> Self {
        Self { settings, threads, idle: Vec::new() }
    }

    /// Observes and numbers those of the records that are stored and have no number yet.
    pub(super) async fn read(
        &mut self,
        connection: &Connection,
        mut keys: Vec<RecordKey>,
        numbers: &mut Numbers,
    ) -> Result<ByUnit> {
        keys.retain(|key| numbers.seq(*key).is_none());
        let (mut loader, mut running, mut by_unit) =
            (Loader::new(connection, keys), JoinSet::new(), ByUnit::default());
        loop {
            let part = loader.next().await?;
            let most_running = if part.is_some() { self.threads - 1 } else { 0 };
            while running.len() > most_running
                && let Some(finished) = running.join_next().await
            {
                let (observer, observations): (Observer, Vec<Observation>) =
                    finished.map_err(stopped_by_bug)?;
                self.idle.push(observer);
                for observation in observations {
                    by_unit.entry(numbers.unit(observation.trace_key())).or_default().push(observation);
                }
            }
            let Some(mut part) = part else { return Ok(by_unit) };
            part.renumber(|record, arrival| {
                numbers.seq(record).is_none().then(|| numbers.add(record, arrival))
            });
            let mut observer = self.idle.pop().unwrap_or_else(|| Observer::new(&self.settings));
            running.spawn_blocking(move || {
                let observations = observer.stored(&part.decode()).collect();
                (observer, observations)
            });
        }
    }
}
