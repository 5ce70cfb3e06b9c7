//! The step from format 1 to format 2, whose raw tables are partitioned by day.
//!
//! ClickHouse cannot partition a table that exists, so each is exchanged for an empty one and then copied into it.
//! Collectors of either format go on delivering meanwhile. Any step may be cut short and done again, since a row that
//! is copied twice replaces itself.

use std::time::Duration;

use spanbook_otlp::Signal;
use spanbook_schema::{Error, ErrorCode};

use crate::{Result, connection::Connection, raw, sql};

/// The time limit for copying the records of one day.
const COPY_TIME: Duration = Duration::from_secs(24 * 3600);
const NANOS_PER_DAY: u64 = 86_400 * 1_000_000_000;

impl Connection {
    /// It does nothing to tables that are in today's format. `units` is not migrated, but made anew.
    pub(crate) async fn migrate(&self) -> Result<()> {
        let (servers, on_cluster) = self.servers();
        for server in servers {
            for table in Signal::ALL.map(raw::table) {
                let old = format!("{}_format_1", self.stored_name(table));
                if self.set_aside(server, table, &old).await? {
                    tracing::warn!(
                        "{table} is being copied into partitions; queries wait until that is done"
                    );
                    self.copy(server, &old, table).await?;
                    server.drop_table(&old, &on_cluster).await?;
                }
            }
            // The inbox now has an entry for each slice, so closed ones must not stay for an hour.
            let ttl = "toDateTime(written_at) + INTERVAL 5 MINUTE DELETE WHERE is_done";
            server
                .execute(&format!("ALTER TABLE {} {on_cluster} MODIFY TTL {ttl}", self.stored_name("inbox")))
                .await?;
        }
        Ok(())
    }

    /// Leaves a partitioned table under the usual name on one server. Returns whether one with the name `old` is left.
    async fn set_aside(&self, server: &Self, table: &str, old: &str) -> Result<bool> {
        let (stored, on_cluster) = (self.stored_name(table), self.servers().1);
        let partition_key = format!(
            "SELECT partition_key FROM system.tables WHERE database = {} AND name = {}",
            sql::text(&self.database),
            sql::text(&stored)
        );
        if server.fetch::<String>(&partition_key).await?.iter().any(String::is_empty) {
            let definition = self.table_definition(table).await?;
            server.execute(&format!("CREATE TABLE IF NOT EXISTS {old} {on_cluster} {definition}")).await?;
            server.execute(&format!("EXCHANGE TABLES {stored} AND {old} {on_cluster}")).await?;
        }
        // Detaching waits for the inserts that began before the exchange, which the copy would otherwise miss.
        let (patient, attach) =
            (server.clone().with_timeout(COPY_TIME), format!("ATTACH TABLE {old} {on_cluster}"));
        patient.execute(&format!("DETACH TABLE IF EXISTS {old} {on_cluster} SYNC")).await?;
        let absent =
            |message: &str| match message.contains("doesn't exist") || message.contains("does not exist") {
                true => Error::not_found(message),
                false => self.unavailable(&format!("cannot attach {old}: {message}")),
            };
        match patient.call_or(patient.query(&attach).execute(), absent).await {
            Err(error) if error.code == ErrorCode::NotFound => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Copies a day at a time, so that each insert fills one partition. `server` is one of [`Self::servers`].
    async fn copy(&self, server: &Self, old: &str, table: &str) -> Result<()> {
        let (source, target) = match self.cluster.as_deref().filter(|_| self.nodes.is_empty()) {
            Some(cluster) => (
                format!("cluster({}, {}, {old})", sql::text(cluster), sql::text(&self.database)),
                table.to_owned(),
            ),
            None => (old.to_owned(), self.stored_name(table)),
        };
        let server = server.clone().with_timeout(COPY_TIME);
        let days: Vec<u64> =
            server.fetch(&format!("SELECT DISTINCT intDiv(time, {NANOS_PER_DAY}) FROM {source}")).await?;
        for first in days.into_iter().map(|day| day * NANOS_PER_DAY) {
            let of_day = format!("time BETWEEN {first} AND {}", first.saturating_add(NANOS_PER_DAY - 1));
            server.execute(&format!("INSERT INTO {target} SELECT * FROM {source} WHERE {of_day}")).await?;
        }
        Ok(())
    }
}
