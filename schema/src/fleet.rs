//! What a server needs from a store that many collectors forward to.

use std::fs::File;

use crate::{
    Reply,
    extract::ChangeFeed,
    removal::{Forget, Forgotten, ForgottenIds, Removed},
    time::Timestamp,
};

/// The shared store. Its answers cover all that was delivered to it before the call. It knows nothing of the
/// audit log.
pub trait Warehouse: ChangeFeed {
    /// The whole result of a query, in a file that disappears when it is closed.
    fn sql_to_parquet(&self, sql: String) -> Reply<'_, File>;

    /// Removes the records, and also returns the ids by which they were known.
    fn forget<'a>(&'a self, request: &'a Forget) -> Reply<'a, (Forgotten, ForgottenIds)>;

    /// Sets one of the notes that [`Table::Notes`](crate::query::sql_dialect::Table::Notes) reads.
    fn set_note(&self, key: String, value: String) -> Reply<'_, ()>;

    fn last_removals(&self) -> Reply<'_, LastRemovals>;

    /// Removes the traces, and the records outside any, of which nothing has arrived since `cutoff`.
    fn expire(&self, cutoff: Timestamp) -> Reply<'_, Removed>;
}

/// When any node last removed records in each way, or 0. A node that has copies of records must follow.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LastRemovals {
    pub forget: u64,
    pub expiry: u64,
}

/// How a collector learns where the audit log is, so that it can refer callers there.
pub trait Directory: Send + Sync {
    /// The URL of the reading node that last kept the audit log, if one ever did.
    fn audit_node(&self) -> Reply<'_, Option<String>>;
}
