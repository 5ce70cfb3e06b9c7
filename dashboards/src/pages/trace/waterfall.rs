//! The waterfall. Rows have one height and come in blocks, which the browser skips while they are out of
//! sight: so a long trace scrolls smoothly, and the browser's own search still finds any span.

use std::{collections::HashSet, ops::Range};

use maud::{Markup, html};
use spanbook_analysis::diagnosis::{Link, Node, SpanTree};
use spanbook_audit::{DecisionReport, RecordedEvent};
use spanbook_otlp::SpanId;
use spanbook_schema::{
    conventions::Rule,
    display::{excerpt, format_duration},
    rows::Approval,
};

use crate::{
    format::{self, whole},
    links,
    pages::audit,
};

/// `trace.css` knows the height of such a block.
const BLOCK_ROWS: usize = 50;
const PAGE_ROWS: usize = 10_000;
/// Deeper rows are indented no further.
const DEEPEST_INDENT: usize = 12;

pub(super) struct Waterfall<'a> {
    tree: &'a SpanTree<'a>,
    chosen: usize,
    decisions: &'a [DecisionReport],
    /// The spans that are unread reports.
    unread: HashSet<SpanId>,
    missed_cache: HashSet<SpanId>,
}

/// What a span is, which gives it its colour.
pub(super) fn kind(node: &Node<'_>) -> &'static str {
    match (node.llm_call, node.tool_call) {
        (Some(call), _) if !call.is_rollup => "model",
        (_, Some(_)) => "tool",
        _ => "other",
    }
}

impl<'a> Waterfall<'a> {
    pub(super) fn new(tree: &'a SpanTree<'a>, chosen: usize, decisions: &'a [DecisionReport]) -> Self {
        let unread = tree.trace.findings.iter().filter(|finding| finding.rule == Rule::UnreadUsage.name());
        let missed_cache = tree.trace.cache_misses.iter().filter_map(|miss| miss.span_id).collect();
        Self {
            tree,
            chosen,
            decisions,
            missed_cache,
            unread: unread.filter_map(|finding| finding.span_id).collect(),
        }
    }

    pub(super) fn render(&self) -> Markup {
        let (count, extent) = (self.tree.nodes.len(), self.tree.extent_ms);
        let first = self.chosen / PAGE_ROWS * PAGE_ROWS;
        let shown = first..count.min(first + PAGE_ROWS);
        html! {
            section #waterfall.card aria-label="Waterfall" data-trace=(self.tree.trace.row.trace_id) {
                .toolbar {
                    button type="button" data-fold="all" { "Fold all" }
                    button type="button" data-fold="none" { "Unfold" }
                    button #critical type="button" aria-pressed="false" title="Fade the spans that the trace did not wait for" {
                        "Critical path"
                    }
                    span.legend.wide { @for kind in ["model", "tool", "other"] { span.key.(kind) { (kind) } } }
                }
                .rows {
                    .ruler aria-hidden="true" {
                        span { "Span" } span.usage { "Tokens" } span.took { "Took" }
                        span.ticks { span { "0" } span { (format_duration(extent / 2.0)) } span { (format_duration(extent)) } }
                    }
                    div role="tree" aria-label="Spans" {
                        @for start in shown.clone().step_by(BLOCK_ROWS) {
                            @let end = shown.end.min(start + BLOCK_ROWS);
                            .block.full[end - start == BLOCK_ROWS] role="none" {
                                @for place in start..end { (self.gap(place)) (self.row(place)) }
                            }
                        }
                    }
                    @for report in self.decisions { (self.decision(report)) }
                }
                @if count > PAGE_ROWS { (self.pages(shown)) }
            }
        }
    }

    fn percent_of_trace(&self, ms: f64) -> f64 {
        if self.tree.extent_ms > 0.0 { (100.0 * ms / self.tree.extent_ms).clamp(0.0, 100.0) } else { 0.0 }
    }

    /// Marks where a span's parent should be.
    fn gap(&self, place: usize) -> Markup {
        let link = self.tree.nodes[place].link;
        let top_before = || place.checked_sub(1).and_then(|before| self.tree.ancestry(before).last());
        html! {
            @match link {
                Link::Orphan(_) if top_before().is_some_and(|top| self.tree.nodes[top].link == link) => {},
                Link::Orphan(parent) => p.gap role="none" { "Missing span " code { (parent) } ", the parent of what follows" },
                Link::Cycle => p.gap role="none" { "The next span is its own ancestor; the cycle is cut here" },
                Link::Root | Link::Under(_) => {},
            }
        }
    }

    fn row(&self, place: usize) -> Markup {
        let node = &self.tree.nodes[place];
        let (is_chosen, has_children) = (place == self.chosen, node.subtree_end > place + 1);
        let tool_name = node.tool_call.and_then(|call| call.tool_name.as_deref());
        let tokens = [node.totals.input_tokens, node.totals.output_tokens]
            .into_iter()
            .flatten()
            .reduce(i64::saturating_add);
        html! {
            a.row.(kind(node)).failed[node.is_error].holds-failure[node.has_error_below].critical[node.critical_ms.is_some()]
                href={ "?span=" (node.span.span_id) } role="treeitem" tabindex=(if is_chosen { "0" } else { "-1" })
                aria-level=(node.depth + 1) aria-expanded=[has_children.then_some("true")] aria-selected=(is_chosen) {
                span.label.{ "d" (node.depth.min(DEEPEST_INDENT)) } {
                    i {}
                    span {
                        (excerpt(&node.span.name, 200))
                        @if let Some(tool) = tool_name.filter(|tool| !node.span.name.contains(tool)) { " " (excerpt(tool, 80)) }
                    }
                    @if node.is_error { b { "failed" } }
                    @if self.unread.contains(&node.span.span_id) { b { "usage not read" } }
                    @if self.missed_cache.contains(&node.span.span_id) { b.warning { "cache miss" } }
                    @if let Some(approval) = node.tool_call.and_then(|call| call.approval) {
                        b.(if approval == Approval::Rejected { "warning" } else { "plain" }) { (approval) }
                    }
                }
                span.usage { @if tokens.is_some() { (format::tokens(tokens)) } }
                span.took { (format::duration(node.span.duration_ms)) }
                svg aria-hidden="true" { @if let Some(offset) = node.offset_ms {
                    @let width = self.percent_of_trace(node.span.duration_ms.unwrap_or(0.0)).max(0.3);
                    rect x=(percent(self.percent_of_trace(offset).min(100.0 - width))) width=(percent(width)) y="8" height="12" rx="2" {}
                } }
            }
        }
    }

    fn decision(&self, report: &DecisionReport) -> Markup {
        let link = links::decision(&report.decision_id);
        html! {
            p.lane { "Decision " a href=(link) { (report.decision_id) } " " (audit::release_badge(report.release)) }
            @for event in &report.events { (self.event(event, &link)) }
        }
    }

    /// An event from before or after the trace is drawn at the trace's edge, as a hollow circle.
    fn event(&self, event: &RecordedEvent, link: &str) -> Markup {
        let since_start =
            self.tree.trace.row.start_time.and_then(|start| (event.occurred_at - start).num_microseconds());
        let offset = since_start.map(|micros| micros as f64 / 1000.0);
        let (tone, summary) = audit::summary(event);
        html! {
            a.row.event.(tone) href=(link) {
                span.label.d0 { i {} span { (summary) } }
                span.usage {}
                span.took { @if let Some(ms) = offset { (if ms < 0.0 { "−" } else { "+" }) (format_duration(ms.abs())) } }
                svg aria-hidden="true" { @if let Some(ms) = offset {
                    circle.outside[!(0.0..=self.tree.extent_ms).contains(&ms)] cx=(percent(self.percent_of_trace(ms))) cy="14" r="4" {}
                } }
            }
        }
    }

    fn pages(&self, shown: Range<usize>) -> Markup {
        let link = |place: Option<usize>, text: &str| {
            html! { @if let Some(node) = place.and_then(|place| self.tree.nodes.get(place)) {
                " " a href={ "?span=" (node.span.span_id) } { (text) }
            } }
        };
        html! {
            p.footnote {
                "Spans " (whole(shown.start + 1)) " to " (whole(shown.end)) " of " (whole(self.tree.nodes.len())) "."
                (link(shown.start.checked_sub(1), "Earlier")) (link(Some(shown.end), "Later"))
            }
        }
    }
}

fn percent(share: f64) -> String {
    format!("{share:.2}%")
}
