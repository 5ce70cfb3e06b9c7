//! The list of traces, with how many match and how those went.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use spanbook_schema::{
    Error,
    query::{
        Measures, Order, Search, SearchPage, WhyEmpty, explained_search,
        filters::{Filter, ValueKind},
        for_pages::{CursorAfter, PAGE_ROWS, ScoresOf, TraceTotals},
    },
    rows::{Evaluation, Outcome, TraceRow},
};

use crate::{
    Sources, links,
    measure::{self, Measure},
    page::Page,
    parts::{self, Pager, fact, filters, tables},
    request::Parameters,
};

const PATH: &str = "/traces";
/// The parameter that turns on the live tail.
const LIVE: &str = "live";
const ORDERS: [(&str, &str); 5] = [
    ("", "Newest first"),
    ("last_time", "Last active first"),
    ("duration", "Slowest first"),
    ("tokens", "Most tokens"),
    ("cost", "Costliest"),
];

struct Found {
    page: SearchPage,
    scores: Vec<Evaluation>,
    /// Counting reads every trace, so it can run into a limit that the page does not.
    totals: Result<Measures, Error>,
    pager: Pager,
}

pub(crate) async fn page(ui: Sources, parameters: Parameters) -> Response {
    let first_page = parameters.without("cursor").without("offset");
    let can_follow = first_page == parameters && parameters.get("end_time").is_none();
    let is_live = can_follow && parameters.get(LIVE).is_some();
    let found = search(&ui, &parameters, is_live).await;
    // A name may really end in a space, so the values are first tried as they are.
    if let Some(trimmed) =
        parameters.trimmed().filter(|_| !found.as_ref().is_ok_and(|it| !it.page.traces.is_empty()))
    {
        return Redirect::to(&trimmed.at(PATH)).into_response();
    }
    let own_controls = html! {
        (filters::select(&first_page, "order_by", "Order", &ORDERS))
        input type="hidden" name=(LIVE) value="1" disabled[!is_live];
        @if let Some(limit) = parameters.get("limit") { input type="hidden" name="limit" value=(limit); }
    };
    let content = html! {
        header.heading {
            h1 { "Traces" }
            .controls {
                button #compare.wide form="chosen" title="Tick two traces first" { "Compare" }
                @if can_follow {
                    button #live type="button" aria-pressed=(is_live) { span.pulse {} span #live-state aria-live="polite" { "Live tail" } }
                } @else {
                    a.button href=(first_page.without("end_time").with(LIVE, 1).at(PATH)) title="Follow new traces, on the first page and with no end time" {
                        span.pulse {} "Live tail"
                    }
                }
            }
        }
        (filters::form(PATH, &first_page, &["text", "outcome"], own_controls))
        form #chosen action="/compare" { #results {
            (filters::chips(PATH, &first_page, |name| !matches!(name, LIVE | "order_by" | "limit")))
            @if parameters.get(LIVE).is_some() && parameters.get("end_time").is_some() {
                p.notice { "The live tail is off, since no new trace can pass a fixed end time." }
            }
            @match &found {
                Err(error) => (parts::error(&filters::in_form_words(error))),
                Ok(found) => (results(found, &parameters, &first_page)),
            }
        } }
    };
    Page::new("Traces", content).with_status_of(found.as_ref().err()).into_response()
}

async fn search(ui: &Sources, parameters: &Parameters, is_live: bool) -> Result<Found, Error> {
    let (mut search, offset) =
        (Search::from_parameters(parameters.without(LIVE).without("offset").0)?, parameters.offset()?);
    search.limit = search.limit.or(Some(PAGE_ROWS));
    // A long run is news when it ends, although many have started since.
    search.order_by = search.order_by.or(is_live.then_some(Order::LastTime));
    let page = async {
        if offset == 0 {
            return explained_search(&*ui.query, search.clone()).await;
        }
        match ui.query.for_page(CursorAfter { search: search.clone(), skipped: offset }).await? {
            None => Ok(SearchPage::default()),
            cursor => ui.query.search(Search { cursor, ..search.clone() }).await,
        }
    };
    let (page, totals) = tokio::join!(page, ui.query.for_page(TraceTotals(search.filters.clone())));
    let page = page?;
    let trace_ids = page.traces.iter().map(|trace| trace.trace_id).collect();
    let scores = ui.query.for_page(ScoresOf { trace_ids, conversation_id: None }).await?;
    let total = totals.as_ref().map_or(0, |totals| totals.count as usize);
    Ok(Found { page, scores, totals, pager: Pager { offset, size: search.page_size(), total } })
}

