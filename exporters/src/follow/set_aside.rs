//! Finds the bad records in a refused batch by halving it, and sets them aside.

use spanbook_schema::outbox::{Progress, WILL_BE_RETRIED};
use tokio::time::sleep;

use super::{Backoff, RetryingSender, ShuttingDown, cursor_saver::merge_progress, sender::UpstreamReply};
use crate::{Fault, Records};

/// If an outage follows a record's refusal this many times, the record may be causing the outages.
const MAX_OUTAGES_FOR_ONE_RECORD: u32 = 3;
/// An upstream that calls an empty request invalid may have stopped accepting them, as after an upgrade. So
/// the wait for it ends after this many tries.
const MAX_INVALID_EMPTY_REQUESTS: u32 = 3;

impl RetryingSender {
    /// Delivers the records that the upstream accepts, and sets aside each record that it refuses when sent
    /// alone.
    pub(super) async fn deliver_or_set_aside(
        &self,
        records: Records,
        progress: &mut Progress,
    ) -> Result<(), ShuttingDown> {
        let mut parts = vec![records];
        let (mut outages, mut has_refused) = (0, false);
        while let Some(part) = parts.pop() {
            let Some(first) = part.seqs().next() else { continue };
            let refusal = match self.send(&part).await? {
                UpstreamReply::Accepted { progress: accepted, .. } => {
                    merge_progress(progress, accepted);
                    outages = 0;
                    continue;
                }
                UpstreamReply::Refused(refusal) => refusal,
            };
            if !has_refused && !self.has_accepted_empty_request() {
                // A refused empty request shows an outage only if the upstream normally accepts them.
                let _ = self.send_empty_request().await?;
            }
            has_refused = true;
            if part.len() > 1 {
                parts.extend(part.halves().into_iter().rev());
                continue;
            }
            let was_down = self.wait_out_outage().await?;
            if was_down && outages < MAX_OUTAGES_FOR_ONE_RECORD {
                outages += 1;
                parts.push(part);
                continue;
            }
            let suffix = if refusal.is_ambiguous || was_down { WILL_BE_RETRIED } else { "" };
            progress.set_aside.push((first, refusal.message + suffix));
            outages = 0;
        }
        Ok(())
    }

    pub(super) fn log_set_aside(&self, progress: &Progress) {
        let Some((_, reason)) = progress.set_aside.last() else { return };
        let upstream = &self.lane.upstream;
        tracing::warn!(
            "upstream {upstream} refuses {} of the {}: {reason}. They are set aside; `spanbook upstream replay \
             {upstream}` sends them again",
            progress.set_aside.len(),
            self.lane.signal.records()
        );
    }

    /// Waits while the upstream refuses empty requests, if it used to accept them. Returns whether there was
    /// such an outage.
    async fn wait_out_outage(&self) -> Result<bool, ShuttingDown> {
        let (mut backoff, mut was_down, mut invalid) = (Backoff::default(), false, 0);
        while self.has_accepted_empty_request()
            && invalid < MAX_INVALID_EMPTY_REQUESTS
            && let Err(error) = self.send_empty_request().await?
        {
            was_down = true;
            invalid += u32::from(error.fault == Fault::Invalid);
            self.report_failure(&format!("{} (even for an empty request)", self.describe(&error)));
            self.unless_draining(sleep(backoff.next(error.retry_after))).await?;
        }
        Ok(was_down)
    }
}
