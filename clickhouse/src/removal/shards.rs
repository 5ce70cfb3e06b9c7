//! Deleting rows, which each shard must be told to do.

use std::time::Duration;

use crate::{Result, connection::Connection, sql};

/// Removing rows rewrites parts, which can take long.
const REMOVAL_TIME: Duration = Duration::from_secs(3600);

impl Connection {
    /// Hides the rows from every query, on every shard.
    pub(crate) async fn delete(&self, table: &str, condition: &str) -> Result<()> {
        self.on_each_shard(table, |table| format!("DELETE FROM {table} WHERE {condition}")).await
    }

    /// Drops the parts in which every row meets the condition, which frees a partition's space at once. Dropping the
    /// partition itself could take a record with it that has just arrived.
    pub(crate) async fn drop_parts(&self, table: &str, condition: &str) -> Result<()> {
        let ((servers, on_cluster), table) = (self.servers(), self.stored_name(table));
        // Each server has its own names for parts, so `ON CLUSTER` cannot drop them.
        for server in servers.iter().filter(|_| on_cluster.is_empty()) {
            let server = server
                .clone()
                .with_timeout(REMOVAL_TIME)
                .with_settings(&[("max_partition_size_to_drop", "0")]);
            let parts = format!(
                "SELECT toString(_part) FROM {table} WHERE _part IN (SELECT DISTINCT _part FROM {table} WHERE {condition})
                GROUP BY _part HAVING min({condition})"
            );
            for part in server.fetch::<String>(&parts).await? {
                // A part that was merged meanwhile is gone. Its rows are left to `Self::delete`.
                if let Err(error) =
                    server.execute(&format!("ALTER TABLE {table} DROP PART {}", sql::text(&part))).await
                {
                    tracing::debug!("the part {part} of {table} was not dropped: {error}");
                }
            }
        }
        Ok(())
    }

    /// Rewrites the parts that have deleted rows.
    pub(crate) async fn purge(&self, table: &str) -> Result<()> {
        self.on_each_shard(table, |table| format!("ALTER TABLE {table} APPLY DELETED MASK")).await
    }

    async fn on_each_shard(&self, table: &str, statement: impl Fn(&str) -> String) -> Result<()> {
        let (servers, on_cluster) = self.servers();
        let statement = statement(&format!("{} {on_cluster}", self.stored_name(table)));
        for server in servers {
            let patient = server.clone().with_timeout(REMOVAL_TIME).with_settings(&[("mutations_sync", "2")]);
            patient.execute(&statement).await?;
        }
        Ok(())
    }
}
