//! How the reports of one call, and its evaluations, find each other when they are in different traces.
//!
//! A store keeps each record's correlation keys, and looks among them for what a new record's keys seek.
//! The hashes are therefore stored, and changing one needs a new [`VERSION`](crate::VERSION).

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    facts::Kind,
    id_hash::IdHash,
    observation::{LOG_LAG_NANOS, Observation, PLAUSIBLE_NANOS, Parent},
};

/// How far an evaluator's clock may be behind that of the call that it judges: a day.
const EVALUATOR_CLOCK_LAG_NANOS: u64 = 24 * 3600 * 1_000_000_000;

/// A hash of something that records have in common, such as a response id, with the period in which it holds.
///
/// Two records are related if the `sought_key` of one is the `key` of the other, and their periods overlap.
/// Where a record seeks only records of another kind, its two hashes differ in the last bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CorrelationKey {
    pub key: u64,
    pub sought_key: u64,
    pub start_unix_nano: u64,
    pub end_unix_nano: u64,
}

impl CorrelationKey {
    fn matches(self, other: Self) -> bool {
        self.sought_key == other.key
            && self.start_unix_nano <= other.end_unix_nano
            && other.start_unix_nano <= self.end_unix_nano
    }
}

/// What the correlation keys of some records seek. It is never empty.
///
/// A store selects its rows by [`Self::keys`] and [`Self::period`], and keeps those that [`Self::matches`].
#[derive(Debug)]
pub struct SoughtKeys {
    /// Sorted by sought key and then by time. The periods of one sought key do not overlap.
    sorted: Vec<CorrelationKey>,
}

impl SoughtKeys {
    /// Returns `None` if there are no keys.
    pub fn new(mut keys: Vec<CorrelationKey>) -> Option<Self> {
        keys.sort_unstable_by_key(|key| (key.sought_key, key.start_unix_nano));
        let mut sorted: Vec<CorrelationKey> = Vec::with_capacity(keys.len());
        for key in keys {
            match sorted.last_mut() {
                Some(last)
                    if last.sought_key == key.sought_key && key.start_unix_nano <= last.end_unix_nano =>
                {
                    last.end_unix_nano = last.end_unix_nano.max(key.end_unix_nano);
                }
                _ => sorted.push(key),
            }
        }
        (!sorted.is_empty()).then_some(Self { sorted })
    }

    /// Keeps only the keys that pass. Returns `None` if none does.
    pub fn filtered(mut self, is_kept: impl FnMut(&CorrelationKey) -> bool) -> Option<Self> {
        self.sorted.retain(is_kept);
        (!self.sorted.is_empty()).then_some(self)
    }

    /// The hashes to look for, in ascending order and each once.
    pub fn keys(&self) -> Vec<u64> {
        let mut keys: Vec<u64> = self.sorted.iter().map(|key| key.sought_key).collect();
        keys.dedup();
        keys
    }

    /// The earliest start and the latest end of all the periods, in Unix nanoseconds.
    pub fn period(&self) -> (u64, u64) {
        let (mut start, mut end) = (u64::MAX, 0);
        for key in &self.sorted {
            start = start.min(key.start_unix_nano);
            end = end.max(key.end_unix_nano);
        }
        (start, end)
    }

    /// Whether a stored key with this period is one that is sought.
    pub fn matches(&self, key: u64, start_unix_nano: u64, end_unix_nano: u64) -> bool {
        self.places(key, start_unix_nano, end_unix_nano).next().is_some()
    }

    /// Which of the sought periods a stored key matches. Each period has a number of its own.
    pub fn places(&self, key: u64, start_unix_nano: u64, end_unix_nano: u64) -> impl Iterator<Item = usize> {
        let first =
            self.sorted.partition_point(|own| (own.sought_key, own.end_unix_nano) < (key, start_unix_nano));
        let overlaps =
            move |own: &CorrelationKey| own.sought_key == key && own.start_unix_nano <= end_unix_nano;
        (first..self.sorted.len()).take_while(move |place| overlaps(&self.sorted[*place]))
    }
}

impl Observation {
    pub fn correlation_keys(&self) -> impl Iterator<Item = CorrelationKey> {
        let keys =
            || self.keys_of_call().chain(self.keys_of_own_response()).chain(self.keys_of_judged_responses());
        self.ties.has_correlation_keys.then(keys).into_iter().flatten()
    }

