//! Repairing a damaged store: all that is readable goes into a new file, and the old files are kept.
//!
//! Only what cannot be worked out again is copied. The derived tables are made anew at the next opening.

mod orphans;
mod rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::{Path, PathBuf},
};

use chrono::Utc;
use duckdb::Connection;
use serde::Serialize;

use self::rows::Salvage;
use crate::{
    damage::{
        Damage, blocks,
        wal::{self, Wal},
    },
    database::{self, FILE_NAME},
    error::{Result, StoreError},
    migrations,
    raw::RawWriter,
    select, state,
};

/// The tables to which rows are only added, until they expire or are forgotten.
const APPENDED_TABLES: [&str; 9] = [
    "pieces",
    "shapes",
    "origins",
    "raw_spans",
    "raw_logs",
    "raw_points",
    "audit_log",
    "audit_stubs",
    "accesses",
];
const CHANGING_TABLES: [&str; 4] = ["state", "lanes", "set_aside", "losses"];

/// What a repair did.
#[derive(Debug, Default, Serialize)]
pub struct Repair {
    /// What was wrong. `None` means that nothing was, and nothing was changed.
    pub damage: Option<String>,
    /// The folder that holds the old files.
    pub old_files: Option<PathBuf>,
    /// By table.
    pub rows: BTreeMap<String, RepairedRows>,
    /// Commits of the write-ahead log that could not be read. Their rows are not counted in `rows`.
    pub lost_commits: u64,
    /// The traces that are known to have lost records, so that their totals are too low.
    pub traces_with_losses: BTreeSet<String>,
}

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct RepairedRows {
    pub copied: u64,
    pub lost: u64,
}

/// Repairs the store in `folder`, which no process may have open. This blocks.
pub fn repair(folder: &Path) -> Result<Repair> {
    let _alone = database::lock_folder(folder)?;
    let file = folder.join(FILE_NAME);
    database::refuse_log_without_store(folder)?;
    // The old file is read through a second name, beside which a log with only whole commits can lie.
    let work =
        tempfile::Builder::new().prefix("repairing-").tempdir_in(folder).map_err(StoreError::io(folder))?;
    let (old, new) = (work.path().join("old.duckdb"), work.path().join("new.duckdb"));
    fs::hard_link(&file, &old).map_err(StoreError::io(&file))?;
    // Fails while a server runs, which is when its log must not be read.
    let has_format = migrations::refuse_newer(&open_old(&old, &file)?, &file);
    if let Err(error @ StoreError::NewerFormat { .. }) = has_format {
        return Err(error);
    }

    let log = Wal::read(folder)?;
    let old_log = old.with_added_extension("wal");
    fs::write(&old_log, log.readable_part(&APPENDED_TABLES)).map_err(StoreError::io(&old_log))?;
    let mut repair = Repair { lost_commits: log.unreadable_commits(), ..Repair::default() };
    if open_old(&old, &file).is_err() {
        // The log belongs to another file, or to another moment of this one.
        fs::remove_file(&old_log).map_err(StoreError::io(&old_log))?;
        repair.lost_commits = log.commit_count();
    }
    repair.damage = match find_damage(&open_old(&old, &file)?, &old) {
        Err(error @ StoreError::NewerFormat { .. }) => return Err(error),
        Err(error) => Some(error.to_string()),
        Ok(None) if repair.lost_commits > 0 => Some("its write-ahead log cannot be read whole".to_owned()),
        Ok(damage) => damage,
    };
    if repair.damage.is_none() {
        return Ok(repair);
    }

    copy(&old, &new, &mut repair)?;
    crate::read_through(&new)?;
    let kept = folder.join(format!("damaged-{}", Utc::now().format("%Y%m%dT%H%M%S%.3fZ")));
    swap(folder, &new, &kept).map_err(StoreError::io(&kept))?;
    Damage::new(folder).clear();
    repair.old_files = Some(kept);
    Ok(repair)
}

