//! One conversation or run, as a transcript with the cost of each turn.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use maud::{Markup, html};
use spanbook_schema::{
    Error,
    audit::DecisionFilter,
    diagnosis::{Said, transcript},
    query::{Search, ThreadFilter, ThreadKind, Trace},
    rows::LlmCall,
};

use super::{
    audit,
    turns::{self, Turn},
};
use crate::{
    Shared,
    format::{self, counted, whole},
    links,
    page::{Outcome, Page},
    parts::{self, chat, fact, related, tables},
    request::{Id, Parameters},
};

const PAGE_TURNS: usize = 50;
/// Each is read whole, so a long run is shown a few traces at a time.
const PAGE_TRACES: usize = 5;

pub(crate) async fn conversation(ui: Shared, Id(id): Id, parameters: Parameters) -> Outcome {
    let conversation = ui.query.conversation(id.clone()).await?;
    let (row, skipped) = (&conversation.row, parameters.parsed("offset")?.unwrap_or(0));
    let turns = turns::of(&conversation.messages, &conversation.counted_llm_calls);
    let (here, shown_through) = (parameters.without("offset"), usize::saturating_add(skipped, PAGE_TURNS));
    let content = html! {
        header.heading {
            div {
                h1 { span.muted { "Conversation " } (id) " " (parts::health(row.error_count, row.history_complete)) }
                p.meta {
                    (related("service", row.service_name.as_deref(), |name| links::traces("service_name", name)))
                    (related("user", row.user_id.as_deref(), |id| links::traces("user_id", id)))
                    @if row.trace_count == 0 { span { "from log records only" } }
                }
            }
            @if row.trace_count > 0 { a.button href=(links::traces("conversation_id", &id)) { (counted(row.trace_count, "trace")) } }
        }
        dl.facts {
            (fact("Started", format::time(row.first_time)))
            (fact("Turns", whole(turns.len())))
            (parts::total_facts(&row.totals))
        }
        (render(&turns, skipped, PAGE_TURNS))
        (parts::pager(
            (skipped > 0).then(|| here.with("offset", 0).at("")),
            (shown_through < turns.len()).then(|| here.with("offset", shown_through).at("")),
        ))
    };
    Ok(Page::new(&id, content))
}

pub(crate) async fn run(ui: Shared, Id(id): Id, parameters: Parameters) -> Outcome {
    let runs = ThreadFilter { kind: ThreadKind::Run, ..ThreadFilter::default() };
    let cursor = parameters.owned("cursor");
    let (found, children, page, decisions) = tokio::try_join!(
        ui.query.threads(ThreadFilter { id: Some(id.clone()), ..runs.clone() }),
        ui.query.threads(ThreadFilter { parent_run_id: Some(id.clone()), ..runs }),
        ui.query.search(Search {
            run_id: Some(id.clone()),
            limit: Some(PAGE_TRACES),
            cursor,
            ..Search::default()
        }),
        ui.audit.decisions(DecisionFilter::of_run(&id)),
    )?;
    let run = found.threads.first();
    if run.is_none() && children.threads.is_empty() && decisions.decisions.is_empty() {
        return Err(Error::not_found(format!("run {id:?} was not found"))
            .with_hint("give its run.id whole")
            .into());
    }
    let traces = try_join_all(page.traces.iter().map(|row| ui.query.trace(row.trace_id.into()))).await?;
    let (said, calls) = share_of_run(&id, traces);
    let content = html! {
        header.heading { div {
            h1 { span.muted { "Run " } (id) " " @if let Some(run) = run { (tables::thread_health(run)) } }
            @if let Some(run) = run { p.meta {
                (related("service", run.service_name.as_deref(), |name| links::traces("service_name", name)))
                (related("started by", run.parent_run_id.as_deref(), links::run))
                (related("conversation", run.conversation_id.as_deref(), links::conversation))
                (related("user", run.user_id.as_deref(), |id| links::traces("user_id", id)))
            } }
        } }
        @if let Some(run) = run {
            dl.facts {
                (fact("Started", format::time(run.first_time)))
                (fact("Duration", format::duration(run.duration_ms)))
                (parts::total_facts(&run.totals))
            }
        } @else { p.notice.warning { "No span of this run has arrived. Only what refers to it is known." } }
        @if !children.threads.is_empty() {
            h2.title { "Runs that it started " small { "not in its totals" } }
            (tables::threads(ThreadKind::Run, &children.threads))
            (parts::pager(None, children.has_more.then(|| links::with("/runs", [("parent_run_id", &*id), ("offset", &*children.threads.len().to_string())]))))
        }
        @if !decisions.decisions.is_empty() { h2.title { "Decisions" } (audit::table(&decisions.decisions)) }
        @if let Some(run) = run.filter(|_| !page.traces.is_empty()) {
            h2.title { "Traces " small { (page.traces.len()) " of " (whole(run.trace_count)) ", each with its whole totals" } }
            (tables::traces(&page.traces, None))
            (parts::pager(None, page.next_cursor.map(|cursor| parameters.with("cursor", cursor).at(""))))
            h2.title { "Transcript " small { "of these traces" } }
            (render(&turns::of(&said, &calls), 0, usize::MAX))
        } @else if let Some(id) = run.and_then(|run| run.conversation_id.as_deref()) {
            p.notice { "This run sent only log records. They are in " a href=(links::conversation(id)) { "its conversation" } "." }
        }
    };
    Ok(Page::new(&id, content))
}

