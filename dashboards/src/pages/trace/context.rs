//! How the context grew from call to call, and where the prompt cache broke.

use std::collections::HashMap;

use maud::{Markup, html};
use spanbook_analysis::diagnosis::CacheUse;
use spanbook_schema::{
    display::{counted, excerpt, format_cost},
    query::{CacheMiss, Trace},
    rows::{CacheMissReason, LlmCall},
};

use crate::{
    format::{compact, whole},
    parts::chart::{Chart, ChartKind, Column, Mark, Value},
};

const MOST_COLUMNS: usize = 80;
const MOST_TICKS: usize = 8;

pub(super) fn chart(trace: &Trace) -> Markup {
    let mut calls: Vec<&LlmCall> = trace
        .counted_llm_calls
        .iter()
        .filter(|call| !call.is_rollup && call.input_tokens.is_some())
        .collect();
    calls.sort_by_key(|call| call.start_time);
    if calls.len() < 2 && trace.cache_misses.is_empty() {
        return html! {};
    }
    let misses: HashMap<_, &CacheMiss> =
        trace.cache_misses.iter().map(|miss| ((miss.span_id, Some(miss.cache_read_tokens)), miss)).collect();
    let miss_of = |call: &LlmCall| misses.get(&(call.span_id, call.cache_read_tokens)).copied();
    let numbered: Vec<(usize, &LlmCall)> = (1..).zip(calls).collect();
    let per_column = numbered.len().div_ceil(MOST_COLUMNS).max(1);
    let tick_every = numbered.len().div_ceil(per_column).div_ceil(MOST_TICKS).max(1);
    // Where a column stands for several calls, it shows one that missed the cache, or else the largest.
    let shown = numbered.chunks(per_column).filter_map(|calls| {
        calls.iter().max_by_key(|(_, call)| (miss_of(call).is_some(), call.input_tokens))
    });
    let columns = shown.enumerate().map(|(index, (number, call))| Column {
        tick: (index % tick_every == 0).then(|| html! { (number) }),
        ..column(*number, call, miss_of(call))
    });
    let title = match per_column {
        1 => "Context by call".to_owned(),
        several => format!("Context, one call in {several}"),
    };
    let series = vec![("cache reads", "c-faint"), ("cache writes", "c-warm"), ("other input", "c-main")];
    Chart { title: &title, kind: ChartKind::Stacked, series, format: compact, columns: columns.collect() }
        .render()
}

fn column(number: usize, call: &LlmCall, miss: Option<&CacheMiss>) -> Column {
    let cached = call.cache_read_tokens.unwrap_or(0).saturating_add(call.cache_write_tokens.unwrap_or(0));
    let other = call.input_tokens.map(|input| input.saturating_sub(cached).max(0));
    let value = |tokens: Option<i64>| Value {
        amount: tokens.map(|it| it as f64),
        shown: crate::format::known(tokens.map(whole)),
        link: None,
    };
    let link = call.span_id.map_or("#waterfall".to_owned(), |id| format!("?span={id}"));
    Column {
        heading: html! { "Call " (number) @if let Some(agent) = &call.agent_name { ", by " (excerpt(agent, 40)) } },
        tick: None,
        values: [call.cache_read_tokens, call.cache_write_tokens, other].map(value).into(),
        mark: miss.map(|miss| Mark {
            label: "miss".to_owned(),
            description: reason(miss.reason).to_owned(),
            link: link.clone(),
        }),
        link: Some(link),
    }
}

fn reason(reason: CacheMissReason) -> &'static str {
    match reason {
        CacheMissReason::ModelChanged => "The cache broke because the model changed",
        CacheMissReason::ToolsChanged => "The cache broke because the tools changed",
        CacheMissReason::SystemChanged => "The cache broke because the instructions changed",
        CacheMissReason::MessagesChanged => "The cache broke because earlier messages changed",
        CacheMissReason::Expired => "The cache had expired",
        CacheMissReason::Unknown => "The cache was missed, for no known reason",
    }
}

/// The remark on the trace's misses. It leaves out the first difference, which the call's pane shows as a diff.
pub(super) fn summary(cache: &CacheUse, costliest: CacheMissReason) -> Markup {
    html! {
        (counted(cache.misses.total, "call")) " missed the prompt cache"
        @if let Some(usd) = cache.miss_cost_usd { ", which cost " (format_cost(usd)) } ". " (reason(costliest)) "."
    }
}

/// For the pane of the call that missed.
pub(super) fn explain(miss: &CacheMiss) -> Markup {
    html! {
        .notice.warning {
            p {
                (reason(miss.reason)) ". The call read " (whole(miss.cache_read_tokens)) " tokens from it, after an input of "
                (whole(miss.previous_input_tokens)) @if let Some(usd) = miss.cost_usd { ", which cost " (format_cost(usd)) " more" } "."
            }
            @if let Some(difference) = &miss.first_difference {
                .diff { p.place { "First difference, in " (difference.place) } del { (difference.before) } ins { (difference.after) } }
            }
        }
    }
}
