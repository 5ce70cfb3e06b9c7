//! What became of what was sent since the server started.

use chrono::Utc;
use parking_lot::Mutex;
use spanbook_otlp::Signal;
use spanbook_schema::{
    query::{IngestCounts, ServerStatus},
    time::Timestamp,
};

pub(crate) struct Counters {
    started: Timestamp,
    by_signal: Mutex<[IngestCounts; 3]>,
}

impl Counters {
    pub(crate) fn new() -> Self {
        Self { started: Utc::now(), by_signal: Mutex::new(Signal::ALL.map(IngestCounts::new)) }
    }

    pub(crate) fn update<T>(&self, signal: Signal, change: impl FnOnce(&mut IngestCounts) -> T) -> T {
        change(&mut self.by_signal.lock()[signal as usize])
    }

    pub(crate) fn status(&self, loop_detected: bool) -> ServerStatus {
        ServerStatus {
            started: self.started,
            ingest: self.by_signal.lock().to_vec(),
            loop_detected,
            retention: None,
        }
    }
}
