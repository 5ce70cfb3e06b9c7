//! The table `ties`, by which a record finds the rows of `units` that its own ids do not name.

use spanbook_analysis::{CorrelationKey, Observation, SoughtKeys};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Result, block::Block, connection::Connection, sql};

/// A row of the table `ties`.
pub(super) struct CorrelationRow {
    key: CorrelationKey,
    /// The key of the row of `units` that it leads to.
    leads_to: u128,
    last_arrival: u64,
}

/// A conversation that a trace names is stored like a correlation key, with both times 0.
fn key_of_conversation(id: &str) -> CorrelationKey {
    let key = xxh3_64(id.as_bytes());
    CorrelationKey { key, sought_key: key, start_unix_nano: 0, end_unix_nano: 0 }
}

/// The rows for `observations`, which are all the records of one trace key.
pub(super) fn rows(observations: &[&Observation], leads_to: u128, last_arrival: u64) -> Vec<CorrelationRow> {
    let own_keys = observations.iter().flat_map(|observation| observation.correlation_keys());
    let conversations = spanbook_analysis::conversations_of_trace(observations);
    let keys = own_keys.chain(conversations.into_iter().map(key_of_conversation));
    keys.map(|key| CorrelationRow { key, leads_to, last_arrival }).collect()
}

pub(super) fn block<'r>(rows: impl IntoIterator<Item = &'r CorrelationRow>) -> Block {
    let rows = Vec::from_iter(rows);
    let mut block = Block::new(rows.len());
    block
        .columns(rows)
        .add("key", |row| row.key.key)
        .add("first_time", |row| row.key.start_unix_nano)
        .add("last_time", |row| row.key.end_unix_nano)
        .add("unit", |row| row.leads_to)
        .add("last_arrival", |row| row.last_arrival);
    block
}

/// The keys of the rows of `units` whose traces name one of these conversations.
pub(super) async fn find_traces_naming(
    connection: &Connection,
    conversation_ids: &[String],
) -> Result<Vec<u128>> {
    match SoughtKeys::new(conversation_ids.iter().map(|id| key_of_conversation(id)).collect()) {
        Some(sought) => find(connection, &sought).await,
        None => Ok(Vec::new()),
    }
}

/// The keys of the rows of `units` that have a correlation key which is sought.
pub(super) async fn find(connection: &Connection, sought: &SoughtKeys) -> Result<Vec<u128>> {
    let (start, end) = sought.period();
    let sql = format!(
        "SELECT key, first_time, last_time, unit FROM ties WHERE last_time >= {start} AND first_time <= {end} AND {}",
        sql::among("key", sought.keys())
    );
    let mut found = Vec::new();
    for (key, first_time, last_time, leads_to) in connection.fetch::<(u64, u64, u64, u128)>(&sql).await? {
        if sought.matches(key, first_time, last_time) {
            found.push(leads_to);
        }
    }
    Ok(found)
}
