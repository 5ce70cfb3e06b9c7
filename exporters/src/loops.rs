//! Notices when what this collector forwards comes back to it.
//!
//! Each request names its sender's store and the stores that the sender lately heard from, so after one
//! round a collector finds its own id. The loop ends in the store: a record that returns is a duplicate,
//! which is not stored and so not forwarded again.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderValue;
use parking_lot::Mutex;

const REMEMBER_FOR: Duration = Duration::from_secs(300);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SENDERS: usize = 32;
const MAX_ID_BYTES: usize = 64;

#[derive(Debug, Clone)]
pub struct LoopDetector {
    store_id: Arc<str>,
    recent: Arc<Mutex<RecentSenders>>,
}

#[derive(Debug, Default)]
struct RecentSenders {
    senders: BTreeMap<String, Instant>,
    own_id_seen_at: Option<Instant>,
    warned_at: Option<Instant>,
}

impl LoopDetector {
    pub const HEADER: &'static str = "spanbook-via";

    pub fn new(store_id: impl AsRef<str>) -> Self {
        Self { store_id: store_id.as_ref().into(), recent: Arc::default() }
    }

    /// Takes note of a request's [`LoopDetector::HEADER`].
    pub fn observe(&self, header_value: impl AsRef<[u8]>) {
        self.observe_at(&String::from_utf8_lossy(header_value.as_ref()), Instant::now());
    }

    /// Whether this collector's own records came back in the last five minutes.
    pub fn has_found_one(&self) -> bool {
        self.recent.lock().own_id_seen_at.is_some_and(|at| at.elapsed() < REMEMBER_FOR)
    }

    pub(crate) fn header_value(&self) -> Option<HeaderValue> {
        HeaderValue::try_from(self.ids_at(Instant::now())).ok()
    }

    fn observe_at(&self, ids: &str, now: Instant) {
        let mut recent = self.recent.lock();
        recent.senders.retain(|_, at| now.duration_since(*at) < REMEMBER_FOR);
        for id in ids.split(',').map(str::trim).filter(|id| is_id(id)) {
            if id == &*self.store_id {
                recent.own_id_seen_at = Some(now);
            } else if recent.senders.len() < MAX_SENDERS || recent.senders.contains_key(id) {
                recent.senders.insert(id.to_owned(), now);
            }
        }
        let warned_lately = recent.warned_at.is_some_and(|at| now.duration_since(at) < WARNING_INTERVAL);
        if recent.own_id_seen_at == Some(now) && !warned_lately {
            recent.warned_at = Some(now);
            tracing::warn!(
                "forwarding loop: an upstream sends this collector's records back to it. They are not \
                 stored or forwarded twice; remove one upstream of the loop"
            );
        }
    }

    fn ids_at(&self, now: Instant) -> String {
        let recent_senders = self.recent.lock();
        let recent = recent_senders.senders.iter().filter(|(_, at)| now.duration_since(**at) < REMEMBER_FOR);
        let ids: Vec<&str> = [&*self.store_id].into_iter().chain(recent.map(|(id, _)| id.as_str())).collect();
        ids.join(",")
    }
}

fn is_id(text: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_is_noticed_after_one_round_and_a_chain_never() {
        let ring: Vec<LoopDetector> =
            (0..8).map(|number| LoopDetector::new(format!("store{number}"))).collect();
        for pair in ring.windows(2) {
            pair[1].observe(pair[0].header_value().unwrap());
        }
        assert!(!ring.iter().any(LoopDetector::has_found_one));
        ring[0].observe(ring[7].header_value().unwrap());
        assert!(ring[0].has_found_one());
    }

    #[test]
    fn senders_are_checked_bounded_and_forgotten() {
        let (loops, now) = (LoopDetector::new("me"), Instant::now());
        loops.observe_at(" a , <b>,,\u{fffd}", now);
        assert_eq!(loops.ids_at(now), "me,a");
        (0..100).for_each(|number| loops.observe_at(&format!("s{number}"), now));
        assert_eq!(loops.ids_at(now).split(',').count(), 1 + MAX_SENDERS);
        assert_eq!(loops.ids_at(now + REMEMBER_FOR), "me");
    }
}
