//! The exporter that inserts records into ClickHouse.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use chrono::Utc;
use spanbook_exporters::{
    Accepted, Checks, Export, ExportError, Exporter, Fault, Protocol, Records, UpstreamConfig,
};

use crate::{
    Result, blocking,
    connection::Connection,
    inbox::{self, Reason},
    raw::{self, RawInsert},
};

/// The exporter of an upstream, if its protocol is `clickhouse`. ClickHouse need not be running.
pub fn exporter(config: &UpstreamConfig) -> Result<Option<Arc<dyn Exporter>>> {
    if config.protocol() != Protocol::ClickHouse {
        return Ok(None);
    }
    Ok(Some(Arc::new(ClickHouseExporter {
        connection: Connection::new(config)?,
        next_arrival: AtomicU64::new(0),
    })))
}

struct ClickHouseExporter {
    connection: Connection,
    next_arrival: AtomicU64,
}

impl Exporter for ClickHouseExporter {
    /// No row can be too large or malformed for these tables, so no failure blames the records.
    fn export(&self, records: Records) -> Export<'_> {
        let failed = |error: spanbook_schema::Error| ExportError {
            hint: error.hint,
            ..ExportError::new(Fault::Unavailable, error.message)
        };
        Box::pin(async move { self.insert(records).await.map_err(failed) })
    }

    fn batch_bytes(&self) -> usize {
        8_000_000
    }

    /// Each insert makes a part, which ClickHouse then has to merge.
    fn linger(&self) -> Duration {
        Duration::from_millis(250)
    }

    fn checks(&self) -> Checks<'_> {
        Box::pin(async { vec![self.connection.check_grants().await] })
    }
}

impl ClickHouseExporter {
    async fn insert(&self, records: Records) -> Result<Accepted> {
        self.connection.prepare().await?;
        let (table, first_arrival) =
            (raw::table(records.signal()), self.reserve_arrival_times(records.len() as u64));
        let RawInsert { block, records } =
            blocking(move || raw::prepare_insert(&records, first_arrival)).await?;
        self.connection.insert(table, block).await?;
        inbox::add(&self.connection, &records, Reason::Change).await?;
        Ok(Accepted {
            bytes: records.iter().map(|record| record.bytes as usize).sum(),
            ..Accepted::default()
        })
    }

    /// Reserves `count` consecutive nanoseconds as arrival times, and returns the first. They keep the commit
    /// order even if the clock is set back.
    fn reserve_arrival_times(&self, count: u64) -> u64 {
        let now = Utc::now().timestamp_nanos_opt().unwrap_or_default().unsigned_abs();
        self.next_arrival.fetch_max(now, Ordering::Relaxed);
        self.next_arrival.fetch_add(count, Ordering::Relaxed)
    }
}
