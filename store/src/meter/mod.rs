//! Adds each run to the agent metrics when it settles.
//!
//! Most traces are analysed whole and settle once. The analyser hands their rows over in memory, so they cost no
//! query. Any other run is read from the tables, in [`stored`].

mod stored;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};
use spanbook_analysis::{
    RowSet, TraceKey,
    metrics::{AgentMetrics, PackedWork, Packer},
};
use spanbook_otlp::{Seq, TraceId};

use self::stored::CountedGroups;
use crate::{Core, Store, error::Result, settler::NewEntry};

/// Past this many, further traces are read from the tables when they settle.
const MOST_NEVER_SETTLED: usize = 100_000;

/// The last record that an analysis saw, and its rows.
type Analysed = (Seq, PackedWork);

pub(crate) struct Meter {
    agents: AgentMetrics,
    pub(crate) analysis_delay: Histogram,
    /// The traces that began since the start and have not settled. One whose latest analysis was of it alone, and
    /// whole, has that analysis.
    never_settled: Mutex<HashMap<TraceId, Option<Analysed>>>,
    counted: Mutex<CountedGroups>,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            agents: AgentMetrics::default(),
            analysis_delay: Histogram::new(exponential_buckets(0.125, 2.0, 12)),
            never_settled: Mutex::default(),
            counted: Mutex::default(),
        }
    }
}

impl Meter {
    /// Notes traces of which no earlier record is stored.
    pub(crate) fn note_new(&self, traces: impl Iterator<Item = TraceId>) {
        let mut never_settled = self.never_settled.lock();
        let room = MOST_NEVER_SETTLED.saturating_sub(never_settled.len());
        never_settled.extend(traces.take(room).map(|id| (id, None)));
    }

    /// `is_whole_group` says whether a row set has all the rows of its group.
    pub(crate) fn note_analysed(&self, sets: &[RowSet], is_whole_group: impl Fn(&RowSet) -> bool) {
        let (mut never_settled, mut packer) = (self.never_settled.lock(), Packer::default());
        for set in sets {
            for records in &set.keys {
                if let TraceKey::Trace(id) = records.trace_key
                    && let Some(rows) = never_settled.get_mut(&id)
                {
                    let last_seq = records.seqs.iter().flatten().max().copied();
                    let last_seq = last_seq.filter(|_| set.keys.len() == 1 && is_whole_group(set));
                    *rows = last_seq.map(|seq| (seq, packer.pack(&set.analysis)));
                }
            }
        }
    }

    pub(crate) fn note_deleted(&self, keys: &[TraceKey]) {
        let mut never_settled = self.never_settled.lock();
        for key in keys {
            if let TraceKey::Trace(id) = key {
                never_settled.remove(id);
            }
        }
    }

    /// Counts the runs of `entries`, which follow the entry `last_earlier_id` in the stream.
    pub(crate) fn count(&self, core: &Core, entries: &[NewEntry], last_earlier_id: u64) -> Result<()> {
        let mut others = Vec::new();
        for entry in entries {
            match entry.trace_id.and_then(|id| self.never_settled.lock().remove(&id)?) {
                Some((last_seq, rows)) if last_seq == entry.seq => {
                    self.agents.add(&rows.unpack(entry.trace_id))
                }
                _ => others.push(*entry),
            }
        }
        for entries in others.chunks(4096) {
            let counted = &mut self.counted.lock();
            self.agents.add(
                &core
                    .database
                    .read(|connection| counted.gains(core, connection, entries, last_earlier_id))?,
            );
        }
        Ok(())
    }
}

impl Store {
    /// Adds the agent metrics and the delay of the analysis. A store that analyses nothing has neither.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let meter = &self.core.meter;
        if self.core.analyses_records {
            let help = "How long after their arrival requests were analysed";
            registry.register("analysis_delay_seconds", help, meter.analysis_delay.clone());
            meter.agents.register(registry);
        }
    }
}
