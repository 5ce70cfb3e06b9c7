//! Reading the store's whole file for damage: a little at a time, or at once when asked.

use std::time::{Duration, Instant};

use spanbook_schema::Error;

use crate::{
    Store,
    damage::{
        ScanProgress,
        blocks::{self, BLOCK_BYTES},
    },
    database::Database,
    error::Result,
};

const SCAN_EVERY: Duration = Duration::from_hours(24);
/// Damage ends when retention or `forget` frees the block, so a damaged one is looked at this often.
const RECHECK_EVERY: Duration = Duration::from_secs(60);

/// Goes on with the daily scan of the file, by `bytes` at most.
pub(crate) fn go_on(database: &Database, bytes: u64) -> Result<()> {
    let mut scan = database.damage.scan.lock();
    if scan.ended.is_some_and(|ended| ended.elapsed() > SCAN_EVERY) {
        *scan = ScanProgress::default();
    }
    let end = scan.next_block + bytes / BLOCK_BYTES;
    scan.advance(database, end)
}

/// Makes sure that the scan has covered the start of the file, which for most stores is all of it.
pub(crate) fn cover_the_start(database: &Database) -> Result<()> {
    const START_BYTES: u64 = 256 << 20;
    database.damage.scan.lock().advance(database, START_BYTES / BLOCK_BYTES)
}

impl ScanProgress {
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
            *damage.scan.lock() = ScanProgress::default();
            loop {
                go_on(&core.database, STEP_BYTES)?;
                if damage.scan.lock().ended.is_some() || damage.found().is_some() {
                    return Ok(());
                }
            }
        })
        .await
    }
}