    pub(super) fn has_correlation_keys(&self) -> bool {
        self.facts.response_id.is_some()
            || !self.facts.evaluations.is_empty()
            || self.keys_of_call().next().is_some()
    }

    /// Whether the two records may report one call.
    pub(super) fn is_correlated_with(&self, other: &Self) -> bool {
        self.sender.service_hash == other.sender.service_hash
            && self.keys_of_call().any(|own| other.keys_of_call().any(|others| own.matches(others)))
    }

    /// The keys by which the reports of one call find each other. A record without a time has none.
    pub(super) fn keys_of_call(&self) -> impl Iterator<Item = CorrelationKey> {
        [self.key_by_id(), self.key_by_token_counts()].into_iter().flatten().filter(|_| self.start != 0)
    }

    /// The key by which evaluations find the response that this record reports. A call has that same key and
    /// period among [`Self::keys_of_call`], so a store needs one row for both.
    fn keys_of_own_response(&self) -> impl Iterator<Item = CorrelationKey> {
        let keys = self.own_response().map(response_key).map(|key| {
            let of_call = self.key_by_id().filter(|of_call| of_call.key == key);
            let (start_unix_nano, end_unix_nano) = (self.start, self.last_time());
            let own =
                of_call.unwrap_or(CorrelationKey { key, sought_key: key, start_unix_nano, end_unix_nano });
            // Calls find this key too, and a relation must not depend on which record comes first.
            let seeks_calls = of_call.is_none() && self.start != 0;
            [Some(CorrelationKey { sought_key: key ^ 1, ..own }), seeks_calls.then_some(own)]
        });
        keys.into_iter().flatten().flatten()
    }

    /// An evaluation may judge a response of any age. Its period ends soon after the evaluation, so that a
    /// store need not compare each new call with all the evaluations that it holds.
    fn keys_of_judged_responses(&self) -> impl Iterator<Item = CorrelationKey> {
        let has_time = PLAUSIBLE_NANOS.contains(&self.last_time());
        let end_unix_nano = if has_time { self.last_time() + EVALUATOR_CLOCK_LAG_NANOS } else { u64::MAX };
        let keys = self.judged_responses().map(response_key);
        keys.map(move |key| CorrelationKey {
            key: key ^ 1,
            sought_key: key,
            start_unix_nano: 0,
            end_unix_nano,
        })
    }

    fn key_by_id(&self) -> Option<CorrelationKey> {
        let facts = &self.facts;
        let id = facts.stream_id.or(facts.response_id).filter(|_| self.facts.may_report_call())?;
        let lag = match facts.stream_id {
            Some(_) if facts.is_stream_end => facts.duration_nanos.saturating_add(LOG_LAG_NANOS),
            _ if self.trace_id().is_none() => LOG_LAG_NANOS,
            _ => 0,
        };
        let key = response_key(id);
        Some(CorrelationKey {
            key,
            sought_key: key,
            start_unix_nano: self.start.saturating_sub(lag),
            end_unix_nano: self.last_time(),
        })
    }

    /// When a framework never makes its span the current one, the span of its client library becomes the root
    /// of another trace, and only their token counts connect the two. Counts repeat far more than ids do, so
    /// each of the two seeks only the other kind.
    fn key_by_token_counts(&self) -> Option<CorrelationKey> {
        let (facts, span) = (&self.facts, self.span.as_ref()?);
        // Anthropic's SDK has a span of its own, which has a stream's counts where the root around it has none.
        let may_be_client = span.parent == Parent::None || span.name.starts_with("anthropic.messages.");
        if !facts.is(Kind::Model) || !facts.usage.has_tokens() || !(facts.is_never_current || may_be_client) {
            return None;
        }
        let counts = [facts.usage.input, facts.usage.output].map(|count| count.unwrap_or(0).to_le_bytes());
        let key = xxh3_64_with_seed(counts.as_flattened(), self.sender.service_hash)
            ^ u64::from(facts.is_never_current);
        // The two spans end together. Periods of their full length would chain far more calls into one group.
        let lag = if facts.is_never_current { LOG_LAG_NANOS } else { 0 };
        let start_unix_nano = self.last_time().saturating_sub(lag).max(self.start);
        Some(CorrelationKey { key, sought_key: key ^ 1, start_unix_nano, end_unix_nano: self.last_time() })
    }
}

/// The hash leaves out the service, since an evaluator is often a service of its own.
fn response_key(id: IdHash) -> u64 {
    xxh3_64(&id.0.to_le_bytes())
}
