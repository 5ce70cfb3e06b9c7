//! The table `notes`, a small key-value store for spanbook's own bookkeeping.

use std::time::Duration;

use foldhash::HashMap;

use crate::{Result, block::Block, connection::Connection, sql};

/// The note that says how far the making of a new table `units` has come. It is absent before the first.
pub(crate) const REBUILD: &str = "rebuild";
/// The old table may be gone, and the records may not all be listed in the inbox.
pub(crate) const REBUILD_BEGUN: &str = "begun";
/// The new table exists, and every record that it lacks is listed in the inbox.
pub(crate) const REBUILD_LISTED: &str = "listed";
pub(crate) const REBUILD_FINISHED: &str = "finished";

/// The version of the rules and the settings that the records are analysed with.
pub(crate) const RULES: &str = "rules";
/// Rows of `units` with a lower version than this follow earlier rules. It is empty once they are deleted.
pub(crate) const RULES_SINCE: &str = "rules_since";

/// A reading node's `[runs] stalled_after` in microseconds, which the views read.
pub(crate) const STALLED_AFTER: &str = "stalled_after";

/// These are set after each removal, so that every node learns that its extracts are outdated.
pub(crate) const LAST_FORGET: &str = "last_forget";
pub(crate) const LAST_EXPIRY: &str = "last_expiry";

#[derive(Default)]
pub(crate) struct Note {
    pub(crate) value: String,
    /// By ClickHouse's clock, and 0 for a note that was never set.
    pub(crate) written_micros: u64,
}

pub(crate) async fn is_rebuild_unfinished(connection: &Connection) -> Result<bool> {
    let [stage] = get(connection, [REBUILD]).await?;
    Ok([REBUILD_BEGUN, REBUILD_LISTED].contains(&stage.value.as_str()))
}

/// A note that was never set is empty.
pub(crate) async fn get<const N: usize>(connection: &Connection, keys: [&str; N]) -> Result<[Note; N]> {
    let sql = format!(
        "SELECT key, value, toUInt64(toUnixTimestamp64Micro(written_at)) FROM notes FINAL WHERE key IN ({})",
        keys.map(sql::text).join(", ")
    );
    let rows: Vec<(String, String, u64)> = connection.fetch(&sql).await?;
    let mut found: HashMap<String, Note> =
        rows.into_iter().map(|(key, value, written_micros)| (key, Note { value, written_micros })).collect();
    Ok(keys.map(|key| found.remove(key).unwrap_or_default()))
}

/// The keys and the values of the notes that have one of the prefixes, and were set within `age`.
pub(crate) async fn recent(
    connection: &Connection,
    prefixes: &[&str],
    age: Duration,
) -> Result<Vec<(String, String)>> {
    let has_prefix: Vec<String> =
        prefixes.iter().map(|prefix| format!("startsWith(key, {})", sql::text(prefix))).collect();
    let (has_prefix, seconds) = (has_prefix.join(" OR "), age.as_secs());
    connection
        .fetch(&format!(
            "SELECT key, value FROM notes FINAL WHERE ({has_prefix}) AND written_at > now64(6) - {seconds}"
        ))
        .await
}

pub(crate) async fn set(connection: &Connection, key: &str, value: &str) -> Result<()> {
    set_all(connection, &[(key.to_owned(), value.to_owned())]).await
}

pub(crate) async fn set_all(connection: &Connection, notes: &[(String, String)]) -> Result<()> {
    let mut block = Block::new(notes.len());
    block.columns(notes).add("key", |(key, _)| key.as_str()).add("value", |(_, value)| value.as_str());
    connection.insert("notes", block).await
}
