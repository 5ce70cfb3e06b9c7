//! One trace: what happened in sentences, its waterfall, and the chosen span.

mod context;
mod span;
mod waterfall;

use axum::{extract::Path, response::Html};
use futures_util::future::try_join_all;
use maud::{Markup, html};
use spanbook_analysis::diagnosis::{Diagnosis, Link, Remark, Severity, SpanTree, Topic};
use spanbook_audit::Question;
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::{
    Error, ErrorCode,
    conventions::Rule,
    display::excerpt,
    query::{Arrivals, Trace, TraceRef},
    rows::Approval,
};

use self::{span::Pane, waterfall::Waterfall};
use super::{
    feedback::{self, Subject},
    records,
};
use crate::{
    Sources,
    format::{self, counted, whole},
    links,
    page::{Failure, Outcome, Page},
    parts::{self, Tone, chat, fact, related, scores, tables::trace_name},
    request::Parameters,
};

/// The diagnosis lists so many approvals, unread reports and scores.
const MOST_LISTED: usize = 5;
/// Further decisions are linked, but their events are not drawn.
const DECISIONS_DRAWN: usize = 5;

pub(crate) async fn page(ui: Sources, Path(id): Path<String>, parameters: Parameters) -> Outcome {
    // It is taken before the trace, so that no change falls between the two.
    let (reference, position): (TraceRef, _) = (id.parse()?, ui.query.arrivals(None).await?.position);
    let trace = match (ui.query.trace(reference.clone()).await, reference.whole()) {
        (Err(error), Some(id)) if error.code == ErrorCode::NotFound => {
            let content = records::of_trace(&ui, id).await?.ok_or(error)?;
            return Ok(Page::new("A trace without spans", html! { (watcher(id, position)) (content) }));
        }
        (trace, _) => trace?,
    };
    let reports = trace.decisions.iter().take(DECISIONS_DRAWN).map(|decision| {
        let revision = decision.source_revision.clone();
        ui.audit.report(Question { revision, ..Question::new(&decision.decision_id) })
    });
    let reports = try_join_all(reports).await?;
    let tree = SpanTree::new(&trace);
    let diagnosis = Diagnosis::of_tree(&tree);
    let asked: Option<SpanId> = parameters.parsed("span")?;
    let shows_findings = parameters.get(records::SHOW_FINDINGS).is_some();
    // The findings of records without a span are in the first span's pane.
    let chosen = asked.and_then(|id| tree.find(id)).or(shows_findings.then_some(0));
    let chosen = chosen.unwrap_or_else(|| default_span(&tree, &diagnosis));
    let pane = Pane { tree: &tree, shows_findings, hides_content: ui.query.hides_content() };
    let content = html! {
        (watcher(trace.row.trace_id, position))
        header.heading { (title(&trace)) (controls(&ui, trace.row.trace_id)) }
        #summary {
            (facts(&trace))
            .findings-and-context { (remarks(&tree, &diagnosis)) (context::chart(&trace)) }
            @if let Some(absent) = asked.filter(|id| tree.find(*id).is_none()) {
                p.notice.warning { "The span " code { (absent) } " is not in this trace. It may not have arrived." }
            }
        }
        .split {
            (Waterfall::new(&tree, chosen, &reports).render())
            aside #span.card aria-label="The chosen span" tabindex="-1" { (span::render(&pane, chosen)) }
        }
    };
    Ok(Page::new(&trace_name(&trace.row), content))
}

/// Tells the script which trace to follow, and from where.
fn watcher(id: TraceId, position: u64) -> Markup {
    html! { p #watcher.notice.warning role="status" hidden data-trace=(id) data-position=(position) {} }
}

/// Answers `changed` if the trace may have changed after a position, and otherwise the position to ask with next.
pub(crate) async fn changes(
    ui: Sources,
    Path(id): Path<String>,
    parameters: Parameters,
) -> Result<String, Failure> {
    let Arrivals { traces, position } = ui.query.arrivals(parameters.parsed("after")?).await?;
    let has_changed =
        traces.len() >= Arrivals::PAGE_SIZE || traces.iter().any(|trace| trace.trace_id.to_string() == id);
    Ok(if has_changed { "changed".to_owned() } else { position.to_string() })
}

/// The pane of one span, for the script that swaps it in.
pub(crate) async fn span_fragment(
    ui: Sources,
    Path((id, span_id)): Path<(String, String)>,
) -> Result<Html<String>, Failure> {
    let trace = ui.query.trace(id.parse()?).await?;
    let tree = SpanTree::new(&trace);
    let place = span_id.parse().ok().and_then(|id| tree.find(id));
    let place = place.ok_or_else(|| Error::not_found(format!("this trace has no span {span_id:?}")))?;
    Ok(Html(
        span::render(
            &Pane { tree: &tree, shows_findings: false, hides_content: ui.query.hides_content() },
            place,
        )
        .0,
    ))
}

/// The span that is shown first: the cause of a failure, or else a span whose parent is missing. In a short trace
/// with neither it is the last model call, since that holds the whole exchange.
fn default_span(tree: &SpanTree<'_>, diagnosis: &Diagnosis) -> usize {
    let cause = diagnosis.root_cause.as_ref().and_then(|cause| tree.find(cause.failure.span_id?));
    let gap = || tree.nodes.iter().position(|node| matches!(node.link, Link::Orphan(_)));
    let is_short = tree.nodes.len() <= 30;
    let last_call = || tree.nodes.iter().rposition(|node| node.llm_call.is_some()).filter(|_| is_short);
    cause.or_else(gap).or_else(last_call).unwrap_or(0)
}

/// The span itself or, for one that is missing, its first child.
fn span_or_first_child(tree: &SpanTree<'_>, id: SpanId) -> Option<SpanId> {
    let orphan = || tree.nodes.iter().position(|node| node.link == Link::Orphan(id));
    tree.find(id).or_else(orphan).map(|place| tree.nodes[place].span.span_id)
}

fn title(trace: &Trace) -> Markup {
    let (row, id) = (&trace.row, trace.row.trace_id);
    html! {
        #title {
            h1 { (trace_name(row)) " " (parts::outcome(row.synopsis.outcome, row.history_complete)) }
            p.meta {
                span { code { (id) } (parts::copy_button(id)) }
                (related("service", row.service_name.as_deref(), |name| links::traces("service_name", name)))
                (related("version", row.synopsis.version.as_deref(), |name| links::traces("version", name)))
                (related("conversation", row.conversation_id.as_deref(), links::conversation))
                (related("run", row.run_id.as_deref(), links::run))
                (related("user", row.user_id.as_deref(), |id| links::traces("user_id", id)))
                @for decision in &trace.decisions { (related("decision", Some(&decision.decision_id), links::decision)) }
            }
        }
    }
}

