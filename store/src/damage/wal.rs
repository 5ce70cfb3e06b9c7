//! Finding the whole commits in DuckDB's write-ahead log.
//!
//! DuckDB refuses some logs whose last commit is torn, and silently drops all that follows some damage
//! in the middle of one. So spanbook reads the log's framing itself before it opens the store.
//!
//! After a header, each entry is its length, its checksum and its content. A commit ends with an entry
//! that is always the same.

use std::{fs, io, ops::Range, path::Path};

use memchr::memmem;
use prost::encoding::{decode_varint, encode_varint};

use super::headers::Headers;
use crate::{
    error::{Result, StoreError},
    files,
};

const FRAME_BYTES: usize = 16;
/// The content of every entry begins with this and the entry's kind.
const KIND_FIELD: &[u8] = b"\x64\x00";
const END_OF_COMMIT: &[u8] = b"\x64\x00\x64\xff\xff";
/// Version 2 of the log, and the start of a list of 16 numbers: the file's identifier.
const HEADER_START: &[u8] = b"\x64\x00\x62\x65\x00\x02\x66\x00\x10";
const CHECKPOINT_FIELD: &[u8] = b"\x67\x00";
const END_OF_FIELDS: &[u8] = b"\xff\xff";

pub(crate) struct Wal {
    bytes: Vec<u8>,
    /// `None` when it cannot be read.
    header: Option<Header>,
    commits: Vec<Commit>,
}

/// The file that a log belongs to.
struct Header {
    identifier: Vec<u8>,
    checkpoint: u64,
    length: usize,
}

#[derive(Default)]
struct Commit {
    range: Range<usize>,
    /// The stretches of it in which no entry passes its checksum.
    unreadable: Vec<Range<usize>>,
    is_ended: bool,
}

impl Commit {
    fn is_whole(&self) -> bool {
        self.is_ended && self.unreadable.is_empty()
    }
}

impl Wal {
    /// A log that does not exist is empty.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = files::log_in(folder);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(StoreError::io(path))?,
        };
        let header = Header::read(&bytes);
        let mut at = match &header {
            Some(header) => header.length,
            // A header is shorter than this, so what lies further on is a commit that has lost its start.
            None => {
                Some(next_entry(&bytes, 0)).filter(|first| *first < 64 && *first < bytes.len()).unwrap_or(0)
            }
        };
        let mut commits: Vec<Commit> = Vec::new();
        while at < bytes.len() {
            let mut commit = Commit { range: at..at, ..Commit::default() };
            while at < bytes.len() && !commit.is_ended {
                if let Some(entry) = entry_at(&bytes, at) {
                    commit.is_ended = &entry[FRAME_BYTES..] == END_OF_COMMIT;
                    at += entry.len();
                } else {
                    let stretch = at..next_entry(&bytes, at);
                    // No other entry is as short as the end of a commit.
                    commit.is_ended = stretch.len() == FRAME_BYTES + END_OF_COMMIT.len();
                    at = stretch.end;
                    commit.unreadable.push(stretch);
                }
            }
            commit.range.end = at;
            commits.push(commit);
        }
        Ok(Self { bytes, header, commits })
    }

    /// How many commits are not whole, and their size. One unreadable stretch may cover several commits.
    pub(crate) fn losses(&self) -> (u64, u64) {
        let sizes = || self.broken_commits().map(|commit| commit.range.len() as u64);
        (sizes().count() as u64, sizes().sum())
    }

    fn broken_commits(&self) -> impl Iterator<Item = &Commit> {
        self.commits.iter().filter(|commit| !commit.is_whole())
    }

    /// The log from its first broken commit on, and where that begins.
    pub(super) fn broken_part(&self) -> Option<(usize, &[u8])> {
        let start = self.broken_commits().next()?.range.start;
        Some((start, &self.bytes[start..]))
    }

    /// Where the first damage begins that other commits follow.
    pub(super) fn damage_before_the_end(&self) -> Option<usize> {
        let (last, earlier) = self.commits.split_last()?;
        if self.header.is_none() && (last.is_whole() || !earlier.is_empty()) {
            return Some(0);
        }
        earlier.iter().find(|commit| !commit.is_whole()).map(|commit| commit.range.start)
    }

    /// Whether a broken commit may have been an acknowledged write to the audit log.
    pub(crate) fn may_have_lost_audit_entries(&self) -> bool {
        /// An audit entry and its stub take more, with their three hashes.
        const LEAST_AUDIT_BYTES: usize = 400;
        let claimed_end = |stretch: &Range<usize>| {
            let length = u64::from_le_bytes(*self.bytes[stretch.start..].first_chunk()?);
            usize::try_from(length).ok()?.checked_add(stretch.start + FRAME_BYTES)
        };
        // A write that stops short at the end of the file is what a crash leaves, and was never acknowledged.
        let stops_short = |stretch: &Range<usize>| {
            stretch.end == self.bytes.len() && claimed_end(stretch).is_none_or(|end| end > stretch.end)
        };
        // Of a single unreadable entry, the entries around it still name the tables.
        let may_hide_a_commit = |stretch: &Range<usize>| {
            stretch.len() >= LEAST_AUDIT_BYTES && claimed_end(stretch) != Some(stretch.end)
        };
        self.broken_commits().any(|commit| {
            let is_unfinished = !commit.is_ended && commit.unreadable.iter().all(stops_short);
            let names_the_audit = ["audit_log", "audit_stubs"]
                .iter()
                .any(|table| memmem::find(&self.bytes[commit.range.clone()], table.as_bytes()).is_some());
            !is_unfinished && (names_the_audit || commit.unreadable.iter().any(may_hide_a_commit))
        })
    }

    /// Whether the log's header is damaged, as opposed to sound or that of another file.
    pub(crate) fn has_damaged_header(&self, file: &Headers) -> bool {
        let is_one_byte_off = |header: &Header| {
            let differing = header.identifier.iter().zip(file.identifier()).filter(|(a, b)| a != b);
            differing.count() == 1 && header.checkpoint == file.checkpoint()
        };
        !self.bytes.is_empty() && self.header.as_ref().is_none_or(is_one_byte_off)
    }

    /// A log of the whole commits. After a broken one, it keeps only what they add to `tables`: a
    /// deletion names rows by their position, which the missing commit has shifted.
    pub(crate) fn readable_part(&self, file: &Headers, tables: &[&str]) -> Vec<u8> {
        let mut log = match &self.header {
            Some(header) if !self.has_damaged_header(file) => self.bytes[..header.length].to_vec(),
            _ => Header::write_for(file),
        };
        let mut is_past_damage = false;
        for commit in &self.commits {
            if !commit.is_whole() {
                is_past_damage = true;
            } else if is_past_damage {
                copy_insertions(&self.bytes[commit.range.clone()], tables, &mut log);
            } else {
                log.extend_from_slice(&self.bytes[commit.range.clone()]);
            }
        }
        log
    }
}

