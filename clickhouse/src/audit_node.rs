//! The note by which the other servers find the one that keeps the audit log.

use std::{sync::Arc, time::Duration};

use spanbook_exporters::UpstreamConfig;
use spanbook_schema::{Reply, fleet::Directory};

use crate::{Result, connection::Connection};

/// The note's key is this and the id of the node's store, and its value is the node's URL. The first release writes
/// the same note, and analyses nothing while another server renews one.
pub(crate) const KEY_PREFIX: &str = "reader ";

/// Finds the audit node of a ClickHouse upstream.
pub fn directory(config: &UpstreamConfig) -> Result<Arc<dyn Directory>> {
    // The timeout is short, because the answer is only used to name that node in an error.
    Ok(Arc::new(Connection::new(config)?.with_timeout(Duration::from_secs(3))))
}

impl Directory for Connection {
    fn audit_node(&self) -> Reply<'_, Option<String>> {
        let sql = format!(
            "SELECT value FROM notes FINAL WHERE startsWith(key, '{KEY_PREFIX}') ORDER BY written_at DESC LIMIT 1"
        );
        Box::pin(async move { Ok(self.fetch(&sql).await?.pop()) })
    }
}
