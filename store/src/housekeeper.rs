//! Checkpoints, and recovery from the faults after which DuckDB needs a restart.

use std::time::Duration;

use crate::{Core, error::Result};

/// The log is held in memory too, and is replayed after a crash, so its size bounds both.
const BUSY_LOG_BYTES: u64 = 48 << 20;
const IDLE_LOG_BYTES: u64 = 1 << 20;
const IDLE_AFTER: Duration = Duration::from_secs(1);

const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);

pub(crate) fn run(core: &Core) {
    let mut pause = PAUSE;
    while core.tail.stays_open_for(pause) {
        pause = match tidy(core) {
            Ok(()) => PAUSE,
            Err(error) => {
                tracing::error!("{error}; nothing acknowledged is lost, and spanbook keeps trying");
                PAUSE_AFTER_FAULT
            }
        };
    }
}

fn tidy(core: &Core) -> Result<()> {
    if core.database.is_broken() {
        core.database.reopen()?;
        tracing::info!("the store is open again");
        return Ok(());
    }
    let is_idle = core.tail.idle_for() > IDLE_AFTER;
    if is_idle {
        core.tail.release_memory();
    }
    if core.database.log_bytes() > if is_idle { IDLE_LOG_BYTES } else { BUSY_LOG_BYTES } {
        core.database.checkpoint()?;
    }
    Ok(())
}
