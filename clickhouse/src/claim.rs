//! The claim that makes one server the reading node, and by which the collectors find it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use spanbook_exporters::UpstreamConfig;
use spanbook_schema::{Error, Reply, fleet::Directory};

use crate::{Result, connection::Connection, notes, sql};

/// A claim is a note whose key is this prefix and the id of the reading node's store. Its value is that
/// node's URL.
const READER_KEY_PREFIX: &str = "reader ";
const RENEW_EVERY: Duration = Duration::from_secs(4);
const CLAIM_SECONDS: u64 = 15;

/// A server's claim to be the only reading node. Two servers that analysed at once would overwrite each
/// other's rows.
pub(crate) struct Claim {
    key: String,
    url: String,
    renewed: Option<Instant>,
}

impl Claim {
    pub(crate) fn new(store_id: &str, url: &str) -> Self {
        Self { key: format!("{READER_KEY_PREFIX}{store_id}"), url: url.to_owned(), renewed: None }
    }

    /// Once this returns, no other server starts to analyse for some seconds.
    pub(crate) async fn hold(&mut self, connection: &Connection) -> Result<()> {
        if self.renewed.is_some_and(|at| at.elapsed() < RENEW_EVERY) {
            return Ok(());
        }
        let began = Instant::now();
        self.require_no_other_reader(connection).await?;
        notes::set(connection, &self.key, &self.url).await?;
        // If two servers claim at the same moment, at least one of them sees the other now.
        self.require_no_other_reader(connection).await?;
        self.renewed = Some(began);
        Ok(())
    }

    async fn require_no_other_reader(&self, connection: &Connection) -> Result<()> {
        let others = format!("key != {} AND written_at > now64(6) - {CLAIM_SECONDS}", sql::text(&self.key));
        let Some(url) = latest_reader(connection, &others).await? else { return Ok(()) };
        Err(Error::unavailable(format!("{url} is the reading node of this database already"))
            .with_hint("keep [query] on one server: each has an audit log of its own"))
    }
}

async fn latest_reader(connection: &Connection, condition: &str) -> Result<Option<String>> {
    let sql = format!(
        "SELECT value FROM notes FINAL WHERE startsWith(key, '{READER_KEY_PREFIX}') AND {condition} \
         ORDER BY written_at DESC LIMIT 1"
    );
    Ok(connection.fetch(&sql).await?.pop())
}

/// Finds the reading node of a ClickHouse upstream.
pub fn directory(config: &UpstreamConfig) -> Result<Arc<dyn Directory>> {
    // The timeout is short, because the answer is only used to name the reading node in an error.
    Ok(Arc::new(Connection::new(config)?.with_timeout(Duration::from_secs(3))))
}

impl Directory for Connection {
    fn reading_node(&self) -> Reply<'_, Option<String>> {
        Box::pin(latest_reader(self, "true"))
    }
}
