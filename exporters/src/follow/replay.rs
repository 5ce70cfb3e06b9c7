//! Sends set-aside records again, beside the lane so that neither holds up the other.
//!
//! All are sent on request. Those whose refusal may have been an outage are also retried unasked, for as
//! long as they are stored, so that mistaking an outage for a bad record only delays it.

use std::time::Duration;

use spanbook_otlp::Seq;
use spanbook_schema::outbox::{Progress, Stored, WILL_BE_RETRIED};
use tokio::time::sleep;

use super::{Courier, Ended};
use crate::Records;

/// The pause between retries doubles while they deliver nothing.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn run(courier: &Courier) -> Result<(), Ended> {
    let Courier { outbox, lane, .. } = courier;
    // A failed retry holds nothing up, so it must not make the lane look stuck.
    let retrying = courier.without_saved_errors();
    let (mut pause, mut retried_through) = (SHORTEST_PAUSE, 0);
    loop {
        tokio::select! {
            asked_for = courier.ask_store(|| outbox.next_replay(lane)) => replay(courier, asked_for?).await?,
            () = sleep(pause) => {
                pause = match retry_next(&retrying, &mut retried_through).await? {
                    Retried::Nothing => SHORTEST_PAUSE,
                    Retried::AndDelivered => Duration::ZERO,
                    Retried::InVain => (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
                };
            }
        }
    }
}

enum Retried {
    Nothing,
    AndDelivered,
    InVain,
}

async fn replay(courier: &Courier, stored: Stored) -> Result<(), Ended> {
    let progress = send_again(courier, stored).await?;
    courier.log_set_aside(&progress);
    save(courier, progress).await
}

/// Retries the next few records past `retried_through`, and starts over when there are no more.
async fn retry_next(courier: &Courier, retried_through: &mut Seq) -> Result<Retried, Ended> {
    let next_after = |after| courier.ask_store(move || courier.outbox.next_retry(&courier.lane, after));
    let mut next = next_after(*retried_through).await?;
    if next.is_none() && *retried_through > 0 {
        next = next_after(0).await?;
    }
    *retried_through = next.as_ref().and_then(|stored| stored.seqs.last().copied()).unwrap_or(0);
    let Some(stored) = next else { return Ok(Retried::Nothing) };

    let mut progress = send_again(courier, stored).await?;
    // Nothing has changed for those that will be retried once more.
    progress.set_aside.retain(|(_, reason)| !reason.ends_with(WILL_BE_RETRIED));
    let retried = if progress.recovered.is_empty() { Retried::InVain } else { Retried::AndDelivered };
    if progress != Progress::default() {
        save(courier, progress).await?;
    }
    Ok(retried)
}

async fn send_again(courier: &Courier, stored: Stored) -> Result<Progress, Ended> {
    let records = Records::new(courier.lane.signal, vec![stored]);
    let mut progress = Progress::default();
    courier.sift(records.clone(), &mut progress).await?;
    let is_refused = |seq: &Seq| progress.set_aside.iter().any(|(refused, _)| refused == seq);
    progress.recovered = records.seqs().filter(|seq| !is_refused(seq)).collect();
    Ok(progress)
}

/// Saves at once and not through the ledger, or the outbox would offer the same records again.
async fn save(courier: &Courier, progress: Progress) -> Result<(), Ended> {
    courier.ask_store(|| courier.outbox.advance(&courier.lane, progress.clone())).await
}
