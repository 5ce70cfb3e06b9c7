//! The pane of one span: its messages first, then all else that is known about it.

use maud::{Markup, html};
use spanbook_analysis::diagnosis::{Node, SpanTree, execution_part};
use spanbook_schema::{
    conventions::Rule,
    display::{excerpt, format_duration},
    query::Trace,
    rows::{Direction, MessageList, SpanRow, ToolCall},
};

use super::{context, waterfall::kind};
use crate::{
    format::{self, counted, known, whole},
    images::Album,
    links,
    pages::records,
    parts::{self, chat, fact},
};

/// Earlier messages are folded away, since each call resends them.
const LATEST_MESSAGES: usize = 6;
const MOST_LOGS: usize = 200;

pub(super) struct Pane<'a> {
    pub(super) tree: &'a SpanTree<'a>,
    /// The reader came for a finding.
    pub(super) shows_findings: bool,
    pub(super) hides_content: bool,
}

pub(super) fn render(&Pane { tree, shows_findings, hides_content }: &Pane, place: usize) -> Markup {
    let Some(node) = tree.nodes.get(place) else { return html! {} };
    let (trace, span) = (tree.trace, node.span);
    // A record whose span did not arrive is shown with the first span, so that it is shown somewhere.
    let is_here = |id: Option<_>| id.and_then(|id| tree.find(id)).unwrap_or(0) == place;
    let lists: Vec<_> = trace.messages.iter().filter(|list| is_here(list.span_id)).collect();
    let tools: Vec<_> = trace.counted_tool_calls.iter().filter(|call| is_here(call.span_id)).collect();
    let logs: Vec<_> = trace.logs.iter().filter(|log| is_here(log.span_id)).collect();
    let findings: Vec<_> = trace.findings.iter().filter(|finding| is_here(finding.span_id)).collect();
    let (album, is_unread) =
        (Album::Trace(span.trace_id), findings.iter().any(|it| it.rule == Rule::UnreadUsage.name()));
    let finding_section = section(
        "Findings",
        Some(findings.len()),
        shows_findings || is_unread,
        html! {
            #findings { @for each in &findings { (parts::finding(each)) } }
        },
    );
    let has_content = !lists.is_empty() || !tools.is_empty();
    html! {
        header {
            h2 { span.key.(kind(node)) {} (excerpt(&span.name, 500)) }
            p.meta {
                span { code { (span.span_id) } (parts::copy_button(span.span_id)) }
                @for fact in [&span.service_name, &span.scope_name].into_iter().flatten() { span { (fact) } }
                span { (span.kind.name()) }
            }
            @if node.is_error {
                // The status message is shown whole, since no other part of the pane holds it.
                @let reason = span.status_message.clone().or_else(|| node.error_reason());
                p.notice.bad.verbatim { (parts::text(reason.as_deref().unwrap_or("It failed without saying why."))) }
            }
            (facts(node))
            (uncounted_notes(trace, span))
            @for miss in trace.cache_misses.iter().filter(|miss| is_here(miss.span_id)).take(3) { (context::explain(miss)) }
        }
        @if shows_findings || is_unread { (finding_section) }
        @if has_content {
            (section("Messages", None, true, html! { .chat { (messages(lists, album)) @for call in tools { (tool(call, album)) } } }))
        } @else if node.llm_call.is_some() && hides_content {
            p.footnote { "Messages are hidden from this token." }
        } @else if node.llm_call.is_some() {
            p.footnote { "No messages came with this call. Most instrumentations send them only when asked to." }
        }
        (section("Attributes", Some(span.attributes.len()), !has_content, parts::attributes(&span.attributes)))
        (section("Events", Some(span.events.len()), node.is_error, html! { @for event in &span.events {
            .entry { p { b { (event.name) } " " span.muted { (format::time(event.time)) } } (parts::attributes(&event.attributes)) }
        } }))
        (section("Logs", Some(logs.len()), !has_content, html! {
            @for record in logs.iter().take(MOST_LOGS) { (records::log(record, false)) }
            @if logs.len() > MOST_LOGS {
                @let all = format!("FROM logs WHERE trace_id = '{}' ORDER BY time", span.trace_id);
                p { "The first " (MOST_LOGS) ". " a href=(links::sql(&all)) { "See all in SQL" } }
            }
        }))
        @if !(shows_findings || is_unread) { (finding_section) }
        (section("Links", Some(span.links.len()), false, html! { @for link in &span.links {
            .entry {
                p { (known(link.trace_id.map(|id| html! { a href=(links::span(id, link.span_id)) { code { (id) } } }))) }
                (parts::attributes(&link.attributes))
            }
        } }))
        (section("Resource", Some(span.resource.len()), false, parts::attributes(&span.resource)))
    }
}

fn section(title: &str, count: Option<usize>, is_open: bool, content: Markup) -> Markup {
    html! {
        @if count != Some(0) {
            details.section open[is_open] data-section=(title) {
                summary { (title) @if let Some(count) = count { " " small { (whole(count)) } } }
                (content)
            }
        }
    }
}

fn facts(node: &Node<'_>) -> Markup {
    html! {
        dl.facts {
            (fact("Starts at", known(node.offset_ms.map(|ms| format!("+{}", format_duration(ms))))))
            (fact("Duration", format::duration(node.span.duration_ms)))
            @if node.self_ms.map(format_duration) != node.span.duration_ms.map(format_duration) { (fact("Own time", format::duration(node.self_ms))) }
            @if let Some(call) = node.llm_call {
                (fact("Model", known(call.model.as_deref())))
                @if let Some(reason) = call.finish_reason.as_deref() { (fact("Finish", reason)) }
            }
            @if node.totals.llm_calls > 0 { (parts::usage_facts(&node.totals)) }
        }
    }
}

/// Says why tokens that stand in the attributes are not in the totals.
fn uncounted_notes(trace: &Trace, span: &SpanRow) -> Markup {
    let report = trace.uncounted.iter().find(|report| report.span_id == Some(span.span_id));
    html! { @if let Some(report) = report { p.muted { "Counted once: " (parts::prose(&report.explanation)) } } }
}

fn messages(mut lists: Vec<&MessageList>, album: Album) -> Markup {
    lists.sort_by_key(|list| (list.time, list.direction));
    html! {
        @for list in lists {
            @let folded = if list.direction == Direction::Input { list.messages.len().saturating_sub(LATEST_MESSAGES) } else { 0 };
            @let (earlier, latest) = list.messages.split_at(if folded > 1 { folded } else { 0 });
            @if !earlier.is_empty() {
                details.earlier {
                    summary { (counted(earlier.len(), "earlier message")) }
                    .chat { @for message in earlier { (chat::stored_message(message, album)) } }
                }
            }
            @if list.direction == Direction::Output { p.divider { "Output" } }
            @for message in latest { (chat::stored_message(message, album)) }
        }
    }
}

fn tool(call: &ToolCall, album: Album) -> Markup {
    html! {
        (chat::tool_execution(&execution_part(call)))
        @for payload in [&call.arguments, &call.result].into_iter().flatten() { (album.thumbnails(payload)) }
    }
}
