//! Refuses a cluster on which queries could miss delivered records.

use crate::{Result, connection::Connection, sql};

/// Whether a table or a database with this engine copies rows between replicas.
fn replicates(engine: &str) -> bool {
    engine.starts_with("Replicated") || engine.starts_with("Shared")
}

impl Connection {
    pub(crate) async fn has_replicas(&self) -> Result<bool> {
        let Some(cluster) = &self.cluster else { return Ok(false) };
        let (shards, servers) = self.count_shards_and_servers(cluster).await?;
        Ok(servers > shards)
    }

    /// Checks the cluster as the endpoint defines it, since inserts and queries go through that server.
    /// `table_engines` are those of the existing tables that hold rows.
    pub(crate) async fn check_cluster(&self, table_engines: &[&str]) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let (shards, servers) = self.count_shards_and_servers(cluster).await?;
        if servers == 0 {
            return Err(self.unavailable(&format!("reaches no server of the cluster {cluster}")));
        }
        // An insert and a query may each go to another replica of a shard.
        if servers > shards && !self.are_tables_replicated(table_engines).await? {
            let problem = format!(
                "is refused: the cluster {cluster} has replicas, and spanbook's tables do not replicate, so a \
                 query could miss delivered records"
            );
            return Err(self.unavailable(&problem).with_hint("use a cluster with one server in each shard"));
        }
        let nodes = self.nodes.len() as u64;
        if (1..shards).contains(&nodes) {
            let problem = format!(
                "is refused: the cluster {cluster} has {shards} shards and `nodes` lists only {nodes}, so \
                 creating tables and deleting rows would miss a shard"
            );
            return Err(self.unavailable(&problem).with_hint("list the URL of each server in `nodes`"));
        }
        Ok(())
    }

    /// `clusterAllReplicas` makes a shard of each server. Unlike `system.clusters`, it needs no grant of its own.
    async fn count_shards_and_servers(&self, cluster: &str) -> Result<(u64, u64)> {
        let count = |function| {
            format!(
                "ifNull((SELECT toUInt64(any(shardCount())) FROM {function}({}, numbers(1))), 0)",
                sql::text(cluster)
            )
        };
        let counts =
            format!("SELECT {} AS shards, {} AS servers", count("cluster"), count("clusterAllReplicas"));
        // The counts include servers that are down.
        self.outside_the_database().with_settings(&[("skip_unavailable_shards", "1")]).value(&counts).await
    }

    /// Before there are tables, the database's engine decides, because it may give them an engine of its own
    /// kind.
    async fn are_tables_replicated(&self, table_engines: &[&str]) -> Result<bool> {
        if !table_engines.is_empty() {
            return Ok(table_engines.iter().all(|engine| replicates(engine)));
        }
        let engine =
            format!("SELECT engine FROM system.databases WHERE name = {}", sql::text(&self.database));
        Ok(self
            .outside_the_database()
            .fetch::<String>(&engine)
            .await?
            .iter()
            .any(|engine| replicates(engine)))
    }
}
