//! Tells a bad record from a broken upstream, by looking for a witness: any records that it does take.
//!
//! The search tries likely witnesses first: parts of the refused batch, later batches, and records of rare
//! kinds. Behind that it sweeps through the backlog one record at a time, so that a single good record is
//! found among any number of bad ones. An upstream that refuses even an empty request is probably down,
//! and gets only a few requests between two retries.

use std::{collections::BTreeSet, time::Duration};

use spanbook_otlp::Seq;
use spanbook_schema::outbox::Progress;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Courier, Ended, sender::Answer};
use crate::Records;

/// How often new records may cut a wait short, while the upstream is probably down.
const EAGER_LOOKS: usize = 3;
/// How many of a batch's kinds of record are tried, the rarest first.
const KINDS_TRIED: usize = 8;
/// How many records the sweep tries in one step, and how many while the upstream is probably down.
const SWEEP_STEP: usize = 64;
const CAUTIOUS_SWEEP_STEP: usize = 8;
/// This keeps the search under 200 requests a second.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(5);
/// How long the search waits for later records while it has other work.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// Records that were read before come at once, unless they have been deleted since.
const REREAD_WAIT: Duration = Duration::from_secs(5);

/// Records that the upstream took, and what it said about them.
pub(super) struct Witness {
    pub(super) records: Records,
    pub(super) progress: Progress,
}

/// Why a step of the search ends the whole search.
pub(super) enum Stop {
    Found(Witness),
    Ended,
}

impl From<Ended> for Stop {
    fn from(_: Ended) -> Self {
        Self::Ended
    }
}

pub(super) struct WitnessSearch<'a> {
    courier: &'a Courier,
    /// Earlier witnesses, which must not be sent twice.
    sent_ahead: &'a BTreeSet<Seq>,
    refused: Records,
    /// The last place that was read for `refused`.
    refused_through: Seq,
    /// Batches up to here were tried once.
    looked_through: Seq,
    looks: usize,
    /// Those batches are tried again in turn, since the upstream may have been down the first time.
    revisited_through: Seq,
    /// What is left of the batch that the sweep is in, and where that batch ends.
    unswept: Records,
    swept_through: Seq,
    took_empty_request: bool,
}

impl<'a> WitnessSearch<'a> {
    pub(super) fn new(
        courier: &'a Courier,
        sent_ahead: &'a BTreeSet<Seq>,
        refused: &Records,
        through: Seq,
    ) -> Self {
        Self {
            courier,
            sent_ahead,
            refused: refused.clone(),
            refused_through: through,
            looked_through: through,
            looks: 0,
            revisited_through: through,
            unswept: refused.clone(),
            swept_through: through,
            took_empty_request: false,
        }
    }

    pub(super) async fn try_refused_batch(&self) -> Result<(), Stop> {
        self.try_parts(&self.refused).await
    }

    /// Searches the backlog until about `retry_at`, when the refused batch is due again.
    pub(super) async fn try_backlog(&mut self, retry_at: Instant) -> Result<(), Stop> {
        let is_up = self.courier.send_empty_request().await?.is_ok();
        if is_up && !self.took_empty_request {
            // What the upstream refused while it was down proves nothing.
            (self.unswept, self.swept_through) = (self.refused.clone(), self.refused_through);
        }
        self.took_empty_request = is_up;
        self.revisit().await?;
        loop {
            self.sweep(if is_up { SWEEP_STEP } else { CAUTIOUS_SWEEP_STEP }).await?;
            if !is_up && self.looks >= EAGER_LOOKS {
                self.courier.unless_draining(sleep_until(retry_at)).await?;
            }
            let has_more_to_sweep = !self.unswept.is_empty() || self.swept_through < self.looked_through;
            let time_left = retry_at.duration_since(Instant::now());
            let patience = if is_up && has_more_to_sweep { SHORT_WAIT } else { time_left.max(SHORT_WAIT) };
            if let Some((later, through)) = self.read(self.looked_through, patience).await? {
                self.looked_through = through;
                self.looks += 1;
                self.try_batch(&later).await?;
            }
            if !is_up || Instant::now() >= retry_at {
                return Ok(());
            }
        }
    }

    async fn revisit(&mut self) -> Result<(), Stop> {
        if self.looked_through == self.refused_through {
            return Ok(());
        }
        let read = self.read(self.revisited_through, REREAD_WAIT).await?;
        self.revisited_through = match &read {
            Some((_, through)) if *through < self.looked_through => *through,
            _ => self.refused_through,
        };
        let Some((batch, _)) = read else { return Ok(()) };
        self.try_batch(&batch).await
    }

    async fn sweep(&mut self, count: usize) -> Result<(), Stop> {
        if self.unswept.is_empty()
            && self.swept_through < self.looked_through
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

    async fn try_batch(&self, batch: &Records) -> Result<(), Stop> {
        self.try_records(batch).await?;
        self.try_parts(batch).await
    }

    /// Halves a refused batch along one random path, which takes few requests, and then tries its rare kinds.
    async fn try_parts(&self, batch: &Records) -> Result<(), Stop> {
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

    async fn try_records(&self, records: &Records) -> Result<(), Stop> {
        if records.is_empty() {
            return Ok(());
        }
        match self.courier.send(records).await? {
            // They were all deleted meanwhile, so the upstream has proved nothing.
            Answer::Taken { progress, .. } if progress == Progress::default() => {}
            Answer::Taken { progress, .. } => {
                return Err(Stop::Found(Witness { records: records.clone(), progress }));
            }
            Answer::Refused(_) => sleep(PAUSE_AFTER_REFUSAL).await,
        }
        Ok(())
    }

    async fn read(&self, after: Seq, patience: Duration) -> Result<Option<(Records, Seq)>, Ended> {
        let read = timeout(patience, self.courier.read(after, self.sent_ahead));
        self.courier.unless_draining(read).await?.ok().transpose()
    }
}
