//! How long to wait after a failure.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(30);
/// An upstream's own request is honoured up to this, so that a wrong date cannot stop a lane for years.
const LONGEST_ASKED: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Doubles each time. The jitter keeps collectors that failed together from returning together.
    pub(super) fn next(&mut self, asked: Option<Duration>) -> Duration {
        let ceiling = FIRST.saturating_mul(2_u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked.unwrap_or_default().min(LONGEST_ASKED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_thirty_seconds_unless_the_upstream_asks_for_more() {
        fastrand::seed(1);
        let mut backoff = Backoff::default();
        let waits: Vec<Duration> = (0..100).map(|_| backoff.next(Some(Duration::ZERO))).collect();
        assert!((FIRST / 2..=FIRST).contains(&waits[0]));
        assert!(waits[8..].iter().all(|wait| (LONGEST / 2..=LONGEST).contains(wait)));
        assert_ne!(waits[98], waits[99]);
        assert_eq!(backoff.next(Some(LONGEST * 4)), LONGEST * 4);
        assert_eq!(backoff.next(Some(Duration::MAX)), LONGEST_ASKED);
    }
}
