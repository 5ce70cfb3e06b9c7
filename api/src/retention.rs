//! Retention: its settings, and the loop that applies them to the server's stores.

use std::time::Duration;

use bytesize::ByteSize;
use chrono::{TimeDelta, Utc};
use serde::Deserialize;
use spanbook_schema::{
    Error,
    access::{Access, Action},
    removal::{Keep, Removed, Retention, RetentionStatus},
};
use tokio::time::{Instant, timeout};

use crate::{Api, Caller};

/// How often the size of the store is looked at, unless a commit finds it over the limit before.
const TICK: Duration = Duration::from_secs(1);
/// A store with a few rows in each table takes about this much.
const LEAST_MAX_SIZE: ByteSize = ByteSize::mb(2);

/// The `[retention]` table. It concerns the server's own store, and on the audit node `max_age` the warehouse too.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionConfig {
    /// How long a trace is kept after its last record arrived.
    #[serde(with = "humantime_serde")]
    pub max_age: Option<Duration>,
    /// How large the store's files may grow.
    pub max_size: Option<ByteSize>,
    pub keep: Keep,
}

impl RetentionConfig {
    pub fn validate(&self) -> Result<(), Error> {
        if self.max_age.is_some_and(|age| age < TICK) {
            let hint = "write it like \"30d\", or leave it out to keep traces of any age";
            return Err(Error::bad_request("retention.max_age is less than a second").with_hint(hint));
        }
        if self.max_size.is_some_and(|size| size < LEAST_MAX_SIZE) {
            let hint = "write it like \"50GB\", or leave it out for no limit";
            return Err(Error::bad_request("retention.max_size is less than 2MB").with_hint(hint));
        }
        Ok(())
    }

    fn retention(&self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_size.map(|size| size.0), keep: self.keep }
    }

    /// After each removal, shared text is stored once more, so removals are no more frequent than needed.
    fn expiry_interval(&self) -> Duration {
        let for_age = self.age_interval();
        if self.keep == Keep::Undelivered { for_age.min(Duration::from_secs(5)) } else { for_age }
    }

    fn age_interval(&self) -> Duration {
        const LONGEST: Duration = Duration::from_secs(600);
        self.max_age.map_or(LONGEST, |age| (age / 100).clamp(TICK, LONGEST))
    }
}

impl Api {
    async fn expire_in_the_warehouse(&self, max_age: Option<Duration>) -> Result<Removed, Error> {
        let cutoff = max_age.and_then(|age| Utc::now().checked_sub_signed(TimeDelta::from_std(age).ok()?));
        // Each expiry pauses all nodes, so only one of them does it.
        let Some(cutoff) = cutoff.filter(|_| self.query_router.other_audit_node().is_none()) else {
            return Ok(Removed::default());
        };
        let Some(warehouse) = self.query_router.warehouse().await? else { return Ok(Removed::default()) };
        warehouse.expire(cutoff).await
    }

    fn note_removal(&self, key: &str, started: Instant, removed: Removed) {
        if removed.records() > 0 {
            self.extracts.note_retention();
            let what =
                format!("retention.{key}: {} records, with {} traces", removed.records(), removed.traces);
            let duration_ms = started.elapsed().as_secs_f64() * 1e3;
            self.access_log.record(&Caller::Local, Action::Delete, Access { what, duration_ms, error: None });
        }
    }

    /// Runs until it is dropped. Start it once the upstreams have their lanes, or they hold nothing back.
    pub async fn enforce_retention(&self, config: &RetentionConfig) {
        let retention = config.retention();
        if retention == Retention::default() {
            return;
        }
        let mut status = RetentionStatus {
            max_age_seconds: retention.max_age.map(|age| age.as_secs()),
            max_size_bytes: retention.max_bytes,
            keep: retention.keep,
            ..RetentionStatus::default()
        };
        if let Some(max_bytes) = retention.max_bytes {
            self.store.limit_size(max_bytes);
        }
        let (mut next_expiry, mut next_in_the_warehouse) = (Instant::now(), Instant::now());
        loop {
            *self.retention.lock() = Some(status.clone());
            let _ = timeout(TICK, self.store.size_limit_passed()).await;
            let round = async {
                let started = Instant::now();
                if started >= next_expiry {
                    let expiry = self.store.expire(retention, Utc::now()).await?;
                    self.note_removal("max_age", started, expiry.removed);
                    status.removed.add(expiry.removed);
                    status.held_back = expiry.held_back;
                    next_expiry = Instant::now() + config.expiry_interval();
                }
                if let Some(max_bytes) = retention.max_bytes {
                    let (started, removed) = (Instant::now(), self.store.trim(max_bytes).await?);
                    self.note_removal("max_size", started, removed);
                    status.removed.add(removed);
                }
                if started >= next_in_the_warehouse {
                    let removed = self.expire_in_the_warehouse(retention.max_age).await?;
                    self.note_removal("max_age in the warehouse", started, removed);
                    status.removed.add(removed);
                    next_in_the_warehouse = Instant::now() + config.age_interval();
                }
                Ok::<_, Error>(())
            };
            let error = round.await.err().map(|error| error.message);
            if let Some(error) = error.as_ref().filter(|_| status.last_error.is_none()) {
                tracing::error!("retention failed and will be tried again: {error}");
            }
            (status.last_run, status.last_error) = (Some(Utc::now()), error);
        }
    }
}
