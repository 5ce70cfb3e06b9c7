//! Taking the rows of one trace out of an analysis.

use spanbook_otlp::TraceId;
use spanbook_schema::{
    query::Trace,
    rows::{LogRow, SpanRow},
};

use crate::Analysis;

impl Analysis {
    /// Takes one trace out of the analysis of its group. `None` if it has no span there.
    pub fn into_trace(self, id: TraceId, mut spans: Vec<SpanRow>, mut logs: Vec<LogRow>) -> Option<Trace> {
        fn keep<T>(mut rows: Vec<T>, is_ours: impl Fn(&T) -> bool) -> Vec<T> {
            rows.retain(is_ours);
            rows
        }
        spans.sort_by_key(|span| (span.start_time, span.span_id));
        logs.sort_by_key(|log| log.time);
        Some(Trace {
            row: self.traces.into_iter().find(|row| row.trace_id == id)?,
            spans,
            logs,
            counted_llm_calls: keep(self.llm_calls, |row| row.trace_id == Some(id)),
            counted_tool_calls: keep(self.tool_calls, |row| row.trace_id == Some(id)),
            uncounted: keep(self.uncounted, |row| row.trace_id == Some(id)),
            messages: keep(self.messages, |row| row.trace_id == Some(id)),
            gaps: keep(self.gaps, |row| row.trace_id == id),
            findings: keep(self.findings, |row| row.trace_id == Some(id)),
            evaluations: keep(self.evaluations, |row| row.trace_id == Some(id)),
            decisions: Vec::new(),
            deliveries: Vec::new(),
        })
    }
}
