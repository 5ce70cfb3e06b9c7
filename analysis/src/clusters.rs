//! Gathers into a cluster the reports of one thing: one call to a model, or one execution of a tool. A report
//! is a span or a log record, and is known here by its index in the [`Forest`].

use foldhash::HashSet;

use super::{Observation, forest::Forest};

/// How far a log record's time may lie from that of the span that it repeats.
pub(super) const MAX_LOG_DELAY_NANOS: u64 = 30_000_000_000;
/// How many neighbours in time a report is compared with, which keeps matching linear.
const NEIGHBOURS: usize = 16;

/// Disjoint sets of indexes, each named by its smallest member.
#[derive(Default)]
pub struct DisjointSets(Vec<usize>);

impl DisjointSets {
    pub fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    /// Adds a set, and returns its one member.
    pub(super) fn push(&mut self) -> usize {
        self.0.push(self.0.len());
        self.0.len() - 1
    }

    pub fn find(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    pub fn join(&mut self, a: usize, b: usize) -> usize {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
        a.min(b)
    }
}

/// How sure it is that two reports are of one thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Match {
    Certain,
    /// The reports look alike. They are joined only if no instrumentation would then have reported the thing
    /// twice.
    Likely,
    /// The later report only repeats the earlier one. It joins the nearest that it may repeat, and no other.
    Echo,
}

pub(super) struct Clusters<'f> {
    forest: &'f Forest<'f>,
    sets: DisjointSets,
    /// For each set, a bit for each instrumentation that has a report in it. The last bit stands for all after
    /// the first 63.
    instrumentations: Vec<u64>,
    pub has_many_instrumentations: bool,
}

impl<'f> Clusters<'f> {
    pub(super) fn new(forest: &'f Forest, reports: &[usize]) -> Self {
        let mut known = Vec::new();
        let mut instrumentations = vec![0; forest.nodes.len()];
        for &report in reports {
            let instrumentation = forest[report].record.instrumentation;
            if !known.contains(&instrumentation) && known.len() < 63 {
                known.push(instrumentation);
            }
            instrumentations[report] =
                1 << known.iter().position(|other| *other == instrumentation).unwrap_or(63);
        }
        Self {
            forest,
            sets: DisjointSets::new(instrumentations.len()),
            instrumentations,
            has_many_instrumentations: known.len() > 1,
        }
    }

    pub(super) fn set_of(&mut self, report: usize) -> usize {
        self.sets.find(report)
    }

    pub(super) fn join(&mut self, a: usize, b: usize, certainty: Match) {
        let (a, b) = (self.sets.find(a), self.sets.find(b));
        if certainty != Match::Likely || self.instrumentations[a] & self.instrumentations[b] == 0 {
            let set = self.sets.join(a, b);
            self.instrumentations[set] = self.instrumentations[a] | self.instrumentations[b];
        }
    }

    /// Joins reports that have the same key and that `judge` accepts, those nearest in time first.
    pub(super) fn join_by<K: Ord + Copy>(
        &mut self,
        keyed: impl Iterator<Item = (K, usize)>,
        judge: impl Fn(usize, usize) -> Option<Match>,
    ) {
        let forest = self.forest;
        self.join_by_time(keyed.map(|(key, index)| (key, forest[index].record.last_time(), index)), judge);
    }

    /// Like [`Self::join_by`], but with a given time for each report in place of its end. `judge` gets the
    /// earlier report first.
    pub(super) fn join_by_time<K: Ord + Copy>(
        &mut self,
        keyed: impl Iterator<Item = (K, u64, usize)>,
        judge: impl Fn(usize, usize) -> Option<Match>,
    ) {
        let mut keyed: Vec<_> = keyed.collect();
        keyed.sort_unstable();
        let mut pairs = Vec::new();
        for (position, &(key, a_time, a)) in keyed.iter().enumerate() {
            let later = keyed[position + 1..].iter().take(NEIGHBOURS).take_while(|other| other.0 == key);
            for &(_, b_time, b) in later {
                let found = judge(a, b).filter(|found| {
                    *found != Match::Likely || self.instrumentations[a] & self.instrumentations[b] == 0
                });
                pairs.extend(found.map(|certainty| (b_time - a_time, a, b, certainty)));
            }
        }
        pairs.sort_unstable_by_key(|&(distance, a, b, _)| (distance, a, b));
        let mut echoes = HashSet::default();
        for (_, a, b, certainty) in pairs {
            if certainty != Match::Echo || echoes.insert(b) {
                self.join(a, b, certainty);
            }
        }
    }

    /// The clusters in the order of their first reports, each with its members ordered by `rank`.
    pub(super) fn finish<R: Ord>(mut self, reports: &[usize], rank: impl Fn(usize) -> R) -> Vec<Vec<usize>> {
        let mut members: Vec<_> = reports.iter().map(|&report| (self.sets.find(report), report)).collect();
        members.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| (rank(a.1), a.1).cmp(&(rank(b.1), b.1))));
        members
            .chunk_by(|a, b| a.0 == b.0)
            .map(|set| set.iter().map(|(_, report)| *report).collect())
            .collect()
    }
}

/// Whether two records may describe the same moment. Two spans must overlap, and one that starts as the other
/// ends does not. Log records get some leeway.
pub(super) fn coincide_in_time(a: &Observation, b: &Observation) -> bool {
    let (start, end) = (a.start.max(b.start), a.last_time().min(b.last_time()));
    if a.is_span() && b.is_span() {
        start < end || a.contains(b) || b.contains(a)
    } else {
        start <= end.saturating_add(MAX_LOG_DELAY_NANOS)
    }
}

/// Whether both values are known, and they differ.
pub(super) fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}
