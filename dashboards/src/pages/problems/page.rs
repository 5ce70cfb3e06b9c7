//! One problem: when it occurred, in which versions and to whom, an example, and its state.

use axum::{Form, response::Redirect};
use maud::{Markup, html};
use serde::Deserialize;
use spanbook_schema::{
    Error, Listed,
    display::excerpt,
    query::{
        CompareBy, ListProblems, Problem, ProblemState, Trace,
        for_pages::{
            ListOccurrences, ListReleases, Occurrence, OccurrenceCount, PAGE_ROWS, ProblemTrends, Release,
            TrendPoint,
        },
    },
};

use crate::{
    Sources,
    format::{self, compact, known, whole, words},
    links,
    page::{Failure, Outcome, Page},
    pages::{feedback, find::if_found, versions},
    parts::{
        self, Pager, Tone, badge,
        chart::{Chart, ChartKind, Column, Value, buckets},
        fact, filters, problems, related, tables,
    },
    request::{Id, Parameters, own_path},
    scope::{ALL, Scope},
};

pub(crate) async fn page(ui: Sources, Id(id): Id, parameters: Parameters) -> Outcome {
    // A link from an alert must show the problem however old it is.
    let parameters = if parameters.0.is_empty() { parameters.with("start_time", ALL) } else { parameters };
    let (scope, offset, path) =
        (Scope::read(&ui, &parameters).await?, parameters.offset()?, links::problem(&id));
    let within = scope.filters_for_problems().with("user_id", parameters.get("user_id").unwrap_or_default());
    let filters = within.with("problem_id", &id).to_filters()?;
    let overall = Parameters::default().with("problem_id", &id).to_filters()?;
    let find = |filters| ui.query.problems(ListProblems { filters, ..ListProblems::default() });
    let (mut overall, mut counted) = tokio::try_join!(find(overall), find(filters.clone()))?;
    let (overall, counted) = (overall.problems.pop(), counted.problems.pop());
    let problem = overall.ok_or_else(|| {
        Error::not_found(format!("there is no problem {:?}", excerpt(&id, 64)))
            .with_hint("its traces may have expired")
    })?;
    let of_service =
        Parameters::default().with("service_name", problem.service_name.as_deref().unwrap_or_default());
    let timeline = scope.choices.timeline;
    let (occurrences, trend, releases) = tokio::try_join!(
        ui.query.for_page(ListOccurrences { filters: filters.clone(), offset }),
        ui.query.for_page(ProblemTrends { problem_ids: vec![id.clone()], filters, timeline }),
        ui.query.for_page(ListReleases { by: CompareBy::Version, filters: of_service.to_filters()? }),
    )?;
    let example_trace = match occurrences.page.first().and_then(|newest| newest.trace_id) {
        Some(trace_id) => if_found(ui.query.trace(trace_id.into()).await)?,
        None => None,
    };
    let first_page = parameters.without("offset");
    let content = html! {
        header.heading {
            div {
                h1 dir="auto" { (problem.title) " " (problems::state(problem.state)) }
                p.meta {
                    span { (words(problem.kind.name())) " " code { (id) } (parts::copy_button(&id)) }
                    (related("service", problem.service_name.as_deref(), |name| links::with("/problems", [("service_name", name)])))
                    span { "first seen " (format::time(problem.first_seen)) }
                    span { "last seen " (format::time(problem.last_seen)) }
                }
            }
            (state_buttons(&problem, &parameters.at(&path), ui.annotations.is_some()))
        }
        (origin(&problem, &releases))
        .heading {
            dl.facts #totals {
                @let count = |get: fn(&Problem) -> i64| whole(counted.as_ref().map_or(0, get));
                (fact("Occurrences", count(|it| it.occurrences)))
                @if example_trace.is_some() {
                    (fact("Traces", count(|it| it.traces)))
                    (fact("Failed traces", count(|it| it.failed_traces)))
                }
                @if problem.conversations > 0 { (fact("Conversations", count(|it| it.conversations))) }
                @if problem.users > 0 { (fact("Users", count(|it| it.users))) }
            }
            (scope.controls(&path))
        }
        (filters::chips(&path, &first_page, |name| matches!(name, "user_id" | "end_time")))
        @if let (Some(counted), Some(newest)) = (&counted, occurrences.page.first()) {
            .side-by-side {
                (chart(&scope, &trend, &releases, &first_page, &path))
                (example(newest, example_trace.as_ref()))
            }
            (shares("Versions", &occurrences.by_version, |name| first_page.with("version", name).at(&path)))
            (shares("Users", &occurrences.by_user, |name| first_page.with("user_id", name).at(&path)))
            h2.title { "Occurrences " @if example_trace.is_some() { small { a href=(links::traces("problem_id", &id)) { "Search all its traces" } } } }
            (table(&occurrences.page))
            (Pager { offset, size: PAGE_ROWS, total: counted.occurrences as usize }.at(&path, &parameters))
        } @else {
            (parts::empty("It did not occur here", html! { "Choose a longer period or fewer filters, or see " a href=(path) { "all its occurrences" } "." }))
        }
    };
    Ok(Page::new(&problem.title, content))
}

#[derive(Deserialize)]
pub(crate) struct StateForm {
    state: ProblemState,
    back: String,
}

pub(crate) async fn set_state(
    ui: Sources,
    Id(id): Id,
    Form(form): Form<StateForm>,
) -> Result<Redirect, Failure> {
    feedback::annotations(&ui)?.set_problem_state(id, form.state).await?;
    Ok(Redirect::to(own_path(&form.back)))
}

