//! What a period cost against the one before, why, where the money went, and what would save most.

use chrono::TimeDelta;
use maud::{Markup, html};
use spanbook_schema::{
    Listed,
    display::{excerpt, format_cost},
    query::{
        Cause, CostReport,
        for_pages::{BreakDownCost, CallSubset, CostBreakdown, CostRow, SessionsOfDay},
    },
    time::Timestamp,
};

use super::calls::{self, SUBSET};
use crate::{
    Sources,
    format::{self, counted, known, percent, signed, whole},
    links::{self, MODEL_CALLS},
    page::{Outcome, Page},
    parts::{self, filters, tables::meter},
    request::Parameters,
    scope::{self, MENUS, Scope},
};

const PATH: &str = "/cost";
/// Links, such as those of alerts, may narrow the page by these too.
const FURTHER_FILTERS: [&str; 3] = ["user_id", "model", "agent"];

pub(super) fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::Volume => "The amount of work",
        Cause::ModelMix => "The mix of models",
        Cause::Cache => "The use of the cache",
        Cause::Context => "The input of a run",
        Cause::Output => "The output of a run",
        Cause::RetriesAndLoops => "Retries and loops",
        Cause::Other => "Prices and other causes",
    }
}

pub(crate) async fn page(ui: Sources, parameters: Parameters) -> Outcome {
    let scope = Scope::read(&ui, &parameters).await?;
    let is_chosen = parameters.get("start_time").is_some();
    let end = scope.choices.timeline.end;
    let start = if is_chosen { scope.choices.timeline.start } else { scope.comparable_start() };
    // A store with one call has a period of no length.
    let start = start.min(end - TimeDelta::seconds(1));
    let filters = parameters.only(&[MENUS, FURTHER_FILTERS].concat());
    let cost = ui.query.for_page(BreakDownCost(filters.between(start, end).to_filters()?)).await?;
    let CostBreakdown { report, previous_start, .. } = &cost;
    let of_calls = filters.with("order_by", "cost");
    let periods =
        [of_calls.between(start, end), of_calls.between(*previous_start, start - TimeDelta::microseconds(1))];
    let by = |title, filter, nameless, rows| breakdown(title, None, (filter, nameless), rows, &periods);
    let content = html! {
        header.heading {
            div { h1 { "Cost" } p.meta { (scope::period(start, end)) span { "against the " (format::length((end - start).as_seconds_f64())) " before" } } }
            (scope.controls(PATH))
        }
        (filters::chips(PATH, &parameters, |name| FURTHER_FILTERS.contains(&name)))
        @if report.calls + report.previous_calls == 0 {
            (parts::empty("No model calls in these periods", "Choose a longer period or fewer filters."))
        } @else {
            @if let Some(since) = scope.choices.stored_since.filter(|since| *since - *previous_start > (end - start) / 20) {
                p.notice.warning { "The store begins " (format::time(Some(since))) ", so the period before is incomplete and the change is overstated." }
            }
            (parts::lower_bounds(report.unread_reports))
            (tiles(&cost, &periods))
            .side-by-side { (causes(report)) (savings(report, scope.choices.versions.len() > 1)) }
            .side-by-side {
                (by("Models", "model", CallSubset::Unnamed, &cost.models))
                (by("Agents", "agent", CallSubset::WithoutAgent, &cost.agents))
                (by("Users", "user_id", CallSubset::WithoutUser, &cost.users))
                @let note = "Each row has the model calls of the traces that used the tool, so the rows overlap.";
                (breakdown("Tools", Some(note), ("tool", CallSubset::Unnamed), &cost.tools, &periods))
                (by("Versions", "version", CallSubset::WithoutVersion, &cost.versions))
                (coding_sessions(&cost.coding_sessions, &of_calls, start, end))
            }
        }
    };
    Ok(Page::new("Cost", content))
}