/// A trace may hold other runs too, such as a sub-agent's.
fn share_of_run(id: &str, traces: Vec<Trace>) -> (Vec<Said>, Vec<LlmCall>) {
    let is_ours = |run_id: &Option<String>| run_id.as_deref() == Some(id);
    let (mut lists, mut calls, mut tools) = (Vec::new(), Vec::new(), Vec::new());
    for trace in traces {
        let (ours, theirs): (Vec<_>, Vec<_>) =
            trace.counted_llm_calls.into_iter().partition(|call| is_ours(&call.run_id));
        let their_spans: HashSet<_> = theirs.iter().map(|call| call.span_id).collect();
        lists.extend(trace.messages.into_iter().filter(|list| !their_spans.contains(&list.span_id)));
        tools.extend(trace.counted_tool_calls.into_iter().filter(|call| is_ours(&call.run_id)));
        calls.extend(ours);
    }
    (transcript(&lists, &calls, &tools), calls)
}

fn render(turns: &[Turn<'_>], skipped: usize, most: usize) -> Markup {
    html! {
        @if turns.is_empty() { (parts::empty("Nothing was said", "No message and no model call was recorded here.")) }
        @for (index, turn) in turns.iter().enumerate().skip(skipped).take(most) {
            section.card.turn {
                header {
                    h2 { "Turn " (index + 1) }
                    p.muted { (format::time(turn.start)) }
                    dl {
                        (fact("Model calls", whole(turn.totals.llm_calls)))
                        (fact("Tokens in", format::tokens(turn.totals.input_tokens)))
                        (fact("Tokens out", format::tokens(turn.totals.output_tokens)))
                        (fact("Cost", format::cost(turn.totals.cost_usd, turn.totals.unpriced_calls)))
                    }
                    @if turn.failed_calls > 0 { p { (parts::badge(parts::Tone::Bad, counted(turn.failed_calls, "failed call"))) } }
                    @if let Some(id) = turn.trace_id { a href=(links::trace(id)) { "Open the trace" } }
                }
                .chat {
                    @for said in &turn.messages {
                        (chat::said(said.role.as_deref(), &said.parts, said.trace_id.map(|id| links::span(id, said.span_id))))
                    }
                    @if turn.messages.is_empty() { p.muted { "No new message was recorded for these calls." } }
                }
            }
        }
    }
}
