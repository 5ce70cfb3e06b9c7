//! Running queries so that none can change the store or starve ingest.

mod statement;
mod user_sql;

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use duckdb::Connection;
use spanbook_schema::{Error, ErrorCode};
use tokio::sync::oneshot;

use crate::{Core, Limits, Store, error::StoreError, select};

const WATCH_EVERY: Duration = Duration::from_millis(40);

/// Why a query gave no answer: for a reason of its own, or the store's.
pub(crate) enum Failure {
    Refused(Error),
    Store(StoreError),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl<E: Into<StoreError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Store(error.into())
    }
}

impl Store {
    /// Runs `work` on one snapshot that has all acknowledged data analysed, within the query limits.
    pub(crate) async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Core, &Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Error> {
        self.catch_up().await?;
        let core = Arc::clone(&self.core);
        let limits = *core.database.limits();
        let slot =
            tokio::time::timeout(limits.query_time, Arc::clone(&core.query_slots).acquire_owned()).await;
        let Ok(Ok(slot)) = slot else {
            return Err(Error::unavailable("too many queries are running").with_hint("try again in a moment"));
        };
        let (reply, answered) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let mut refusal = None;
            let outcome = core.database.read(|connection| {
                core.database.use_all_cores(connection)?;
                watch(connection, &limits, || reply.is_closed(), || work(&core, connection)).map_err(
                    |failure| match failure {
                        Failure::Store(error) => error,
                        Failure::Refused(error) => {
                            // Never shown: it only makes the pool drop the connection.
                            refusal = Some(error);
                            StoreError::Closed
                        }
                    },
                )
            });
            drop(slot);
            let _ = reply.send(outcome.map_err(|error| refusal.unwrap_or_else(|| error.into())));
        });
        // DuckDB looks for an interrupt only between steps, and the caller should not wait for a long one.
        match tokio::time::timeout(limits.query_time + Duration::from_secs(2), answered).await {
            Ok(answer) => {
                answer.unwrap_or_else(|_| Err(Error::unavailable("the query crashed; see the server's log")))
            }
            Err(_) => Err(timed_out(&limits)),
        }
    }
}

/// Interrupts `work` once it is past a limit, or nobody waits for it any more.
fn watch<T>(
    connection: &Connection,
    limits: &Limits,
    is_abandoned: impl Fn() -> bool + Send,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (interrupt, gauge, started) =
        (connection.interrupt_handle(), connection.try_clone()?, Instant::now());
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut verdict = None;
            while ended.recv_timeout(WATCH_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                if started.elapsed() > limits.query_time || is_abandoned() {
                    verdict.get_or_insert_with(|| timed_out(limits));
                } else if query_memory_bytes(&gauge) > limits.query_memory_bytes {
                    verdict.get_or_insert_with(|| out_of_memory(limits));
                }
                // Again each time, since an interrupt between two statements is lost.
                if verdict.is_some() {
                    interrupt.interrupt();
                }
            }
            verdict
        });
        let outcome = work();
        drop(working);
        match (watcher.join().ok().flatten(), outcome) {
            (Some(verdict), _) => Err(verdict.into()),
            (None, Err(Failure::Store(error))) if error.to_string().contains("Out of Memory") => {
                Err(out_of_memory(limits).into())
            }
            (None, outcome) => outcome,
        }
    })
}

/// What all running queries hold, apart from the tables' own blocks.
fn query_memory_bytes(connection: &Connection) -> u64 {
    let sql = "SELECT sum(memory_usage_bytes) FROM duckdb_memory() \
        WHERE tag IN ('HASH_TABLE', 'ORDER_BY', 'COLUMN_DATA', 'ALLOCATOR', 'WINDOW')";
    select::number(connection, sql).unwrap_or(0)
}

fn timed_out(limits: &Limits) -> Error {
    Error::new(
        ErrorCode::TimedOut,
        format!("the query was stopped at its time limit of {:?}", limits.query_time),
    )
    .with_hint("narrow it by start_time, or raise limits.query_time")
}

fn out_of_memory(limits: &Limits) -> Error {
    let message =
        format!("the query was stopped at its memory limit of {} MiB", limits.query_memory_bytes >> 20);
    Error::new(ErrorCode::OutOfMemory, message)
        .with_hint("select fewer rows or columns, or raise limits.query_memory")
}
