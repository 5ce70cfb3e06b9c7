//! One lane: reads the outbox from its cursor, sends, and records what became of each record.
//!
//! The cursor passes a record only when the upstream took it or it is set aside for a replay. A refusal
//! alone never sets a record aside, since a broken upstream refuses good ones too: the upstream must
//! first take something else. Until it does, the lane waits.

mod backoff;
mod cursor_saver;
mod follower;
mod replay;
mod sample_search;
mod sender;
mod set_aside;

use spanbook_otlp::Seq;
use tokio_util::sync::CancellationToken;

pub(crate) use self::sender::Courier;
use self::{backoff::Backoff, follower::Follower};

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
            _ = replay::run(&courier) => {}
            () = courier.shutdown.stopped.cancelled() => {}
        }
        courier.ledger.close();
    };
    tokio::join!(send, courier.ledger.keep_saving(&*courier.outbox, &courier.lane));
}
