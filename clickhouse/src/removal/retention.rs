//! Retention by age. All of a group is deleted at once, when its last record is old enough.

use spanbook_otlp::Signal;
use spanbook_schema::{removal::Removed, time::Timestamp};

use crate::{Reader, Result, raw, sql};

pub(crate) async fn expire(reader: &Reader, cutoff: Timestamp) -> Result<Removed> {
    // Only the analysis knows which old records belong to traces that still grow.
    reader.caught_up().await?;
    let connection = &reader.connection;
    let mut analyser = reader.analyser.lock().await;
    analyser.claim.hold(connection).await?;

    let cutoff = cutoff.timestamp_nanos_opt().unwrap_or(0).max(0);
    let is_expired = format!("last_arrival < {cutoff}");
    let growing = format!(
        "SELECT arrayJoin(records.digest) FROM units FINAL WHERE first_arrival < {cutoff} AND NOT {is_expired}"
    );
    let is_old = format!(
        "arrival < {cutoff} AND NOT {}",
        sql::among("digest", connection.fetch::<u64>(&growing).await?)
    );
    let mut counts = [0; 3];
    for (count, signal) in counts.iter_mut().zip(Signal::ALL) {
        *count = connection
            .value(&format!("SELECT count() FROM {} FINAL WHERE {is_old}", raw::table(signal)))
            .await?;
    }
    let [spans, log_records, data_points] = counts;
    let traces = format!("SELECT sum(length(trace.trace_id)) FROM units FINAL WHERE {is_expired}");
    let removed =
        Removed { traces: connection.value(&traces).await?, spans, log_records, data_points, undelivered: 0 };
    if removed != Removed::default() {
        connection.delete("units", &is_expired).await?;
        connection.delete("ties", &is_expired).await?;
    }
    for (_, signal) in counts.into_iter().zip(Signal::ALL).filter(|(count, _)| *count > 0) {
        connection.delete(raw::table(signal), &is_old).await?;
    }
    Ok(removed)
}
