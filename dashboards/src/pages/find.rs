//! The search box: an id leads to its page and a name to its traces, whatever filters are set. Other text searches
//! the traces.

use axum::response::{IntoResponse, Redirect, Response};
use futures_util::future::try_join_all;
use maud::html;
use spanbook_audit::Question;
use spanbook_schema::{
    Error, ErrorCode,
    query::{ListProblems, Search, ThreadFilter, ThreadKind, TraceRef, filters::GivenFilters, inventory},
};

use crate::{
    Sources, links,
    page::{Failure, Page},
    parts::filters,
    request::Parameters,
};

/// Shorter hex is more likely a word or a number than the start of a trace id.
const LEAST_DIGITS: usize = 6;
/// The filters that take a name. The last takes any text.
const NAME_FILTERS: [&str; 8] =
    ["service_name", "operation_name", "agent", "model", "tool", "user_id", "version", "text"];
const NAMES_CONSIDERED: usize = 2000;
const MOST_SHOWN: usize = 20;

/// What kind of thing was found, its name, and its page.
type Place = (String, String, String);

pub(crate) async fn page(ui: Sources, parameters: Parameters) -> Result<Response, Failure> {
    let text = parameters.get("q").unwrap_or_default().trim();
    if text.is_empty() {
        return Ok(Redirect::to("/traces").into_response());
    }
    let mut places = by_id(&ui, text).await?;
    if places.is_empty() {
        places = by_name(&ui, text).await?;
    }
    if places.is_empty() {
        places = by_part_of_name(&ui, text).await?;
    }
    let content = match places.as_slice() {
        [] => return Ok(Redirect::to(&links::traces("text", text)).into_response()),
        [(_, _, link)] => return Ok(Redirect::to(link).into_response()),
        several => html! {
            .narrow {
                h1 { "Several things match" }
                ul.card.items { @for (kind, name, link) in several { li { a href=(link) { span.muted { (kind) } " " (name) } } } }
            }
        },
    };
    Ok(Page::new("Find", content).into_response())
}

async fn by_id(ui: &Sources, text: &str) -> Result<Vec<Place>, Error> {
    let thread =
        |kind| ui.query.threads(ThreadFilter { kind, id: Some(text.to_owned()), ..ThreadFilter::default() });
    let (trace, conversations, runs, problems, decision) = tokio::try_join!(
        trace(ui, text),
        thread(ThreadKind::Conversation),
        thread(ThreadKind::Run),
        ui.query.problems(ListProblems {
            filters: GivenFilters::only("problem_id", text)?,
            ..ListProblems::default()
        }),
        async { if_found(ui.audit.report(Question::new(text)).await) },
    )?;
    let mut links = vec![
        ("Trace".to_owned(), trace),
        ("Conversation".to_owned(), conversations.threads.first().map(|_| links::conversation(text))),
        ("Run".to_owned(), runs.threads.first().map(|_| links::run(text))),
        ("Problem".to_owned(), problems.problems.first().map(|_| links::problem(text))),
        ("Decision".to_owned(), decision.map(|_| links::decision(text))),
    ];
    if let Ok(span_id) = text.trim_start_matches("0x").to_lowercase().parse() {
        for trace_id in inventory::traces_with_span(&*ui.query, span_id, MOST_SHOWN).await? {
            links.push((
                format!("In the trace {trace_id}, the span"),
                Some(links::span(trace_id, Some(span_id))),
            ));
        }
    }
    Ok(links.into_iter().filter_map(|(kind, link)| Some((kind, text.to_owned(), link?))).collect())
}

fn traces_with(filter: &str, value: &str) -> Place {
    (filters::label(filter), value.to_owned(), links::traces(filter, value))
}

async fn by_name(ui: &Sources, text: &str) -> Result<Vec<Place>, Error> {
    let found = NAME_FILTERS.map(async |filter| {
        match ui
            .query
            .search(Search {
                filters: GivenFilters::only(filter, text)?,
                limit: Some(1),
                ..Search::default()
            })
            .await
        {
            Ok(page) => Ok(page.traces.first().map(|_| traces_with(filter, text))),
            // A token without content may not search by every filter.
            Err(error) if error.code == ErrorCode::Forbidden => Ok(None),
            Err(error) => Err(error),
        }
    });
    Ok(try_join_all(found).await?.into_iter().flatten().collect())
}

/// It also finds the services that have no traces, such as those of sessions that send only logs.
async fn by_part_of_name(ui: &Sources, text: &str) -> Result<Vec<Place>, Error> {
    let (services, span_names) = tokio::try_join!(
        inventory::services(&*ui.query, NAMES_CONSIDERED),
        inventory::span_names(&*ui.query, NAMES_CONSIDERED)
    )?;
    let services = services
        .iter()
        .filter_map(|service| Some(traces_with("service_name", service.service_name.as_ref()?)));
    let (places, part) = (
        services.chain(span_names.iter().map(|name| traces_with("operation_name", name))),
        text.to_lowercase(),
    );
    Ok(places.filter(|(_, name, _)| name.to_lowercase().contains(&part)).take(MOST_SHOWN).collect())
}

async fn trace(ui: &Sources, text: &str) -> Result<Option<String>, Error> {
    // A traceparent header holds the id as its second field.
    let fields: Vec<&str> = text.split('-').collect();
    let id = if let ["00", id, _, _] = fields[..] { id } else { text };
    let Some(id) = id.parse().ok().filter(|id: &TraceRef| id.as_str().len() >= LEAST_DIGITS) else {
        return Ok(None);
    };
    match if_found(ui.query.trace(id.clone()).await) {
        Ok(trace) => Ok(trace.map(|trace| links::trace(trace.row.trace_id))),
        // Several traces start this way, and the trace's page lists them.
        Err(error) if error.code == ErrorCode::BadRequest => Ok(Some(format!("/traces/{id}"))),
        Err(error) => Err(error),
    }
}

pub(super) fn if_found<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.code == ErrorCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}
