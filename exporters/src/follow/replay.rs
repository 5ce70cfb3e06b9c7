//! Sends set-aside records again. This runs beside the follower, so that neither holds up the other.
//!
//! All set-aside records are sent when a user asks for a replay. Those whose refusal may have been an outage
//! are also retried automatically for as long as they are stored. So a record that is wrongly taken for a bad
//! one is only delayed.

use std::time::Duration;

use spanbook_otlp::Seq;
use spanbook_schema::outbox::{Progress, Stored, WILL_BE_RETRIED};
use tokio::time::sleep;

use super::{RetryingSender, ShuttingDown};
use crate::Records;

/// The pause between retries doubles while they deliver nothing.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn run(sender: &RetryingSender) -> Result<(), ShuttingDown> {
    let RetryingSender { outbox, lane, .. } = sender;
    // A failed retry holds nothing up, so it must not make the lane look stuck.
    let retrying = sender.without_saved_errors();
    let (mut pause, mut retried_through) = (SHORTEST_PAUSE, 0);
    loop {
        tokio::select! {
            asked_for = sender.retry_store_call(|| outbox.next_replay(lane)) => replay(sender, asked_for?).await?,
            () = sleep(pause) => {
                pause = match retry_next(&retrying, &mut retried_through).await? {
                    RetryResult::NothingToRetry => SHORTEST_PAUSE,
                    RetryResult::SomeDelivered => Duration::ZERO,
                    RetryResult::NoneDelivered => (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
                };
            }
        }
    }
}

enum RetryResult {
    NothingToRetry,
    SomeDelivered,
    NoneDelivered,
}

async fn replay(sender: &RetryingSender, stored: Stored) -> Result<(), ShuttingDown> {
    let progress = send_again(sender, stored).await?;
    sender.log_set_aside(&progress);
    save(sender, progress).await
}

/// Retries the next few records past `retried_through`, and starts over when there are no more.
async fn retry_next(sender: &RetryingSender, retried_through: &mut Seq) -> Result<RetryResult, ShuttingDown> {
    let next_after = |after| sender.retry_store_call(move || sender.outbox.next_retry(&sender.lane, after));
    let mut next = next_after(*retried_through).await?;
    if next.is_none() && *retried_through > 0 {
        next = next_after(0).await?;
    }
    *retried_through = next.as_ref().and_then(|stored| stored.seqs.last().copied()).unwrap_or(0);
    let Some(stored) = next else { return Ok(RetryResult::NothingToRetry) };

    let mut progress = send_again(sender, stored).await?;
    // Records that will be retried once more are stored as set aside already.
    progress.set_aside.retain(|(_, reason)| !reason.ends_with(WILL_BE_RETRIED));
    let retried =
        if progress.recovered.is_empty() { RetryResult::NoneDelivered } else { RetryResult::SomeDelivered };
    if progress != Progress::default() {
        save(sender, progress).await?;
    }
    Ok(retried)
}

async fn send_again(sender: &RetryingSender, stored: Stored) -> Result<Progress, ShuttingDown> {
    let records = Records::new(sender.lane.signal, vec![stored]);
    let mut progress = Progress::default();
    sender.deliver_or_set_aside(records.clone(), &mut progress).await?;
    let is_refused = |seq: &Seq| progress.set_aside.iter().any(|(refused, _)| refused == seq);
    progress.recovered = records.seqs().filter(|seq| !is_refused(seq)).collect();
    Ok(progress)
}

/// Saves at once, and not in the background, because the outbox would otherwise offer the same records again.
async fn save(sender: &RetryingSender, progress: Progress) -> Result<(), ShuttingDown> {
    sender.retry_store_call(|| sender.outbox.advance(&sender.lane, progress.clone())).await
}
