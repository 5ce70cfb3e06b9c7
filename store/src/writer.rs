//! Group commit: the requests that wait together share one transaction, and none is answered before it.

use std::sync::mpsc;

use chrono::Utc;
use spanbook_otlp::Batch;
use spanbook_schema::Error;
use tokio::sync::oneshot;

use crate::{
    Core, Store,
    error::{Result, StoreError},
    raw::{Committed, Incoming, RawWriter},
};

/// A commit takes no more requests once it has this many bytes, so that none waits too long. In this file a
/// group is the requests of one commit, not the related records that the analyser calls a group.
const COMMIT_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Appended {
    pub stored: u64,
    /// The number of records that were stored already.
    pub duplicates: u64,
}

type ReplyTo = oneshot::Sender<Result<Appended, Error>>;

pub(crate) enum Job {
    Append(Incoming, ReplyTo),
    Close,
}

impl Store {
    /// Hashes every record, and observes it if this store analyses its records. That takes processor time, so
    /// call it on a blocking thread unless the batch is small.
    pub fn prepare(&self, batch: Batch) -> Incoming {
        let observations = self.core.analyses_records.then(|| self.core.observers.observe(&batch));
        Incoming::new(batch, observations)
    }

    /// Resolves once the records are committed. The caller bounds how many bytes wait here.
    pub async fn append(&self, request: Incoming) -> Result<Appended, Error> {
        if request.len() == 0 {
            return Ok(Appended::default());
        }
        let (reply, committed) = oneshot::channel();
        self.queue.send(Job::Append(request, reply)).map_err(|_| StoreError::Closed)?;
        committed.await.map_err(|_| StoreError::Closed)?
    }
}

pub(crate) fn run(core: &Core, jobs: &mpsc::Receiver<Job>) {
    let mut is_closing = false;
    while !is_closing && let Ok(first) = jobs.recv() {
        core.tail.wait_for_analyser();
        let (mut group, mut bytes) = (Vec::new(), 0);
        for job in std::iter::once(first).chain(jobs.try_iter()) {
            match job {
                Job::Close => is_closing = true,
                Job::Append(request, reply) => {
                    bytes += request.bytes();
                    group.push((request, reply));
                }
            }
            if bytes >= COMMIT_BYTES {
                break;
            }
        }
        if !group.is_empty() {
            commit_and_answer(core, group);
        }
    }
    core.tail.close();
}

fn commit_and_answer(core: &Core, group: Vec<(Incoming, ReplyTo)>) {
    let sent: Vec<usize> = group.iter().map(|(request, _)| request.len()).collect();
    let (requests, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
    // The records that the tail evicts are freed after the replies, so that freeing them delays no sender.
    let mut evicted = Vec::new();
    let outcome = commit(core, requests, &mut evicted).map_err(Error::from);
    for (index, reply) in replies.into_iter().enumerate() {
        let appended = outcome.as_ref().map_err(Error::clone).map(|stored| Appended {
            stored: stored[index] as u64,
            duplicates: (sent[index] - stored[index]) as u64,
        });
        // A sender that has left will send again, and find its records there.
        let _ = reply.send(appended);
    }
}

/// Returns how many records of each request were new.
fn commit(core: &Core, requests: Vec<Incoming>, evicted: &mut Vec<Committed>) -> Result<Vec<usize>> {
    core.database.disk.require_room()?;
    core.database.try_to_use_one_core();
    let mut slot = core.writer.lock();
    let mut writer = match slot.take() {
        Some(writer) => writer,
        None => core.database.read(|connection| {
            // A commit that reported failure may still have reached the disk.
            core.tail.restart(RawWriter::last_seqs(connection)?);
            RawWriter::load(connection)
        })?,
    };
    crate::threads::panic_if_a_test_asks();
    let committed: Vec<Committed> =
        core.database.write(|connection| writer.append(connection, requests, Utc::now()))?;
    *slot = Some(writer);
    let counts = committed.iter().map(|request| request.stored.seqs.len()).collect();
    *evicted = core.tail.push(committed);
    Ok(counts)
}