/// Attaches the old file as `store`. Errors name it by `shown`.
fn open_old(old: &Path, shown: &Path) -> Result<Connection> {
    let connection = rows::connect(old)?;
    database::attach(&connection, old, "store", "READ_ONLY").map_err(|error| match error {
        StoreError::Locked { holder, .. } => StoreError::Locked { path: shown.to_owned(), holder },
        StoreError::Unreadable { source, .. } => StoreError::BeyondRepair { path: shown.to_owned(), source },
        other => other,
    })?;
    Ok(connection)
}

fn find_damage(connection: &Connection, path: &Path) -> Result<Option<String>> {
    let file = File::open(path).map_err(StoreError::io(path))?;
    let suspects = blocks::suspects(&file, 0..blocks::count(connection)?);
    if let Some(block) = blocks::confirm(connection, &file, &suspects)? {
        return Ok(Some(block.to_string()));
    }
    migrations::refuse_newer(connection, path)?;
    let orphans = orphans::find(connection)?;
    Ok(orphans.last().map(|_| "some records refer to text that is missing".to_owned()))
}

fn copy(old: &Path, new: &Path, repair: &mut Repair) -> Result<()> {
    let salvage = Salvage::new(old, new)?;
    for table in APPENDED_TABLES.into_iter().chain(CHANGING_TABLES) {
        let rows = salvage.copy_table(table, &mut repair.traces_with_losses)?;
        repair.rows.insert(table.to_owned(), rows);
    }
    let connection = salvage.connection();
    // The largest number that the old store is known to have used, which is 0 where it cannot be read.
    let largest = |column, table| {
        select::number(connection, &format!("SELECT max({column}) FROM {table}")).unwrap_or(0)
    };
    let last_group = largest("group_no", "old.units");
    let last_seq = ["old.raw_spans", "old.raw_logs", "old.raw_points"].map(|table| largest("seq", table));
    // A new record with a number before an upstream's cursor would never be forwarded.
    let last_seq = last_seq.into_iter().fold(largest("cursor", "store.lanes"), u64::max);

    orphans::delete(connection, repair)?;
    if repair.rows["audit_stubs"].lost > 0 {
        let from_entries = "INSERT INTO store.audit_stubs \
            SELECT seq, kind, decision_id, hash FROM store.audit_log ANTI JOIN store.audit_stubs USING (seq) ORDER BY seq";
        let restored = connection.execute(from_entries, [])? as u64;
        repair.rows.entry("audit_stubs".to_owned()).and_modify(|rows| {
            *rows = RepairedRows { copied: rows.copied + restored, lost: rows.lost.saturating_sub(restored) };
        });
    }
    state::set(connection, state::SEQ_FLOOR, RawWriter::last_seq(connection)?.max(last_seq))?;
    let group_floor = state::get(connection, state::GROUP_FLOOR)?.unwrap_or(0);
    state::set(connection, state::GROUP_FLOOR, last_group.max(group_floor))?;
    for key in [state::ANALYSED_WITH, state::ANALYSED_THROUGH, state::REBUILD] {
        state::remove(connection, key)?;
    }
    // The text of lost records is still there, and the next `forget` must find it and erase it.
    crate::removal::ask_for_sweep(connection, largest("id", "store.pieces"))?;
    state::set(connection, state::HOLDS_DELETED_BYTES, true)?;
    Ok(connection.execute_batch("CHECKPOINT store; DETACH store")?)
}

/// A crash in here leaves the old store, or the new one beside a log that DuckDB refuses. It never leaves
/// the old store without its log, which would open and lack acknowledged records.
fn swap(folder: &Path, new: &Path, kept: &Path) -> std::io::Result<()> {
    let (file, log) = (folder.join(FILE_NAME), wal::path_in(folder));
    fs::create_dir(kept)?;
    fs::hard_link(&file, kept.join(FILE_NAME))?;
    File::open(kept)?.sync_all()?;
    fs::rename(new, &file)?;
    File::open(folder)?.sync_all()?;
    if log.exists() {
        fs::rename(&log, wal::path_in(kept))?;
    }
    File::open(kept)?.sync_all()?;
    File::open(folder)?.sync_all()
}
