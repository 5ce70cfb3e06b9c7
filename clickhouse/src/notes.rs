//! The table `notes`, a small key-value store for spanbook's own bookkeeping.

use crate::{Result, block::Block, connection::Connection, sql};

pub(crate) async fn get(connection: &Connection, key: &str) -> Result<Option<String>> {
    Ok(connection
        .fetch(&format!("SELECT value FROM notes FINAL WHERE key = {}", sql::text(key)))
        .await?
        .pop())
}

pub(crate) async fn set(connection: &Connection, key: &str, value: &str) -> Result<()> {
    let mut block = Block::new(1);
    block.columns([()]).add("key", |()| key).add("value", |()| value);
    connection.insert("notes", block).await
}
