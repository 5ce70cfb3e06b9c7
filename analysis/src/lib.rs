//! From spans and logs to calls, messages, findings and completeness, as a pure function in two steps.
//!
//! An [`Observer`] reads each record once, alone, into a small [`Observation`]. [`analyse`] then
//! relates the observations that belong together:
//!
//! - those with the same [`TraceKey`];
//! - a [`TraceKey::Conversation`] and every trace in which an observation names that conversation;
//! - units whose observations have overlapping [`CorrelationKey`]s: the reports of one call, and its evaluations.
//!
//! The result does not depend on the order of the observations, and unrelated ones do not affect each
//! other, so a store may analyse each related group alone, or everything at once.

mod assembly;
mod attributes;
mod calls;
mod clusters;
mod completeness;
mod content;
mod correlation;
mod cues;
pub mod diagnosis;
mod dialects;
mod evaluations;
mod forest;
mod groups;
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

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};
use spanbook_otlp::{Seq, TraceId};
use spanbook_schema::{
    conventions::Rule,
    rows::{
        ConversationShare, Evaluation, Finding, Gap, LlmCall, MessageList, RunShare, ToolCall, TraceRow,
        Uncounted,
    },
};

use self::forest::Forest;
pub use self::{
    correlation::CorrelationKey,
    cues::{CueKind, TurnCue},
    observation::Observation,
    observer::Observer,
    prices::{Price, Prices},
    subjects::Subject,
};

/// Raise this whenever the same records would give other rows. Stores then rebuild theirs.
pub const VERSION: u32 = 4;

/// Differs whenever the same records could give other rows. A store keeps it, to tell when to rebuild.
pub fn fingerprint(prices: &Prices) -> String {
    format!("{VERSION} {}", prices.fingerprint())
}

/// The smallest set of records that is analysed together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TraceKey {
    Trace(TraceId),
    /// Log records with this conversation id and no trace id.
    Conversation(String),
    /// A data point, or a log record with neither id.
    Alone(Seq),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    /// One for each trace that has a span.
    pub traces: Vec<TraceRow>,
    pub gaps: Vec<Gap>,
    pub llm_calls: Vec<LlmCall>,
    pub tool_calls: Vec<ToolCall>,
    pub uncounted: Vec<Uncounted>,
    pub messages: Vec<MessageList>,
    pub findings: Vec<Finding>,
    pub evaluations: Vec<Evaluation>,
    pub runs: Vec<RunShare>,
    pub conversations: Vec<ConversationShare>,
    /// Spans that another version with the same ids replaces.
    pub superseded: Vec<Seq>,
    #[serde(skip)]
    pub turn_cues: Vec<TurnCue>,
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

    /// Each unit's observations lie together.
    pub fn observations(&self) -> &[&'a Observation] {
        &self.0
    }

    /// The group's own rows of what [`analyse`] gives. If a rule panics, it gets findings that say so.
    pub fn analyse(&self, prices: &Prices) -> Analysis {
        let rows = catch_unwind(AssertUnwindSafe(|| {
            let mut analysis = Analysis::default();
            analyse_group(self.0.clone(), prices, &mut analysis);
            analysis
        }));
        rows.unwrap_or_else(|_| {
            let units = self.0.chunk_by(|a, b| a.unit == b.unit);
            let findings = units.map(|unit| analysis_failed(unit[0].trace_id())).collect();
            Analysis { findings, ..Analysis::default() }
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
    let mut ledger = summary::Ledger::new(&forest);
    let calls = calls::count(&forest, prices, &mut ledger, analysis);
    let tools = tools::count(&forest, &mut ledger, analysis);
    evaluations::write(&forest, &calls, analysis);
    let transcripts = transcript::write(&forest, &calls, analysis);
    cues::write(&forest, &calls, analysis);
    let gaps = completeness::gaps(&forest, &calls, &transcripts, &tools);
    summary::write(&forest, ledger, &gaps, analysis);
    analysis.gaps.extend(gaps);
    analysis.findings.extend(group.iter().flat_map(|record| &record.findings).cloned());
}
