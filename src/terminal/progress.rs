//! Signs of life from a long job, on standard error. A short job shows none.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use super::{plain, table::cut};

/// Erases the line that the cursor is on.
const ERASE: &str = "\r\x1b[K";
const FIRST_AFTER: Duration = Duration::from_secs(1);
const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// Where a line cannot be redrawn, as in a log, each is one more.
const LOG_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Progress {
    started: Instant,
    /// Counted from the start.
    next_at: Duration,
    /// The terminal's width, if the line can be redrawn.
    width: Option<usize>,
    is_drawn: bool,
}

impl Progress {
    pub(crate) fn start() -> Self {
        let can_redraw = io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let width = terminal_size::terminal_size_of(io::stderr()).map_or(80, |(width, _)| width.0.into());
        Self::new(can_redraw.then_some(width))
    }

    fn new(width: Option<usize>) -> Self {
        let next_at = if width.is_some() { FIRST_AFTER } else { LOG_EVERY };
        Self { started: Instant::now(), next_at, width, is_drawn: false }
    }

    pub(crate) fn report(&mut self, records: u64, doing: &str) {
        if let Some(line) = self.line(records, doing, self.started.elapsed()) {
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    fn line(&mut self, records: u64, doing: &str, elapsed: Duration) -> Option<String> {
        if elapsed < self.next_at {
            return None;
        }
        let rate = records as f64 / elapsed.as_secs_f64();
        let text =
            format!("{records} records in {} s, {rate:.0} a second: {}", elapsed.as_secs(), plain(doing));
        self.is_drawn = self.width.is_some();
        self.next_at = elapsed + if self.is_drawn { REDRAW_EVERY } else { LOG_EVERY };
        Some(match self.width {
            Some(width) => format!("{ERASE}{}", cut(&text, width.saturating_sub(1))),
            None => text + "\n",
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = io::stderr().write_all(ERASE.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_a_plain_line_now_and_then() {
        let mut progress = Progress::new(None);
        let lines =
            [2, 10, 15, 20].map(|seconds| progress.line(500, "importing", Duration::from_secs(seconds)));
        assert_eq!(lines.each_ref().map(Option::is_some), [false, true, false, true]);
        assert_eq!(lines[1].as_deref(), Some("500 records in 10 s, 50 a second: importing\n"));
    }

    #[test]
    fn a_terminal_gets_one_line_that_fits() {
        let mut progress = Progress::new(Some(12));
        assert_eq!(progress.line(5, "importing", Duration::from_millis(900)), None);
        assert_eq!(progress.line(5, "importing", FIRST_AFTER).unwrap(), "\r\x1b[K5 records …");
    }
}
