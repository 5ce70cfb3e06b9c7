//! The rows that a store writes under one number.

use spanbook_otlp::Seq;
use spanbook_schema::rows::DERIVED_TABLES;

use crate::{Analysis, CorrelationKey, Observation, TraceKey, conversations_of_trace};

/// Rows that are written together and deleted together: those of a whole group, or of a piece of an open one.
#[derive(Debug)]
pub struct RowSet {
    /// Numbers grow with each update, and none is given twice.
    pub number: u64,
    /// The records that gave the rows. All row sets of one group have their first trace key in common, if need be without
    /// records, so that each leads to the others.
    pub keys: Vec<KeyRecords>,
    pub analysis: Analysis,
}

/// Some records of one trace key, with what a store finds them by.
#[derive(Debug)]
pub struct KeyRecords {
    pub trace_key: TraceKey,
    /// Indexed by [`spanbook_otlp::Signal`], and sorted.
    pub seqs: [Vec<Seq>; 3],
    pub correlation_keys: Vec<CorrelationKey>,
    /// The conversations that the records name, if they are in a trace.
    pub conversations: Vec<String>,
}

/// Where a row set has rows, so that a store need not search its other tables to delete it.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    pub number: u64,
    /// A bit for each of [`DERIVED_TABLES`].
    tables: u64,
    /// Whether it has correlation keys or conversations.
    pub has_correlations: bool,
    pub has_superseded: bool,
}

impl Footprint {
    /// For a row set that is not in memory, and may have rows anywhere.
    pub fn unknown(number: u64) -> Self {
        Self { number, tables: u64::MAX, has_correlations: true, has_superseded: true }
    }

    /// `table` is an index into [`DERIVED_TABLES`].
    pub fn has_rows_in(&self, table: usize) -> bool {
        self.tables >> table & 1 == 1
    }
}

impl RowSet {
    /// The set has no number yet. `records` must have those of each trace key together.
    pub(super) fn new(records: &[&Observation], analysis: Analysis) -> Self {
        let keys = records.chunk_by(|a, b| a.trace_key == b.trace_key);
        Self {
            number: 0,
            keys: keys.map(|records| KeyRecords::new(&records[0].trace_key, records)).collect(),
            analysis,
        }
    }

    pub(super) fn list_under(&mut self, key: &TraceKey) {
        match self.keys.iter().position(|records| records.trace_key == *key) {
            Some(index) => self.keys[..=index].rotate_right(1),
            None => self.keys.insert(0, KeyRecords::new(key, &[])),
        }
    }

    pub(super) fn footprint(&self) -> Footprint {
        let tables = DERIVED_TABLES.iter().enumerate();
        let has_correlations =
            |key: &KeyRecords| !key.correlation_keys.is_empty() || !key.conversations.is_empty();
        Footprint {
            number: self.number,
            tables: tables
                .map(|(bit, table)| u64::from(table.count_rows(&self.analysis.rows) > 0) << bit)
                .sum(),
            has_correlations: self.keys.iter().any(has_correlations),
            has_superseded: !self.analysis.superseded.is_empty(),
        }
    }
}

impl KeyRecords {
    fn new(trace_key: &TraceKey, records: &[&Observation]) -> Self {
        let (mut seqs, mut correlation_keys) = (<[Vec<Seq>; 3]>::default(), Vec::new());
        for record in records {
            seqs[record.signal as usize].push(record.seq);
            correlation_keys.extend(record.correlation_keys());
        }
        seqs.iter_mut().for_each(|seqs| seqs.sort_unstable());
        let conversations = conversations_of_trace(records).into_iter().map(str::to_owned).collect();
        Self { trace_key: trace_key.clone(), seqs, correlation_keys, conversations }
    }
}
