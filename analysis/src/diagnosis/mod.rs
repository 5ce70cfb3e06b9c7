//! What a trace tells: why it failed, where its time and money went, and what is missing from it.
//! Computed once, here, for MCP, the API, the web UI and the terminal.
//!
//! All of it is pure. Nothing recurses over the spans or compares each with each, so a trace may be as
//! deep or as wide as a sender makes it. A [`Diagnosis`] is small whatever the trace: its lists are
//! [`Listed`] and its texts are [`excerpt`]s.

mod cache;
mod compare;
mod failures;
mod name_changes;
mod outline;
mod remarks;
mod repeats;
mod timing;
mod transcript;
mod tree;
mod usage;

#[cfg(test)]
mod tests;

use std::hash::Hash;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{SpanId, json_text};
use spanbook_schema::{
    Listed,
    display::excerpt,
    listed::SHOWN,
    query::{Trace, TraceDelivery},
    rows::{Evaluation, Finding, IncompleteReason, Level, LogRow, Obstacle, Verdict},
    time::Timestamp,
};

pub use self::{
    cache::{CacheUse, ResentResult},
    compare::{Aspect, Comparison, Difference, Side, compare},
    failures::{Failure, PathStep, RootCause},
    name_changes::NameChange,
    outline::{Fold, Line, Outline},
    remarks::{Remark, Severity, Topic},
    repeats::{Loop, Retry},
    timing::{CriticalPath, CriticalSpan, NameTime},
    transcript::{Transcript, execution_part, transcript},
    tree::{Link, Node, SpanTree},
    usage::{CallRef, Context, LeftOut, ModelUsage, Usage},
};

const NAME_CHARS: usize = 120;
const TEXT_CHARS: usize = 400;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// The diagnosis in sentences, the gravest first.
    pub summary: Vec<Remark>,
    /// The error that the failure began with.
    pub root_cause: Option<RootCause>,
    /// Errors that began on their own. Those that follow from an error beneath them are not among them.
    pub other_errors: Listed<Failure>,
    /// How many spans failed after an error beneath them.
    pub propagated_errors: usize,
    /// Those of the propagated errors that give a reason of their own, the topmost first.
    pub outer_errors: Listed<Failure>,
    pub critical_path: CriticalPath,
    pub loops: Listed<Loop>,
    pub retries: Listed<Retry>,
    pub context: Option<Context>,
    #[serde(default)]
    pub cache: CacheUse,
    /// The tools' results that made up most of the input. Their tokens and cost are estimates.
    #[serde(default)]
    pub resent_results: Listed<ResentResult>,
    /// Answers that a length limit cut short.
    pub cut_answers: Listed<CallRef>,
    pub usage: Usage,
    /// What the history lacks.
    pub missing: Listed<Missing>,
    pub violations: Listed<Violation>,
    pub log_count: usize,
    /// Log records of severity WARN and above, the gravest first.
    pub log_problems: Listed<LogLine>,
    pub evaluations: Listed<Evaluation>,
    /// The audit's decisions that name this trace.
    pub decisions: Listed<LinkedDecision>,
    pub deliveries: Vec<TraceDelivery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Missing {
    pub reason: IncompleteReason,
    pub span_id: Option<SpanId>,
    pub explanation: String,
}

/// The findings of one rule about one attribute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Violation {
    pub rule: String,
    pub attribute: Option<String>,
    pub count: usize,
    /// The first span that has it.
    pub span_id: Option<SpanId>,
    pub message: String,
    pub fix: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub time: Option<Timestamp>,
    pub span_id: Option<SpanId>,
    pub severity: Option<String>,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkedDecision {
    pub decision_id: String,
    pub source_revision: Option<String>,
    pub verdict: Option<Verdict>,
    /// For `source_revision` only.
    pub release: bool,
    pub incomplete_reasons: Vec<Obstacle>,
}

impl Diagnosis {
    pub fn of(trace: &Trace) -> Self {
        Self::of_tree(&SpanTree::new(trace))
    }

