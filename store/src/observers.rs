//! Observing records, on whichever thread has them in hand.

use parking_lot::Mutex;
use spanbook_analysis::{Observation, Observer};
use spanbook_otlp::Batch;

/// Observers that are not at work. Each remembers recent messages, so a few are kept.
#[derive(Default)]
pub(crate) struct Observers(Mutex<Vec<Observer>>);

impl Observers {
    const KEPT: usize = 4;

    /// One observation for each record, not numbered yet.
    pub(crate) fn observe(&self, batch: &Batch) -> Vec<Observation> {
        let mut observer = self.0.lock().pop().unwrap_or_default();
        let observations = (0..batch.len()).map(|index| observer.record(0, batch, index)).collect();
        let mut idle = self.0.lock();
        if idle.len() < Self::KEPT {
            idle.push(observer);
        }
        observations
    }

    pub(crate) fn release_memory(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }
}
