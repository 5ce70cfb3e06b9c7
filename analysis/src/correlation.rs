//! How the reports of one call, and its evaluations, find each other when they are in different traces.
//!
//! A store keeps each tie under its key, and looks for the key that a new record's tie seeks.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Observation,
    clusters::LOG_LAG_NANOS,
    observation::Parent,
    reader::{IdHash, Kind},
    summary::PLAUSIBLE_NANOS,
};

/// How far an evaluator's clock may be behind that of the call that it judges: a day.
const EVALUATOR_CLOCK_LAG_NANOS: u64 = 24 * 3600 * 1_000_000_000;

/// Two units are analysed together if a tie of one seeks the key of the other's, and they overlap in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CorrelationKey {
    pub key: u64,
    pub sought_key: u64,
    pub start_unix_nano: u64,
    pub end_unix_nano: u64,
}

impl CorrelationKey {
    /// What a tie that this one holds to looks like.
    #[must_use]
    pub fn counterpart(self) -> Self {
        Self { key: self.sought_key, sought_key: self.key, ..self }
    }
}

impl Observation {
    pub fn ties(&self) -> impl Iterator<Item = CorrelationKey> {
        self.ties_to_reports().chain(self.tie_to_evaluations()).chain(self.ties_to_judged_responses())
    }

    fn ties_to_reports(&self) -> impl Iterator<Item = CorrelationKey> {
        [self.tie_by_id(), self.tie_by_counts()].into_iter().flatten().filter(|_| self.start != 0)
    }

    /// Whether the two may report one call.
    pub(super) fn is_tied_to(&self, other: &Self) -> bool {
        let holds = |a: CorrelationKey, b: CorrelationKey| {
            a.sought_key == b.key
                && a.start_unix_nano <= b.end_unix_nano
                && b.start_unix_nano <= a.end_unix_nano
        };
        self.ties_to_reports().any(|own| other.ties_to_reports().any(|others| holds(own, others)))
    }

    fn tie_to_evaluations(&self) -> Option<CorrelationKey> {
        let key = response_key(self.own_response()?);
        Some(CorrelationKey {
            key,
            sought_key: key ^ 1,
            start_unix_nano: self.start,
            end_unix_nano: self.start,
        })
    }

    /// An evaluation may judge a response of any age. The tie ends soon after the evaluation, so that a
    /// store need not compare each new call with all the evaluations that it holds.
    fn ties_to_judged_responses(&self) -> impl Iterator<Item = CorrelationKey> {
        let has_time = PLAUSIBLE_NANOS.contains(&self.last());
        let end_unix_nano = if has_time { self.last() + EVALUATOR_CLOCK_LAG_NANOS } else { u64::MAX };
        let keys = self.judged_responses().map(response_key);
        keys.map(move |key| CorrelationKey {
            key: key ^ 1,
            sought_key: key,
            start_unix_nano: 0,
            end_unix_nano,
        })
    }

    fn tie_by_id(&self) -> Option<CorrelationKey> {
        let facts = &self.facts;
        let is_call = facts.is(Kind::Model) || (facts.kind.is_none() && facts.usage.has_tokens());
        let id = facts.stream_id.or(facts.response_id).filter(|_| is_call)?;
        let lag = match facts.stream_id {
            Some(_) if facts.is_only_the_end => facts.duration_nanos.saturating_add(LOG_LAG_NANOS),
            _ if self.trace_id().is_none() => LOG_LAG_NANOS,
            _ => 0,
        };
        let key = xxh3_64_with_seed(&id.0.to_le_bytes(), self.sender.service_hash);
        Some(CorrelationKey {
            key,
            sought_key: key,
            start_unix_nano: self.start.saturating_sub(lag),
            end_unix_nano: self.last(),
        })
    }

    /// Between a span that is never current and the root that its client's span therefore becomes. Counts
    /// repeat far more than ids do, so each of the two seeks only the other kind.
    fn tie_by_counts(&self) -> Option<CorrelationKey> {
        let (facts, span) = (&self.facts, self.span.as_ref()?);
        // Anthropic's SDK has a span of its own, which has a stream's counts where the root around it has none.
        let may_be_client = span.parent == Parent::None || span.name.starts_with("anthropic.messages.");
        if !facts.is(Kind::Model) || !facts.usage.has_tokens() || !(facts.is_never_current || may_be_client) {
            return None;
        }
        let counts = [facts.usage.input, facts.usage.output].map(|count| count.unwrap_or(0).to_le_bytes());
        let key = xxh3_64_with_seed(counts.as_flattened(), self.sender.service_hash)
            ^ u64::from(facts.is_never_current);
        // The two end together. Tying their whole lengths would chain far more calls into one group.
        let lag = if facts.is_never_current { LOG_LAG_NANOS } else { 0 };
        let start_unix_nano = self.last().saturating_sub(lag).max(self.start);
        Some(CorrelationKey { key, sought_key: key ^ 1, start_unix_nano, end_unix_nano: self.last() })
    }
}

/// It leaves out the service, since an evaluator is often a service of its own.
fn response_key(id: IdHash) -> u64 {
    xxh3_64(&id.0.to_le_bytes())
}
