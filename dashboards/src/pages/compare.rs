//! Two traces side by side, and where they begin to differ.

use std::ops::Range;

use maud::{Markup, html};
use spanbook_analysis::diagnosis::{Comparison, Difference, NameChange, Side, SpanTree, compare};
use spanbook_otlp::TraceId;
use spanbook_schema::{Error, Listed, display::format_duration, query::Search, rows::TraceRow};

use crate::{
    Sources,
    format::{self, counted, known, whole},
    links,
    page::{Outcome, Page},
    parts::{self, Pager, tables},
    request::Parameters,
};

const CANDIDATES: usize = 20;

pub(crate) async fn page(ui: Sources, parameters: Parameters) -> Outcome {
    let (one, other) = match parameters.all("trace").collect::<Vec<_>>()[..] {
        [one] => return choose(&ui, &ui.query.trace(one.parse()?).await?.row).await,
        [one, other] => tokio::try_join!(ui.query.trace(one.parse()?), ui.query.trace(other.parse()?))?,
        _ => {
            return Err(Error::bad_request("a comparison takes two traces")
                .with_hint("tick two in the list of traces")
                .into());
        }
    };
    let mut comparison = compare(&SpanTree::new(&one), &SpanTree::new(&other));
    let difference_page = ListPage::read(&parameters, "differences", comparison.differences.total)?;
    let name_page = ListPage::read(&parameters, "names", comparison.by_name.total)?;
    comparison.keep_page(difference_page.range(), name_page.range());
    let rows = [&one.row, &other.row];
    let content = html! {
        header.heading {
            h1 { "Compare traces" }
            a.button href=(link(other.row.trace_id, one.row.trace_id)) { "Swap" }
        }
        (totals(rows))
        (differences(&comparison, rows.map(|row| row.trace_id), &difference_page))
        (by_name(&comparison.by_name, &name_page))
    };
    Ok(Page::new("Compare traces", content))
}

/// The part of one of the two lists that is shown. Each list is paged on its own.
struct ListPage<'a> {
    parameters: &'a Parameters,
    /// The id of the list's heading, which also starts the name of its parameter.
    list: &'static str,
    offset: usize,
    total: usize,
}

impl<'a> ListPage<'a> {
    fn read(parameters: &'a Parameters, list: &'static str, total: usize) -> Result<Self, Error> {
        let asked = parameters.parsed(&format!("{list}_offset"))?.unwrap_or(0);
        Ok(Self { parameters, list, offset: total.saturating_sub(1).min(asked), total })
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.total.min(self.offset + Comparison::PAGE_ITEMS)
    }

    fn footer(&self) -> Markup {
        let Self { parameters, list, total, .. } = *self;
        let link = |offset: usize| {
            format!("{}#{list}", parameters.with(&format!("{list}_offset"), offset).at("/compare"))
        };
        Pager { offset: self.offset, size: Comparison::PAGE_ITEMS, total }.render(link)
    }
}

fn link(one: TraceId, other: TraceId) -> String {
    format!("/compare?trace={one}&trace={other}")
}

async fn choose(ui: &Sources, one: &TraceRow) -> Outcome {
    let mut search = Search { limit: Some(10 * CANDIDATES), ..Search::default() };
    if let Some(service) = &one.service_name {
        search.filters.add("service_name", service)?;
    }
    let mut others = ui.query.search(search).await?.traces;
    others.retain(|other| other.trace_id != one.trace_id);
    others.sort_by_key(|other| other.root_name != one.root_name);
    others.truncate(CANDIDATES);
    let button = |other: &TraceRow| html! { a href=(link(one.trace_id, other.trace_id)) { "Compare" } };
    let content = html! {
        header.heading {
            h1 { "Compare " a href=(links::trace(one.trace_id)) { (tables::trace_name(one)) } " with…" }
            form.controls action="/compare" {
                input type="hidden" name="trace" value=(one.trace_id);
                input name="trace" required placeholder="Another trace's id" aria-label="Another trace's id";
                button.primary { "Compare" }
            }
        }
        @if others.is_empty() {
            (parts::empty("This service has no other trace", "Give the id of any trace, or tick two in the list of traces."))
        } @else { (tables::traces(&others, &[], Some(&button))) }
    };
    Ok(Page::new("Compare traces", content))
}

