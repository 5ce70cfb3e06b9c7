//! One trace or conversation, read from the raw tables and analysed afresh. That takes fewer queries than
//! collecting its rows from a dozen views, and gives the same rows, since the same analysis made those.

use clickhouse::Row;
use serde::Deserialize;
use spanbook_analysis::{ConversationParts, Settings};
use spanbook_otlp::{Signal, TraceId};
use spanbook_schema::{
    outbox::Stored,
    query::{Conversation, Trace, TraceRef, statements},
};

use super::lists::select_threads;
use crate::{
    Reader, Result, blocking,
    connection::Connection,
    derived::LoadedRecords,
    raw::{self, KeyList},
    slices::{UnitKey, unit_of_trace},
    sql,
};

async fn resolve(connection: &Connection, id: &TraceRef) -> Result<TraceId> {
    if let Some(full_id) = id.whole() {
        return Ok(full_id);
    }
    let sql =
        format!("SELECT trace_id FROM traces WHERE startsWith(trace_id, '{id}') ORDER BY trace_id LIMIT 5");
    let candidates: Vec<String> = connection.fetch(&sql).await?;
    id.choose(&candidates.iter().filter_map(|id| id.parse().ok()).collect::<Vec<_>>())
}

pub(super) async fn analysed(
    connection: &Connection,
    reader: &Reader,
    reference: &TraceRef,
) -> Result<Trace> {
    let analyse = |id| afresh(connection, reader.settings.clone(), id);
    let mut trace =
        analyse(resolve(connection, reference).await?).await?.ok_or_else(|| reference.not_found())?;
    trace.row.note_stall(reader.stalled_after);
    statements::trace::complete(connection, trace, analyse).await
}

/// What the trace's own group tells of it.
pub(super) async fn afresh(
    connection: &Connection,
    settings: Settings,
    id: TraceId,
) -> Result<Option<Trace>> {
    let unit = unit_of_trace(id);
    let loaded = LoadedRecords::of_groups(connection, &settings, vec![unit]).await?;
    let records = loaded.read_in_full(connection, unit).await?;
    let assembled = blocking(move || {
        let mut analyses = loaded.analyse(&settings);
        let ours = analyses.find(|analysis| analysis.traces.iter().any(|trace| trace.trace_id == id))?;
        ours.into_trace(id, records)
    });
    Ok(assembled.await?.map(|(trace, _span_seqs)| trace))
}

/// The spans and the log records of these traces, without the rest of their groups.
pub(super) async fn records(connection: &Connection, ids: &[TraceId]) -> Result<Vec<Stored>> {
    records_of_units(connection, &sql::among("key", ids.iter().copied().map(unit_of_trace))).await
}

/// The records of the rows of `units` that meet the condition.
pub(super) async fn records_of_units(connection: &Connection, condition: &str) -> Result<Vec<Stored>> {
    #[derive(Row, Deserialize)]
    struct RecordList {
        keys: KeyList,
    }
    let sql = format!("SELECT {} FROM units FINAL WHERE {condition}", KeyList::COLUMNS);
    let rows = connection.fetch::<RecordList>(&sql).await?;
    raw::load(connection, rows.into_iter().flat_map(|row| row.keys.into_keys()).collect()).await
}

pub(super) async fn as_otlp(connection: &Connection, reference: &TraceRef) -> Result<String> {
    let records = records(connection, &[resolve(connection, reference).await?]).await?;
    let spans = records.into_iter().find(|stored| stored.batch.signal() == Signal::Traces);
    let spans = spans.ok_or_else(|| reference.not_found())?;
    blocking(move || spans.batch.to_json_line()).await
}

pub(super) async fn conversation(
    connection: &Connection,
    settings: Settings,
    id: String,
) -> Result<Conversation> {
    let is_this_conversation = format!("kind = 'conversation' AND id = {}", sql::text(&id));
    let row = connection.rows(&format!("{} WHERE {is_this_conversation}", select_threads())).await?.pop();
    let row = row.ok_or_else(|| Conversation::not_found(&id))?;
    let keys: Vec<UnitKey> = connection
        .fetch(&format!("SELECT DISTINCT key FROM share_rows WHERE {is_this_conversation}"))
        .await?;
    let loaded = LoadedRecords::of_groups(connection, &settings, keys).await?;
    blocking(move || {
        let analyses = loaded.analyse(&settings);
        ConversationParts::from_analyses(&id, analyses).into_conversation(row)
    })
    .await
}
