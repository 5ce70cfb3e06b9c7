//! The table `ties`, by which a record finds the units that its own ids do not name.

use spanbook_analysis::{CorrelationKey, Observation, TraceKey, conversations_of_trace};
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

/// Pairs the units of `ties` with the stored units that they may be related to.
pub(super) async fn find(connection: &Connection, ties: &[Tie]) -> Result<Vec<(UnitKey, UnitKey)>> {
    // Sought together with the others, the ties of conversations would make the period reach back to 1970.
    let (timeless, timed): (Vec<&Tie>, Vec<&Tie>) = ties.iter().partition(|tie| tie.key.end_unix_nano == 0);
    let (mut pairs, others) = tokio::try_join!(search(connection, timeless), search(connection, timed))?;
    pairs.extend(others);
    pairs.retain(|(own, other)| own != other);
    Ok(pairs)
}

/// Ties that seek one key in periods that overlap. Treating them as one keeps the search linear.
struct Seekers {
    sought_key: u64,
    period: (u64, u64),
    units: Vec<UnitKey>,
    has_found: bool,
}

async fn search(connection: &Connection, mut ties: Vec<&Tie>) -> Result<Vec<(UnitKey, UnitKey)>> {
    ties.sort_unstable_by_key(|tie| (tie.key.sought_key, tie.key.start_unix_nano));
    let mut all: Vec<Seekers> = Vec::new();
    for &Tie { key: CorrelationKey { sought_key, start_unix_nano, end_unix_nano, .. }, unit, .. } in ties {
        match all.last_mut() {
            Some(last) if last.sought_key == sought_key && start_unix_nano <= last.period.1 => {
                last.period.1 = last.period.1.max(end_unix_nano);
                last.units.push(unit);
            }
            _ => all.push(Seekers {
                sought_key,
                period: (start_unix_nano, end_unix_nano),
                units: vec![unit],
                has_found: false,
            }),
        }
    }
    let Some((start, end)) = all.iter().map(|it| it.period).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    else {
        return Ok(Vec::new());
    };
    let sql = format!(
        "SELECT key, first_time, last_time, unit FROM ties WHERE last_time >= {start} AND first_time <= {end} AND {}",
        sql::among("key", all.iter().map(|seekers| seekers.sought_key))
    );
    let mut pairs = Vec::new();
    for (key, first_time, last_time, found) in connection.fetch::<(u64, u64, u64, UnitKey)>(&sql).await? {
        let first = all.partition_point(|seekers| (seekers.sought_key, seekers.period.1) < (key, first_time));
        for seekers in
            all[first..].iter_mut().take_while(|it| it.sought_key == key && it.period.0 <= last_time)
        {
            // Once all of them are paired with one unit, the first can stand for the rest.
            let unpaired = if seekers.has_found { 1 } else { seekers.units.len() };
            pairs.extend(seekers.units[..unpaired].iter().map(|unit| (*unit, found)));
            seekers.has_found = true;
        }
    }
    Ok(pairs)
}
