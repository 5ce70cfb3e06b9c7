//! The end of the commit order, kept in memory so that analysis and forwarding seldom read it back.
//! It is only a cache: a reader that has fallen behind it reads the tables.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use spanbook_otlp::{Seq, Signal};
use spanbook_schema::outbox::Stored;
use tokio::sync::watch;

use crate::{
    Core,
    error::Result,
    inbox::{Inbox, Next, Observed},
    raw::{self, Committed},
};

/// The most that is kept, measured as protobuf. Decoded records take about four times as much memory.
const MAX_BYTES: usize = 12 << 20;

pub(crate) struct Tail {
    state: Mutex<State>,
    changed: Condvar,
    /// For each signal, a sequence number that no committed record of it lies past.
    newest: watch::Sender<[Seq; 3]>,
}

struct State {
    recent: VecDeque<Committed>,
    bytes: usize,
    /// For each signal: every record past this is in `recent`.
    floor: [Seq; 3],
    /// Records are kept only for upstreams. Freed at once, their memory is reused while it is still cached.
    has_followers: bool,
    inbox: Inbox,
    /// How far a waiting query needs the derived tables.
    wanted: Seq,
    last_commit: Instant,
    is_closed: bool,
}

impl Tail {
    pub(crate) fn new(last_seqs: [Seq; 3]) -> Self {
        let state = State {
            recent: VecDeque::new(),
            bytes: 0,
            floor: last_seqs,
            has_followers: false,
            inbox: Inbox::default(),
            wanted: 0,
            last_commit: Instant::now(),
            is_closed: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), newest: watch::Sender::new(last_seqs) }
    }

    /// Forgets what is cached, for when the tables may differ from it.
    pub(crate) fn restart(&self, last_seqs: [Seq; 3]) {
        let mut state = self.state.lock();
        state.evict_to(0);
        state.inbox = Inbox::default();
        state.floor = last_seqs;
        self.newest.send_replace(last_seqs);
        self.changed.notify_all();
    }

    /// Returns what is no longer kept, so that it can be freed outside the lock.
    pub(crate) fn push(&self, committed: Vec<Committed>) -> Vec<Committed> {
        let mut state = self.state.lock();
        let mut evicted = state.evict_to(MAX_BYTES);
        let mut newest = *self.newest.borrow();
        for mut request in committed {
            let (signal, bytes) = (request.stored.batch.signal(), request.bytes);
            let Some(last) = request.stored.seqs.last() else { continue };
            newest[signal as usize] = *last;
            if let Some(observations) = request.observations.take() {
                state.inbox.push(Observed { signal, observations, bytes });
            }
            state.bytes += bytes;
            state.recent.push_back(request);
        }
        if !state.has_followers {
            evicted.extend(state.evict_to(0));
        }
        state.last_commit = Instant::now();
        self.newest.send_replace(newest);
        drop(state);
        self.changed.notify_all();
        evicted
    }

    pub(crate) fn keep_records(&self) {
        self.state.lock().has_followers = true;
    }

    pub(crate) fn release_memory(&self) {
        let mut state = self.state.lock();
        let evicted = (state.evict_to(0), std::mem::take(&mut state.inbox));
        drop(state);
        drop(evicted);
    }

    /// What the analyser reads next.
    pub(crate) fn take_observed(&self, after: Seq) -> Next {
        let mut state = self.state.lock();
        let was_filling_up = state.inbox.is_filling_up();
        let next = state.inbox.take(after, self.last_seq());
        if was_filling_up {
            self.changed.notify_all();
        }
        next
    }

    pub(crate) fn last_seq(&self) -> Seq {
        self.newest.borrow().iter().copied().max().unwrap_or(0)
    }

    pub(crate) fn idle_for(&self) -> Duration {
        self.state.lock().last_commit.elapsed()
    }

    /// Returns once a record of `signal` may lie past `after`.
    pub(crate) async fn wait_past(&self, signal: Signal, after: Seq) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.newest.subscribe().wait_for(|newest| newest[signal as usize] > after).await;
    }

    /// Slows senders while analysis lags, but never stops them: a stuck analyser must not cost data.
    pub(crate) fn wait_for_analyser(&self) {
        let is_lagging = |state: &mut State| state.inbox.is_filling_up();
        self.changed.wait_while_for(&mut self.state.lock(), is_lagging, Duration::from_secs(1));
    }

    /// Asks the analyser to finish all that is committed, and returns how far that is.
    pub(crate) fn demand_analysis(&self) -> Seq {
        let mut state = self.state.lock();
        state.wanted = self.last_seq();
        self.changed.notify_all();
        state.wanted
    }

    /// Waits for records past `observed` or a demand past `analysed`, and returns the latest demand.
    pub(crate) fn wait_for_work(&self, observed: Seq, analysed: Seq, patience: Duration) -> Seq {
        let mut state = self.state.lock();
        let is_idle =
            |state: &mut State| !state.is_closed && state.wanted <= analysed && self.last_seq() <= observed;
        self.changed.wait_while_for(&mut state, is_idle, patience);
        state.wanted
    }

    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Sleeps, and returns false as soon as the store closes.
    pub(crate) fn stays_open_for(&self, pause: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.is_closed, pause);
        !state.is_closed
    }

    fn cached(&self, signal: Signal, after: Seq, max_bytes: usize) -> Option<Vec<Stored>> {
        let state = self.state.lock();
        if after < state.floor[signal as usize] {
            return None;
        }
        let first = state.recent.partition_point(|request| request.stored.seqs.last() <= Some(&after));
        let unread = state.recent.range(first..).filter(|request| request.stored.batch.signal() == signal);
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for request in unread {
            bytes += request.bytes;
            // Only whole requests are handed out. Parts of one come from the tables.
            if request.stored.seqs[0] <= after || (bytes > max_bytes && batches.is_empty()) {
                return None;
            }
            if bytes > max_bytes {
                break;
            }
            batches.push(request.stored.clone());
        }
        Some(batches)
    }

    /// Where the cached request that `seq` lies within ends.
    fn end_of_request_around(&self, seq: Seq) -> Option<Seq> {
        let state = self.state.lock();
        let mut ends = state.recent.iter().map(|request| &request.stored.seqs);
        ends.find(|seqs| seqs[0] <= seq && Some(&seq) < seqs.last()).and_then(|seqs| seqs.last().copied())
    }
}

