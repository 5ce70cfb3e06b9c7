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
//! [`OpenGroups`] goes further: it keeps unfinished groups in memory, and analyses only the parts that change.
//!
//! The crate does no I/O and knows no async runtime. A store answers its questions through [`RecordIndex`]
//! and [`ForgetSearch`].

mod assembly;
mod attributes;
mod billing;
mod calls;
mod causes;
mod clusters;
mod completeness;
mod content;
mod correlation;
mod counted;
mod cues;
mod custom_dialect;
pub mod diagnosis;
mod dialects;
mod evaluations;
mod facts;
mod forest;
mod forget;
mod general;
mod groups;
mod id_hash;
mod index;
mod loose;
mod merge;
pub mod metrics;
mod models;
pub mod normalize;
mod observation;
mod observer;
mod open;
mod parts;
mod prices;
mod problems;
mod prompts;
mod providers;
mod reader;
mod release;
mod runs;
mod settings;
mod signs;
mod stated_error;
mod subjects;
mod summary;
mod synopsis;
mod tools;
mod trace_context;
mod transcript;
mod unread;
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

pub use self::{
    assembly::ConversationParts,
    clusters::DisjointSets,
    correlation::{CorrelationKey, SoughtKeys},
    cues::{CueKind, TurnCue},
    custom_dialect::{CustomDialect, CustomDialects},
    forget::{ForgetChoice, ForgetSearch, Mention, choose_to_forget},
    index::{RecordIndex, conversations_of_trace, load_related},
    loose::loose_records,
    observation::{Observation, PLAUSIBLE_NANOS, TraceKey},
    observer::Observer,
    open::{Arrival, Changes, Footprint, KeyRecords, OpenGroups, RowSet},
    prices::{Price, Prices},
    settings::Settings,
    subjects::Subject,
};
use self::{
    forest::Forest,
    parts::Parts,
    problems::{Problems, Work},
    signs::OtherParts,
    summary::{CountedPart, KeySums, WholeTrace},
    trace_context::StatedIds,
};

/// Raise this whenever the same records would give other rows. Stores then rebuild theirs.
pub const VERSION: u32 = 9;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    /// The rows of the derived tables. `analysis.traces` is short for `analysis.rows.traces`.
    #[serde(flatten)]
    pub rows: DerivedRows,
    /// Spans that another version with the same ids replaces.
    pub superseded: Vec<Seq>,
    #[serde(skip)]
    pub turn_cues: Vec<TurnCue>,
    /// The services of a trace's spans apart from its `service_name`, for each trace that has any.
    #[serde(skip)]
    pub other_services: Vec<(TraceId, Vec<String>)>,
    /// It is filled in only with [`Settings::lists_reports`].
    #[serde(skip)]
    pub reports: normalize::Reports,
}

