//! Retention: whole traces go in the order in which their last records arrived.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use duckdb::Connection;
use spanbook_schema::{
    Error, Seq,
    otlp::Signal,
    removal::{Keep, Removed, Retention},
    time::Timestamp,
};

use super::{
    accesses, buffer,
    choice::{self, Entry, Needs, Whole},
    holds_deleted_bytes, step, sweep,
};
use crate::{
    Core, Store, copy,
    error::{Result, StoreError},
    raw, select,
};

/// Shares of the size limit. Above the first, traces go until the second is reached. The rest is room
/// for the write-ahead log, and for the blocks that a checkpoint writes before it frees the old ones.
const FULL: f64 = 0.9;
const TRIMMED: f64 = 0.8;
/// The share that the access log may keep of a full store.
const ACCESS_LOG: f64 = 0.05;
/// A store below this is rewritten within seconds.
const SMALL_BYTES: f64 = 256e6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Expiry {
    pub removed: Removed,
    /// Records past the age limit that an upstream has not taken.
    pub held_back: u64,
}

impl Store {
    /// Removes what is too old at `now`, or was delivered and need not be kept. Upstreams lose nothing.
    pub async fn expire(&self, retention: Retention, now: Timestamp) -> Result<Expiry, Error> {
        self.blocking(move |core| {
            let mut turn = core.removals.turn.lock();
            let mut expiry = Expiry::default();
            let max_age = retention.max_age.and_then(|age| TimeDelta::from_std(age).ok());
            if let Some(cutoff) = max_age.and_then(|age| now.checked_sub_signed(age)) {
                let last_seq = core.tail.last_seq();
                let through =
                    core.database.read(|connection| arrived_before(connection, cutoff, last_seq))?;
                remove(core, Reach::Unneeded, through, u64::MAX, &mut expiry.removed)?;
                core.database.write(|connection| accesses::expire(connection, cutoff))?;
                expiry.held_back = core.database.read(|connection| held_back(connection, through))?;
            }
            if retention.keep == Keep::Undelivered && !core.is_analysed {
                buffer::remove_delivered(core, &mut expiry.removed)?;
                return buffer::sweep_if_cheap(core, &mut turn).map(|()| expiry);
            }
            if retention.keep == Keep::Undelivered {
                remove(core, Reach::Delivered, core.tail.last_seq(), u64::MAX, &mut expiry.removed)?;
            }
            sweep::run_if_due(core)?;
            Ok(expiry)
        })
        .await
    }

    /// Brings the store's files under `max_bytes`. What upstreams still need goes last, and is counted as lost.
    /// This is cheap while there is room.
    pub async fn trim(&self, max_bytes: u64) -> Result<Removed, Error> {
        self.blocking(move |core| trim(core, max_bytes as f64)).await
    }
}

fn trim(core: &Core, limit: f64) -> Result<Removed> {
    let (database, mut removed) = (&core.database, Removed::default());
    let used = || database.used_bytes().map(|bytes| bytes as f64);
    let is_file_too_large = || database.size_bytes() as f64 > limit;
    if !is_file_too_large() && (database.size_bytes() as f64 <= FULL * limit || used()? <= FULL * limit) {
        return Ok(removed);
    }
    let _turn = core.removals.turn.lock();
    database.write(|connection| accesses::trim(connection, (ACCESS_LOG * limit) as u64))?;
    database.checkpoint()?;
    if used()? > FULL * limit {
        let (last_seq, mut excess) = (core.tail.last_seq(), Excess::measure(core, limit)?);
        let mut freed = remove(core, Reach::Unneeded, last_seq, excess.wanted, &mut removed)?;
        // In a small store, deleted rows can be much of what is used. They must not cost an upstream anything.
        if freed < excess.least && used()? < SMALL_BYTES && database.read(holds_deleted_bytes)? {
            sweep::run_if_due(core)?;
            if copy::rewrite(core).is_ok() {
                (excess, freed) = (Excess::measure(core, limit)?, 0);
            }
        }
        if freed < excess.least {
            remove(core, Reach::Any, last_seq, excess.wanted - freed, &mut removed)?;
        }
        if removed.records() == 0 && used()? > limit {
            return Err(StoreError::OverLimit);
        }
        sweep::run_if_due(core)?;
        database.checkpoint()?;
    }
    // DuckDB frees a row group only once most of it is deleted, and shortens a file only from its end.
    let has_dead_rows = removed.records() > 0 && used()? > FULL * limit;
    if has_dead_rows || (is_file_too_large() && used()? <= FULL * limit) {
        copy::rewrite(core)?;
    }
    Ok(removed)
}

/// How many bytes of records, as they were received, have to go.
struct Excess {
    least: u64,
    wanted: u64,
}

impl Excess {
    /// A record's share of the file is taken to be its share of what was received.
    fn measure(core: &Core, limit: f64) -> Result<Self> {
        let (used, received) =
            (core.database.used_bytes()? as f64, core.database.read(received_bytes)? as f64);
        let down_to = |share: f64| (received * (1.0 - share * limit / used)).max(0.0).ceil() as u64;
        Ok(Self { least: down_to(FULL), wanted: down_to(TRIMMED) })
    }
}

/// Which records may go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Those that some upstream took, and that no other needs.
    Delivered,
    Unneeded,
    Any,
}

