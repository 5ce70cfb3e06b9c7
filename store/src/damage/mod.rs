//! Finding damage in the store's files, and remembering it.
//!
//! An error's text can quote a query or telemetry, so it only says where to look. The store counts as
//! damaged once a block that is in use has been read from the disk and has failed its checksum.

pub(crate) mod blocks;
pub(crate) mod wal;

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use spanbook_schema::Error;

use self::blocks::{BLOCK_BYTES, DamagedBlock};
use crate::{Store, database::Database, error::Result};

/// Holds the number of a damaged block, so that the next process looks there first.
const NOTE_FILE_NAME: &str = "damaged-block";

const SCAN_EVERY: Duration = Duration::from_hours(24);
/// Damage ends when retention or `forget` frees the block, so a damaged one is looked at this often.
const RECHECK_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Damage {
    note: PathBuf,
    found: Mutex<Option<DamagedBlock>>,
    scan: Mutex<Scan>,
}

/// How far the reading of the whole file has come.
#[derive(Default)]
struct Scan {
    next_block: u64,
    ended: Option<Instant>,
    rechecked: Option<Instant>,
}

impl Damage {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { note: folder.join(NOTE_FILE_NAME), found: Mutex::default(), scan: Mutex::default() }
    }

    pub(crate) fn found(&self) -> Option<DamagedBlock> {
        self.found.lock().clone()
    }

    pub(crate) fn record(&self, block: &DamagedBlock) {
        if self.found.lock().replace(block.clone()).is_none() {
            tracing::error!("the store is damaged: {block}; `spanbook repair` saves the rest");
        }
        // Without the note, the next scan finds the block again.
        let _ = fs::write(&self.note, block.id.to_string());
    }

    pub(crate) fn clear(&self) {
        *self.found.lock() = None;
        let _ = fs::remove_file(&self.note);
    }

    fn noted_block(&self) -> Option<u64> {
        let noted = || fs::read_to_string(&self.note).ok()?.parse::<u32>().ok().map(u64::from);
        self.found().map(|block| block.id).or_else(noted)
    }
}

/// Goes on with the daily scan of the file, by `bytes` at most.
pub(crate) fn scan_on(database: &Database, bytes: u64) -> Result<()> {
    let mut scan = database.damage.scan.lock();
    if scan.ended.is_some_and(|ended| ended.elapsed() > SCAN_EVERY) {
        *scan = Scan::default();
    }
    let end = scan.next_block + bytes / BLOCK_BYTES;
    scan.advance(database, end)
}

/// Makes sure that the scan has covered the start of the file, which for most stores is all of it.
pub(crate) fn scan_the_start(database: &Database) -> Result<()> {
    const START_BYTES: u64 = 256 << 20;
    database.damage.scan.lock().advance(database, START_BYTES / BLOCK_BYTES)
}

impl Scan {
    fn advance(&mut self, database: &Database, end: u64) -> Result<()> {
        let damage = &database.damage;
        if self.rechecked.is_none_or(|rechecked| rechecked.elapsed() > RECHECK_EVERY) {
            self.rechecked = Some(Instant::now());
            if let Some(id) = damage.noted_block()
                && database.check_blocks(id..id + 1)?.is_none()
            {
                damage.clear();
                (self.next_block, self.ended) = (0, None);
            }
        }
        if self.ended.is_some() || self.next_block >= end || damage.found().is_some() {
            return Ok(());
        }
        let start = std::mem::replace(&mut self.next_block, end);
        if end >= database.with(blocks::count)? {
            self.ended = Some(Instant::now());
        }
        database.check_blocks(start..end).map(drop)
    }
}

impl Store {
    /// Reads the whole file now. The status then says whether it is damaged.
    pub async fn scan_for_damage(&self) -> Result<(), Error> {
        // In steps, so that reopening the store never waits long for the scan.
        const STEP_BYTES: u64 = 64 << 20;
        self.blocking_in_turn(|core| {
            let damage = &core.database.damage;
            *damage.scan.lock() = Scan::default();
            loop {
                scan_on(&core.database, STEP_BYTES)?;
                if damage.scan.lock().ended.is_some() || damage.found().is_some() {
                    return Ok(());
                }
            }
        })
        .await
    }
}

/// The checksum of DuckDB's file format: of each whole word a multiple, and of the rest a MurmurHash64A.
fn checksum(bytes: &[u8]) -> u64 {
    const WORD_FACTOR: u64 = 0xbf58_476d_1ce4_e5b9;
    const MURMUR_FACTOR: u64 = 0xc6a4_a793_5bd1_e995;
    const MURMUR_SEED: u64 = 0xe17a_1465;
    let (words, rest) = bytes.as_chunks::<8>();
    let sum = words.iter().fold(5381, |sum, word| sum ^ u64::from_le_bytes(*word).wrapping_mul(WORD_FACTOR));
    if rest.is_empty() {
        return sum;
    }
    let last_word = rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let mix = |hash: u64| hash.wrapping_mul(MURMUR_FACTOR) ^ (hash.wrapping_mul(MURMUR_FACTOR) >> 47);
    sum ^ mix(mix(MURMUR_SEED ^ (rest.len() as u64).wrapping_mul(MURMUR_FACTOR) ^ last_word))
}
