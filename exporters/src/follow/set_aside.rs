//! Splits refused records until only those are left that the upstream refuses on their own.

use spanbook_schema::outbox::{Progress, WILL_BE_RETRIED};
use tokio::time::sleep;

use super::{Backoff, Courier, Ended, cursor_saver::merge, sender::Answer};
use crate::Records;

/// A record whose refusal is followed by an outage this often may be what causes it.
const MAX_OUTAGES_FOR_ONE_RECORD: u32 = 3;

impl Courier {
    /// Delivers all that the upstream will take of `records`, and sets aside each that it refuses alone.
    pub(super) async fn sift(&self, records: Records, progress: &mut Progress) -> Result<(), Ended> {
        let mut pieces = vec![records];
        let (mut outages, mut has_refused) = (0, false);
        while let Some(piece) = pieces.pop() {
            let Some(first) = piece.seqs().next() else { continue };
            let refusal = match self.send(&piece).await? {
                Answer::Taken { progress: taken, .. } => {
                    merge(progress, taken);
                    outages = 0;
                    continue;
                }
                Answer::Refused(refusal) => refusal,
            };
            if !has_refused && !self.has_taken_empty_request() {
                // Only an upstream that takes empty requests while it works can show an outage by them.
                let _ = self.send_empty_request().await?;
            }
            has_refused = true;
            if piece.len() > 1 {
                pieces.extend(piece.halves().into_iter().rev());
                continue;
            }
            let was_down = self.wait_out_outage().await?;
            if was_down && outages < MAX_OUTAGES_FOR_ONE_RECORD {
                outages += 1;
                pieces.push(piece);
                continue;
            }
            let suffix = if refusal.is_ambiguous || was_down { WILL_BE_RETRIED } else { "" };
            progress.set_aside.push((first, refusal.words + suffix));
            outages = 0;
        }
        Ok(())
    }

    pub(super) fn log_set_aside(&self, progress: &Progress) {
        let Some((_, words)) = progress.set_aside.last() else { return };
        let upstream = &self.lane.upstream;
        tracing::warn!(
            "upstream {upstream} refuses {} of the {}: {words}. They are set aside; `spanbook upstream replay \
             {upstream}` sends them again",
            progress.set_aside.len(),
            self.lane.signal.records()
        );
    }

    /// Waits while the upstream refuses the empty requests that it used to take. Returns whether it did.
    async fn wait_out_outage(&self) -> Result<bool, Ended> {
        let (mut backoff, mut was_down) = (Backoff::default(), false);
        while self.has_taken_empty_request()
            && let Err(error) = self.send_empty_request().await?
        {
            was_down = true;
            self.report_failure(&format!("{} (even for an empty request)", self.describe(&error)));
            self.unless_draining(sleep(backoff.next(error.retry_after))).await?;
        }
        Ok(was_down)
    }
}
