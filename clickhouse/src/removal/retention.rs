//! Retention by age. All of a group is deleted at once, when its last record is old enough.

use spanbook_otlp::Signal;
use spanbook_schema::{removal::Removed, time::Timestamp};

use crate::{Reader, Result, connection::Connection, notes, raw, slices::UnitKey, sql};

pub(crate) async fn expire(reader: &Reader, cutoff: Timestamp) -> Result<Removed> {
    // Only the analysis knows which old records belong to traces that still grow.
    reader.caught_up().await?;
    let (connection, cutoff) = (&reader.connection, cutoff.timestamp_nanos_opt().unwrap_or(0).max(0));
    if Expired::find(connection, cutoff).await?.removed == Removed::default() {
        return Ok(Removed::default());
    }
    let mut analyser = reader.analyser.lock().await;
    let held = analyser.pause_all_nodes().await?;
    // Until the nodes paused, a late record could still save its trace.
    let expired = Expired::find(connection, cutoff).await?;
    reader.claims.end_of(&held).await?;
    let deleted = expired.delete(connection).await;
    notes::set(connection, notes::LAST_EXPIRY, "").await?;
    deleted?;
    reader.claims.end_of(&held).await.map(|_| expired.removed)
}

/// The conditions that select what has expired, and how much that is.
struct Expired {
    units: String,
    ties: String,
    records: String,
    removed: Removed,
}

impl Expired {
    async fn find(connection: &Connection, cutoff: i64) -> Result<Self> {
        let in_growing_group = format!(
            "group_key IN (SELECT group_key FROM units FINAL WHERE last_arrival >= {cutoff}
                AND group_key GLOBAL IN (SELECT group_key FROM units FINAL WHERE first_arrival < {cutoff}))"
        );
        let of_growing = |column| {
            format!(
                "SELECT DISTINCT {column} FROM units FINAL WHERE first_arrival < {cutoff} AND {in_growing_group}"
            )
        };
        let growing_units: Vec<UnitKey> = connection.fetch(&of_growing("key")).await?;
        let growing_records: Vec<u64> = connection.fetch(&of_growing("arrayJoin(records.digest)")).await?;
        let [units, ties] = ["key", "unit"].map(|column| {
            format!("last_arrival < {cutoff} AND NOT {}", sql::among(column, growing_units.iter().copied()))
        });
        let records = format!("arrival < {cutoff} AND NOT {}", sql::among("digest", growing_records));
        let mut counts = [0; 3];
        for (count, table) in counts.iter_mut().zip(Signal::ALL.map(raw::table)) {
            *count = connection.value(&format!("SELECT count() FROM {table} FINAL WHERE {records}")).await?;
        }
        let [spans, log_records, data_points] = counts;
        let traces = connection
            .value(&format!("SELECT sum(length(trace.trace_id)) FROM units FINAL WHERE {units}"))
            .await?;
        Ok(Self {
            units,
            ties,
            records,
            removed: Removed { traces, spans, log_records, data_points, undelivered: 0 },
        })
    }

    async fn delete(&self, connection: &Connection) -> Result<()> {
        connection.delete("units", &self.units).await?;
        connection.delete("ties", &self.ties).await?;
        let Removed { spans, log_records, data_points, .. } = self.removed;
        for (_, signal) in
            [spans, log_records, data_points].into_iter().zip(Signal::ALL).filter(|(count, _)| *count > 0)
        {
            connection.drop_parts(raw::table(signal), &self.records).await?;
            connection.delete(raw::table(signal), &self.records).await?;
        }
        Ok(())
    }
}
