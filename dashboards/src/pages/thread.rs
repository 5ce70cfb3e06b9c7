//! One conversation or run, as a transcript with the cost of each turn.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::try_join_all;
use maud::html;
use spanbook_analysis::diagnosis::{Transcript, transcript};
use spanbook_audit::DecisionFilter;
use spanbook_otlp::TraceId;
use spanbook_schema::{
    Error,
    query::{
        Search, ThreadFilter, ThreadKind, ThreadPage,
        filters::GivenFilters,
        for_pages::{ScoresOf, TraceTotals},
    },
    rows::{Message, TraceRow},
};

use super::{audit, find::if_found, turns::Turns};
use crate::{
    Sources,
    format::{self, counted, whole},
    links,
    page::{Outcome, Page},
    parts::{self, Pager, fact, related, tables},
    request::{Id, Parameters},
};

const PAGE_TURNS: usize = 50;
const PAGE_TRACES: usize = 20;
/// Each trace is read whole, so only a few are in memory together.
const TRACES_AT_ONCE: usize = 4;

pub(crate) async fn conversation(ui: Sources, Id(id): Id, parameters: Parameters) -> Outcome {
    let conversation = if_found(ui.query.conversation(id.clone()).await)?.ok_or_else(|| {
        Error::not_found(format!("conversation {id:?} was not found"))
            .with_hint("give its whole id, or look for it under Conversations")
    })?;
    let (row, turns, offset) = (&conversation.row, &conversation.turns, parameters.offset()?);
    let (scores, traces) = tokio::try_join!(
        ui.query.for_page(ScoresOf { trace_ids: Vec::new(), conversation_id: Some(id.clone()) }),
        ui.query.for_page(TraceTotals(GivenFilters::only("conversation_id", &id)?)),
    )?;
    let (has_spans, path) = (row.span_count > 0, links::conversation(&id));
    // A sender that has only log records has calls to list, but no traces.
    let others_with = |filter: &str, value: &str| match has_spans {
        true => links::traces(filter, value),
        false => Parameters::default().with(filter, value).at(links::MODEL_CALLS),
    };
    let turns = Turns {
        ui: &ui,
        turns: page_of(turns, offset, PAGE_TURNS),
        messages: &conversation.messages,
        scores: &scores,
        conversation_id: Some(&id),
        has_spans,
        here: here(&path, &parameters),
    };
    let content = html! {
        header.heading {
            div {
                h1 { span.muted { "Conversation " } (id) " " (parts::health(row.error_count, row.history_complete)) }
                p.meta {
                    (related("service", row.service_name.as_deref(), |name| others_with("service_name", name)))
                    (related("user", row.user_id.as_deref(), |id| others_with("user_id", id)))
                    @if !has_spans { span { "from log records only" } }
                }
            }
            @if traces.count > 0 { a.button href=(links::traces("conversation_id", &id)) { (counted(traces.count, "trace")) } }
        }
        dl.facts {
            (fact("Started", format::time(row.first_time)))
            (fact("Turns", whole(conversation.turns.len())))
            (parts::total_facts(&row.totals))
        }
        @for score in scores.iter().filter(|score| score.trace_id.is_none() && score.turn.is_none()) { p.score { (parts::scores::in_full(score)) } }
        (turns.render())
        (Pager { offset, size: PAGE_TURNS, total: conversation.turns.len() }.at(page_path(&path), &parameters))
    };
    Ok(Page::new(&id, content))
}