/// `periods` are the filters that find the calls of this period, and of the one before.
fn tiles(CostBreakdown { report, models, .. }: &CostBreakdown, periods: &[Parameters; 2]) -> Markup {
    // Each unpriced call is in a row of the models, unless that list is cut.
    let has_unpriced = |count: fn(&CostRow) -> i64| match models.total > models.shown.len() {
        true => report.unpriced_calls > 0,
        false => models.shown.iter().any(|row| count(row) > 0),
    };
    let usd = |usd: Option<f64>, unpriced: fn(&CostRow) -> i64| {
        let at_least = if report.unread_reports > 0 || has_unpriced(unpriced) { "≥ " } else { "" };
        known(usd.map(|usd| format!("{at_least}{}", format_cost(usd))))
    };
    let share = |share: Option<f64>| known(share.and_then(|share| percent(share, 1.0)));
    let change = report.cost_usd.zip(report.previous_cost_usd);
    html! {
        .tiles.four {
            .card.tile { a href=(periods[0].at(MODEL_CALLS)) { span { "This period" } strong { (usd(report.cost_usd, |row| row.unpriced_calls)) } } small { (counted(report.calls, "model call")) } }
            .card.tile {
                a href=(periods[1].at(MODEL_CALLS)) { span { "The period before" } strong { (usd(report.previous_cost_usd, |row| row.previous_unpriced_calls)) } }
                small { (counted(report.previous_calls, "model call")) }
            }
            .card.tile {
                div { span { "Change" } strong { (known(change.map(|(now, before)| signed(now - before, format_cost)))) } }
                small {
                    @if report.unpriced_calls > 0 { "without " (counted(report.unpriced_calls, "unpriced call")) }
                    @else if let Some(share) = change.and_then(|(now, before)| percent((now - before).abs(), before)) { "by " (share) }
                }
            }
            .card.tile { div { span { "Read from cache" } strong { (share(report.cached_share)) } } small { (share(report.previous_cached_share)) " before" } }
        }
    }
}

fn causes(report: &CostReport) -> Markup {
    let largest = report.causes.first().map_or(0.0, |change| change.usd.abs());
    let shown: Vec<_> = report.causes.iter().filter(|change| change.usd.abs() >= 1e-9).collect();
    html! {
        section.card.scroll aria-label="Causes" { table.list {
            thead { tr { th { h2 { "Why it changed" } } th.wide {} th.number { "Change" } } }
            tbody {
                @for change in &shown { tr {
                    td { (cause_name(change.cause)) }
                    td.wide { svg.balance aria-hidden="true" {
                        @let width = (50.0 * change.usd.abs() / largest).max(0.5);
                        rect.c-bad[change.usd > 0.0].c-second[change.usd < 0.0] height="100%" rx="2"
                            x={ (format!("{:.1}", if change.usd < 0.0 { 50.0 - width } else { 50.0 })) "%" } width={ (format!("{width:.1}")) "%" } {}
                    } }
                    td.number { (signed(change.usd, format_cost)) }
                } }
                @if shown.is_empty() { tr { td.muted colspan="3" { "The cost did not change." } } }
            }
        } }
    }
}

fn savings(report: &CostReport, has_versions: bool) -> Markup {
    html! {
        section.card.scroll aria-label="Savings" { table.list {
            thead { tr { th { h2 { "What would save most" } } th.number { "In this period" } } }
            tbody {
                @for saving in &report.savings { tr {
                    td.wrap {
                        (saving.advice)
                        p { small {
                            @if let Some(calls) = saving.calls { (counted(calls, "call")) ". " }
                            @if let Some(id) = saving.example_trace_id { a href=(links::trace(id)) { "See an example" } " " }
                            @if saving.cause == Cause::RetriesAndLoops { a href="/problems" { "See the problems" } }
                            @else if has_versions { a href="/versions" { "Compare the versions" } }
                        } }
                    }
                    td.number { (format_cost(saving.usd)) }
                } }
                @if report.savings.is_empty() { tr { td.wrap.muted colspan="2" { "No cost went to cache misses, retries or loops." } } }
            }
        } }
    }
}