fn results(
    Found { page, scores, totals, pager }: &Found,
    parameters: &Parameters,
    first_page: &Parameters,
) -> Markup {
    html! {
        @match totals {
            Ok(totals) => (summary(totals, first_page)),
            Err(error) => p.notice.warning { "The traces that match could not be counted: " (error.message) },
        }
        @if page.traces.is_empty() { (empty_result(page.why_empty.as_ref(), first_page)) }
        @else { (tables::traces(&page.traces, scores, Some(&checkbox))) }
        // Without a count, or from a cursor, the page's place in the list is unknown.
        @if totals.is_ok() && parameters.get("cursor").is_none() { (pager.at(PATH, &parameters.without(LIVE).with("order_by", order_of(parameters)))) }
        @else { nav.pager aria-label="Pages" {
            a.button href=(first_page.at(PATH)) { "First" }
            @if let Some(cursor) = &page.next_cursor {
                a.button href=(first_page.without(LIVE).with("order_by", order_of(parameters)).with("cursor", cursor).at(PATH)) rel="next" { "Next" }
            }
        } }
    }
}

/// The order that further pages must keep, although they do not follow new traces.
fn order_of(parameters: &Parameters) -> &str {
    let is_live = parameters.get(LIVE).is_some() && parameters.get("end_time").is_none();
    parameters.get("order_by").unwrap_or(if is_live { Order::LastTime.name() } else { "" })
}

fn summary(totals: &Measures, filters: &Parameters) -> Markup {
    let outcomes =
        Outcome::ALL.iter().filter(|outcome| Measure::Outcome(**outcome).amount(totals) > Some(0.0));
    html! {
        dl.facts #totals {
            (fact("Traces that match", Measure::Count.show(totals)))
            @if totals.count > 0 {
                (fact("Outcomes", html! { @for outcome in outcomes {
                    a href=(filters.with("outcome", outcome).at(PATH)) { (Measure::Outcome(*outcome).labelled(totals, outcome.name())) } " "
                } }))
                (fact("With failed spans", Measure::Errors.show(totals)))
                (fact("Duration", measure::percentiles(totals)))
                (fact("Active time", html! { (Measure::ActiveP50.labelled(totals, "p50")) " " (Measure::ActiveP95.labelled(totals, "p95")) }))
            }
        }
    }
}

fn checkbox(trace: &TraceRow) -> Markup {
    html! { input type="checkbox" name="trace" value=(trace.trace_id) aria-label={ "Compare " (trace.trace_id) }; }
}

/// Says what the API's explanation says, in the words of the form.
fn explanation(why: &WhyEmpty) -> String {
    let labels: Vec<String> =
        why.emptied_by.iter().map(|it| format!("“{}”", filters::label(&it.filter))).collect();
    match (why.emptied_by.first(), labels.join(" or ")) {
        (None, _) => why.explanation.clone(),
        (Some(first), labels) if first.matches_alone => {
            format!("Each filter matches alone, but not all together: try without {labels}.")
        }
        (Some(_), labels) => format!("No trace at all passes the filter {labels}."),
    }
}

fn empty_result(why: Option<&WhyEmpty>, parameters: &Parameters) -> Markup {
    html! {
        .card.empty {
            h2 { "No traces" }
            @if let Some(why) = why {
                p { (explanation(why)) }
                @for unmatched in why.emptied_by.iter().filter(|unmatched| !unmatched.existing.is_empty()) {
                    p.chips {
                        "For " (filters::label(&unmatched.filter).to_lowercase()) " there is "
                        @for value in &unmatched.existing {
                            @if Filter::named(&unmatched.filter).is_some_and(|filter| filter.kind == ValueKind::Text) {
                                a.tag href=(parameters.with(&unmatched.filter, value).at(PATH)) { (value) }
                            } @else { span.tag { (value) } }
                        }
                    }
                }
                @if !why.logs_only_conversations.is_empty() {
                    p.chips { "These sessions sent only logs, and so have no traces: " @for row in &why.logs_only_conversations {
                        a.tag href=(links::conversation(&row.conversation_id)) { (row.conversation_id) }
                    } }
                }
            }
        }
    }
}
