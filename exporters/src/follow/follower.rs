//! Moves a lane's cursor.
//!
//! When a batch is refused, the follower looks for a witness that the upstream works. With a witness the
//! batch is sifted; without one it waits.

use std::{collections::BTreeSet, mem, time::Duration};

use spanbook_otlp::Seq;
use spanbook_schema::outbox::Progress;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Backoff, Courier, Ended,
    cursor_saver::merge,
    sample_search::{Stop, Witness, WitnessSearch},
    sender::Answer,
};
use crate::Records;

/// While draining, an outbox that is silent for this long has nothing more.
const DRAIN_SILENCE: Duration = Duration::from_millis(250);
/// An answer that may mean an outage must come this often before a bad record is looked for.
const AMBIGUOUS_ANSWERS_BEFORE_SEARCH: u32 = 3;

pub(super) struct Follower<'a> {
    courier: &'a Courier,
    cursor: Seq,
    /// Witnesses that the cursor has not reached, which must not be sent twice.
    sent_ahead: BTreeSet<Seq>,
    /// Their outcome. It is saved when the cursor has passed them, so that a crash counts nothing twice.
    outcome_ahead: Progress,
    /// The latest witness vouches for batches that start up to here, until a whole batch is taken again.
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
                read = self.courier.read(self.cursor, &self.sent_ahead) => read?,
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

    /// Returns when each record is delivered or set aside, and says whether there was room for more.
    async fn deliver(
        &mut self,
        records: Records,
        through: Seq,
        progress: &mut Progress,
    ) -> Result<bool, Ended> {
        let courier = self.courier;
        let mut search = WitnessSearch::new(courier, &self.sent_ahead, &records, through);
        let (mut backoff, mut refusals) = (Backoff::default(), 0);
        loop {
            let refusal = match courier.send(&records).await? {
                Answer::Taken { progress: taken, bytes } => {
                    self.vouched_through = 0;
                    merge(progress, taken);
                    return Ok(bytes < courier.batch_bytes() / 4);
                }
                Answer::Refused(refusal) => refusal,
            };
            refusals += 1;
            if self.cursor < self.vouched_through {
                break;
            }
            if refusal.is_ambiguous && refusals < AMBIGUOUS_ANSWERS_BEFORE_SEARCH {
                courier.report_failure(&refusal.words);
                courier.unless_draining(sleep(backoff.next(None))).await?;
                continue;
            }
            let round = async {
                search.try_refused_batch().await?;
                courier
                    .report_failure(&format!("{} (it has refused all that was sent since)", refusal.words));
                search.try_backlog(Instant::now() + backoff.next(None)).await
            };
            match round.await {
                Ok(()) => {}
                Err(Stop::Ended) => return Err(Ended),
                Err(Stop::Found(witness)) => {
                    self.remember(witness);
                    break;
                }
            }
        }
        courier.sift(records.filter(|seq| !self.sent_ahead.contains(&seq)), progress).await?;
        courier.log_set_aside(progress);
        Ok(false)
    }

    fn remember(&mut self, Witness { records, progress }: Witness) {
        self.sent_ahead.extend(records.seqs());
        self.vouched_through = records.seqs().next_back().unwrap_or(0);
        merge(&mut self.outcome_ahead, progress);
    }
}