fn totals(rows: [&TraceRow; 2]) -> Markup {
    let line = |name: &str, show: &dyn Fn(&TraceRow) -> Markup, value: &dyn Fn(&TraceRow) -> Option<f64>| {
        html! { tr { th scope="row" { (name) } @for row in rows { td { (show(row)) } } td.number.wide { (change(rows.map(value))) } } }
    };
    let count = |name: &str, get: fn(&TraceRow) -> Option<i64>| {
        line(name, &|row| known(get(row).map(whole)), &|row| get(row).map(|count| count as f64))
    };
    // The change between two lower bounds says nothing.
    let whole_cost = |row: &TraceRow| {
        row.totals.cost_usd.filter(|_| row.totals.unpriced_calls + row.totals.unread_reports == 0)
    };
    let usage = |name: &str, get: fn(&TraceRow) -> Option<i64>| {
        let show = |row: &TraceRow| {
            format::at_least(known(get(row).map(whole)), get(row).is_some(), row.totals.unread_reports)
        };
        line(name, &show, &|row| {
            get(row).filter(|_| row.totals.unread_reports == 0).map(|count| count as f64)
        })
    };
    html! {
        .card.scroll { table.list.pair {
            thead { tr {
                td {}
                @for (letter, row) in ["A", "B"].into_iter().zip(rows) {
                    th { span.tag { (letter) } " " a href=(links::trace(row.trace_id)) { (tables::trace_name(row)) } " "
                        (parts::outcome(row.synopsis.outcome, row.history_complete)) }
                }
                th.number.wide { "Change" }
            } }
            tbody {
                tr { th scope="row" { "Started" } @for row in rows { td { (format::time(row.start_time)) } } td.wide {} }
                (line("Duration", &|row| format::duration(row.duration_ms), &|row| row.duration_ms))
                (count("Spans", |row| Some(row.span_count)))
                (usage("Model calls", |row| Some(row.totals.llm_calls)))
                (count("Tool calls", |row| Some(row.totals.tool_calls)))
                (usage("Input tokens", |row| row.totals.input_tokens))
                (usage("Cache read tokens", |row| row.totals.cache_read_tokens))
                (usage("Cache write tokens", |row| row.totals.cache_write_tokens))
                (usage("Output tokens", |row| row.totals.output_tokens))
                (line("Cost", &|row| format::total_cost(&row.totals), &whole_cost))
            }
        } }
    }
}

fn change(values: [Option<f64>; 2]) -> Markup {
    match values {
        [Some(from), Some(to)] if from == to => html! { span.muted { "same" } },
        [Some(from), Some(to)] => known(format::percent((to - from).abs(), from).map(|share| {
            html! { (if to > from { "+" } else { "−" }) (share) }
        })),
        _ => format::unknown(),
    }
}

fn differences(comparison: &Comparison, ids: [TraceId; 2], page: &ListPage<'_>) -> Markup {
    let side = |side: &Option<Side>, id| {
        html! { td.wrap { @match side {
            Some(side) => {
                a href=(links::span(id, side.span_id)) { (side.name) }
                @if let Some(value) = &side.value { pre { (value) } }
            },
            None => span.muted { "No such step" },
        } } }
    };
    let Comparison { differences, first_difference, common_steps, .. } = comparison;
    let row = |difference: &Difference| {
        html! { tr {
            th.wrap scope="row" {
                (format::words(difference.aspect.name())) " "
                @if first_difference.as_ref() == Some(difference) { (parts::badge(parts::Tone::Warning, "first")) }
                br; small { "after " (counted(difference.after_steps, "step")) }
            }
            (side(&difference.trace, ids[0])) (side(&difference.other_trace, ids[1])) td.number.wide {}
        } }
    };
    // Many outcomes can push the first difference off the first page.
    let pushed_off =
        first_difference.as_ref().filter(|first| page.offset == 0 && !differences.shown.contains(first));
    html! {
        @if let Some(first) = pushed_off {
            h2.title { "Where they first part" }
            .card.scroll { table.list.pair { tbody { (row(first)) } } }
        }
        h2.title id=(page.list) { "Where they part " small { (counted(common_steps, "step")) " in common; outcomes come first" } }
        @if differences.total == 0 {
            p.notice { "They take the same steps, with the same recorded inputs and outputs." }
        } @else {
            .card.scroll {
                table.list.pair { tbody { @for difference in &differences.shown { (row(difference)) } } }
            }
            (page.footer())
        }
    }
}

fn by_name(changes: &Listed<NameChange>, page: &ListPage<'_>) -> Markup {
    let pair = |[a, b]: [Markup; 2]| html! { td.number { (a) span.muted { " → " } (b) } };
    html! {
        @if changes.total > 0 {
            h2.title id=(page.list) { "What changed most " small { "from A to B, of " (counted(changes.total, "span name")) } }
            .card.scroll { table.list {
                thead { tr { th { "Span" } @for name in ["Count", "Own time", "Tokens in", "Tokens out"] { th.number { (name) } } } }
                tbody { @for change in &changes.shown { tr {
                    td.name { (change.name) }
                    (pair(change.count.map(|count| html! { (whole(count)) })))
                    (pair(change.self_ms.map(|ms| known(ms.map(format_duration)))))
                    (pair(change.input_tokens.map(format::tokens)))
                    (pair(change.output_tokens.map(format::tokens)))
                } } }
            } }
            (page.footer())
        }
    }
}