impl Analysis {
    fn append(&mut self, other: Self) {
        let Self { rows, superseded, turn_cues, other_services, reports } = other;
        let DerivedRows {
            traces,
            gaps,
            llm_calls,
            tool_calls,
            uncounted,
            messages,
            findings,
            evaluations,
            problem_events,
            runs,
            conversations,
        } = rows;
        self.traces.extend(traces);
        self.gaps.extend(gaps);
        self.llm_calls.extend(llm_calls);
        self.tool_calls.extend(tool_calls);
        self.uncounted.extend(uncounted);
        self.messages.extend(messages);
        self.findings.extend(findings);
        self.evaluations.extend(evaluations);
        self.problem_events.extend(problem_events);
        self.runs.extend(runs);
        self.conversations.extend(conversations);
        self.superseded.extend(superseded);
        self.turn_cues.extend(turn_cues);
        self.other_services.extend(other_services);
        self.reports.append(reports);
    }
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

pub fn analyse(observations: &[Observation], settings: &Settings) -> Analysis {
    let mut analysis = Analysis::default();
    for group in groups::related(observations) {
        analysis.append(analyse_group(&group, settings));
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
    pub fn analyse(&self, settings: &Settings) -> Analysis {
        let rows = catch_unwind(AssertUnwindSafe(|| analyse_group(&self.0, settings)));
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

fn analyse_group(group: &[&Observation], settings: &Settings) -> Analysis {
    let mut analysis = analyse_single_tree(group, settings).unwrap_or_else(|| {
        let mut analysis = Analysis::default();
        for (.., rows) in Parts::default().update(group, settings).written {
            analysis.append(rows);
        }
        analysis
    });
    analysis.gaps.sort_by_key(|gap| (gap.trace_id, gap.reason));
    analysis
}

/// A shortcut for the usual group: a single tree is a single part, so no links are needed to find it.
fn analyse_single_tree(group: &[&Observation], settings: &Settings) -> Option<Analysis> {
    if group[0].trace_key != group[group.len() - 1].trace_key {
        return None;
    }
    let mut analysis = Analysis::default();
    let mut forest = Forest::new(&versions::without_superseded(group.to_vec(), &mut analysis));
    if forest.nodes.iter().filter(|node| node.parent().is_none()).count() > 1 {
        return None;
    }
    let mut stated_ids = StatedIds::default();
    stated_ids.add(&forest.nodes);
    let (context, run) = stated_ids.into_context();
    forest.inherit_from_traces(vec![&context]);
    let counted = analyse_part(&forest, settings, &mut OtherParts::default(), &mut analysis);
    let mut sums = KeySums::default();
    sums.add(&forest, 0..forest.nodes.len(), &counted);
    let trace_id = group[0].trace_id();
    let incomplete_reasons = sums.trace.incomplete_reasons(trace_id, &context);
    let trace = WholeTrace { trace_id, context: &context, run: run.as_deref(), incomplete_reasons };
    for (topic, sums) in sums.into_topics() {
        trace.write(topic, sums, &mut analysis);
    }
    Some(analysis)
}

/// Writes all the rows of one part, apart from those that sum up a trace key.
fn analyse_part<'a>(
    forest: &Forest<'a>,
    settings: &Settings,
    other_parts: &mut OtherParts,
    analysis: &mut Analysis,
) -> CountedPart<'a> {
    let mut counted_calls = counted::CountedCalls::new(forest);
    let (earlier_rows, earlier_tool_rows) = (analysis.llm_calls.len(), analysis.tool_calls.len());
    let calls = calls::write_rows(forest, &settings.prices, other_parts, &mut counted_calls, analysis);
    let DerivedRows { llm_calls, findings, .. } = &mut analysis.rows;
    unread::write(forest, (&calls, &llm_calls[earlier_rows..]), other_parts, &mut counted_calls, findings);
    let tools = tools::write_rows(forest, &mut counted_calls, analysis);
    evaluations::write(forest, &calls, analysis);
    let transcripts = transcript::write(forest, &calls, other_parts, analysis);
    cues::write(forest, &calls, analysis);
    prompts::fill_in(forest, &calls, &transcripts, &mut analysis.llm_calls[earlier_rows..]);
    let (gaps, unanswered) = completeness::gaps(forest, &calls, &transcripts, &tools, other_parts);
    let (call_rows, tool_rows) =
        (&analysis.llm_calls[earlier_rows..], &analysis.tool_calls[earlier_tool_rows..]);
    let work = Work { calls: &calls, call_rows, transcripts: &transcripts, tools: &tools, tool_rows };
    let mut problems = Problems::find(forest, &work, &unanswered, other_parts);
    let events = synopsis::events::of_part(forest, &work, std::mem::take(&mut problems.origins));
    let reports = settings.lists_reports.then(|| normalize::Reports::of_part(forest, &work));
    problems.write(analysis, earlier_rows);
    analysis.reports.append(reports.unwrap_or_default());
    let counted = CountedPart::new(forest, counted_calls, &gaps, events);
    analysis.gaps.extend(gaps);
    analysis.findings.extend(forest.nodes.iter().flat_map(|node| &node.record.findings).cloned());
    analysis.findings.retain(|finding| !settings.conventions.ignores(finding));
    counted
}