    pub fn of_tree(tree: &SpanTree<'_>) -> Self {
        let trace = tree.trace;
        let causes = failures::causes(tree);
        let errors = failures::find(tree, &causes);
        let mut diagnosis = Self {
            summary: Vec::new(),
            root_cause: errors.root_cause,
            other_errors: errors.others,
            propagated_errors: errors.propagated,
            outer_errors: errors.outer,
            critical_path: timing::critical_path(tree),
            loops: repeats::loops(trace),
            retries: repeats::retries(tree, &causes.attempts),
            context: usage::context(trace),
            cache: cache::cache_use(trace, 3),
            resent_results: cache::resent_results(trace),
            cut_answers: usage::cut_answers(trace),
            usage: usage::usage(trace),
            missing: Listed::of(&trace.gaps, |gap| Missing {
                reason: gap.reason,
                span_id: gap.span_id,
                explanation: excerpt(&gap.explanation, TEXT_CHARS),
            }),
            violations: violations(&trace.findings),
            log_count: trace.logs.len(),
            log_problems: log_problems(&trace.logs),
            evaluations: Listed::of(&trace.evaluations, |evaluation| Evaluation {
                name: evaluation.name.as_deref().map(name),
                label: evaluation.label.as_deref().map(name),
                explanation: evaluation.explanation.as_deref().map(|text| excerpt(text, TEXT_CHARS)),
                author: evaluation.author.as_deref().map(name),
                service_name: evaluation.service_name.as_deref().map(name),
                conversation_id: evaluation.conversation_id.as_deref().map(name),
                ..*evaluation
            }),
            decisions: Listed::of(&trace.decisions, |decision| LinkedDecision {
                decision_id: excerpt(&decision.decision_id, TEXT_CHARS),
                source_revision: decision.source_revision.as_deref().map(name),
                verdict: decision.verdict,
                release: decision.release,
                incomplete_reasons: decision.incomplete_reasons.clone(),
            }),
            deliveries: trace.deliveries.clone(),
        };
        diagnosis.summary = remarks::write(&diagnosis, trace);
        diagnosis
    }
}

fn violations(findings: &[Finding]) -> Listed<Violation> {
    let violations = findings.iter().filter(|finding| finding.level == Level::Violation);
    let mut groups = group_by(violations, |finding| (&finding.rule, &finding.attribute));
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    Listed::of(groups, |group| Violation {
        rule: group[0].rule.clone(),
        attribute: group[0].attribute.as_deref().map(name),
        count: group.len(),
        span_id: group[0].span_id,
        message: excerpt(&group[0].message, TEXT_CHARS),
        // A fix may be a whole `[[dialect]]`.
        fix: excerpt(&group[0].fix, 3 * TEXT_CHARS),
    })
}

fn log_problems(logs: &[LogRow]) -> Listed<LogLine> {
    const WARN: i32 = 13;
    let by_word = |log: &LogRow| {
        let severity = log.severity.as_deref()?.to_ascii_uppercase();
        let words = [("FATAL", 21), ("CRIT", 18), ("SEVERE", 17), ("ERR", 17), ("WARN", WARN)];
        words.into_iter().find(|(word, _)| severity.starts_with(word)).map(|(_, number)| number)
    };
    let gravity = |log: &LogRow| log.severity_number.max(by_word(log)).filter(|number| *number >= WARN);
    let mut problems: Vec<_> = logs.iter().filter_map(|log| Some((gravity(log)?, log))).collect();
    problems.sort_by_key(|(gravity, _)| std::cmp::Reverse(*gravity));
    Listed::of(problems, |(_, log)| {
        let text = match &log.body {
            serde_json::Value::Null => log.event_name.clone().unwrap_or_default(),
            body => json_text::of(body).into_owned(),
        };
        let severity = log.severity.as_deref().map(name);
        LogLine { time: log.time, span_id: log.span_id, severity, text: excerpt(&text, TEXT_CHARS) }
    })
}

fn name(text: &str) -> String {
    excerpt(text, NAME_CHARS)
}

/// Groups the items by their keys. The groups are never empty, and come in the order of their first items.
fn group_by<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut indexes, mut groups) = (HashMap::default(), Vec::new());
    for item in items {
        let index = *indexes.entry(key(&item)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(item);
    }
    groups
}

/// Sums of times are shown to the microsecond, which is all that the spans' times hold.
fn round_ms(ms: f64) -> f64 {
    (ms * 1000.0).round() / 1000.0
}

/// Returns `None` when there is nothing to add up.
fn sum_ms(times: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    times.flatten().reduce(|sum, ms| sum + ms).map(round_ms)
}
