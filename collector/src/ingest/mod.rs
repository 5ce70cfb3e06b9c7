//! The way of a request: decompress, decode, redact, commit. Only then is it acknowledged.

mod body;
mod decisions;
mod error;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use axum::body::Body;
use http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::{
    audit::{AuditLog, Writer},
    otlp::{Batch, Encoding, Rejected, Request, Signal},
    redact::Redactor,
};
use spanbook_store::Store;
use tokio::sync::Semaphore;

use self::{body::Budget, decisions::Decisions};
pub(crate) use self::{
    body::{Compression, Payload, discard},
    error::{IngestError, RETRY_AFTER},
};
use crate::{LimitsConfig, counters::Counters};

/// Decoded records take several times their wire size, so only this much is decoded ahead of the writer.
const DECODED_BYTES: u32 = 8 << 20;

/// Up to this size, handing a request to another thread costs more than reading it.
const SMALL_REQUEST_BYTES: u32 = 4 << 10;

pub(crate) struct Ingest {
    store: Arc<Store>,
    audit: Arc<dyn AuditLog>,
    pub(crate) redactor: Arc<Redactor>,
    limits: LimitsConfig,
    budget: Arc<Budget>,
    decoded: Arc<Semaphore>,
    pub(crate) counters: Counters,
}

/// What became of a request's records.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub stored: u64,
    /// Records that were there already.
    pub duplicates: u64,
    /// Records that are invalid for good.
    pub rejected: u64,
    /// Why the first of them is.
    pub reason: Option<String>,
}

impl Ingest {
    pub(crate) fn new(
        store: Arc<Store>,
        audit: Arc<dyn AuditLog>,
        redactor: Redactor,
        limits: &LimitsConfig,
    ) -> Self {
        Self {
            store,
            audit,
            redactor: Arc::new(redactor),
            limits: limits.clone(),
            budget: Budget::new(limits),
            decoded: Arc::new(Semaphore::new(DECODED_BYTES as usize)),
            counters: Counters::new(),
        }
    }

    pub(crate) fn max_request_bytes(&self) -> usize {
        self.budget.max_request_bytes
    }

    pub(crate) async fn receive(&self, body: Body, headers: &HeaderMap) -> Result<Payload, IngestError> {
        // The body first: a sender that is cut off while it writes never reads the refusal.
        let (payload, compression) = (self.budget.receive(body).await?, Compression::of(headers)?);
        if compression == Compression::None && !payload.looks_compressed() {
            return Ok(payload);
        }
        blocking(move || payload.decompress(compression)).await
    }

    /// Returns once the request's records are committed. Without a `writer`, none becomes an audit event.
    pub(crate) async fn accept(
        &self,
        signal: Signal,
        encoding: Encoding,
        payload: Payload,
        writer: Option<Writer>,
    ) -> Result<Receipt, IngestError> {
        let share = u32::try_from(payload.bytes.len()).unwrap_or(u32::MAX).min(DECODED_BYTES);
        let turn = Arc::clone(&self.decoded).acquire_many_owned(share).await;
        let bounds = Some(self.limits.bounds(payload.bytes.len()));
        let (store, redactor) = (Arc::clone(&self.store), Arc::clone(&self.redactor));
        let is_audited = writer.is_some();
        // The turn travels with the work, so that a sender who leaves does not free it early.
        let prepare = move || {
            let (mut batch, rejected) =
                Batch::from_request(Request::decode_within(signal, encoding, &payload.bytes, bounds)?);
            drop(payload);
            let decisions = if is_audited { Decisions::take_from(&mut batch) } else { Decisions::default() };
            let redacted = redactor.redact_batch(&mut batch);
            Ok((store.prepare(batch), decisions, rejected, redacted, turn))
        };
        let (incoming, decisions, mut rejected, mut redacted, _turn) =
            if share <= SMALL_REQUEST_BYTES { in_place(prepare)? } else { blocking(prepare).await? };
        let mut appended = self.store.append(incoming).await.map_err(IngestError::Store)?;
        if let Some(writer) = writer.filter(|_| !decisions.is_empty()) {
            let mut records = decisions.write(&*self.audit, &writer, &mut rejected).await?;
            redacted += self.redactor.redact_batch(&mut records);
            let more = self.store.append(self.store.prepare(records)).await.map_err(IngestError::Store)?;
            appended.stored += more.stored;
            appended.duplicates += more.duplicates;
        }

        let (rejected, reason) =
            rejected.map_or((0, None), |Rejected { count, reason }| (count, Some(reason)));
        self.counters.update(signal, |counts| {
            counts.accepted += appended.stored;
            counts.duplicates += appended.duplicates;
            counts.redacted += redacted;
            counts.rejected += rejected;
        });
        if let Some(reason) = &reason {
            self.complain(signal, format!("rejected {rejected} {}: {reason}", signal.records()));
        }
        Ok(Receipt { stored: appended.stored, duplicates: appended.duplicates, rejected, reason })
    }

    /// Counts a request that was refused whole.
    pub(crate) fn note_refusal(&self, signal: Signal, error: &impl std::fmt::Display) {
        self.counters.update(signal, |counts| counts.refused_requests += 1);
        self.complain(signal, format!("refused a request with {signal}: {error}"));
    }

    /// SDKs seldom show what they were told, so it goes to the log and to `status` too.
    fn complain(&self, signal: Signal, problem: String) {
        let now = chrono::Utc::now();
        let was_quiet = self.counters.update(signal, |counts| {
            counts.last_problem = Some(problem.clone());
            counts
                .last_problem_time
                .replace(now)
                .is_none_or(|before| now.timestamp() / 10 != before.timestamp() / 10)
        });
        if was_quiet {
            tracing::warn!("{}", problem.replace(char::is_control, " "));
        }
    }
}

fn in_place<T>(work: impl FnOnce() -> Result<T, IngestError>) -> Result<T, IngestError> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| IngestError::Crashed)?
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, IngestError> + Send + 'static,
) -> Result<T, IngestError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| IngestError::Crashed)?
}
