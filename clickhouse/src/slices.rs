//! How the analysis is divided among nodes. A *unit* is a trace, a conversation's untraced log records, or one
//! other record. The hash of a unit puts it into one of a fixed number of *slices*, and each slice has one node.

use serde::{Deserialize, Serialize};
use spanbook_otlp::TraceId;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::raw::RecordKey;

/// Each batch has an entry in the inbox for each slice, so more slices would make the inbox slower to read.
pub(crate) const SLICE_COUNT: u32 = 32;

/// Names a unit in the table `units`. Its lowest bits are its slice.
pub(crate) type UnitKey = u128;

/// Set in every key but a conversation's. The smallest key leads a group, so a conversation stays with one node
/// while its traces come.
const AFTER_CONVERSATIONS: UnitKey = 1 << 127;

pub(crate) fn unit_of_trace(id: TraceId) -> UnitKey {
    xxh3_128_with_seed(id.as_bytes(), 1) | AFTER_CONVERSATIONS
}

pub(crate) fn unit_of_conversation(id: &str) -> UnitKey {
    xxh3_128_with_seed(id.as_bytes(), 2) & !AFTER_CONVERSATIONS
}

pub(crate) fn unit_of_lone_record(record: RecordKey) -> UnitKey {
    u128::from(record.time) << 64 | u128::from(record.digest) | AFTER_CONVERSATIONS
}

/// The slice that a record is listed for. Only the analysis can tell which conversation a log record names, so
/// the node that gets such a record may have to pass it on.
pub(crate) fn slice_of_record(record: RecordKey, trace_id: Option<TraceId>) -> u32 {
    slice_of(trace_id.map_or_else(|| unit_of_lone_record(record), unit_of_trace))
}

pub(crate) fn slice_of(unit: UnitKey) -> u32 {
    (unit % u128::from(SLICE_COUNT)) as u32
}

/// A set of slices, with a bit for each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slices(pub(crate) u32);

impl Slices {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u32::MAX);

    /// The slices of the node at `place` among `nodes`.
    pub(crate) fn dealt_to(place: usize, nodes: usize) -> Self {
        Self((place..SLICE_COUNT as usize).step_by(nodes).map(|slice| 1 << slice).sum())
    }

    pub(crate) fn has_unit(self, unit: UnitKey) -> bool {
        self.0 >> slice_of(unit) & 1 == 1
    }

    pub(crate) fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    pub(crate) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slice_is_dealt_to_one_node_however_many_there_are() {
        for nodes in 1..=40 {
            let counts: Vec<u32> =
                (0..nodes).map(|place| Slices::dealt_to(place, nodes).0.count_ones()).collect();
            let all = (0..nodes).map(|place| Slices::dealt_to(place, nodes)).fold(Slices::NONE, Slices::with);
            assert_eq!((all, counts.iter().sum()), (Slices::ALL, SLICE_COUNT));
            assert!(counts[0] - counts[nodes - 1] <= 1);
        }
    }
}