pub(crate) async fn run(ui: Sources, Id(id): Id, parameters: Parameters) -> Outcome {
    let runs = ThreadFilter { kind: ThreadKind::Run, ..ThreadFilter::default() };
    let skipped = parameters.offset()?;
    let (found, children, traces, decisions) = tokio::try_join!(
        ui.query.threads(ThreadFilter { id: Some(id.clone()), ..runs.clone() }),
        ui.query.threads(ThreadFilter { parent_run_id: Some(id.clone()), ..runs }),
        traces_of_run(&ui, &id),
        ui.audit.decisions(DecisionFilter::of_run(&id)),
    )?;
    let run = found.threads.first();
    if run.is_none() && children.threads.is_empty() && decisions.decisions.is_empty() {
        return Err(Error::not_found(format!("run {id:?} was not found"))
            .with_hint("give its whole id, or look for it under Runs")
            .into());
    }
    let shown = page_of(&traces, skipped, PAGE_TRACES);
    let earlier = if shown.is_empty() { &[] } else { &traces[..skipped] };
    let Transcript { messages, turns } = transcript_of_run(&ui, &id, earlier, shown).await?;
    let trace_ids = shown.iter().map(|trace| trace.trace_id).collect();
    let (scores, path) =
        (ui.query.for_page(ScoresOf { trace_ids, conversation_id: None }).await?, links::run(&id));
    let turns = Turns {
        ui: &ui,
        turns: &turns,
        messages: &messages,
        scores: &scores,
        conversation_id: None,
        has_spans: true,
        here: here(&path, &parameters),
    };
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
            (Pager { offset: 0, size: ThreadPage::SIZE, total: children.total }.at("/runs", &Parameters::default().with("parent_run_id", &id)))
        }
        @if !decisions.decisions.is_empty() { h2.title { "Decisions" } (audit::table(&decisions.decisions)) }
        @if !traces.is_empty() {
            h2.title { "Traces " small { (shown.len()) " of " (whole(traces.len())) ", oldest first, each with its whole totals" } }
            (tables::traces(shown, &scores, None))
            h2.title { "Transcript " small { "of these traces" } }
            (turns.render())
            (Pager { offset: skipped, size: PAGE_TRACES, total: traces.len() }.at(page_path(&path), &parameters))
        } @else if let Some(id) = run.and_then(|run| run.conversation_id.as_deref()) {
            p.notice { "This run sent only log records. They are in " a href=(links::conversation(id)) { "its conversation" } "." }
        }
    };
    Ok(Page::new(&id, content))
}

fn page_of<T>(all: &[T], skipped: usize, size: usize) -> &[T] {
    let rest = all.get(skipped..).unwrap_or_default();
    &rest[..rest.len().min(size)]
}

/// A link without its query string. An id that needs one is among the page's parameters anyway.
fn page_path(link: &str) -> &str {
    link.split('?').next().unwrap_or(link)
}

fn here(link: &str, parameters: &Parameters) -> String {
    parameters.at(page_path(link))
}

/// Reads all of the run's traces, the oldest first.
async fn traces_of_run(ui: &Sources, id: &str) -> Result<Vec<TraceRow>, Error> {
    let mut search = Search {
        filters: GivenFilters::only("run_id", id)?,
        limit: Some(Search::MAX_LIMIT),
        ..Search::default()
    };
    let mut traces = Vec::new();
    loop {
        let page = ui.query.search(search.clone()).await?;
        traces.extend(page.traces);
        search.cursor = page.next_cursor;
        if search.cursor.is_none() {
            traces.reverse();
            return Ok(traces);
        }
    }
}

/// The run's own part of the `shown` traces, which may also hold a sub-agent's run. The `earlier` traces tell
/// which messages are only resent, and how many turns came before.
async fn transcript_of_run(
    ui: &Sources,
    id: &str,
    earlier: &[TraceRow],
    shown: &[TraceRow],
) -> Result<Transcript, Error> {
    let is_ours = |run_id: Option<&str>| run_id == Some(id);
    let (mut lists, mut llm_calls, mut tool_calls) = (Vec::new(), Vec::new(), Vec::new());
    let mut distinct: HashSet<Arc<Message>> = HashSet::new();
    for rows in earlier.chunks(TRACES_AT_ONCE).chain(shown.chunks(TRACES_AT_ONCE)) {
        for trace in try_join_all(rows.iter().map(|row| ui.query.trace(row.trace_id.into()))).await? {
            for mut list in trace.messages.into_iter().filter(|list| is_ours(list.run_id.as_deref())) {
                share_equal_messages(&mut list.messages, &mut distinct);
                lists.push(list);
            }
            llm_calls
                .extend(trace.counted_llm_calls.into_iter().filter(|call| is_ours(call.run_id.as_deref())));
            tool_calls
                .extend(trace.counted_tool_calls.into_iter().filter(|call| is_ours(call.run_id.as_deref())));
        }
    }
    let Transcript { mut messages, mut turns } = transcript(&lists, &llm_calls, &tool_calls, &[]);
    let is_shown = |trace_id: Option<TraceId>| shown.iter().any(|row| Some(row.trace_id) == trace_id);
    messages.retain(|said| is_shown(said.trace_id));
    let speaking: HashSet<usize> = messages.iter().map(|said| said.turn).collect();
    turns.retain(|turn| is_shown(turn.trace_id) || speaking.contains(&turn.number));
    Ok(Transcript { messages, turns })
}

/// Each trace brings its own copy of the history, of which one is enough to keep.
fn share_equal_messages(messages: &mut [Arc<Message>], distinct: &mut HashSet<Arc<Message>>) {
    for message in messages {
        match distinct.get(message) {
            Some(known) => *message = Arc::clone(known),
            None => drop(distinct.insert(Arc::clone(message))),
        }
    }
}