fn breakdown(
    title: &str,
    note: Option<&str>,
    (filter, nameless): (&str, CallSubset),
    rows: &Listed<CostRow>,
    periods: &[Parameters; 2],
) -> Markup {
    let highest = rows.shown.iter().filter_map(|row| row.cost_usd).fold(0.0, f64::max);
    // With no calls a period cost nothing, and with only unpriced ones its cost is unknown.
    let cost_of = |calls: i64, usd: Option<f64>| usd.or((calls == 0).then_some(0.0));
    html! {
        @if rows.shown.iter().any(|row| row.name.is_some()) { section.card.scroll.breakdown aria-label=(title) {
            table.list {
                thead { tr { th { h2 { (title) } } th.number.wide { "Model calls" } th.number { "Cost" } th.number { "Before" } th.number.wide { "Change" } } }
                tbody { @for row in &rows.shown { tr {
                    @let [now, before] = periods.each_ref().map(|period| calls::named(period, filter, row.name.as_deref(), nameless).at(MODEL_CALLS));
                    @let (usd, previous_usd) = (cost_of(row.calls, row.cost_usd), cost_of(row.previous_calls, row.previous_cost_usd));
                    td.name { a.row-link.muted[row.name.is_none()] href=(now) { (excerpt(row.name.as_deref().unwrap_or("(not reported)"), 200)) } }
                    td.number.wide { (whole(row.calls)) }
                    td.number { (format::cost(usd, row.unpriced_calls)) (meter(usd, highest)) }
                    td.number { a href=(before) tabindex="-1" { (format::cost(previous_usd, row.previous_unpriced_calls)) } }
                    td.number.wide { (known(usd.zip(previous_usd).map(|(now, before)| signed(now - before, format_cost)))) }
                } } }
            }
            @if note.is_some() || rows.total > rows.shown.len() { p.footnote {
                @if rows.total > rows.shown.len() { "Of " (whole(rows.total)) ", the " (rows.shown.len()) " that cost most in either period. " }
                (note.unwrap_or_default())
            } }
        } }
    }
}

fn coding_sessions(
    days: &Listed<SessionsOfDay>,
    filters: &Parameters,
    start: Timestamp,
    end: Timestamp,
) -> Markup {
    let row = |SessionsOfDay { day, user_id, sessions, calls }: &SessionsOfDay| {
        let midnight = Timestamp::UNIX_EPOCH + TimeDelta::days(*day);
        let of_day = filters.between(
            midnight.max(start),
            (midnight + TimeDelta::days(1) - TimeDelta::microseconds(1)).min(end),
        );
        let link = calls::named(&of_day, "user_id", user_id.as_deref(), CallSubset::WithoutUser)
            .and(SUBSET, CallSubset::OfCodingAgents);
        html! { tr {
            td.name { a.row-link.muted[user_id.is_none()] href=(link.at(MODEL_CALLS)) { (user_id.as_deref().unwrap_or("(not reported)")) } }
            td.muted { (midnight.format("%b %-d")) }
            td.number { (whole(sessions)) }
            td.number.wide { (whole(calls.count)) }
            td.number { (format::cost(calls.cost_usd, calls.unpriced_calls)) }
        } }
    };
    html! {
        @if days.total > 0 { section.card.scroll.breakdown aria-label="Coding agents" {
            table.list {
                thead { tr { th { h2 { "Coding agents" } } th { "Day, UTC" } th.number { "Sessions" } th.number.wide { "Model calls" } th.number { "Cost" } } }
                tbody { @for day in &days.shown { (row(day)) } }
            }
            p.footnote {
                @if days.total > days.shown.len() { "The latest " (days.shown.len()) " of " (whole(days.total)) " rows. " }
                "Claude Code, Codex and Gemini CLI, by user and day."
            }
        } }
    }
}
