//! Splits observations into related groups, each in an order that does not depend on their arrival.

use std::cmp::Ordering;

use foldhash::{HashMap, HashMapExt};

use super::{
    CorrelationKey, Observation, TraceKey,
    clusters::Sets,
    reader::{CHOICE_RANK, Kind},
};

/// Within a group, each unit's records lie together: its spans by start, then its log records by time.
pub(super) fn related(observations: &[Observation]) -> Vec<Vec<&Observation>> {
    let mut sorted: Vec<&Observation> = observations.iter().collect();
    sorted.sort_unstable_by(|a, b| order(a, b));
    keep_histories_as_sent(&mut sorted);
    let units: Vec<&[&Observation]> = sorted.chunk_by(|a, b| a.unit == b.unit).collect();
    if units.len() == 1 {
        return vec![sorted];
    }
    let mut sets = Sets::new(units.len());
    join_conversations(&units, &mut sets);
    join_ties(&units, &mut sets);
    let mut groups = vec![Vec::new(); units.len()];
    for (index, unit) in units.iter().enumerate() {
        groups[sets.find(index)].extend_from_slice(unit);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

fn order(a: &Observation, b: &Observation) -> Ordering {
    fn unit(record: &Observation) -> (u8, Option<&spanbook_otlp::TraceId>, &str) {
        match &record.unit {
            TraceKey::Trace(trace_id) => (0, Some(trace_id), ""),
            TraceKey::Conversation(id) => (1, None, id),
            TraceKey::Alone(_) => (2, None, ""),
        }
    }
    let place = |record: &Observation| {
        let time = if record.is_span() { record.start } else { record.end };
        (
            !record.is_span(),
            time,
            record.observed,
            record.facts.ordinal,
            record.span_id,
            record.digest,
            record.seq,
        )
    };
    unit(a).cmp(&unit(b)).then_with(|| place(a).cmp(&place(b)))
}

/// A coarse clock gives all the messages of a history one time. Their roles order a single turn, but
/// of several turns only the order of sending tells.
fn keep_histories_as_sent(sorted: &mut [&Observation]) {
    let is_message = |record: &Observation| {
        !record.is_span() && record.facts.is(Kind::Message) && record.facts.ordinal < CHOICE_RANK
    };
    let is_same_moment = |a: &&Observation, b: &&Observation| {
        is_message(a) && is_message(b) && (&a.unit, a.end, a.observed) == (&b.unit, b.end, b.observed)
    };
    for moment in sorted.chunk_by_mut(is_same_moment) {
        if moment.windows(2).any(|pair| pair[0].facts.ordinal == pair[1].facts.ordinal) {
            moment.sort_unstable_by_key(|record| record.seq);
        }
    }
}

fn join_conversations(units: &[&[&Observation]], sets: &mut Sets) {
    let mut conversations = HashMap::new();
    for (index, unit) in units.iter().enumerate() {
        if let TraceKey::Conversation(id) = &unit[0].unit {
            conversations.insert(id.as_str(), index);
        }
    }
    for (index, unit) in units.iter().enumerate().filter(|_| !conversations.is_empty()) {
        for conversation in unit.iter().filter_map(|record| conversations.get(record.conversation_id()?)) {
            sets.join(index, *conversation);
        }
    }
}

fn join_ties(units: &[&[&Observation]], sets: &mut Sets) {
    let mut ties = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        ties.extend(unit.iter().flat_map(|record| record.ties()).map(|tie| (tie, index)));
    }
    let keys = |tie: &CorrelationKey| (tie.key.min(tie.sought_key), tie.key.max(tie.sought_key));
    ties.sort_unstable_by_key(|(tie, _)| (keys(tie), tie.start_unix_nano));
    for same_keys in ties.chunk_by(|a, b| keys(&a.0) == keys(&b.0)).filter(|ties| ties.len() > 1) {
        // For each of the two keys, the end and the unit of the ties that have begun.
        let mut open: [Vec<(u64, usize)>; 2] = Default::default();
        for &(tie, index) in same_keys {
            let sought = &mut open[usize::from(tie.sought_key > tie.key)];
            sought.retain(|(end, _)| tie.start_unix_nano <= *end);
            sought.iter().for_each(|(_, other)| _ = sets.join(*other, index));
            // They are one set now, so the longest stands for all.
            let longest = sought.drain(..).max();
            sought.extend(longest);
            open[usize::from(tie.key > tie.sought_key)].push((tie.end_unix_nano, index));
        }
    }
}
