//! Observations on their way from a commit to the analyser.
//!
//! A record is observed as it arrives, while it is still in the processor's cache. This is only a
//! shortcut: what is not here, the analyser reads back from the tables and observes itself.

use std::collections::VecDeque;

use spanbook_analysis::Observation;
use spanbook_otlp::{Seq, Signal};

/// The most that is kept, measured by the size of the requests as protobuf.
const MAX_BYTES: usize = 24 << 20;

/// The new records of one request, which has at least one.
pub(crate) struct Observed {
    pub(crate) signal: Signal,
    pub(crate) observations: Vec<Observation>,
    pub(crate) bytes: usize,
}

impl Observed {
    fn first_seq(&self) -> Seq {
        self.observations.first().map_or(0, Observation::seq)
    }

    pub(crate) fn last_seq(&self) -> Seq {
        self.observations.last().map_or(0, Observation::seq)
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    requests: VecDeque<Observed>,
    bytes: usize,
}

pub(crate) enum Next {
    Observed(Vec<Observed>),
    /// The records up to here must come from the tables.
    StoredThrough(Seq),
}

impl Inbox {
    pub(crate) fn push(&mut self, request: Observed) {
        while self.bytes > MAX_BYTES && self.pop().is_some() {}
        self.bytes += request.bytes;
        self.requests.push_back(request);
    }

    pub(crate) fn is_filling_up(&self) -> bool {
        self.bytes > MAX_BYTES / 3
    }

    /// What follows `after`, in a store whose newest record is `last_seq`.
    pub(crate) fn take(&mut self, mut after: Seq, last_seq: Seq) -> Next {
        let mut taken = Vec::new();
        while self.requests.front().is_some_and(|request| request.first_seq() <= after + 1)
            && let Some(request) = self.pop()
        {
            if request.first_seq() > after {
                after = request.last_seq();
                taken.push(request);
            }
        }
        if taken.is_empty() {
            return Next::StoredThrough(self.requests.front().map_or(last_seq, |next| next.first_seq() - 1));
        }
        Next::Observed(taken)
    }

    fn pop(&mut self) -> Option<Observed> {
        self.requests.pop_front().inspect(|request| self.bytes -= request.bytes)
    }
}

#[cfg(test)]
mod tests {
    use spanbook_analysis::Observer;
    use spanbook_otlp::{Batch, LogRecord, Origin, Record};

    use super::*;

    #[test]
    fn a_gap_is_left_to_the_tables_and_no_record_is_given_twice() {
        let log = Batch::Logs(vec![Record { origin: Origin::default().into(), item: LogRecord::default() }]);
        let mut inbox = Inbox::default();
        for seqs in [1..=2, 3..=4, 7..=8, 9..=10, 11..=11] {
            let observations = seqs.map(|seq| Observer::default().record(seq, &log, 0)).collect();
            inbox.push(Observed { signal: Signal::Logs, observations, bytes: 1 });
        }
        let mut take = |after| match inbox.take(after, 12) {
            Next::Observed(requests) => Ok(requests.iter().map(Observed::last_seq).collect::<Vec<_>>()),
            Next::StoredThrough(through) => Err(through),
        };
        assert_eq!(take(0), Ok(vec![2, 4]));
        assert_eq!(take(4), Err(6));
        // The tables were read into the middle of a request.
        assert_eq!(take(9), Err(10));
        assert_eq!(take(10), Ok(vec![11]));
        assert_eq!(take(11), Err(12));
    }
}
