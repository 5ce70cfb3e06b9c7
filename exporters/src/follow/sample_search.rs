//! Tells a bad record from a broken upstream, by searching for a sample: any records that the upstream
//! accepts.
//!
//! The search tries the likeliest samples first: parts of the refused batch, later batches, and records of
//! rare kinds. It also sweeps through the backlog one record at a time, so that a single good record is found
//! among any number of bad ones. An upstream that refuses even an empty request is probably down, and gets
//! only a few requests between two retries.

use std::{collections::BTreeSet, time::Duration};

use spanbook_otlp::Seq;
use spanbook_schema::outbox::Progress;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{RetryingSender, ShuttingDown, sender::UpstreamReply};
use crate::Records;

/// While the upstream is probably down, this many later batches are tried as soon as they arrive. Further
/// ones wait for the next retry.
const BATCHES_TRIED_WITHOUT_WAITING: usize = 3;
/// How many of a batch's kinds of record are tried, the rarest first.
const KINDS_TRIED: usize = 8;
/// How many records the sweep tries in one step, and how many while the upstream is probably down.
const SWEEP_STEP: usize = 64;
const CAUTIOUS_SWEEP_STEP: usize = 8;
/// This keeps the search under 200 requests a second.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(5);
/// How long the search waits for later records while it has other work.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// How long the search waits for records that it has read before. They come at once unless they have been
/// deleted since.
const REREAD_WAIT: Duration = Duration::from_secs(5);

/// Records that the upstream accepted, and the progress that this made.
pub(super) struct AcceptedSample {
    pub(super) records: Records,
    pub(super) progress: Progress,
}

/// Why a step of the search ends the whole search.
pub(super) enum SearchEnd {
    Found(AcceptedSample),
    ShuttingDown,
}

impl From<ShuttingDown> for SearchEnd {
    fn from(_: ShuttingDown) -> Self {
        Self::ShuttingDown
    }
}

pub(super) struct SampleSearch<'a> {
    sender: &'a RetryingSender,
    /// The records of earlier samples, which must not be sent twice.
    sent_ahead: &'a BTreeSet<Seq>,
    refused: Records,
    /// The last sequence number that was read for `refused`.
    refused_through: Seq,
    /// The batches up to this sequence number have been tried once.
    tried_through: Seq,
    later_batches_tried: usize,
    /// How far those batches have been tried again. The upstream may have been down the first time.
    retried_through: Seq,
    /// The rest of the batch that is being swept. That batch ends at `swept_through`.
    unswept: Records,
    swept_through: Seq,
    accepted_empty_request: bool,
}

impl<'a> SampleSearch<'a> {
    pub(super) fn new(
        sender: &'a RetryingSender,
        sent_ahead: &'a BTreeSet<Seq>,
        refused: &Records,
        through: Seq,
    ) -> Self {
        Self {
            sender,
            sent_ahead,
            refused: refused.clone(),
            refused_through: through,
            tried_through: through,
            later_batches_tried: 0,
            retried_through: through,
            unswept: refused.clone(),
            swept_through: through,
            accepted_empty_request: false,
        }
    }

    pub(super) async fn try_refused_batch(&self) -> Result<(), SearchEnd> {
        self.try_parts(&self.refused).await
    }

    /// Searches the backlog until about `retry_at`, when the refused batch is due again.
    pub(super) async fn try_backlog(&mut self, retry_at: Instant) -> Result<(), SearchEnd> {
        let is_up = self.sender.send_empty_request().await?.is_ok();
        if is_up && !self.accepted_empty_request {
            // What the upstream refused while it was down proves nothing.
            (self.unswept, self.swept_through) = (self.refused.clone(), self.refused_through);
        }
        self.accepted_empty_request = is_up;
        self.retry_a_later_batch().await?;
        loop {
            self.sweep(if is_up { SWEEP_STEP } else { CAUTIOUS_SWEEP_STEP }).await?;
            if !is_up && self.later_batches_tried >= BATCHES_TRIED_WITHOUT_WAITING {
                self.sender.unless_draining(sleep_until(retry_at)).await?;
            }
            let has_more_to_sweep = !self.unswept.is_empty() || self.swept_through < self.tried_through;
            let time_left = retry_at.duration_since(Instant::now());
            let max_wait = if is_up && has_more_to_sweep { SHORT_WAIT } else { time_left.max(SHORT_WAIT) };
            if let Some((later, through)) = self.read(self.tried_through, max_wait).await? {
                self.tried_through = through;
                self.later_batches_tried += 1;
                self.try_batch(&later).await?;
            }
            if !is_up || Instant::now() >= retry_at {
                return Ok(());
            }
        }
    }

    async fn retry_a_later_batch(&mut self) -> Result<(), SearchEnd> {
        if self.tried_through == self.refused_through {
            return Ok(());
        }
        let read = self.read(self.retried_through, REREAD_WAIT).await?;
        self.retried_through = match &read {
            Some((_, through)) if *through < self.tried_through => *through,
            _ => self.refused_through,
        };
        let Some((batch, _)) = read else { return Ok(()) };
        self.try_batch(&batch).await
    }

    async fn sweep(&mut self, count: usize) -> Result<(), SearchEnd> {
        if self.unswept.is_empty()
            && self.swept_through < self.tried_through
            && let Some(read) = self.read(self.swept_through, REREAD_WAIT).await?
        {
            (self.unswept, self.swept_through) = read;
        }
        let step = self.unswept.slice(0..count);
        self.unswept = self.unswept.slice(count..usize::MAX);
        for index in 0..step.len() {
            self.try_records(&step.slice(index..index + 1)).await?;
        }
        Ok(())
    }

    async fn try_batch(&self, batch: &Records) -> Result<(), SearchEnd> {
        self.try_records(batch).await?;
        self.try_parts(batch).await
    }

    /// Halves a refused batch along one random path, which takes few requests, and then tries its rare kinds.
    async fn try_parts(&self, batch: &Records) -> Result<(), SearchEnd> {
        let mut part = batch.clone();
        while part.len() > 1 {
            let [first, second] = part.halves();
            self.try_records(&first).await?;
            self.try_records(&second).await?;
            part = if fastrand::bool() { first } else { second };
        }
        if batch.len() > 2 {
            for record in batch.samples_of_rarest_kinds(KINDS_TRIED) {
                self.try_records(&record).await?;
            }
        }
        Ok(())
    }

    async fn try_records(&self, records: &Records) -> Result<(), SearchEnd> {
        if records.is_empty() {
            return Ok(());
        }
        match self.sender.send(records).await? {
            // The records were all deleted meanwhile, so nothing was sent and nothing is proved.
            UpstreamReply::Accepted { progress, .. } if progress == Progress::default() => {}
            UpstreamReply::Accepted { progress, .. } => {
                return Err(SearchEnd::Found(AcceptedSample { records: records.clone(), progress }));
            }
            UpstreamReply::Refused(_) => sleep(PAUSE_AFTER_REFUSAL).await,
        }
        Ok(())
    }

    async fn read(&self, after: Seq, max_wait: Duration) -> Result<Option<(Records, Seq)>, ShuttingDown> {
        let read = timeout(max_wait, self.sender.read(after, self.sent_ahead));
        self.sender.unless_draining(read).await?.ok().transpose()
    }
}
