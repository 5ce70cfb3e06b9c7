//! Finding the whole commits in DuckDB's write-ahead log.
//!
//! DuckDB refuses some logs whose last commit is torn, and silently drops all that follows some damage
//! in the middle of one. So spanbook reads the log's framing itself before it opens the store.
//!
//! After a header, each entry is its length, its checksum and its content. A commit ends with an entry
//! that is always the same.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use chrono::Utc;
use memchr::memmem;

use crate::{
    database::FILE_NAME,
    error::{Result, StoreError},
};

const FRAME_BYTES: usize = 16;
const END_OF_COMMIT: &[u8] = b"\x64\x00\x64\xff\xff";
const TORN_TAIL: &str = "wal.torn-";

pub(crate) struct Wal {
    bytes: Vec<u8>,
    /// `None` when the header cannot be read.
    header_end: Option<usize>,
    commits: Vec<Commit>,
}

struct Commit {
    range: Range<usize>,
    is_whole: bool,
}

pub(crate) fn path_in(folder: &Path) -> PathBuf {
    folder.join(FILE_NAME).with_added_extension("wal")
}

impl Wal {
    /// A log that does not exist is empty.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = path_in(folder);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(StoreError::io(path))?,
        };
        let header_end = header_end(&bytes);
        let end_of_commit =
            [&5u64.to_le_bytes(), &super::checksum(END_OF_COMMIT).to_le_bytes(), END_OF_COMMIT].concat();
        let (mut commits, mut start) = (Vec::new(), header_end.unwrap_or(0));
        while start < bytes.len() {
            let (mut end, mut is_whole) = (start, false);
            while !is_whole && let Some(entry) = entry_at(&bytes, end) {
                (end, is_whole) = (end + entry.len(), entry == end_of_commit);
            }
            if !is_whole {
                end = memmem::find(&bytes[end..], &end_of_commit)
                    .map_or(bytes.len(), |at| end + at + end_of_commit.len());
            }
            commits.push(Commit { range: start..end, is_whole });
            start = end;
        }
        Ok(Self { bytes, header_end, commits })
    }

    pub(crate) fn commit_count(&self) -> u64 {
        self.commits.len() as u64
    }

    /// The number of commits that [`Wal::readable_part`] leaves out.
    pub(crate) fn unreadable_commits(&self) -> u64 {
        self.commits.iter().filter(|commit| !commit.is_whole || self.header_end.is_none()).count() as u64
    }

    /// Where the first commit that is not whole begins, and whether a whole one follows it.
    fn first_fault(&self) -> Option<(usize, bool)> {
        let index = self.commits.iter().position(|commit| !commit.is_whole)?;
        Some((self.commits[index].range.start, self.commits[index..].iter().any(|commit| commit.is_whole)))
    }

    /// A log of the whole commits. After a damaged one, it keeps only what they add to `tables`: a
    /// deletion names rows by their position, which the missing commit has shifted.
    pub(crate) fn readable_part(&self, tables: &[&str]) -> Vec<u8> {
        const USE_TABLE: u8 = 25;
        const INSERT_ROWS: u8 = 26;
        const INSERT_ROW_GROUPS: u8 = 29;
        let Some((fault, _)) = self.first_fault() else { return self.bytes.clone() };
        let mut log = self.bytes[..fault].to_vec();
        let later = self.commits.iter().filter(|commit| commit.is_whole && commit.range.start > fault);
        for commit in later.filter(|_| self.header_end.is_some()) {
            let (mut at, mut is_wanted_table) = (commit.range.start, false);
            while at < commit.range.end
                && let Some(entry) = entry_at(&self.bytes, at)
            {
                let content = &entry[FRAME_BYTES..];
                let kind = content.get(2).copied();
                if kind == Some(USE_TABLE) {
                    is_wanted_table =
                        tables.iter().any(|table| memmem::find(content, table.as_bytes()).is_some());
                }
                let is_insertion = matches!(kind, Some(USE_TABLE | INSERT_ROWS | INSERT_ROW_GROUPS));
                if (is_wanted_table && is_insertion) || content == END_OF_COMMIT {
                    log.extend_from_slice(entry);
                }
                at += entry.len();
            }
        }
        log
    }
}

/// The header is DuckDB's version 2 of the log, the file's identifier of 16 numbers, and a counter.
fn header_end(log: &[u8]) -> Option<usize> {
    fn skip_number(bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(bytes.iter().position(|byte| *byte < 0x80)? + 1..)
    }
    let mut rest = log.strip_prefix(b"\x64\x00\x62\x65\x00\x02\x66\x00\x10")?;
    for _ in 0..16 {
        rest = skip_number(rest)?;
    }
    rest = skip_number(rest.strip_prefix(b"\x67\x00")?)?.strip_prefix(b"\xff\xff")?;
    Some(log.len() - rest.len())
}

/// The entry that begins at `at`, with its frame, if it is whole.
fn entry_at(log: &[u8], at: usize) -> Option<&[u8]> {
    let (length, rest) = log[at..].split_first_chunk::<8>()?;
    let (checksum, rest) = rest.split_first_chunk::<8>()?;
    let content = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    (super::checksum(content) == u64::from_le_bytes(*checksum))
        .then(|| &log[at..at + FRAME_BYTES + content.len()])
}

/// Moves a torn last commit into a file of its own, and returns whether there was one. Damage that whole
/// commits follow is an error. No other process may have the store open.
pub(crate) fn set_torn_tail_aside(folder: &Path) -> Result<bool> {
    let (wal, path) = (Wal::read(folder)?, path_in(folder));
    let Some((start, has_whole_commits_after)) = wal.first_fault() else { return Ok(false) };
    if has_whole_commits_after {
        return Err(StoreError::Damaged(format!(
            "the commit at byte {start} of {} is not as it was written, and later commits follow it",
            path.display()
        )));
    }
    let aside = folder.join(format!("{FILE_NAME}.{TORN_TAIL}{}", Utc::now().format("%Y%m%dT%H%M%S%.3fZ")));
    let keep = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&wal.bytes[start..])?;
        file.persist(&aside)?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    match keep() {
        Ok(()) => tracing::warn!("{}", describe_torn_tail(&aside)),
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
    Ok(true)
}

/// The files that hold torn commits.
pub(crate) fn torn_tails(folder: &Path) -> Vec<PathBuf> {
    let prefix = format!("{FILE_NAME}.{TORN_TAIL}");
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .collect()
}

pub(crate) fn describe_torn_tail(path: &Path) -> String {
    format!(
        "the end of the store's write-ahead log was torn, and was set aside in {}. After a crash, that is a \
         commit which was never acknowledged; after a fault of the disk, its records are lost. Delete that file \
         to end this warning",
        path.display()
    )
}
