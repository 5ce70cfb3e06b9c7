//! Forgetting traces, conversations and users.

use std::time::Duration;

use spanbook_analysis::Settings;
use spanbook_otlp::Signal;
use spanbook_schema::{
    query::ThreadKind,
    removal::{Forget, Forgotten, ForgottenIds, Removed},
};
use tokio::time::{Instant, sleep};

use super::choice::{self, Choice, is_among};
use crate::{
    Reader, Result,
    connection::Connection,
    derived::StoredGroups,
    inbox::{self, Reason},
    notes,
    raw::{self, ListedRecord},
    slices::{slice_of, unit_of_trace},
    sql,
};

/// How long ClickHouse gets to remove the files of the parts that it has replaced.
const CLEAN_UP_WAIT: Duration = Duration::from_secs(90);
/// The time limit for one statement. It is long, because finding an id reads whole tables.
const SEARCH_TIME: Duration = Duration::from_secs(3600);

pub(crate) async fn forget(reader: &Reader, request: &Forget) -> Result<(Forgotten, ForgottenIds)> {
    reader.caught_up().await?;
    let connection = &reader.connection.clone().with_timeout(SEARCH_TIME);
    let choice = choice::choose(connection, &reader.settings, request).await?;
    let conversations =
        choice::threads_of(connection, ThreadKind::Conversation, &choice.traces, &request.user_ids).await?;
    let names = ForgottenIds {
        upstream: None,
        trace_ids: choice.traces.iter().copied().collect(),
        conversation_ids: choice.conversations.clone(),
        run_ids: choice::threads_of(connection, ThreadKind::Run, &choice.traces, &[]).await?,
    };
    let mut forgotten = Forgotten { removed: count(connection, &choice).await?, ..Forgotten::default() };
    if request.dry_run {
        return Ok((forgotten, names));
    }

    let mut analyser = reader.analyser.lock().await;
    let held = analyser.pause_all_nodes().await?;
    let deleted = delete(connection, &reader.settings, choice).await;
    notes::set(connection, notes::LAST_FORGET, "").await?;
    deleted?;
    // Had the pause ended early, another node could have written rows back.
    reader.claims.end_of(&held).await?;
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
            "Other collectors and reading nodes keep what their own stores hold, and still deliver their backlogs: forget there \
             too. ClickHouse's query log and backups may name the ids."
                .to_owned(),
        );
    }
    Ok((forgotten, names))
}

async fn count(connection: &Connection, choice: &Choice) -> Result<Removed> {
    let select_from = |table| {
        format!(
            "SELECT coalesce(trace_id, '') AS id FROM {table} WHERE {}",
            is_among("trace_id", &choice.traces)
        )
    };
    let traces = format!(
        "SELECT uniqExact(id) FROM ({} UNION ALL {})",
        select_from("raw_spans"),
        select_from("raw_logs")
    );
    let mut removed = Removed { traces: connection.value(&traces).await?, ..Removed::default() };
    for key in choice.records.iter().flatten() {
        removed.count(key.signal);
    }
    Ok(removed)
}

/// Deletes the chosen records, and every version of the derived rows of their groups. The groups' records are
/// listed in the inbox first, so that those which remain get their rows back even if this is cut short.
async fn delete(
    connection: &Connection,
    settings: &Settings,
    Choice { traces, records, .. }: Choice,
) -> Result<()> {
    let units = traces.into_iter().map(unit_of_trace).collect();
    let StoredGroups { units, records: of_groups } =
        StoredGroups::around(connection, settings, records.concat(), units).await?;
    if !units.is_empty() {
        let listed: Vec<_> = of_groups
            .into_iter()
            .map(|(unit, key)| ListedRecord { key, slice: slice_of(unit), bytes: 0 })
            .collect();
        inbox::add(connection, &listed, Reason::Change).await?;
        connection.delete("units", &sql::among("key", units.iter().copied())).await?;
        connection.delete("ties", &sql::among("unit", units)).await?;
    }
    for (signal, condition) in records.into_iter().flat_map(raw::conditions) {
        connection.delete(raw::table(signal), &condition).await?;
    }
    Ok(())
}

/// Has ClickHouse rewrite its files. Returns whether no file holds a deleted row any more.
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