fn state_buttons(problem: &Problem, back: &str, may_annotate: bool) -> Markup {
    let buttons: &[(ProblemState, &str, &str)] = match problem.state {
        ProblemState::Open | ProblemState::Regressed => &[
            (ProblemState::Resolved, "Resolve", "If it occurs again, it is shown as regressed"),
            (ProblemState::Ignored, "Ignore", "It no longer asks for attention"),
        ],
        ProblemState::Resolved | ProblemState::Ignored => {
            &[(ProblemState::Open, "Reopen", "It asks for attention again")]
        }
    };
    html! {
        form.controls method="post" action=(links::problem(&problem.problem_id)) {
            input type="hidden" name="back" value=(back);
            @for (state, name, effect) in buttons {
                button name="state" value=(state) disabled[!may_annotate] title=(if may_annotate { effect } else { feedback::NEEDS_SCOPE }) { (name) }
            }
        }
    }
}

/// Names the release that the problem came with, if no earlier version had it.
fn origin(problem: &Problem, releases: &[Release]) -> Markup {
    let has_it =
        |it: &&Release| it.service_name == problem.service_name && problem.versions.contains(&it.name);
    let first = releases.iter().rfind(has_it).filter(|release| release.first_seen <= problem.first_seen);
    html! {
        @if let Some(release @ Release { name, previous: Some(previous), .. }) = first {
            p.notice {
                "It first occurred in version " b { (name) } ", released " (format::time(release.first_seen)) ", and never in " (previous) ". "
                a href=(versions::link(release, &Parameters::default())) { "Compare the two" }
            }
        }
    }
}

fn chart(
    scope: &Scope,
    trend: &[TrendPoint],
    releases: &[Release],
    parameters: &Parameters,
    path: &str,
) -> Markup {
    let timeline = scope.choices.timeline;
    let fill = |(start, column): (_, Column)| {
        let Some(point) = trend.iter().find(|point| point.start == start) else { return column };
        let (first, last) = buckets::extent(timeline, start);
        let mut filters = parameters.between(first, last);
        // The last bucket also has what ended after the newest start.
        if last == timeline.end {
            filters = filters.with("end_time", parameters.get("end_time").unwrap_or_default());
        }
        let value = Value {
            amount: Some(point.occurrences as f64),
            shown: html! { (whole(point.occurrences)) },
            link: None,
        };
        Column { values: vec![value], link: Some(filters.at(path)), ..column }
    };
    let columns = buckets::columns(timeline, releases, &scope.filters()).into_iter().map(fill).collect();
    Chart {
        title: "Trend",
        kind: ChartKind::Stacked,
        series: vec![("occurrences", "c-bad")],
        format: compact,
        columns,
    }
    .render()
}

fn link(occurrence: &Occurrence) -> Option<String> {
    let in_trace = occurrence.trace_id.map(|id| links::span(id, occurrence.span_id));
    in_trace.or(occurrence.conversation_id.as_deref().map(links::conversation))
}

fn example(occurrence: &Occurrence, trace: Option<&Trace>) -> Markup {
    let synopsis = trace.map(|trace| &trace.row.synopsis);
    let tool = trace
        .and_then(|trace| trace.counted_tool_calls.iter().find(|call| call.span_id == occurrence.span_id));
    let lines = [
        ("Question", synopsis.and_then(|it| it.input.as_deref())),
        ("Arguments", tool.and_then(|call| call.arguments.as_deref())),
        ("Message", occurrence.message.as_deref()),
        ("Answer", synopsis.and_then(|it| it.output.as_deref())),
    ];
    html! {
        section.card.example {
            .spread { h2 { "An example" } @if let Some(link) = link(occurrence) { a href=(link) { "Open it" } } }
            dl { @for (name, text) in lines { @if let Some(text) = text { dt { (name) } dd dir="auto" { (excerpt(text, 400)) } } } }
        }
    }
}

fn shares(title: &str, counts: &Listed<OccurrenceCount>, link: impl Fn(&str) -> String) -> Markup {
    html! {
        @if counts.total > 0 { p.chips {
            (title)
            @for OccurrenceCount { name, occurrences } in &counts.shown { a.tag href=(link(name)) { (excerpt(name, 60)) " " b { (whole(occurrences)) } } }
            @if counts.total > counts.shown.len() { "and " (whole(counts.total - counts.shown.len())) " more" }
        } }
    }
}

fn table(occurrences: &[Occurrence]) -> Markup {
    html! {
        #results.card.scroll { table.list {
            thead { tr { th { "Message" } th { "Recovered" } th.wide { "User" } th.wide { "Version" } th.wide { "Time" } } }
            tbody { @for occurrence in occurrences { tr {
                td.name {
                    @let message = excerpt(occurrence.message.as_deref().unwrap_or("(no message)"), 300);
                    @if let Some(link) = link(occurrence) { a.row-link href=(link) dir="auto" { (message) } } @else { (message) }
                    (tables::time_on_phones(occurrence.time))
                }
                td { @if occurrence.is_recovered { span.ok { "yes" } } @else { (badge(Tone::Bad, "no")) } }
                td.clip.wide { (known(occurrence.user_id.as_ref())) }
                td.clip.wide { (known(occurrence.version.as_ref())) }
                td.muted.wide { (format::time(occurrence.time)) }
            } } }
        } }
    }
}
