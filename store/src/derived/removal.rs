//! Keeping the derived tables true while records are deleted.

use duckdb::Connection;
use foldhash::HashSet;
use parking_lot::MutexGuard;
use spanbook_analysis::TraceKey;
use spanbook_otlp::TraceId;

use super::{Derived, analyser::Analyser, observed};
use crate::{Core, error::Result, raw::Seqs, select::sorted_distinct};

/// The records that were analysed with any of `traces`.
pub(crate) fn records_of_traces(connection: &Connection, traces: &HashSet<TraceId>) -> Result<Seqs> {
    let keys: Vec<u64> = traces.iter().map(|id| observed::key(&TraceKey::Trace(*id))).collect();
    observed::members_of(connection, &observed::groups_with(connection, &keys)?)
}

/// Runs `delete`, which deletes the records `gone` of `units`, in one transaction with a new analysis of
/// what is left of their groups.
pub(crate) fn without(
    core: &Core,
    units: &[TraceKey],
    gone: &Seqs,
    delete: impl FnOnce(&Connection) -> Result<()>,
) -> Result<()> {
    let mut slot = core.derived.analyser.lock();
    let mut analyser = slot.take().map_or_else(|| core.database.read(Analyser::load), Ok)?;
    let may_be_in_memory = gone.last() > Some(analyser.analysed_through());
    let keys = sorted_distinct(units.iter().map(observed::key));
    let outcome = analyser.write_without(core, &keys, gone, delete);
    // Also after a failure, since a commit that reported one may still have reached the disk.
    if may_be_in_memory {
        core.drop_cached_records();
    } else if outcome.is_ok() {
        *slot = Some(analyser);
    }
    // Or the next step would take the lock again before the analyser wakes.
    MutexGuard::unlock_fair(slot);
    outcome
}

impl Derived {
    /// From now on, no new row refers to a row of `contents` that exists already.
    pub(crate) fn forget_contents(&self, core: &Core) -> Result<()> {
        let mut slot = self.analyser.lock();
        slot.as_mut()
            .map_or(Ok(()), |analyser| core.database.read(|connection| analyser.forget_contents(connection)))
    }
}
