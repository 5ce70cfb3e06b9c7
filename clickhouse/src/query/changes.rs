//! [`ChangeFeed`] on ClickHouse. A position is a version of `units`, and a unit that has changed comes whole.

use spanbook_otlp::Signal;
use spanbook_schema::{
    Reply,
    extract::{ChangeFeed, Changes, Owners, Progress},
    query::statements::problems::state_notes,
};

use super::trace::records_of_units;
use crate::{Reader, Result, slices::UnitKey, sql};

const PAGE_UNITS: u64 = 500;

impl ChangeFeed for Reader {
    fn changes(&self, progress: Progress) -> Reply<'_, Changes> {
        Box::pin(page(self, progress))
    }
}

async fn page(reader: &Reader, Progress { services, position: after, .. }: Progress) -> Result<Changes> {
    let connection = reader.caught_up().await?;
    let settled = reader.settled_version(after).await?;
    let next = format!(
        "SELECT count(), max(version) FROM (
            SELECT version FROM units WHERE version > {after} AND version <= {settled} ORDER BY version LIMIT {PAGE_UNITS})"
    );
    let (count, last): (u64, u64) = connection.value(&next).await?;
    let notes = state_notes(connection).await?;
    if count == 0 {
        return Ok(Changes {
            position: after,
            has_more: false,
            owners: Owners::default(),
            batches: Vec::new(),
            notes,
        });
    }
    let changed =
        format!("SELECT DISTINCT key, group_key FROM units WHERE version BETWEEN {} AND {last}", after + 1);
    let (units, groups): (Vec<_>, Vec<_>) =
        connection.fetch::<(UnitKey, UnitKey)>(&changed).await?.into_iter().unzip();
    // A unit that changes after its owner was read comes again on a later page.
    let owners = format!("SELECT trace_id, service_name FROM trace_rows WHERE {}", sql::among("key", groups));
    let owners = connection.rows(&owners).await?;
    let owners = Owners::new(owners, &services);
    let may_be_visible = format!(
        "empty(trace.trace_id) OR has(records.signal, {}) OR hasAny(trace.service_name, {})",
        Signal::Logs as u8,
        sql::texts(services.names())
    );
    let records =
        records_of_units(connection, &format!("{} AND ({may_be_visible})", sql::among("key", units))).await?;
    let batches = owners.visible(records, &services);
    Ok(Changes { position: last, has_more: count == PAGE_UNITS, owners, batches, notes })
}
