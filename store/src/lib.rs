//! Keeps records and their derived rows in a local DuckDB, and answers queries from it.
//!
//! Three threads run while a [`Store`] is open: the writer commits requests in groups, the analyser
//! keeps the derived tables up with them, and the housekeeper takes checkpoints and recovers from
//! faults. Each drops what it holds in memory when a transaction fails and starts again from the
//! tables, so recovering from a fault is the same code as starting.

mod access_log;
mod audit;
mod columns;
mod copy;
mod cores;
mod damage;
mod database;
mod derived;
mod derived_layout;
mod disk;
mod error;
mod files;
mod functions;
mod housekeeper;
mod inbox;
mod migrations;
mod observers;
mod outbox;
mod pool;
mod query;
mod raw;
mod removal;
mod repair;
mod sandbox;
mod scan;
mod select;
mod state;
mod tail;
mod text_search;
mod texts;
mod threads;
mod upstreams;
mod values;
mod views;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use duckdb::Connection;
use parking_lot::Mutex;
use spanbook_analysis::Prices;
use spanbook_schema::Error;
use tokio::sync::{Notify, Semaphore};

pub use crate::{
    access_log::AccessRow,
    audit::AuditStore,
    copy::{RowCounts, read_through},
    error::StoreError,
    files::FILE_NAME,
    raw::Incoming,
    removal::Expiry,
    repair::{Repair, RepairedRows, repair},
    writer::Appended,
};
use crate::{
    database::Database, derived::Derived, error::Result, raw::RawWriter, removal::Removals, tail::Tail,
};

/// The time and memory that queries may take.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub query_time: Duration,
    pub query_memory_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { query_time: Duration::from_secs(20), query_memory_bytes: 384 << 20 }
    }
}

impl Limits {
    /// DuckDB's own memory limit. It is higher than that of queries, so that commits and checkpoints always have room.
    fn engine_memory_bytes(&self) -> u64 {
        self.query_memory_bytes + (256 << 20)
    }
}

#[derive(Debug, Clone)]
pub struct Options {
    /// The data folder, which must exist.
    pub folder: PathBuf,
    pub prices: Prices,
    pub limits: Limits,
    /// How long to wait for another process to release the file.
    pub lock_wait: Duration,
    /// False for a buffer whose records are analysed elsewhere. Its derived views are empty.
    pub analyses_records: bool,
}

/// What the threads and the queries share.
///
/// A thread that holds one of these locks may take a later one, but never an earlier one:
///
/// 1. `removals`, for a whole removal;
/// 2. the analyser in `derived`, the scan for damage, `audit_writer` or `access_log`;
/// 3. `writer`;
/// 4. the database's pool, then the lock on its folder or on its write transactions;
/// 5. `tail`, `observers` and the other locks that are held only for a moment.
struct Core {
    database: Database,
    store_id: String,
    prices: Prices,
    observers: observers::Observers,
    analyses_records: bool,
    tail: Tail,
    /// Held for each commit. `None` makes the writer load its state from the tables.
    writer: Mutex<Option<RawWriter>>,
    /// Held for each write to the audit log.
    audit_writer: Mutex<()>,
    access_log: access_log::AccessLog,
    derived: Derived,
    removals: Removals,
    queries: sandbox::Queues,
    replay_asked: Notify,
}

impl Core {
    /// Has the writer start again from the tables, and empties the tail.
    fn drop_cached_records(&self) {
        // With this lock, no commit is on its way into the tail.
        let mut writer = self.writer.lock();
        *writer = None;
        self.tail.release_memory();
        self.observers.release_memory();
    }
}

pub struct Store {
    core: Arc<Core>,
    queue: mpsc::Sender<writer::Job>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// See [`Store::blocking_in_turn`].
    turns: Arc<Semaphore>,
}

impl Store {
    /// Opens the store in `options.folder`, creating or migrating it. This blocks.
    pub fn open(options: Options) -> Result<Self> {
        let database = Database::open(&options.folder, options.limits, options.lock_wait)?;
        let (store_id, last_seqs, derived) = database.write(|connection| {
            let store_id = state::get(connection, state::STORE_ID)?.unwrap_or_default();
            let derived = if options.analyses_records {
                Derived::open(connection, &options.prices)?
            } else {
                Derived::unused(connection)?
            };
            Ok((store_id, RawWriter::last_seqs(connection)?, derived))
        })?;
        let core = Arc::new(Core {
            database,
            store_id,
            prices: options.prices,
            observers: observers::Observers::default(),
            analyses_records: options.analyses_records,
            tail: Tail::new(last_seqs),
            writer: Mutex::new(None),
            audit_writer: Mutex::new(()),
            access_log: access_log::AccessLog::default(),
            derived,
            removals: Removals::default(),
            queries: sandbox::Queues::default(),
            replay_asked: Notify::new(),
        });
        let (queue, jobs) = mpsc::channel();
        let mut threads = vec![
            threads::spawn("writer", &core, move |core| writer::run(core, &jobs)),
            threads::spawn("housekeeper", &core, housekeeper::run),
        ];
        if options.analyses_records {
            threads.push(threads::spawn("analyser", &core, derived::run));
        }
        let threads =
            threads.into_iter().collect::<Result<_, _>>().map_err(StoreError::io(&options.folder))?;
        Ok(Self { core, queue, threads: Mutex::new(threads), turns: Arc::new(Semaphore::new(8)) })
    }

    /// Commits what is queued, takes a checkpoint and releases the file. This blocks.
    pub fn close(&self) {
        let threads = std::mem::take(&mut *self.threads.lock());
        if threads.is_empty() {
            return;
        }
        // The writer tells the others to stop once its queue is empty.
        let _ = self.queue.send(writer::Job::Close);
        for thread in threads {
            // A thread catches its own panics.
            let _ = thread.join();
        }
        if let Err(error) = access_log::commit(&self.core) {
            tracing::error!("the newest of the access log is lost: {error}");
        }
        self.core.database.close();
    }

    pub fn analyses_records(&self) -> bool {
        self.core.analyses_records
    }

    /// Fails while the store is damaged or is recovering from a fault, such as a full disk.
    pub fn health(&self) -> Result<(), Error> {
        let database = &self.core.database;
        if let Some(block) = database.damage.found() {
            return Err(StoreError::damaged(block).into());
        }
        if database.is_broken() || database.disk.is_full() {
            let error = Error::unavailable("the store's disk is full, or it is recovering from a fault");
            return Err(error.with_hint("see the server's log"));
        }
        Ok(())
    }

    /// Runs blocking work off the async threads.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Core) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let core = Arc::clone(&self.core);
        let outcome = tokio::task::spawn_blocking(move || work(&core)).await;
        Ok(outcome.map_err(|error| Error::unavailable(format!("the store failed: {error}")))??)
    }

    /// Runs blocking work that a caller can ask for and abandon any number of times. Only a few threads wait
    /// for the disk on its behalf, so that a stall cannot take them all.
    async fn blocking_in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Core) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        self.blocking(move |core| {
            let _turn = turn;
            work(core)
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.blocking(|core| core.database.read(work)).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.blocking(|core| core.database.write(work)).await
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}