fn controls(ui: &Sources, id: TraceId) -> Markup {
    html! {
        .controls {
            (feedback::form(ui, &Subject { trace_id: Some(id), ..Subject::default() }, &links::trace(id)))
            a.button href={ "/compare?trace=" (id) } { "Compare" }
            @if !ui.query.hides_content() { a.button href={ "/api/v1/traces/" (id) "/otlp" } download={ (id) ".json" } { "Download OTLP" } }
        }
    }
}

fn facts(Trace { row, .. }: &Trace) -> Markup {
    html! {
        dl.facts {
            (fact("Started", format::time(row.start_time)))
            (fact("Duration", format::duration(row.duration_ms)))
            (fact("Active time", format::duration(row.synopsis.active_ms)))
            (fact("Spans", html! { (whole(row.span_count)) @if row.error_count > 0 { " " small { (counted(row.error_count, "error")) } } }))
            (parts::total_facts(&row.totals))
        }
    }
}

fn remarks(tree: &SpanTree<'_>, diagnosis: &Diagnosis) -> Markup {
    let text_of = |remark: &Remark| match diagnosis.cache.misses.shown.first() {
        Some(costliest) if remark.topic == Topic::Cache => {
            context::summary(&diagnosis.cache, costliest.reason)
        }
        _ => html! { (remark.text) },
    };
    let line = |tone: Tone, topic: &str, text: Markup, span_id: Option<SpanId>| {
        html! {
            li { span.topic.(tone) { (topic) } p {
                (text)
                @if let Some(id) = span_id.and_then(|id| span_or_first_child(tree, id)) {
                    " " a href={ "?span=" (id) } { "Show" }
                }
            } }
        }
    };
    let (Diagnosis { summary, missing, .. }, trace) = (diagnosis, tree.trace);
    let said = |topic, text: &Option<std::sync::Arc<str>>| {
        html! {
            @if let Some(text) = text { (line(Tone::Plain, topic, html! { span.said dir="auto" { (excerpt(text, 300)) } }, None)) }
        }
    };
    let mut decided: Vec<_> =
        trace.counted_tool_calls.iter().filter(|call| call.approval.is_some()).collect();
    decided.sort_by_key(|call| (call.approval != Some(Approval::Rejected), call.start_time));
    let unread: Vec<_> =
        trace.findings.iter().filter(|finding| finding.rule == Rule::UnreadUsage.name()).collect();
    let and_more = |topic, total: usize| {
        html! {
            @if total > MOST_LISTED { (line(Tone::Plain, topic, html! { "and " (whole(total - MOST_LISTED)) " more" }, None)) }
        }
    };
    html! {
        ul.card.diagnosis aria-label="Diagnosis" {
            (said("question", &trace.row.synopsis.input))
            (said("answer", &trace.row.synopsis.output))
            // The scores are listed one by one below.
            @for remark in summary.iter().filter(|remark| remark.topic != Topic::Score) {
                @let tone = match remark.severity {
                    Severity::Error => Tone::Bad,
                    Severity::Warning => Tone::Warning,
                    Severity::Info => Tone::Plain,
                };
                (line(tone, &format::words(remark.topic.name()), text_of(remark), remark.span_id))
                @if remark.topic == Topic::History {
                    @for gap in &missing.shown { (line(tone, "missing", parts::prose(&gap.explanation), gap.span_id)) }
                    @if missing.total > missing.shown.len() {
                        @let all = format!("FROM gaps WHERE trace_id = '{}'", tree.trace.row.trace_id);
                        (line(tone, "missing", html! { a href=(links::sql(&all)) { (counted(missing.total, "gap")) " in all" } }, None))
                    }
                }
            }
            @for finding in unread.iter().take(MOST_LISTED) { (line(Tone::Warning, "unread report", parts::prose(&finding.message), finding.span_id)) }
            (and_more("unread report", unread.len()))
            @for call in decided.iter().take(MOST_LISTED) {
                @let text = html! { (call.tool_name.as_deref().unwrap_or("A tool")) " " (chat::approval(call.approval, call.approved_by.as_deref())) };
                (line(Tone::Plain, "approval", text, call.span_id))
            }
            (and_more("approval", decided.len()))
            @for score in trace.evaluations.iter().rev().take(MOST_LISTED) { (line(Tone::Plain, "score", scores::in_full(score), score.span_id)) }
            (and_more("score", trace.evaluations.len()))
        }
    }
}
