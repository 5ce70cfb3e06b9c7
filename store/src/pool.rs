//! The connections to one DuckDB instance.

use std::{fs::File, path::Path};

use duckdb::Connection;
use parking_lot::Mutex;

use crate::{
    cores::Cores,
    error::{Result, StoreError},
};

/// The instance closes when the last of its connections is gone.
pub(crate) struct Pool {
    idle: Mutex<Vec<Connection>>,
    pub(crate) cores: Cores,
    /// The store's file, for checking its blocks.
    /// Closing any handle of a file drops the process's lock on it, so this one must
    /// outlive the connections.
    pub(crate) file: File,
}

impl Pool {
    pub(crate) fn new(connection: &Connection, path: &Path) -> Result<Self> {
        Ok(Self {
            idle: Mutex::new(vec![connection.try_clone()?]),
            cores: Cores::of(connection)?,
            file: File::open(path).map_err(StoreError::io(path))?,
        })
    }

    /// Lends a connection to `work`.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let connection = {
            let mut idle = self.idle.lock();
            // The first connection is never lent, so that there is always one to clone.
            match idle.len() {
                0 => return Err(StoreError::Closed),
                1 => idle[0].try_clone()?,
                _ => idle.pop().ok_or(StoreError::Closed)?,
            }
        };
        let result = work(&connection);
        if result.is_ok() && connection.is_autocommit() {
            self.idle.lock().push(connection);
        }
        result
    }
}

/// Runs `work` in the transaction that `begin` starts. A failure needs no rollback:
/// the pool drops the connection, and the transaction with it.
pub(crate) fn in_transaction<T>(
    connection: &Connection,
    begin: &str,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    connection.execute_batch(begin)?;
    let value = work(connection)?;
    connection.execute_batch("COMMIT")?;
    Ok(value)
}
