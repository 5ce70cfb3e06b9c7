//! The access log. Entries wait in memory and are committed together, so that no query waits for the
//! disk or fails with it, unless it asks for this log.

use std::time::{Duration, Instant};

use duckdb::params;
use parking_lot::Mutex;
use spanbook_schema::{Error, ErrorCode, time::Timestamp};

use crate::{Core, Store, error::Result};

/// The size of the entries that may wait while the disk is full. Further entries are only counted.
const MAX_WAITING_BYTES: usize = 16 << 20;
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(5);

/// A row of the `access_log` view.
#[derive(Debug, Clone)]
pub struct AccessRow {
    pub time: Timestamp,
    pub who: String,
    pub action: &'static str,
    pub what: String,
    pub outcome: String,
    pub error: Option<String>,
    pub duration_ms: Option<f64>,
}

#[derive(Default)]
pub(crate) struct AccessLog {
    waiting: Mutex<Waiting>,
    /// This lock is held during each commit. It contains the time of the last commit if that failed.
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Waiting {
    rows: Vec<AccessRow>,
    bytes: usize,
    /// When the first entry was lost, and how many were.
    lost: Option<(Timestamp, u64)>,
}

impl AccessRow {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.what.len() + self.error.as_ref().map_or(0, String::len)
    }

    fn gap((time, count): (Timestamp, u64)) -> Self {
        let what = format!("{count} entries are missing from here on, since the log could not be written");
        Self {
            time,
            who: "spanbook".to_owned(),
            action: "gap",
            what,
            outcome: "lost".to_owned(),
            error: None,
            duration_ms: None,
        }
    }
}

impl AccessLog {
    fn add(&self, row: AccessRow) {
        let mut waiting = self.waiting.lock();
        if waiting.bytes + row.bytes() > MAX_WAITING_BYTES {
            waiting.lost.get_or_insert((row.time, 0)).1 += 1;
            return;
        }
        waiting.bytes += row.bytes();
        waiting.rows.push(row);
    }
}

/// Once this returns `Ok`, all that was added before the call is committed.
pub(crate) fn commit(core: &Core) -> Result<()> {
    let mut failed_at = core.access_log.failed_at.lock();
    let (rows, lost) = {
        let mut waiting = core.access_log.waiting.lock();
        (std::mem::take(&mut waiting.rows), waiting.lost.take())
    };
    if rows.is_empty() && lost.is_none() {
        return Ok(());
    }
    let outcome = core.database.write(|connection| {
        let mut appender = connection.appender_to_catalog_and_db("accesses", "store", "main")?;
        for row in rows.iter().chain(&lost.map(AccessRow::gap)) {
            let AccessRow { time, who, action, what, outcome, error, duration_ms } = row;
            appender.append_row(params![
                time.to_rfc3339(),
                who,
                action,
                what,
                outcome,
                error,
                duration_ms
            ])?;
        }
        Ok(appender.flush()?)
    });
    *failed_at = outcome.is_err().then(Instant::now);
    let mut waiting = core.access_log.waiting.lock();
    if outcome.is_ok() {
        waiting.bytes -= rows.iter().map(AccessRow::bytes).sum::<usize>();
    } else {
        waiting.rows.splice(..0, rows);
        let lost_since = waiting.lost.map_or(0, |(_, count)| count);
        waiting.lost = lost.map(|(time, count)| (time, count + lost_since)).or(waiting.lost);
    }
    outcome
}

/// Commits the waiting entries for the housekeeper, without holding up its other work.
pub(crate) fn commit_in_passing(core: &Core) {
    let has_just_failed =
        core.access_log.failed_at.lock().is_some_and(|time| time.elapsed() < PAUSE_AFTER_FAULT);
    if !has_just_failed
        && !core.database.disk.is_full()
        && let Err(error) = commit(core)
    {
        tracing::warn!("the access log waits in memory: {error}");
    }
}

impl Store {
    /// Returns at once. The entry is committed within a moment, and before any query of the log.
    pub fn log_access(&self, row: AccessRow) {
        self.core.access_log.add(row);
    }

    pub async fn commit_access_log(&self) -> Result<(), Error> {
        self.blocking_in_turn(commit).await
    }

    /// Commits the waiting entries if `sql` may read them. SQL can reach a view only by spelling its name.
    pub(crate) async fn commit_access_log_for(&self, sql: &str) -> Result<(), Error> {
        if !sql.to_ascii_lowercase().contains("access_log") {
            return Ok(());
        }
        self.commit_access_log().await.map_err(|error| {
            Error::new(
                ErrorCode::CatchingUp,
                format!("the newest of the access log is not stored yet: {error}"),
            )
            .with_hint("free some disk space and ask again; other views still answer")
        })
    }
}
