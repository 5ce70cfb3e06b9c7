//! The list of problems, each with its trend.

mod page;

use maud::{Markup, html};
use spanbook_schema::{
    Error,
    display::excerpt,
    query::{
        ListProblems, Problem, ProblemOptions, ProblemState, Timeline,
        for_pages::{PAGE_ROWS, ProblemTrends, TrendPoint},
    },
};

pub(crate) use self::page::{page, set_state};
use crate::{
    Sources,
    format::{self, counted, known, whole, words},
    page::{Outcome, Page},
    parts::{self, Pager, Tone, badge, filters, problems, tables},
    request::Parameters,
    scope::Scope,
};

const PATH: &str = "/problems";
const NEW: &str = "new";
const STATES: [(&str, &str); 6] = [
    ("", "All"),
    (NEW, "New or back"),
    ("open", "Open"),
    ("regressed", "Regressed"),
    ("resolved", "Resolved"),
    ("ignored", "Ignored"),
];
const VERSIONS_SHOWN: usize = 3;

pub(crate) async fn list(ui: Sources, parameters: Parameters) -> Outcome {
    let (scope, offset) = (Scope::read(&ui, &parameters).await?, parameters.offset()?);
    let (filters, timeline) = (scope.filters_for_problems(), scope.choices.timeline);
    let chosen = parameters.get("state").unwrap_or_default();
    if !STATES.iter().any(|(state, _)| *state == chosen) {
        return Err(Error::bad_request(format!("{chosen:?} is no state of a problem"))
            .with_hint("choose one in the list")
            .into());
    }
    let options = ProblemOptions {
        state: ProblemState::from_name(chosen),
        only_news: chosen == NEW,
        limit: Some(PAGE_ROWS),
        offset: Some(offset as u32),
    };
    let found = ui.query.problems(ListProblems { options, filters: filters.to_filters()? }).await?;
    let problem_ids = found.problems.iter().map(|problem| problem.problem_id.clone()).collect();
    let trends =
        ui.query.for_page(ProblemTrends { problem_ids, filters: filters.to_filters()?, timeline }).await?;
    let content = html! {
        header.heading {
            div { h1 { "Problems" } p.meta { (scope.dates()) } }
            (scope.controls(PATH))
        }
        .controls {
            nav.segments aria-label="State" { @for (state, name) in STATES {
                a href=(parameters.without("offset").with("state", state).at(PATH)) aria-current=[(state == chosen).then_some("true")] { (name) }
            } }
            span #totals.muted { (counted(found.total, "problem")) ", those that failed the most traces first" }
        }
        @if found.problems.is_empty() {
            (parts::empty("No problems", "No error, loop, cut answer or unanswered tool call matches in this period."))
        } @else { .card.scroll { table.list.two-lines {
            thead { tr {
                th { "Problem" } th.wide { "Trend" } th.number { "Times" } th.number { "Failed traces" } th.number.wide { "Users" }
                th.wide { (filters::label("version")) "s" } th.wide { "Last seen" }
            } }
            tbody { @for problem in &found.problems { (row(problem, &filters, sparkline(problem, &trends, timeline))) } }
        } } }
        (Pager { offset, size: PAGE_ROWS, total: found.total }.at(PATH, &parameters))
    };
    Ok(Page::new("Problems", content))
}

fn row(problem: &Problem, filters: &Parameters, trend: Markup) -> Markup {
    let is_new = problem.is_new && problem.state == ProblemState::Open && filters.get("start_time").is_some();
    html! {
        tr {
            td.name {
                p { a.row-link href=(problems::link(problem, filters)) dir="auto" title=(problem.title) { (problem.title) } }
                p.muted {
                    @if is_new { (badge(Tone::Warning, "new")) " " }
                    (problems::state(problem.state)) " " (words(problem.kind.name()))
                    @if let Some(service) = &problem.service_name { " in " (service) }
                }
                (tables::time_on_phones(problem.last_seen))
            }
            td.wide { (trend) }
            td.number { (whole(problem.occurrences)) }
            td.number { span.bad[problem.failed_traces > 0] { (whole(problem.failed_traces)) } }
            td.number.wide { (known((problem.users > 0).then(|| whole(problem.users)))) }
            td.clip.wide {
                @for version in problem.versions.iter().take(VERSIONS_SHOWN) { span.tag { (excerpt(version, 40)) } " " }
                @if problem.versions.len() > VERSIONS_SHOWN { small { "and " (problem.versions.len() - VERSIONS_SHOWN) " more" } }
                @if problem.versions.is_empty() { (format::unknown()) }
            }
            td.muted.wide { (format::time(problem.last_seen)) }
        }
    }
}

fn sparkline(problem: &Problem, trends: &[TrendPoint], timeline: Timeline) -> Markup {
    let own: Vec<&TrendPoint> =
        trends.iter().filter(|point| point.problem_id == problem.problem_id).collect();
    let most = own.iter().map(|point| point.occurrences).max().unwrap_or(1) as f64;
    html! {
        svg.sparkline viewBox={ "0 0 " (timeline.buckets().count()) " 10" } preserveAspectRatio="none" role="img"
            aria-label="Occurrences over the period" {
            @for (index, start) in timeline.buckets().enumerate() { @if let Some(point) = own.iter().find(|point| point.start == start) {
                @let height = (10.0 * point.occurrences as f64 / most).max(1.0);
                rect x=(index) y=(format!("{:.1}", 10.0 - height)) width="0.85" height=(format!("{height:.1}")) {}
            } }
        }
    }
}
