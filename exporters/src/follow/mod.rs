//! One lane: reads the outbox from its cursor, sends, and records what became of each record.
//!
//! The cursor passes a record only when the upstream took it or it is set aside for a replay. A refusal
//! alone never sets a record aside, since a broken upstream refuses good ones too: the upstream must
//! first take something else. Until it does, the lane waits.

mod backoff;
mod courier;
mod follower;
mod ledger;

use spanbook_schema::{Seq, outbox::Progress};
use tokio_util::sync::CancellationToken;

pub(crate) use self::courier::Courier;
use self::{backoff::Backoff, follower::Follower};
use crate::Records;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// Lanes end when they have caught up, or as soon as their upstream fails.
    pub(crate) draining: CancellationToken,
    /// Lanes end now.
    pub(crate) stopped: CancellationToken,
}

/// The lane ends, for a shutdown. What it had not recorded is sent again after the next start.
struct Ended;

pub(crate) async fn run_lane(courier: Courier, cursor: Seq) {
    let send = async {
        tokio::select! {
            _ = Follower::new(&courier, cursor).run() => {}
            _ = replay(&courier) => {}
            () = courier.shutdown.stopped.cancelled() => {}
        }
        courier.ledger.close();
    };
    tokio::join!(send, courier.ledger.keep_saving(&*courier.outbox, &courier.lane));
}

/// Sends set-aside records again on request, beside the lane so that neither holds up the other.
async fn replay(courier: &Courier) -> Result<(), Ended> {
    let Courier { outbox, lane, .. } = courier;
    loop {
        let stored = courier.ask_store(|| outbox.next_replay(lane)).await?;
        let records = Records::new(lane.signal, vec![stored]);
        let mut progress = Progress::default();
        courier.sift(records.clone(), &mut progress).await?;
        let is_refused = |seq: &Seq| progress.set_aside.iter().any(|(refused, _)| refused == seq);
        progress.recovered = records.seqs().filter(|seq| !is_refused(seq)).collect();
        // Saved at once and not through the ledger, or the outbox would offer the same records again.
        courier.ask_store(|| outbox.advance(lane, progress.clone())).await?;
    }
}
