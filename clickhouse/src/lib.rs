//! Stores records in ClickHouse, and analyses and queries them there.
//!
//! Any number of collectors insert raw records through an [`exporter`], and then list them in the inbox.
//! One [`Reader`] analyses what the inbox lists, and answers questions. Nothing here needs a transaction:
//! every insert replaces by key, so whatever was cut short is simply done again.

mod block;
mod claim;
mod cluster;
mod connection;
mod derived;
mod derived_layout;
mod exporter;
mod grants;
mod inbox;
mod layout;
mod notes;
mod query;
mod raw;
mod reader;
mod removal;
mod sql;
mod view_stamp;
mod views;

pub use self::{
    claim::directory,
    exporter::exporter,
    reader::{Reader, ReaderOptions},
};

type Result<T, E = spanbook_schema::Error> = std::result::Result<T, E>;

/// Runs `work` off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let failed = |error| spanbook_schema::Error::unavailable(format!("a bug stopped the work: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(failed)
}