impl State {
    /// Returns what was evicted, so that it can be freed outside the lock.
    fn evict_to(&mut self, max_bytes: usize) -> Vec<Committed> {
        let mut evicted = Vec::new();
        while (self.bytes > max_bytes || max_bytes == 0)
            && let Some(request) = self.recent.pop_front()
        {
            self.bytes -= request.bytes;
            self.floor[request.stored.batch.signal() as usize] =
                request.stored.seqs.last().copied().unwrap_or(0);
            evicted.push(request);
        }
        evicted
    }
}

/// The next records of `signal` past `after`, and the position to go on from.
pub(crate) fn read_after(
    core: &Core,
    signal: Signal,
    after: Seq,
    max_bytes: usize,
) -> Result<(Vec<Stored>, Seq)> {
    let last_seq = core.tail.last_seq();
    let (batches, searched_through) = match core.tail.cached(signal, after, max_bytes) {
        Some(batches) => (batches, last_seq),
        None => {
            // Stopping where a cached request ends lets the next read come from memory.
            let through = core.tail.end_of_request_around(after).unwrap_or(last_seq);
            let batches = core.database.read(|connection| {
                raw::load(connection, &raw::next_seqs(connection, &[signal], (after, through), max_bytes)?)
            })?;
            (batches, through)
        }
    };
    let last_read = batches.iter().filter_map(|stored| stored.seqs.last().copied()).max();
    Ok((batches, last_read.unwrap_or(searched_through).max(after)))
}
