//! CheckHistoryComplete: whether the record of a decision, a trace or a run is whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_audit::{AuditLog, DecisionFilter, Question};
use spanbook_otlp::TraceId;
use spanbook_schema::{
    Error, ErrorCode,
    query::{Query, Search, ThreadFilter, ThreadKind, filters::GivenFilters},
    rows::IncompleteReason,
};

use super::{Sources, Tool};
use crate::{
    answer::Answer,
    budget::{Clipped, Room},
};

/// Up to this many of a run's incomplete traces are explained, and as many decisions. One that brings a new
/// reason is always explained.
const MOST_EXPLAINED: usize = 10;
const SEARCH_PAGE_ROWS: usize = 1000;
const EXPLANATION_BYTES: usize = 600;

pub(super) struct CheckHistoryComplete;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// A decision of the audit. Give exactly one of the three ids.
    decision_id: Option<String>,
    /// A trace id, or a unique start of it.
    trace_id: Option<String>,
    /// A business run, which covers its traces and its decisions.
    run_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Output {
    history_complete: bool,
    incomplete_reasons: Vec<&'static str>,
    explanations: Vec<Clipped<Explanation>>,
    traces_checked: usize,
    decisions_checked: usize,
}

#[derive(Serialize, JsonSchema)]
struct Explanation {
    reason: &'static str,
    explanation: String,
    trace_id: Option<TraceId>,
    decision_id: Option<String>,
}

impl Tool for CheckHistoryComplete {
    const NAME: &str = "CheckHistoryComplete";
    const DESCRIPTION: &str = "Whether the record of a decision, a trace or a whole run is complete, and what is \
        missing if not. Ask before concluding anything from the absence of an error. What is not found is never \
        complete. A complete history authorises no release: VerifyDecision answers that.";
    type Input = Input;
    type Output = Output;

    async fn call(Sources { query, audit }: Sources<'_>, input: Input) -> Result<Answer<Output>, Error> {
        let mut found = MissingHistory::default();
        let ids = [input.decision_id, input.trace_id, input.run_id].map(|id| id.filter(|id| !id.is_empty()));
        let outcome = match ids {
            [Some(id), None, None] => found.explain_decision(audit, id).await.map(|()| (0, 1)),
            [None, Some(id), None] => found.explain_trace(query, &id).await.map(|()| (1, 0)),
            [None, None, Some(id)] => found.explain_run(query, audit, id).await,
            _ => {
                return Err(Error::bad_request("give exactly one of decision_id, trace_id and run_id"));
            }
        };
        let (traces_checked, decisions_checked) = match outcome {
            Err(error) if error.code == ErrorCode::NotFound => {
                found.add("not_found", error.message, None, None);
                (0, 0)
            }
            other => other?,
        };
        let explanations = found.explanations.iter().map(|one| Clipped::new(one, EXPLANATION_BYTES));
        let explanations = Room::new().fill(explanations);
        let is_cut = found.is_cut || explanations.len() < found.explanations.len();
        let mut answer = Answer::new(Output {
            history_complete: found.reasons.is_empty(),
            incomplete_reasons: found.reasons,
            explanations,
            traces_checked,
            decisions_checked,
        });
        answer.note("A complete history authorises no release.");
        if is_cut {
            answer.note(
                "Not every gap is explained here. QuerySql lists all in the views traces and decisions.",
            );
        }
        Ok(answer)
    }
}

#[derive(Default)]
struct MissingHistory {
    reasons: Vec<&'static str>,
    explanations: Vec<Explanation>,
    is_cut: bool,
}

impl MissingHistory {
    /// Returns whether any of the reasons is new.
    fn add_reasons(&mut self, reasons: impl IntoIterator<Item = &'static str>) -> bool {
        let known = self.reasons.len();
        for reason in reasons {
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
        self.reasons.len() > known
    }

    fn add(
        &mut self,
        reason: &'static str,
        explanation: String,
        trace_id: Option<TraceId>,
        decision_id: Option<String>,
    ) {
        // The first of each reason goes in front, so that it survives when the list is cut.
        let place = if self.explanations.iter().any(|one| one.reason == reason) {
            self.explanations.len()
        } else {
            0
        };
        self.explanations.insert(place, Explanation { reason, explanation, trace_id, decision_id });
        self.add_reasons([reason]);
    }

    async fn explain_decision(&mut self, audit: &dyn AuditLog, id: String) -> Result<(), Error> {
        let report = audit.report(Question::new(&id)).await?;
        for refusal in report.refusals.into_iter().filter(|refusal| refusal.code.is_incompleteness()) {
            self.add(refusal.code.name(), refusal.explanation, None, Some(id.clone()));
        }
        Ok(())
    }

    async fn explain_trace(&mut self, query: &dyn Query, id: &str) -> Result<(), Error> {
        let trace = query.trace(id.parse()?).await?;
        self.add_reasons(trace.row.incomplete_reasons.iter().map(|reason| reason.name()));
        for gap in trace.gaps {
            self.add(gap.reason.name(), gap.explanation, Some(gap.trace_id), None);
        }
        Ok(())
    }

    /// Returns the numbers of its traces and of its decisions.
    async fn explain_run(
        &mut self,
        query: &dyn Query,
        audit: &dyn AuditLog,
        id: String,
    ) -> Result<(usize, usize), Error> {
        let decisions = audit.decisions(DecisionFilter::of_run(&id)).await?.decisions;
        let mut search = Search {
            filters: GivenFilters::only("run_id", &id)?,
            limit: Some(SEARCH_PAGE_ROWS),
            ..Search::default()
        };
        let mut traces = Vec::new();
        loop {
            let page = query.search(search.clone()).await?;
            traces.extend(page.traces);
            search.cursor = page.next_cursor;
            if search.cursor.is_none() {
                break;
            }
        }
        let filter = ThreadFilter { kind: ThreadKind::Run, id: Some(id.clone()), ..ThreadFilter::default() };
        let run = query.threads(filter).await?.threads.pop();
        if run.is_none() && decisions.is_empty() {
            return Err(Error::not_found(format!("no record and no decision belongs to the run {id:?}")));
        }
        for (index, row) in traces.iter().filter(|row| !row.history_complete).enumerate() {
            if self.add_reasons(row.incomplete_reasons.iter().map(|reason| reason.name()))
                || index < MOST_EXPLAINED
            {
                self.explain_trace(query, &row.trace_id.to_string()).await?;
            } else {
                self.is_cut = true;
            }
        }
        // What none of its traces explains is in log records that have no spans with them.
        if self.reasons.is_empty() && run.is_some_and(|run| !run.history_complete) {
            let explanation = "some of its log records are cut, or name a trace of which no span has arrived";
            self.add(IncompleteReason::DroppedData.name(), explanation.to_owned(), None, None);
        }
        for (index, row) in decisions.iter().filter(|row| !row.history_complete).enumerate() {
            if self.add_reasons(row.incomplete_reasons.iter().map(|reason| reason.name()))
                || index < MOST_EXPLAINED
            {
                self.explain_decision(audit, row.decision_id.clone()).await?;
            } else {
                self.is_cut = true;
            }
        }
        Ok((traces.len(), decisions.len()))
    }
}
