//! Setting aside the last commit of the write-ahead log when it is not whole.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use chrono::Utc;
use duckdb::Connection;

use super::wal::Wal;
use crate::{
    error::{Result, StoreError},
    files::{self, FILE_NAME},
    state,
};

const NAME_AFTER_STORE: &str = ".wal.torn-";

/// A commit that was set aside.
pub(crate) struct TornTail {
    may_hold_audit_entries: bool,
}

impl TornTail {
    /// Moves a torn last commit into a file of its own. Damage that other commits follow is an error. No
    /// other process may have the store open.
    pub(crate) fn set_aside(folder: &Path) -> Result<Option<Self>> {
        let (wal, path) = (Wal::read(folder)?, files::log_in(folder));
        if let Some(start) = wal.damage_before_the_end() {
            return Err(StoreError::Damaged(format!(
                "its write-ahead log {} is not as it was written at byte {start}, and later commits follow it",
                path.display()
            )));
        }
        let Some((start, torn_bytes)) = wal.broken_part() else { return Ok(None) };
        let aside =
            folder.join(format!("{FILE_NAME}{NAME_AFTER_STORE}{}", Utc::now().format("%Y%m%dT%H%M%S%.3fZ")));
        let keep = || {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(torn_bytes)?;
            file.persist(&aside)?.sync_all()?;
            File::open(folder)?.sync_all()
        };
        match keep() {
            Ok(()) => tracing::warn!("{}", describe(&aside)),
            // A full disk is the usual cause of a torn commit, and must not keep the store closed.
            Err(error) => {
                tracing::warn!(
                    "the last commit in {} is torn, and is left out; it cannot be kept: {error}",
                    path.display()
                );
            }
        }
        let cut = File::options().write(true).open(&path).and_then(|log| {
            log.set_len(start as u64)?;
            log.sync_all()
        });
        cut.map_err(StoreError::io(path))?;
        Ok(Some(Self { may_hold_audit_entries: wal.may_have_lost_audit_entries() }))
    }

    /// Records in the store, once it is open, that the audit log may lack entries.
    pub(crate) fn note_in(&self, connection: &Connection) -> Result<()> {
        if self.may_hold_audit_entries && super::put_decisions_in_doubt(connection)? > 0 {
            tracing::error!(
                "the torn commit may have held audit entries, so no earlier decision counts as complete"
            );
        }
        // The file holds telemetry, which the next `forget` must erase. On a full disk there is no such file.
        let _ = state::set(connection, state::HOLDS_DELETED_BYTES, true);
        Ok(())
    }
}

/// The files that hold torn commits.
pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    files::starting_with(folder, &format!("{FILE_NAME}{NAME_AFTER_STORE}"))
}

pub(crate) fn describe(path: &Path) -> String {
    format!(
        "the end of the store's write-ahead log was torn, and was set aside in {}. After a crash, that is a \
         commit which was never acknowledged; after a fault of the disk, its records are lost. Delete that file \
         to end this warning",
        path.display()
    )
}
