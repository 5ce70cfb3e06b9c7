//! Stored records on their way out. Cutting and cloning them copies no record.

use std::{ops::Range, sync::Arc};

use spanbook_schema::{
    Seq,
    otlp::{Batch, Encoding, Signal},
    outbox::Stored,
};

/// Records of one signal, in commit order.
#[derive(Debug, Clone)]
pub struct Records {
    signal: Signal,
    parts: Vec<(Arc<Stored>, Range<usize>)>,
}

impl Records {
    pub fn new(signal: Signal, stored: Vec<Stored>) -> Self {
        let whole = |stored: Stored| {
            let range = 0..stored.seqs.len();
            (Arc::new(stored), range)
        };
        Self { signal, parts: stored.into_iter().filter(|part| !part.seqs.is_empty()).map(whole).collect() }
    }

    pub fn signal(&self) -> Signal {
        self.signal
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(|(_, range)| range.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Each record's place in the commit order.
    pub fn seqs(&self) -> impl DoubleEndedIterator<Item = Seq> {
        self.parts.iter().flat_map(|(stored, range)| stored.seqs[range.clone()].iter().copied())
    }

    /// Each record's [digest](Stored::digests).
    pub fn digests(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().flat_map(|(stored, range)| stored.digests[range.clone()].iter().copied())
    }

    /// The stored batches, each with the range of its records that is meant.
    pub fn parts(&self) -> impl Iterator<Item = (&Batch, Range<usize>)> {
        self.parts.iter().map(|(stored, range)| (&*stored.batch, range.clone()))
    }

    /// The records as one export request.
    pub fn encode(&self, encoding: Encoding) -> Vec<u8> {
        if encoding == Encoding::Json && self.parts.len() != 1 {
            return self.to_batch().encode(encoding);
        }
        let requests = self.parts().map(|(batch, range)| batch.encode_range(range, encoding));
        let append = |mut all: Vec<u8>, request: Vec<u8>| {
            all.extend_from_slice(&request);
            all
        };
        requests.reduce(append).unwrap_or_default()
    }

    /// A copy of the records.
    pub(crate) fn to_batch(&self) -> Batch {
        let (mut spans, mut logs, mut points) = (Vec::new(), Vec::new(), Vec::new());
        for (batch, range) in self.parts() {
            match batch {
                Batch::Spans(records) => spans.extend_from_slice(&records[range]),
                Batch::Logs(records) => logs.extend_from_slice(&records[range]),
                Batch::Points(records) => points.extend_from_slice(&records[range]),
            }
        }
        match self.signal {
            Signal::Traces => Batch::Spans(spans),
            Signal::Logs => Batch::Logs(logs),
            Signal::Metrics => Batch::Points(points),
        }
    }

    /// A copy without prompts, answers and tool payloads.
    pub(crate) fn without_content(&self) -> Self {
        let mut batch = self.to_batch();
        spanbook_schema::without_content::drop_content(&mut batch);
        let (seqs, digests) = (self.seqs().collect(), self.digests().collect());
        Self::new(self.signal, vec![Stored { seqs, digests, batch: Arc::new(batch) }])
    }

    pub(crate) fn halves(&self) -> [Self; 2] {
        let (middle, end) = (self.len() / 2, self.len());
        [self.slice(0..middle), self.slice(middle..end)]
    }

    fn slice(&self, wanted: Range<usize>) -> Self {
        let mut position = 0;
        self.filter(|_| {
            position += 1;
            wanted.contains(&(position - 1))
        })
    }

    pub(crate) fn filter(&self, mut keep: impl FnMut(Seq) -> bool) -> Self {
        let mut parts: Vec<(Arc<Stored>, Range<usize>)> = Vec::new();
        for (stored, range) in &self.parts {
            for index in range.clone().filter(|index| keep(stored.seqs[*index])) {
                match parts.last_mut() {
                    Some((last, run)) if Arc::ptr_eq(last, stored) && run.end == index => run.end += 1,
                    _ => parts.push((Arc::clone(stored), index..index + 1)),
                }
            }
        }
        Self { signal: self.signal, parts }
    }
}
