//! The store's files within the data folder.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use crate::error::{Result, StoreError};

/// The name of the store's file.
pub const FILE_NAME: &str = "spanbook.duckdb";
/// How the names of the folders begin in which `repair` keeps the old files.
pub(crate) const DAMAGED_STORE: &str = "damaged-store-";

/// The path of the write-ahead log.
pub(crate) fn log_in(folder: &Path) -> PathBuf {
    folder.join(FILE_NAME).with_added_extension("wal")
}

/// The only folder that SQL may write to. It is emptied whenever the store is opened.
pub(crate) fn scratch_in(folder: &Path) -> PathBuf {
    folder.join("scratch")
}

/// The entries of `folder` whose names start with `prefix`.
pub(crate) fn starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    named.map(|entry| entry.path()).collect()
}

/// Keeps other processes from opening the store, also while DuckDB's own lock on the file is let go.
pub(crate) fn lock_folder(path: &Path) -> Result<File> {
    let folder = File::open(path).map_err(StoreError::io(path))?;
    // Some network file systems cannot lock a folder. DuckDB's lock still holds there.
    let _ = folder.lock();
    Ok(folder)
}

/// Fails if there is a log but no store. DuckDB would make an empty store and delete the log, as if nothing had ever been stored.
pub(crate) fn refuse_log_without_store(folder: &Path) -> Result<()> {
    let path = log_in(folder);
    if path.exists() && !folder.join(FILE_NAME).exists() {
        return Err(StoreError::LogWithoutStore { path });
    }
    Ok(())
}
