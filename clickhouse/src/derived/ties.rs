//! The table `ties`, by which a record finds the units that its own ids do not name.

use foldhash::HashMap;
use spanbook_analysis::{CorrelationKey, Observation, SoughtKeys, TraceKey, conversations_of_trace};
use xxhash_rust::xxh3::xxh3_64;

use super::observing::ByUnit;
use crate::{Result, block::Block, connection::Connection, slices::UnitKey, sql};

/// A row of the table.
pub(super) struct Tie {
    key: CorrelationKey,
    unit: UnitKey,
    arrival: u64,
}

/// A conversation ties its untraced log records to the traces that name it. Each side seeks only the other.
fn key_of_conversation(id: &str, is_untraced: bool) -> CorrelationKey {
    let key = xxh3_64(id.as_bytes()) ^ u64::from(is_untraced);
    CorrelationKey { key, sought_key: key ^ 1, start_unix_nano: 0, end_unix_nano: 0 }
}

pub(super) fn of(records: &ByUnit) -> Vec<Tie> {
    let mut ties = Vec::new();
    for (&unit, observations) in records {
        let observations: Vec<&Observation> = observations.iter().collect();
        let arrival = observations.iter().map(|observation| observation.seq()).max().unwrap_or(0);
        let mut keys: Vec<CorrelationKey> =
            observations.iter().flat_map(|it| it.correlation_keys()).collect();
        keys.extend(
            conversations_of_trace(&observations).into_iter().map(|id| key_of_conversation(id, false)),
        );
        if let TraceKey::Conversation(id) = observations[0].trace_key() {
            keys.push(key_of_conversation(id, true));
        }
        ties.extend(keys.into_iter().map(|key| Tie { key, unit, arrival }));
    }
    ties
}

pub(super) async fn insert(connection: &Connection, ties: &[Tie]) -> Result<()> {
    let mut block = Block::new(ties.len());
    block
        .columns(ties)
        .add("key", |tie| tie.key.key)
        .add("first_time", |tie| tie.key.start_unix_nano)
        .add("last_time", |tie| tie.key.end_unix_nano)
        .add("unit", |tie| tie.unit)
        .add("last_arrival", |tie| tie.arrival);
    connection.insert("ties", block).await
}

/// Pairs of units that connect those of `ties` to the stored units that they may be related to.
pub(super) async fn find(connection: &Connection, ties: &[Tie]) -> Result<Vec<(UnitKey, UnitKey)>> {
    // Sought together with the others, the ties of conversations would make the period reach back to 1970.
    let (timeless, timed): (Vec<&Tie>, Vec<&Tie>) = ties.iter().partition(|tie| tie.key.end_unix_nano == 0);
    let (mut pairs, others) = tokio::try_join!(search(connection, timeless), search(connection, timed))?;
    pairs.extend(others);
    pairs.retain(|(own, other)| own != other);
    Ok(pairs)
}

async fn search(connection: &Connection, ties: Vec<&Tie>) -> Result<Vec<(UnitKey, UnitKey)>> {
    let Some(sought) = SoughtKeys::new(ties.iter().map(|tie| tie.key).collect()) else {
        return Ok(Vec::new());
    };
    let (start, end) = sought.period();
    let sql = format!(
        "SELECT key, first_time, last_time, unit FROM ties WHERE last_time >= {start} AND first_time <= {end} AND {}",
        sql::among("key", sought.keys())
    );
    // The first unit that is found in a sought period stands for the others, which keeps the pairs few.
    let (mut first_found, mut pairs) = (HashMap::default(), Vec::new());
    for (key, first_time, last_time, found) in connection.fetch::<(u64, u64, u64, UnitKey)>(&sql).await? {
        for place in sought.places(key, first_time, last_time) {
            pairs.push((*first_found.entry(place).or_insert(found), found));
        }
    }
    for Tie { key, unit, .. } in ties {
        let places = sought.places(key.sought_key, key.start_unix_nano, key.end_unix_nano);
        pairs.extend(places.filter_map(|place| Some((*unit, *first_found.get(&place)?))));
    }
    Ok(pairs)
}