impl Reach {
    /// No record of `signal` outside `(after, through]` may go.
    fn range(self, needs: &Needs, signal: Signal) -> (Seq, Seq) {
        match (self, needs.passed(signal)) {
            (Self::Delivered, passed) => passed.unwrap_or((0, 0)),
            (Self::Unneeded, Some((_, through))) => (0, through),
            (Self::Unneeded | Self::Any, _) => (0, Seq::MAX),
        }
    }

    fn covers(self, needs: &Needs, entry: &Entry) -> bool {
        let (after, through) = self.range(needs, entry.signal);
        self == Self::Any || (after < entry.seq && entry.seq <= through && !needs.is_needed(entry))
    }
}

/// Removes wholes that end by `through`, until they add up to `enough_bytes`. Returns their bytes.
fn remove(core: &Core, reach: Reach, through: Seq, enough_bytes: u64, removed: &mut Removed) -> Result<u64> {
    let (mut after, mut bytes) = (0, 0);
    while after < through && bytes < enough_bytes {
        let (needs, mut wholes, end) = core.database.read(|connection| {
            let needs = Needs::load(connection)?;
            let (wholes, end) = next_wholes(core, connection, &needs, reach, (after, through))?;
            Ok((needs, wholes, end))
        })?;
        after = end;
        wholes.retain(|whole| {
            let is_wanted = bytes < enough_bytes;
            bytes += if is_wanted { whole.iter().map(|entry| entry.bytes).sum() } else { 0 };
            is_wanted
        });
        let mut losses = BTreeMap::<&str, u64>::new();
        for upstream in wholes.iter().flatten().flat_map(|entry| needs.upstreams(entry)) {
            *losses.entry(upstream).or_default() += 1;
        }
        step::delete(core, &wholes, |connection| note_losses(connection, &losses))?;
        for (upstream, records) in losses {
            tracing::error!(
                "upstream {upstream} has LOST {records} records: the store reached retention.max_size before \
                 it took them. Repair the upstream, or raise the limit"
            );
        }
        removed.add(needs.count(&wholes));
    }
    Ok(bytes)
}

/// The removable wholes that end among the next records within `(after, through]`, and where those end.
fn next_wholes(
    core: &Core,
    connection: &Connection,
    needs: &Needs,
    reach: Reach,
    (after, through): (Seq, Seq),
) -> Result<(Vec<Whole>, Seq)> {
    let mut entries = Vec::new();
    for signal in Signal::ALL {
        let (from, to) = reach.range(needs, signal);
        let (from, to) = (from.max(after), to.min(through));
        let next = format!("seq > {from} AND seq <= {to} ORDER BY seq LIMIT {}", step::RECORDS);
        entries.extend(choice::entries(connection, signal, &next)?);
    }
    entries.sort_unstable_by_key(|entry| entry.seq);
    entries.truncate(step::RECORDS);
    let end = entries.get(step::RECORDS - 1).map_or(through, |last| last.seq);
    // Only the analysis knows where the rest of a trace lies.
    if core.is_analysed {
        choice::complete(connection, &mut entries)?;
    }
    let mut wholes = choice::into_wholes(entries);
    // A trace that ends later is met again there.
    wholes.retain(|whole| {
        choice::last_seq(whole) <= end && whole.iter().all(|entry| reach.covers(needs, entry))
    });
    Ok((wholes, end))
}

fn note_losses(connection: &Connection, losses: &BTreeMap<&str, u64>) -> Result<()> {
    for (upstream, records) in losses {
        let earlier = "SELECT coalesce(sum(records), 0)::UBIGINT FROM store.losses WHERE upstream = ?";
        let earlier: u64 = connection.query_row(earlier, [upstream], |row| row.get(0))?;
        connection.execute("DELETE FROM store.losses WHERE upstream = ?", [upstream])?;
        connection.execute(
            "INSERT INTO store.losses VALUES (?, ?)",
            duckdb::params![upstream, earlier + records],
        )?;
    }
    Ok(())
}

/// Every record up to the result arrived before `cutoff`, even if the clock was once set back.
fn arrived_before(connection: &Connection, cutoff: Timestamp, mut through: Seq) -> Result<Seq> {
    for signal in Signal::ALL {
        let (table, micros) = (raw::table(signal).0, cutoff.timestamp_micros().max(0));
        let first_young =
            format!("SELECT min(seq) FROM {table} WHERE received_at >= make_timestamptz({micros}::BIGINT)");
        if let Some(last_old) = select::number(connection, &first_young)?.checked_sub(1) {
            through = through.min(last_old);
        }
    }
    Ok(through)
}

fn held_back(connection: &Connection, through: Seq) -> Result<u64> {
    let needs = Needs::load(connection)?;
    let of_signal = |signal: Signal| {
        let Some((_, passed)) = needs.passed(signal) else { return Ok(0) };
        let table = raw::table(signal).0;
        let is_needed = format!("seq > {passed} OR seq IN (SELECT seq FROM store.set_aside)");
        select::number(
            connection,
            &format!("SELECT count(*) FROM {table} WHERE seq <= {through} AND ({is_needed})"),
        )
    };
    Signal::ALL.into_iter().map(of_signal).sum()
}

fn received_bytes(connection: &Connection) -> Result<u64> {
    let of_signal = |signal| {
        select::number(connection, &format!("SELECT sum(bytes)::UBIGINT FROM {}", raw::table(signal).0))
    };
    Signal::ALL.into_iter().map(of_signal).sum()
}
