//! How a record finds stored units that its own ids do not name.

use foldhash::{HashMap, HashSet};
use spanbook_analysis::{CorrelationKey, Observation, TraceKey};
use xxhash_rust::xxh3::xxh3_64;

use super::related::{Group, UnitKey};
use crate::{Result, block::Block, connection::Connection, sql};

/// A trace's tie to a conversation that it names, which that conversation's untraced logs look for.
fn to_conversation(id: &str) -> CorrelationKey {
    let key = xxh3_64(id.as_bytes());
    CorrelationKey { key, sought_key: key, start_unix_nano: 0, end_unix_nano: 0 }
}

pub(super) fn block(groups: &[Group]) -> Block {
    let mut ties = Vec::new();
    for group in groups {
        let (last_arrival, mut named) = (group.last_arrival(), None);
        for &(unit, observation) in &group.observations {
            let conversation = observation.conversation_id().filter(|id| {
                matches!(observation.unit(), TraceKey::Trace(_))
                    && named.replace((unit, *id)) != Some((unit, *id))
            });
            let own = observation.ties().chain(conversation.map(to_conversation));
            ties.extend(own.map(|tie| (tie, unit, last_arrival)));
        }
    }
    let mut block = Block::new(ties.len());
    block
        .columns(ties)
        .add("key", |(tie, ..)| tie.key)
        .add("first_time", |(tie, ..)| tie.start_unix_nano)
        .add("last_time", |(tie, ..)| tie.end_unix_nano)
        .add("unit", |(_, unit, _)| unit)
        .add("last_arrival", |(.., last_arrival)| last_arrival);
    block
}

/// The stored units that `observations` are tied to.
pub(super) async fn find(connection: &Connection, observations: &[Observation]) -> Result<Vec<UnitKey>> {
    let conversations: HashSet<&str> = observations
        .iter()
        .filter_map(|it| if let TraceKey::Conversation(id) = it.unit() { Some(id.as_str()) } else { None })
        .collect();
    let conversations = conversations.into_iter().map(to_conversation).collect();
    let responses =
        observations.iter().flat_map(Observation::ties).map(CorrelationKey::counterpart).collect();
    Ok([overlapping(connection, conversations).await?, overlapping(connection, responses).await?].concat())
}

async fn overlapping(connection: &Connection, wanted: Vec<CorrelationKey>) -> Result<Vec<UnitKey>> {
    let earliest = wanted.iter().map(|tie| tie.start_unix_nano).min();
    let Some((earliest, latest)) = earliest.zip(wanted.iter().map(|tie| tie.end_unix_nano).max()) else {
        return Ok(Vec::new());
    };
    let mut by_key: HashMap<u64, Vec<CorrelationKey>> = HashMap::default();
    wanted.into_iter().for_each(|tie| by_key.entry(tie.key).or_default().push(tie));
    let sql = format!(
        "SELECT key, first_time, last_time, unit FROM ties WHERE last_time >= {earliest} AND first_time <= {latest} AND {}",
        sql::among("key", by_key.keys().copied())
    );
    let mut found: Vec<(u64, u64, u64, UnitKey)> = connection.fetch(&sql).await?;
    found.retain(|(key, first, last, _)| {
        let overlaps = |tie: &CorrelationKey| tie.start_unix_nano <= *last && *first <= tie.end_unix_nano;
        by_key.get(key).is_some_and(|ties| ties.iter().any(overlaps))
    });
    Ok(found.into_iter().map(|(.., unit)| unit).collect())
}
