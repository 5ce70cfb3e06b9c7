//! One trace or conversation, read from the raw tables and analysed afresh. That takes fewer queries than
//! collecting its rows from a dozen views, and gives the same, since it is the same function.

use clickhouse::Row;
use serde::Deserialize;
use spanbook_analysis::{
    Analysis, Prices, TraceKey,
    diagnosis::{self, Transcript},
};
use spanbook_otlp::{Batch, Signal, TraceId};
use spanbook_schema::{
    outbox::Stored,
    query::{Conversation, Trace, TraceRef},
    rows::{LogRow, SpanRow},
};

use super::lists::select_threads;
use crate::{
    Result, blocking,
    connection::Connection,
    derived::{Gathering, UnitKey, unit_key},
    raw::{self, KeyList},
    sql,
};

async fn resolve(connection: &Connection, id: &TraceRef) -> Result<TraceId> {
    if let Some(whole) = id.whole() {
        return Ok(whole);
    }
    let sql =
        format!("SELECT trace_id FROM traces WHERE startsWith(trace_id, '{id}') ORDER BY trace_id LIMIT 5");
    let candidates: Vec<String> = connection.fetch(&sql).await?;
    id.choose(&candidates.iter().filter_map(|id| id.parse().ok()).collect::<Vec<_>>())
}

pub(super) async fn analysed(connection: &Connection, prices: Prices, reference: &TraceRef) -> Result<Trace> {
    let id = resolve(connection, reference).await?;
    let key = unit_key(&TraceKey::Trace(id));
    let gathering = Gathering::default().with_units(connection, Vec::from_iter(key)).await?;
    let members = key.and_then(|key| gathering.units.get(&key)).ok_or_else(|| reference.not_found())?;
    let records = raw::load(connection, members.records.clone()).await?;
    let trace = blocking(move || {
        let has_it = |analysis: &Analysis| analysis.traces.iter().any(|row| row.trace_id == id);
        let group = gathering.analyse(&prices).into_iter().find(|group| has_it(&group.analysis))?;
        let (mut spans, mut logs) = (Vec::new(), Vec::new());
        for Stored { digests, batch, .. } in &records {
            match &**batch {
                Batch::Spans(all) => {
                    let shown =
                        all.iter().zip(digests).filter(|(_, digest)| !group.superseded.contains(digest));
                    spans.extend(shown.map(|(span, _)| SpanRow::from(span)));
                }
                Batch::Logs(all) => logs.extend(all.iter().map(LogRow::from)),
                Batch::Points(_) => {}
            }
        }
        group.analysis.into_trace(id, spans, logs)
    });
    trace.await?.ok_or_else(|| reference.not_found())
}

/// The spans and the log records of these traces, without the rest of their groups.
pub(super) async fn records(connection: &Connection, ids: &[TraceId]) -> Result<Vec<Stored>> {
    #[derive(Row, Deserialize)]
    struct Members {
        keys: KeyList,
    }
    let among = sql::among("key", ids.iter().filter_map(|id| unit_key(&TraceKey::Trace(*id))));
    let sql = format!("SELECT {} FROM units FINAL WHERE {among}", KeyList::COLUMNS);
    let units = connection.fetch::<Members>(&sql).await?;
    raw::load(connection, units.into_iter().flat_map(|unit| unit.keys.into_keys()).collect()).await
}

pub(super) async fn as_otlp(connection: &Connection, reference: &TraceRef) -> Result<String> {
    let records = records(connection, &[resolve(connection, reference).await?]).await?;
    let spans = records.into_iter().find(|stored| stored.batch.signal() == Signal::Traces);
    let spans = spans.ok_or_else(|| reference.not_found())?;
    blocking(move || spans.batch.to_json_line()).await
}

pub(super) async fn conversation(
    connection: &Connection,
    prices: Prices,
    id: String,
) -> Result<Conversation> {
    let is_it = format!("kind = 'conversation' AND id = {}", sql::text(&id));
    let row = connection.rows(&format!("{} WHERE {is_it}", select_threads())).await?.pop();
    let row = row.ok_or_else(|| Conversation::not_found(&id))?;
    let keys: Vec<UnitKey> =
        connection.fetch(&format!("SELECT DISTINCT key FROM share_rows WHERE {is_it}")).await?;
    let gathering = Gathering::default().with_units(connection, keys).await?;
    blocking(move || {
        let (mut lists, mut llm_calls, mut tool_calls) = (Vec::new(), Vec::new(), Vec::new());
        let mut cues = Vec::new();
        let is_ours = |conversation_id: &Option<String>| conversation_id.as_ref() == Some(&id);
        for analysis in gathering.analyse(&prices).into_iter().map(|group| group.analysis) {
            lists.extend(analysis.messages.into_iter().filter(|it| is_ours(&it.conversation_id)));
            llm_calls.extend(analysis.llm_calls.into_iter().filter(|it| is_ours(&it.conversation_id)));
            tool_calls.extend(analysis.tool_calls.into_iter().filter(|it| is_ours(&it.conversation_id)));
            cues.extend(analysis.turn_cues.into_iter().filter(|cue| cue.conversation_id == id));
        }
        let Transcript { messages, turns } = diagnosis::transcript(&lists, &llm_calls, &tool_calls, &cues);
        Conversation { row, messages, turns, counted_llm_calls: llm_calls }
    })
    .await
}
