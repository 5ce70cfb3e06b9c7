//! Stores records in ClickHouse, and analyses and queries them there.
//!
//! Any number of collectors insert raw records through an [`exporter`], and then list them in the inbox.
//! Each [`Reader`] analyses its part of what the inbox lists, and answers questions about all of it.
//! Nothing here needs a transaction:
//! every insert replaces by key, so whatever was cut short is simply done again.

mod audit_node;
mod block;
mod claims;
mod cluster;
mod connection;
mod derived;
mod derived_layout;
mod exporter;
mod grants;
mod inbox;
mod layout;
mod migration;
mod notes;
mod query;
mod raw;
mod reader;
mod removal;
mod slices;
mod sql;
mod view_stamp;
mod views;

pub use self::{
    audit_node::directory,
    exporter::exporter,
    reader::{Reader, ReaderOptions},
};

type Result<T, E = spanbook_schema::Error> = std::result::Result<T, E>;

/// Runs `work` off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(stopped_by_bug)
}

fn stopped_by_bug(error: tokio::task::JoinError) -> spanbook_schema::Error {
    spanbook_schema::Error::unavailable(format!("a bug stopped the work: {error}"))
}
