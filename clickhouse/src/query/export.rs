//! Records back out as OTLP/JSON.

use spanbook_otlp::Signal;
use spanbook_schema::{
    Error,
    outbox::Stored,
    query::{Export, ExportPage},
};

use super::trace;
use crate::{
    Result, blocking,
    connection::Connection,
    raw::{self, ListedRecord, RecordKey},
};

const PAGE_RECORDS: usize = 4096;

pub(super) async fn page(connection: &Connection, request: &Export) -> Result<ExportPage> {
    let (records, next_cursor) = match request.search_for_page() {
        Some(search) => {
            let found = super::lists::search(connection, &search).await?;
            let ids: Vec<_> = found.traces.iter().map(|trace| trace.trace_id).collect();
            (trace::records(connection, &ids).await?, found.next_cursor)
        }
        None => all_records(connection, request).await?,
    };
    let request = request.clone();
    blocking(move || request.page(records.iter().map(|stored| &*stored.batch), next_cursor)).await
}

/// Exports one signal after the other, in the order of the records' own times. The cursor also holds the last arrival to
/// export, so that the export ends even while records arrive.
async fn all_records(connection: &Connection, request: &Export) -> Result<(Vec<Stored>, Option<String>)> {
    let (through, after) = match &request.cursor {
        Some(cursor) => {
            parse(cursor).ok_or_else(|| Error::bad_request("the cursor does not belong to this export"))?
        }
        None => {
            let latest =
                Signal::ALL.map(|signal| format!("SELECT max(arrival) AS at FROM {}", raw::table(signal)));
            (connection.value(&format!("SELECT max(at) FROM ({})", latest.join(" UNION ALL "))).await?, None)
        }
    };
    let is_left =
        |signal: &Signal| request.signals().contains(signal) && after.is_none_or(|key| key.signal <= *signal);
    for signal in Signal::ALL.into_iter().filter(is_left) {
        let (after, arrived) = (after.filter(|key| key.signal == signal), format!("arrival <= {through}"));
        let (mut keys, mut page_bytes) = (Vec::new(), 0);
        for ListedRecord { key, bytes, .. } in
            raw::list_after(connection, signal, after, &arrived, PAGE_RECORDS).await?
        {
            page_bytes += bytes as usize;
            if page_bytes > Export::PAGE_BYTES && !keys.is_empty() {
                break;
            }
            keys.push(key);
        }
        if let Some(RecordKey { time, digest, .. }) = keys.last() {
            let cursor = format!("{through}-{signal}-{time}-{digest}");
            return Ok((raw::load(connection, keys).await?, Some(cursor)));
        }
    }
    Ok((Vec::new(), None))
}

fn parse(cursor: &str) -> Option<(u64, Option<RecordKey>)> {
    let [through, signal, time, digest] = cursor.split('-').collect::<Vec<_>>()[..] else { return None };
    let after =
        RecordKey { signal: signal.parse().ok()?, time: time.parse().ok()?, digest: digest.parse().ok()? };
    Some((through.parse().ok()?, Some(after)))
}
