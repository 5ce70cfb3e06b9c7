//! The overview. Every number and bar links to a list of exactly the traces or calls that it counts.

mod attention;
mod breakdowns;
mod charts;
mod tiles;

use axum::http::request::Parts;
use maud::html;
use spanbook_schema::query::{CompareBy, Period, for_pages::ListReleases};

use super::connect;
use crate::{
    Sources, format,
    page::{Outcome, Page},
    parts,
    request::Parameters,
    scope::Scope,
};

pub(crate) async fn page(ui: Sources, parameters: Parameters, request: Parts) -> Outcome {
    let scope = Scope::read(&ui, &parameters).await?;
    let (timeline, filters) = (scope.choices.timeline, scope.exact_filters());
    let period = Period {
        start_time: Some(format::instant(timeline.start)),
        end_time: Some(format::instant(timeline.end)),
        latest_hours: None,
        service_name: parameters.owned("service_name"),
        environment: parameters.owned("environment"),
        version: parameters.owned("version"),
        merges_dated_models: true,
    };
    let releases =
        ListReleases { by: CompareBy::Version, filters: scope.filters().without("version").to_filters()? };
    let (overview, releases, status) =
        tokio::try_join!(ui.query.overview(period), ui.query.for_page(releases), ui.query.status())?;
    if scope.choices.stored_since.is_none() && connect::lacks_spans(&status) {
        return Ok(connect::waiting(&request, &status));
    }
    let attention = attention::list(&ui, &scope, &overview, &releases, &status).await;
    let content = html! {
        header.heading {
            div { h1 { "Overview" } p.meta { (scope.dates()) (scope.link_to_older("/")) } }
            (scope.controls("/"))
        }
        (attention)
        @if overview.is_empty() {
            (parts::empty("No traces or calls in this period", html! {
                "Choose a longer one or fewer filters, see " a href="/status" { "what has arrived" } ", or "
                a href="/connect" { "connect an agent" } "."
            }))
        } @else {
            (parts::lower_bounds(overview.llm_calls.total.unread_reports))
            (tiles::all(&overview, &filters))
            .charts { (charts::all(&overview, &releases, &filters)) }
            (breakdowns::all(&overview, &filters))
        }
    };
    Ok(Page::new("Overview", content))
}
