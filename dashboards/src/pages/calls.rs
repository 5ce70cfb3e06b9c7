//! The lists of model calls and of tool calls. A call belongs to a period by its own start, as on the overview.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use spanbook_schema::{
    Error,
    display::excerpt,
    query::{
        Search,
        for_pages::{CallKind, CallPage, CallSubset, ListCalls, ListedCall, PAGE_ROWS},
    },
};

use crate::{
    Sources,
    format::{self, known, whole},
    links,
    measure::{self, Measure},
    page::Page,
    parts::{self, Pager, Tone, badge, chat, fact, filters, tables},
    request::Parameters,
};

/// The parameter that names a [`CallSubset`]. It can be repeated.
pub(super) const SUBSET: &str = "only";

/// Adds the filter that finds the calls with this name, or else the subset of those that have none.
pub(super) fn named(
    filters: &Parameters,
    filter: &str,
    name: Option<&str>,
    nameless: CallSubset,
) -> Parameters {
    name.map_or_else(|| filters.and(SUBSET, nameless), |name| filters.with(filter, name))
}

pub(crate) async fn of_models(ui: Sources, parameters: Parameters) -> Response {
    page(ui, parameters, CallKind::Model).await
}

pub(crate) async fn of_tools(ui: Sources, parameters: Parameters) -> Response {
    page(ui, parameters, CallKind::Tool).await
}

async fn page(ui: Sources, parameters: Parameters, kind: CallKind) -> Response {
    let orders = [
        ("", "Newest first"),
        ("duration", "Slowest first"),
        ("tokens", "Most tokens"),
        ("cost", "Costliest"),
    ];
    let (path, title, orders) = match kind {
        CallKind::Model => (links::MODEL_CALLS, "Model calls", &orders[..]),
        CallKind::Tool => (links::TOOL_CALLS, "Tool calls", &orders[..2]),
    };
    let found = read(&ui, &parameters, kind).await;
    if let Some(trimmed) =
        parameters.trimmed().filter(|_| !found.as_ref().is_ok_and(|(page, _)| page.totals.count > 0))
    {
        return Redirect::to(&trimmed.at(path)).into_response();
    }
    let first_page = parameters.without("offset");
    let own_controls = html! {
        (filters::select(&first_page, SUBSET, "Which calls", &[("", "Failed or not"), ("failed", "Failed")]))
        @for subset in first_page.all(SUBSET).filter(|subset| *subset != "failed") { input type="hidden" name=(SUBSET) value=(subset); }
        (filters::select(&first_page, "order_by", "Order", orders))
    };
    let content = html! {
        header.heading { h1 { (title) } }
        (filters::form(path, &first_page, &[kind.name()], own_controls))
        (filters::chips(path, &first_page, |name| name != "order_by"))
        @match &found {
            Err(error) => (parts::error(&filters::in_form_words(error))),
            Ok((page, offset)) => {
                @if kind == CallKind::Model { (parts::lower_bounds(page.totals.unread_reports)) }
                (totals(page, kind))
                @if page.totals.count == 0 { (parts::empty("No calls", "None passes all of these filters.")) }
                @else { (table(&page.calls, kind)) }
                (Pager { offset: *offset, size: PAGE_ROWS, total: page.totals.count as usize }.at(path, &parameters))
            },
        }
    };
    Page::new(title, content).with_status_of(found.as_ref().err()).into_response()
}

/// Returns the page with its offset.
async fn read(ui: &Sources, parameters: &Parameters, kind: CallKind) -> Result<(CallPage, usize), Error> {
    let subset = |name: &str| {
        let names: Vec<&str> = CallSubset::ALL.iter().map(|subset| subset.name()).collect();
        CallSubset::from_name(name)
            .ok_or_else(|| Error::bad_request(format!("{SUBSET} is {name:?}, not {}", names.join(" or "))))
    };
    let (subsets, offset) =
        (parameters.all(SUBSET).map(subset).collect::<Result<_, _>>()?, parameters.offset()?);
    let Search { filters, order_by, .. } =
        Search::from_parameters(parameters.without(SUBSET).without("offset").0)?;
    let request = ListCalls { kind, filters, subsets, order: order_by.unwrap_or_default(), offset };
    Ok((ui.query.for_page(request).await?, offset))
}

fn totals(CallPage { totals, conversations, .. }: &CallPage, kind: CallKind) -> Markup {
    use Measure::*;
    let parts = |parts: &[Measure]| {
        html! {
            @for part in parts.iter().filter(|part| part.amount(totals).is_some()) { (part.labelled(totals, part.label())) " " }
        }
    };
    html! {
        dl.facts #totals {
            (fact("Calls that match", Count.show(totals)))
            (fact("Failed", Errors.show(totals)))
            @if *conversations > 0 { (fact("Conversations", whole(conversations))) }
            (fact("Duration", measure::percentiles(totals)))
            @if kind == CallKind::Model {
                (fact("Cost", html! { (Cost.at_least(totals)) @if totals.unpriced_calls > 0 { " " (Unpriced.labelled(totals, "without a price")) } }))
                (fact("Tokens", html! { (Tokens.at_least(totals)) " " (Input.labelled(totals, "in")) " " (Output.labelled(totals, "out")) }))
                (fact("Input read from the cache", html! { (CachedShare.show(totals)) " " (parts(&[CacheRead, CacheWrite, OtherInput])) }))
            }
        }
    }
}

fn table(calls: &[ListedCall], kind: CallKind) -> Markup {
    let is_model = kind == CallKind::Model;
    html! {
        #results.card.scroll { table.list {
            thead { tr {
                th { (if is_model { "Model" } else { "Tool" }) } th.wide { "Agent" } th { "Status" } th.wide { "Started" } th.number { "Duration" }
                @if is_model {
                    @for name in ["Tokens in", "Cache reads", "Tokens out"] { th.number.wide { (name) } }
                    th.number { "Cost" }
                } @else { th.wide { "Error" } }
            } }
            tbody { @for call in calls { tr {
                @let link = call.trace_id.map(|id| links::span(id, call.span_id)).or(call.conversation_id.as_deref().map(links::conversation));
                td.name {
                    @let name = excerpt(call.name.as_deref().unwrap_or("(not reported)"), 200);
                    @if let Some(link) = link { a.row-link href=(link) { (name) } } @else { (name) }
                    (tables::time_on_phones(call.start_time))
                }
                td.clip.wide { (known(call.agent.as_ref())) }
                td {
                    @if call.is_error { (badge(Tone::Bad, "failed")) " " } @else if call.approval.is_none() { span.ok { "ok" } }
                    (chat::approval(call.approval, call.approved_by.as_deref()))
                }
                td.muted.wide { (format::time(call.start_time)) }
                td.number { (format::duration(call.duration_ms)) }
                @if is_model {
                    @for count in [call.input_tokens, call.cache_read_tokens, call.output_tokens] { td.number.wide { (format::tokens(count)) } }
                    td.number { (format::cost(call.cost_usd, 0)) }
                } @else { td.name.wide dir="auto" { (excerpt(call.error.as_deref().unwrap_or_default(), 300)) } }
            } } }
        } }
    }
}
