//! Saves a lane's cursor and counts in the background. Each save is a durable commit that queues with ingest,
//! so the lane never waits for one. Progress that is made during a save goes into the next save.

use std::{mem, time::Duration};

use parking_lot::Mutex;
use spanbook_schema::{
    Error,
    outbox::{Lane, Outbox, Progress},
};
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::CancellationToken;

use super::Backoff;

/// The pause between saves. After a crash, the records that were delivered since the last save are sent
/// again.
const SAVE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct CursorSaver {
    unsaved: Mutex<Unsaved>,
    changed: Notify,
    closed: CancellationToken,
}

#[derive(Default)]
struct Unsaved {
    progress: Progress,
    /// A failure that came after all of `progress`.
    error: Option<String>,
}

impl CursorSaver {
    pub(super) fn record(&self, progress: Progress) {
        let mut unsaved = self.unsaved.lock();
        merge_progress(&mut unsaved.progress, progress);
        unsaved.error = None;
        self.changed.notify_one();
    }

    pub(super) fn record_error(&self, error: String) {
        self.unsaved.lock().error = Some(error);
        self.changed.notify_one();
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Returns after the save that follows [`CursorSaver::close`].
    pub(super) async fn keep_saving(&self, outbox: &dyn Outbox, lane: &Lane) {
        let mut backoff = Backoff::default();
        loop {
            self.closed.run_until_cancelled(self.changed.notified()).await;
            let is_last = self.closed.is_cancelled();
            let pause = match self.save(outbox, lane).await {
                Ok(()) => {
                    backoff = Backoff::default();
                    SAVE_INTERVAL
                }
                Err(error) => {
                    tracing::warn!("upstream {}: cannot save the progress: {error}", lane.upstream);
                    self.changed.notify_one();
                    backoff.next(None)
                }
            };
            if is_last {
                return;
            }
            let _ = timeout(pause, self.closed.cancelled()).await;
        }
    }

    async fn save(&self, outbox: &dyn Outbox, lane: &Lane) -> Result<(), Error> {
        let Unsaved { progress, error } = mem::take(&mut *self.unsaved.lock());
        if progress != Progress::default()
            && let Err(failure) = outbox.advance(lane, progress.clone()).await
        {
            let mut unsaved = self.unsaved.lock();
            let newer = mem::replace(&mut unsaved.progress, progress);
            merge_progress(&mut unsaved.progress, newer);
            return Err(failure);
        }
        match error {
            Some(error) => outbox.report_error(lane, error).await,
            None => Ok(()),
        }
    }
}

pub(super) fn merge_progress(older: &mut Progress, newer: Progress) {
    older.through = older.through.max(newer.through);
    older.delivered += newer.delivered;
    older.rejected_unnamed += newer.rejected_unnamed;
    older.set_aside.extend(newer.set_aside);
    older.recovered.extend(newer.recovered);
    older.warning = newer.warning.or(older.warning.take());
}
