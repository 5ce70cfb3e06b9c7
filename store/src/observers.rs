//! Observing records, on whichever thread has them in hand.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use spanbook_schema::{
    analysis::{Observation, Observer},
    otlp::Batch,
    outbox::Stored,
};

/// Observers that are not at work. Each remembers recent messages, so a few are kept.
#[derive(Default)]
pub(crate) struct Observers(Mutex<Vec<Observer>>);

impl Observers {
    const KEPT: usize = 4;

    /// One observation for each record, not numbered yet; or `None` if a rule panicked.
    pub(crate) fn observe(&self, batch: &Batch) -> Option<Vec<Observation>> {
        let mut observer = self.0.lock().pop().unwrap_or_default();
        let all = || (0..batch.len()).map(|index| observer.record(0, batch, index)).collect();
        let observations = catch_unwind(AssertUnwindSafe(all)).ok()?;
        let mut idle = self.0.lock();
        if idle.len() < Self::KEPT {
            idle.push(observer);
        }
        Some(observations)
    }

    pub(crate) fn release_memory(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }
}

/// Observes stored records one by one, so that a fault in a rule costs one record's analysis, and does not
/// block every query for good.
pub(crate) fn observe_stored<'a>(
    observer: &'a mut Observer,
    Stored { seqs, batch, .. }: &'a Stored,
) -> impl Iterator<Item = Observation> + 'a {
    seqs.iter().enumerate().filter_map(|(index, &seq)| {
        let observation = catch_unwind(AssertUnwindSafe(|| observer.record(seq, batch, index)));
        observation
            .inspect_err(|_| tracing::error!("record {seq} is stored, but a bug kept it from being analysed"))
            .ok()
    })
}
