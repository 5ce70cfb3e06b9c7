//! Moves a lane's cursor, and tells a bad record from a broken upstream.
//!
//! When a batch is refused, the follower looks for a witness: any records that the upstream does take,
//! first within the batch and then past it. With a witness the batch is sifted; without one it waits.

use std::{collections::BTreeSet, mem, time::Duration};

use spanbook_schema::{Seq, outbox::Progress};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Backoff, Courier, Ended, courier::Answer, ledger::merge};
use crate::Records;

/// While draining, an outbox that is silent for this long has nothing more.
const DRAIN_SILENCE: Duration = Duration::from_millis(250);
/// How often new records may cut a wait short. Past that the upstream is likely broken, and left in peace.
const EAGER_LOOKS: usize = 3;

pub(super) struct Follower<'a> {
    courier: &'a Courier,
    cursor: Seq,
    /// Witnesses that the cursor has not reached, which must not be sent twice.
    sent_ahead: BTreeSet<Seq>,
    /// Their outcome. It is saved when the cursor has passed them, so that a crash counts nothing twice.
    outcome_ahead: Progress,
    /// The latest witness vouches for the upstream up to here, until a whole batch is taken again.
    vouched_through: Seq,
}

impl<'a> Follower<'a> {
    pub(super) fn new(courier: &'a Courier, cursor: Seq) -> Self {
        let (sent_ahead, outcome_ahead) = Default::default();
        Self { courier, cursor, sent_ahead, outcome_ahead, vouched_through: 0 }
    }

    pub(super) async fn run(mut self) -> Result<(), Ended> {
        let draining = &self.courier.shutdown.draining;
        loop {
            let silence = async {
                draining.cancelled().await;
                sleep(DRAIN_SILENCE).await;
            };
            let (records, through) = tokio::select! {
                read = self.read(self.cursor) => read?,
                () = silence => return Err(Ended),
            };
            let started = Instant::now();
            let mut progress = Progress { through, ..Progress::default() };
            let is_small = records.is_empty() || self.deliver(records, through, &mut progress).await?;
            self.cursor = through;
            self.sent_ahead.retain(|seq| *seq > through);
            if self.sent_ahead.is_empty() {
                merge(&mut progress, mem::take(&mut self.outcome_ahead));
            }
            self.courier.ledger.record(progress);
            if is_small {
                draining.run_until_cancelled(sleep_until(started + self.courier.linger())).await;
            }
        }
    }

    /// The next records that still have to be sent, and the last place that was read.
    async fn read(&self, after: Seq) -> Result<(Records, Seq), Ended> {
        let Courier { outbox, lane, .. } = self.courier;
        let next = || outbox.next(lane.signal, after, self.courier.batch_bytes());
        let records = Records::new(lane.signal, self.courier.ask_store(next).await?);
        let through = records.seqs().next_back().unwrap_or(after);
        if self.sent_ahead.is_empty() {
            return Ok((records, through));
        }
        Ok((records.filter(|seq| !self.sent_ahead.contains(&seq)), through))
    }

    /// Returns when each record is delivered or set aside, and says whether there was room for more.
    async fn deliver(
        &mut self,
        records: Records,
        through: Seq,
        progress: &mut Progress,
    ) -> Result<bool, Ended> {
        let courier = self.courier;
        let (mut backoff, mut looked_through, mut looks) = (Backoff::default(), through, 0);
        loop {
            let words = match courier.send(&records).await? {
                Answer::Taken { progress: taken, bytes } => {
                    self.vouched_through = 0;
                    merge(progress, taken);
                    return Ok(bytes < courier.batch_bytes() / 4);
                }
                Answer::Refused(words) => words,
            };
            if through <= self.vouched_through || self.find_witness(records.clone()).await? {
                break;
            }
            courier.report_failure(format!("{words} (it has refused all that was sent since)"));

            let retry_at = Instant::now() + backoff.next(None);
            if looks >= EAGER_LOOKS {
                courier.unless_draining(sleep_until(retry_at)).await?;
            }
            let patience = retry_at.duration_since(Instant::now()).max(courier.linger());
            if let Ok(read) = courier.unless_draining(timeout(patience, self.read(looked_through))).await? {
                let later;
                (later, looked_through) = read?;
                looks += 1;
                if self.try_as_witness(&later).await? || self.find_witness(later).await? {
                    break;
                }
            }
        }
        courier.sift(records.filter(|seq| !self.sent_ahead.contains(&seq)), progress).await?;
        Ok(false)
    }

    /// Halves refused records until a part is taken. It follows one random path down, so a broken
    /// upstream gets a few requests and not one for each record.
    async fn find_witness(&mut self, mut refused: Records) -> Result<bool, Ended> {
        while refused.len() > 1 {
            let [first, second] = refused.halves();
            if self.try_as_witness(&first).await? || self.try_as_witness(&second).await? {
                return Ok(true);
            }
            refused = if fastrand::bool() { first } else { second };
        }
        Ok(false)
    }

    async fn try_as_witness(&mut self, records: &Records) -> Result<bool, Ended> {
        let Some(last) = records.seqs().next_back() else { return Ok(false) };
        let Answer::Taken { progress, .. } = self.courier.send(records).await? else { return Ok(false) };
        if progress == Progress::default() {
            // They were all deleted meanwhile, so the upstream has proved nothing.
            return Ok(false);
        }
        self.sent_ahead.extend(records.seqs());
        merge(&mut self.outcome_ahead, progress);
        self.vouched_through = last;
        Ok(true)
    }
}
