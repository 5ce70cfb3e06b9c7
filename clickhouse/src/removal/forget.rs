//! Forgetting traces, conversations and users.

use std::time::Duration;

use spanbook_analysis::TraceKey;
use spanbook_otlp::Signal;
use spanbook_schema::removal::{Forget, Forgotten, Names, Removed};
use tokio::time::{Instant, sleep};

use super::choice::{self, Choice, is_among};
use crate::{
    Reader, Result,
    connection::Connection,
    derived::{Gathering, unit_key},
    inbox::{self, Listing, Reason},
    raw, sql,
};

/// How long ClickHouse gets to remove the files of the parts that it has replaced.
const CLEAN_UP_WAIT: Duration = Duration::from_secs(90);
/// Finding an id reads whole tables.
const SEARCH_TIME: Duration = Duration::from_secs(3600);

pub(crate) async fn forget(reader: &Reader, request: &Forget) -> Result<(Forgotten, Names)> {
    reader.caught_up().await?;
    let connection = &reader.connection.clone().with_timeout(SEARCH_TIME);
    let choice = choice::choose(connection, request).await?;
    let conversations =
        choice::threads_of(connection, "conversation", &choice.traces, &request.user_ids).await?;
    let names = Names {
        upstream: None,
        trace_ids: choice.traces.iter().copied().collect(),
        conversation_ids: choice.conversations.clone(),
        run_ids: choice::threads_of(connection, "run", &choice.traces, &[]).await?,
    };
    let mut forgotten = Forgotten { removed: count(connection, &choice).await?, ..Forgotten::default() };
    if request.dry_run {
        return Ok((forgotten, names));
    }

    let mut analyser = reader.analyser.lock().await;
    analyser.claim.hold(connection).await?;
    delete(connection, choice).await?;
    drop(analyser);
    reader.caught_up().await?;
    let remaining = format!(
        "SELECT DISTINCT id FROM share_rows WHERE kind = 'conversation' AND {} ORDER BY id",
        is_among("id", conversations)
    );
    forgotten.remaining_conversations = connection.fetch(&remaining).await?;
    forgotten.is_erased = !request.quick && erase(connection).await?;
    if !forgotten.is_erased {
        forgotten.remains.push(
            "No query can reach the deleted records, but their bytes stay in ClickHouse's files until it \
             replaces those. A forget that is not quick has it do so, and waits a while for that."
                .to_owned(),
        );
    }
    if forgotten.removed.records() > 0 {
        forgotten.remains.push(
            "Other collectors keep what their own stores hold, and still deliver their backlogs: forget there \
             too. ClickHouse's query log and backups may name the ids."
                .to_owned(),
        );
    }
    Ok((forgotten, names))
}

async fn count(connection: &Connection, choice: &Choice) -> Result<Removed> {
    let of = |table| {
        format!(
            "SELECT coalesce(trace_id, '') AS id FROM {table} WHERE {}",
            is_among("trace_id", &choice.traces)
        )
    };
    let traces = format!("SELECT uniqExact(id) FROM ({} UNION ALL {})", of("raw_spans"), of("raw_logs"));
    let mut removed = Removed { traces: connection.value(&traces).await?, ..Removed::default() };
    choice.records.iter().flatten().for_each(|key| removed.count(key.signal));
    Ok(removed)
}

/// Every version of the rows of their groups goes with the records. What is left of the groups is listed
/// for analysis first, so that it comes back even if this is cut short.
async fn delete(connection: &Connection, Choice { traces, records, .. }: Choice) -> Result<()> {
    let traces = traces.into_iter().filter_map(|id| unit_key(&TraceKey::Trace(id))).collect();
    let units =
        Gathering::around(connection, records.concat()).await?.with_units(connection, traces).await?.units;
    if !units.is_empty() {
        let keys = units.values().flat_map(|members| &members.records).copied().collect();
        inbox::add(connection, &Listing { keys, bytes: 0 }, Reason::Change).await?;
        connection.delete("units", &sql::among("key", units.keys().copied())).await?;
        connection.delete("ties", &sql::among("unit", units.keys().copied())).await?;
    }
    for (signal, condition) in records.into_iter().flat_map(raw::conditions) {
        connection.delete(raw::table(signal), &condition).await?;
    }
    Ok(())
}

/// Returns whether no file holds a deleted row any more.
async fn erase(connection: &Connection) -> Result<bool> {
    for table in Signal::ALL.map(raw::table).into_iter().chain(["units"]) {
        connection.purge(table).await?;
    }
    let purged: u32 = connection.value("SELECT toUInt32(now())").await?;
    let replaced = format!(
        "SELECT count() FROM {} AND NOT active AND modification_time <= {purged}",
        connection.parts()
    );
    let deadline = Instant::now() + CLEAN_UP_WAIT;
    while connection.value::<u64>(&replaced).await? > 0 {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok(true)
}
