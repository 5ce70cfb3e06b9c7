//! What can go wrong with the store itself.

use std::path::PathBuf;

use spanbook_schema::{Error, ErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store {} is locked by another process: {holder}", path.display())]
    Locked { path: PathBuf, holder: String },
    #[error("the store {} has format {found}, and this spanbook reads up to format {supported}", path.display())]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("cannot open the store {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: duckdb::Error },
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    #[error("the store failed: {0}")]
    Database(#[from] duckdb::Error),
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("a copy of the store needs {} MB of free disk space, and there are {} MB", needed.div_ceil(1_000_000), free / 1_000_000)]
    NoRoomForCopy { needed: u64, free: u64 },
    #[error("the disk of {} is full", path.display())]
    DiskFull { path: PathBuf },
    #[error(
        "the store is over retention.max_size with no telemetry left to remove; the audit log never expires"
    )]
    OverLimit,
    #[error("queries kept the store busy for too long")]
    Busy,
    #[error("Out of Memory")]
    OutOfMemory,
    #[error("the store is closed")]
    Closed,
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |source| Self::Io { path: path.into(), source }
    }

    /// After a failed checkpoint DuckDB refuses all work until the file is opened again.
    pub(crate) fn needs_reopening(&self) -> bool {
        let Self::Database(error) = self else { return false };
        let message = error.to_string();
        message.contains("invalidated") || message.contains("FATAL")
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        self.to_string().contains("No space left on device")
    }

    /// Another transaction changed the same rows.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Database(error) if error.to_string().contains("Conflict on"))
    }

    fn hint(&self) -> &'static str {
        const MAKE_ROOM: &str = "make room on the data folder's disk; nothing stored is lost";
        match self {
            _ if self.is_out_of_space() => MAKE_ROOM,
            Self::Locked { .. } => "stop that process, or choose another folder with --data-dir",
            Self::NewerFormat { .. } => "upgrade spanbook; the store was left untouched",
            Self::Unreadable { .. } | Self::Damaged(_) => {
                "restore a backup, or choose another folder with --data-dir"
            }
            Self::Io { .. } => "check the folder's permissions, or choose another with --data-dir",
            Self::Database(_) => "check the free disk space and the server's log, then try again",
            Self::DiskFull { .. } | Self::NoRoomForCopy { .. } => MAKE_ROOM,
            Self::OverLimit => "raise retention.max_size",
            Self::Busy => "try again",
            Self::OutOfMemory => "build smaller values",
            Self::Closed => "the server is stopping or recovering; try again",
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(ErrorCode::Unavailable, error.to_string()).with_hint(error.hint())
    }
}

impl From<duckdb::arrow::error::ArrowError> for StoreError {
    fn from(error: duckdb::arrow::error::ArrowError) -> Self {
        Self::damaged(error)
    }
}