fn copy_insertions(mut commit: &[u8], tables: &[&str], log: &mut Vec<u8>) {
    const USE_TABLE: u8 = 25;
    const INSERT_ROWS: u8 = 26;
    const INSERT_ROW_GROUPS: u8 = 29;
    let mut is_wanted_table = false;
    while let Some(entry) = entry_at(commit, 0) {
        let content = &entry[FRAME_BYTES..];
        let kind = content.get(KIND_FIELD.len()).copied();
        if kind == Some(USE_TABLE) {
            is_wanted_table = tables.iter().any(|table| memmem::find(content, table.as_bytes()).is_some());
        }
        let is_insertion = matches!(kind, Some(USE_TABLE | INSERT_ROWS | INSERT_ROW_GROUPS));
        if (is_wanted_table && is_insertion) || content == END_OF_COMMIT {
            log.extend_from_slice(entry);
        }
        commit = &commit[entry.len()..];
    }
}

impl Header {
    fn read(log: &[u8]) -> Option<Self> {
        let mut rest = log.strip_prefix(HEADER_START)?;
        let identifier =
            (0..16).map(|_| u8::try_from(decode_varint(&mut rest).ok()?).ok()).collect::<Option<_>>()?;
        rest = rest.strip_prefix(CHECKPOINT_FIELD)?;
        let checkpoint = decode_varint(&mut rest).ok()?;
        Some(Self { identifier, checkpoint, length: log.len() - rest.strip_prefix(END_OF_FIELDS)?.len() })
    }

    fn write_for(file: &Headers) -> Vec<u8> {
        let mut header = HEADER_START.to_vec();
        file.identifier().iter().for_each(|byte| encode_varint(u64::from(*byte), &mut header));
        header.extend_from_slice(CHECKPOINT_FIELD);
        encode_varint(file.checkpoint(), &mut header);
        header.extend_from_slice(END_OF_FIELDS);
        header
    }
}

/// The entry that begins at `at`, with its frame, if it is whole.
fn entry_at(log: &[u8], at: usize) -> Option<&[u8]> {
    let (length, rest) = log[at..].split_first_chunk::<8>()?;
    let (checksum, rest) = rest.split_first_chunk::<8>()?;
    let content = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    let is_whole = content.starts_with(KIND_FIELD)
        && content.ends_with(END_OF_FIELDS)
        && super::checksum(content) == u64::from_le_bytes(*checksum);
    is_whole.then(|| &log[at..at + FRAME_BYTES + content.len()])
}

/// Where the first whole entry from `start` on begins, or else the end of the log.
fn next_entry(log: &[u8], start: usize) -> usize {
    (start..log.len()).find(|at| entry_at(log, *at).is_some()).unwrap_or(log.len())
}
