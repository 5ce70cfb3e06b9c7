//! Gets given records to a lane's upstream: retries what may pass, and splits what is refused.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use spanbook_schema::{
    Reply,
    outbox::{Lane, Outbox, Progress},
};
use tokio::time::sleep;

use super::{
    Backoff, Ended, Shutdown,
    ledger::{Ledger, merge},
};
use crate::{
    Accepted, Content, ExportError, Exporter, Fault, Records, Scrubber, UpstreamConfig, exporter::blocking,
};

/// A lasting fault is logged again this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
const MIN_BATCH_BYTES: usize = 16_000;

pub(crate) struct Courier {
    pub(super) lane: Lane,
    pub(super) outbox: Arc<dyn Outbox>,
    pub(super) ledger: Ledger,
    pub(super) shutdown: Shutdown,
    exporter: Arc<dyn Exporter>,
    content: Content,
    scrubber: Scrubber,
    max_batch_bytes: usize,
    state: Mutex<State>,
}

struct State {
    /// Halved when the upstream finds a batch too large, and raised slowly while it does not.
    batch_bytes: usize,
    is_failing: bool,
    failure_logged: Option<Instant>,
    rejection_logged: Option<Instant>,
}

pub(super) enum Answer {
    Taken {
        progress: Progress,
        bytes: usize,
    },
    /// With the upstream's words, fit to show.
    Refused(String),
}

impl Courier {
    pub(crate) fn new(
        config: &UpstreamConfig,
        lane: Lane,
        exporter: Arc<dyn Exporter>,
        outbox: Arc<dyn Outbox>,
        shutdown: Shutdown,
    ) -> Self {
        let configured = config.max_batch_size.and_then(|bytes| bytes.try_into().ok());
        let batch_bytes = configured.unwrap_or_else(|| exporter.batch_bytes());
        let state = State { batch_bytes, is_failing: false, failure_logged: None, rejection_logged: None };
        Self {
            lane,
            outbox,
            ledger: Ledger::default(),
            shutdown,
            exporter,
            content: config.content,
            scrubber: Scrubber::new(config),
            max_batch_bytes: batch_bytes,
            state: Mutex::new(state),
        }
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.state.lock().batch_bytes
    }

    pub(super) fn linger(&self) -> Duration {
        self.exporter.linger()
    }

    /// Sends until the upstream either takes the records or blames them. Those that the store has deleted
    /// by the time of an attempt are left out of it.
    pub(super) async fn send(&self, records: &Records) -> Result<Answer, Ended> {
        let (mut backoff, mut records) = (Backoff::default(), records.clone());
        loop {
            let deleted =
                self.ask_store(|| self.outbox.deleted(self.lane.signal, records.seqs().collect())).await?;
            if !deleted.is_empty() {
                records = records.filter(|seq| deleted.binary_search(&seq).is_err());
                if records.is_empty() {
                    return Ok(Answer::Taken { progress: Progress::default(), bytes: 0 });
                }
            }
            let is_failing = self.state.lock().is_failing;
            let attempt = self.attempt(records.clone());
            let outcome = if is_failing { self.unless_draining(attempt).await? } else { attempt.await };
            match outcome {
                Ok(accepted) => return Ok(self.taken(&records, accepted)),
                Err(error) if error.fault.blames_records() => {
                    if error.fault == Fault::TooLarge && records.len() > 1 {
                        self.resize(|bytes| bytes / 2);
                    }
                    return Ok(Answer::Refused(self.scrubber.describe(&error)));
                }
                Err(error) => {
                    self.report_failure(self.scrubber.describe(&error));
                    self.unless_draining(sleep(backoff.next(error.retry_after))).await?;
                }
            }
        }
    }

    /// Delivers all that the upstream will take of `records`, and sets aside each that it refuses alone.
    pub(super) async fn sift(&self, records: Records, progress: &mut Progress) -> Result<(), Ended> {
        let mut pieces = vec![records];
        while let Some(piece) = pieces.pop() {
            let Some(first) = piece.seqs().next() else { continue };
            match self.send(&piece).await? {
                Answer::Taken { progress: taken, .. } => merge(progress, taken),
                Answer::Refused(words) if piece.len() == 1 => progress.set_aside.push((first, words)),
                Answer::Refused(_) => pieces.extend(piece.halves().into_iter().rev()),
            }
        }
        if let Some((_, words)) = progress.set_aside.last() {
            let Lane { upstream, signal } = &self.lane;
            tracing::warn!(
                "upstream {upstream} refuses {} of the {}: {words}. They are set aside; `spanbook upstream \
                 replay {upstream}` sends them again",
                progress.set_aside.len(),
                signal.records()
            );
        }
        Ok(())
    }

    /// Repeats a call to the store until it works.
    pub(super) async fn ask_store<'a, T>(&self, ask: impl Fn() -> Reply<'a, T>) -> Result<T, Ended> {
        let mut backoff = Backoff::default();
        loop {
            match ask().await {
                Ok(answer) => return Ok(answer),
                Err(error) => tracing::warn!("upstream {}: the store failed: {error}", self.lane.upstream),
            }
            self.unless_draining(sleep(backoff.next(None))).await?;
        }
    }

    pub(super) async fn unless_draining<T>(&self, wait: impl Future<Output = T>) -> Result<T, Ended> {
        self.shutdown.draining.run_until_cancelled(wait).await.ok_or(Ended)
    }

    pub(super) fn report_failure(&self, error: String) {
        let mut state = self.state.lock();
        state.is_failing = true;
        if is_due(&mut state.failure_logged) {
            let Lane { upstream, signal } = &self.lane;
            tracing::warn!("upstream {upstream}: {error}. The {} wait in the store", signal.records());
        }
        self.ledger.record_error(error);
    }

    async fn attempt(&self, records: Records) -> Result<Accepted, ExportError> {
        let records = match self.content {
            Content::Keep => records,
            Content::Drop => blocking(move || records.without_content()).await?,
        };
        self.exporter.export(records).await
    }

    fn taken(&self, records: &Records, accepted: Accepted) -> Answer {
        self.resize(|bytes| bytes.saturating_add(bytes / 32));
        let Lane { upstream, signal } = &self.lane;
        let (count, kind) = (records.len() as u64, signal.records());
        let rejected = accepted.rejected.min(count);
        let words = accepted.warning.map(|words| self.scrubber.scrub(&words));
        let warning = match (rejected, words) {
            (0, words) => words,
            (_, None) => Some(format!("rejected {rejected} of {count} {kind}")),
            (_, Some(words)) => Some(format!("rejected {rejected} of {count} {kind}: {words}")),
        };
        let mut state = self.state.lock();
        if std::mem::take(&mut state.is_failing) {
            tracing::info!("upstream {upstream} takes {kind} again");
        }
        if let Some(warning) = &warning
            && is_due(&mut state.rejection_logged)
        {
            tracing::warn!("upstream {upstream}: {warning}");
        }
        let progress = Progress {
            delivered: count - rejected,
            rejected_unnamed: rejected,
            warning,
            ..Progress::default()
        };
        Answer::Taken { progress, bytes: accepted.bytes }
    }

    fn resize(&self, change: impl Fn(usize) -> usize) {
        let mut state = self.state.lock();
        state.batch_bytes = change(state.batch_bytes).max(MIN_BATCH_BYTES).min(self.max_batch_bytes);
    }
}

fn is_due(logged: &mut Option<Instant>) -> bool {
    let is_due = logged.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
    if is_due {
        *logged = Some(Instant::now());
    }
    is_due
}
