//! Works out from OTLP records what an agent did: its calls, messages and costs, and what went wrong.
//!
//! The analysis is a pure function in two steps. An [`Observer`] reads each record once, alone, into a small
//! [`Observation`]. Then [`analyse`] makes rows from each group of related observations. Related are:
//!
//! - observations with the same [`TraceKey`];
//! - a conversation's untraced log records, and every trace that names that conversation;
//! - observations whose [`CorrelationKey`]s match: the reports of one call, and its evaluations.
//!
//! The result does not depend on the order of the observations, and groups do not affect each other. So a
//! store may analyse only the groups that new records change, which [`load_related`] finds for it.
//!
//! The crate does no I/O and knows no async runtime. A store answers its questions through [`RecordIndex`]
//! and [`ForgetSearch`].

mod assembly;
mod attributes;
mod calls;
mod clusters;
mod completeness;
mod content;
mod correlation;
mod counted;
mod cues;
pub mod diagnosis;
mod dialects;
mod evaluations;
mod facts;
mod forest;
mod forget;
mod groups;
mod id_hash;
mod index;
mod observation;
mod observer;
mod prices;
mod reader;
mod runs;
mod subjects;
mod summary;
mod tools;
mod transcript;
mod usage;
mod versions;

#[cfg(test)]
pub(crate) mod tests;

use std::{
    ops::{Deref, DerefMut},
    panic::{AssertUnwindSafe, catch_unwind},
};

use serde::{Deserialize, Serialize};
use spanbook_otlp::{Seq, TraceId};
use spanbook_schema::{
    conventions::Rule,
    rows::{DerivedRows, Finding},
};

use self::forest::Forest;
pub use self::{
    assembly::ConversationParts,
    correlation::{CorrelationKey, SoughtKeys},
    cues::{CueKind, TurnCue},
    forget::{ForgetChoice, ForgetSearch, Mention, choose_to_forget},
    index::{RecordIndex, conversations_of_trace, load_groups, load_related},
    observation::{Observation, TraceKey},
    observer::Observer,
    prices::{Price, Prices},
    subjects::Subject,
};

/// Raise this whenever the same records would give other rows. Stores then rebuild theirs.
pub const VERSION: u32 = 4;

/// A text that differs whenever the same records could give other rows. A store keeps it, to tell when to
/// rebuild.
pub fn fingerprint(prices: &Prices) -> String {
    format!("{VERSION} {}", prices.fingerprint())
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    /// The rows of the derived tables. `analysis.traces` is short for `analysis.rows.traces`.
    #[serde(flatten)]
    pub rows: DerivedRows,
    /// Spans that another version with the same ids replaces.
    pub superseded: Vec<Seq>,
    #[serde(skip)]
    pub turn_cues: Vec<TurnCue>,
}

impl Deref for Analysis {
    type Target = DerivedRows;

    fn deref(&self) -> &DerivedRows {
        &self.rows
    }
}

impl DerefMut for Analysis {
    fn deref_mut(&mut self) -> &mut DerivedRows {
        &mut self.rows
    }
}

pub fn analyse(observations: &[Observation], prices: &Prices) -> Analysis {
    let mut analysis = Analysis::default();
    for group in groups::related(observations) {
        analyse_group(group, prices, &mut analysis);
    }
    analysis
}

/// Observations that are related to each other, and to none of the rest.
#[derive(Debug)]
pub struct RelatedRecords<'a>(Vec<&'a Observation>);

impl<'a> RelatedRecords<'a> {
    pub fn split(observations: &'a [Observation]) -> Vec<Self> {
        groups::related(observations).into_iter().map(Self).collect()
    }

    /// The observations that have the same trace key lie together.
    pub fn observations(&self) -> &[&'a Observation] {
        &self.0
    }

    /// The observations of each trace key in turn. No slice is empty.
    pub fn by_trace_key(&self) -> impl Iterator<Item = &[&'a Observation]> {
        self.0.chunk_by(|a, b| a.trace_key == b.trace_key)
    }

    /// Whether a store must keep this group, given its analysis. Most data points and plain log records give no
    /// rows, and have no trace or conversation that a later record could join.
    pub fn needs_rows(&self, analysis: &Analysis) -> bool {
        let are_all_alone = self.0.iter().all(|record| matches!(record.trace_key, TraceKey::Alone(_)));
        !are_all_alone || *analysis != Analysis::default()
    }

    /// This group's part of what [`analyse`] gives. If a rule panics, the result is only findings that say so.
    pub fn analyse(&self, prices: &Prices) -> Analysis {
        let rows = catch_unwind(AssertUnwindSafe(|| {
            let mut analysis = Analysis::default();
            analyse_group(self.0.clone(), prices, &mut analysis);
            analysis
        }));
        rows.unwrap_or_else(|_| {
            let findings =
                self.by_trace_key().map(|records| analysis_failed(records[0].trace_id())).collect();
            Analysis { rows: DerivedRows { findings, ..DerivedRows::default() }, ..Analysis::default() }
        })
    }
}

fn analysis_failed(trace_id: Option<TraceId>) -> Finding {
    let message = "a bug in spanbook kept records out of the totals; they are stored whole";
    let fix = "report it with the output of `spanbook export`";
    Finding { trace_id, ..Rule::AnalysisFailed.finding(None, message, fix) }
}

fn analyse_group(group: Vec<&Observation>, prices: &Prices, analysis: &mut Analysis) {
    let group = versions::without_superseded(group, analysis);
    let forest = Forest::new(&group);
    let mut counted_calls = counted::CountedCalls::new(&forest);
    let calls = calls::write_rows(&forest, prices, &mut counted_calls, analysis);
    let tools = tools::write_rows(&forest, &mut counted_calls, analysis);
    evaluations::write(&forest, &calls, analysis);
    let transcripts = transcript::write(&forest, &calls, analysis);
    cues::write(&forest, &calls, analysis);
    let gaps = completeness::gaps(&forest, &calls, &transcripts, &tools);
    summary::write(&forest, counted_calls, &gaps, analysis);
    analysis.gaps.extend(gaps);
    analysis.findings.extend(group.iter().flat_map(|record| &record.findings).cloned());
}
