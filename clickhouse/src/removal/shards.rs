//! Deleting rows, which each shard must be told to do.

use std::time::Duration;

use crate::{Result, connection::Connection};

/// Removing rows rewrites parts, which can take long.
const REMOVAL_TIME: Duration = Duration::from_secs(3600);

impl Connection {
    /// Hides the rows from every query, on every shard.
    pub(crate) async fn delete(&self, table: &str, condition: &str) -> Result<()> {
        self.on_each_shard(table, |table| format!("DELETE FROM {table} WHERE {condition}")).await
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
