//! What needs attention: alerts that fire, new problems, releases that made things worse, stalled runs, and a jump
//! in cost. A check that cannot be made says so, since an empty list would read as good news.

use futures_util::future::try_join_all;
use maud::{Markup, html};
use spanbook_schema::{
    Error,
    display::{excerpt, format_cost},
    links,
    query::{
        CompareOptions, CompareVersions, ListProblems, Overview, ProblemOptions, ProblemState, Status,
        for_pages::{FindCostJump, Release},
    },
    rows::Outcome,
};

use crate::{
    Sources,
    format::{self, whole},
    measure::Measure,
    pages::{cost, versions},
    parts::{Tone, problems},
    scope::Scope,
};

const ALERTS_SHOWN: usize = 3;
const PROBLEMS_SHOWN: usize = 3;
const RELEASES_COMPARED: usize = 2;

struct Item {
    tone: Tone,
    topic: &'static str,
    link: String,
    text: Markup,
    detail: Markup,
}

pub(super) async fn list(
    ui: &Sources,
    scope: &Scope,
    overview: &Overview,
    releases: &[Release],
    status: &Status,
) -> Markup {
    let (problems, releases, cost) =
        tokio::join!(new_problems(ui, scope), worse_releases(ui, scope, releases), cost_jump(ui, scope));
    let mut items = alerts(status);
    for (topic, link, found) in
        [("Problems", "/problems", problems), ("Releases", "/versions", releases), ("Cost", "/cost", cost)]
    {
        items.extend(found.unwrap_or_else(|error| {
            let (text, detail) = (html! { "This could not be checked" }, html! { (error.message) });
            vec![Item { tone: Tone::Warning, topic, link: link.to_owned(), text, detail }]
        }));
    }
    items.extend(stalled_runs(scope, overview));
    html! {
        section.card.attention aria-label="Needs attention" {
            @if items.is_empty() {
                p.muted {
                    "Nothing new needs attention: " @if ui.query.restriction().is_none() { "no alert fires, " }
                    "no problem is new, no run has stalled, and the cost has not jumped. "
                    a href=(scope.filters().at("/problems")) { "Known problems" }
                }
            } @else {
                h2 { "Needs attention" }
                @for Item { tone, topic, link, text, detail } in items {
                    a href=(link) { span.topic.(tone) { (topic) } span { b dir="auto" { (text) } " " span.muted { (detail) } } }
                }
            }
        }
    }
}

fn more(topic: &'static str, link: String, text: String) -> Item {
    Item { tone: Tone::Plain, topic, link, text: html! {}, detail: html! { (text) } }
}

fn alerts(status: &Status) -> Vec<Item> {
    let mut items = Vec::new();
    items.extend(status.audit_node.iter().map(|url| Item {
        tone: Tone::Plain,
        topic: "Alerts",
        link: format!("{url}/alerts"),
        text: html! { "Another node evaluates them" },
        detail: html! { (url) },
    }));
    for alert in status.firing_alerts.shown.iter().take(ALERTS_SHOWN) {
        items.push(Item {
            tone: Tone::Bad,
            topic: "Alert",
            link: links::alerts(&alert.name),
            text: html! { (alert.name) " fires" @if let Some(key) = &alert.key { " for " (key) } },
            detail: html! { "since " (format::time(Some(alert.started_at))) },
        });
    }
    if status.firing_alerts.total > ALERTS_SHOWN {
        items.push(more(
            "Alerts",
            "/alerts".to_owned(),
            format!("See all {} that fire", whole(status.firing_alerts.total)),
        ));
    }
    // A rule that fails notices nothing, so its silence is no good news.
    for rule in
        status.server.iter().flat_map(|server| &server.alert_rules).filter(|rule| rule.error.is_some())
    {
        let (text, detail) = (html! { "The rule " (rule.name) " fails" }, html! { "so it notices nothing" });
        items.push(Item {
            tone: Tone::Warning,
            topic: "Alert",
            link: links::alerts(&rule.name),
            text,
            detail,
        });
    }
    items
}

async fn new_problems(ui: &Sources, scope: &Scope) -> Result<Vec<Item>, Error> {
    let filters = scope.filters_for_problems();
    let options =
        ProblemOptions { only_news: true, limit: Some(PROBLEMS_SHOWN), ..ProblemOptions::default() };
    let page = ui.query.problems(ListProblems { options, filters: filters.to_filters()? }).await?;
    let mut items = Vec::new();
    for problem in &page.problems {
        items.push(Item {
            tone: if problem.failed_traces > 0 { Tone::Bad } else { Tone::Warning },
            topic: if problem.state == ProblemState::Regressed { "Problem is back" } else { "New problem" },
            link: problems::link(problem, &filters),
            text: html! { (excerpt(&problem.title, 140)) },
            detail: html! { (problems::reach(problem)) },
        });
    }
    if page.total > PROBLEMS_SHOWN {
        let period = filters.with("start_time", filters.get("start_time").unwrap_or(crate::scope::ALL));
        items.push(more(
            "New problems",
            period.with("state", "new").at("/problems"),
            format!("See all {}", whole(page.total)),
        ));
    }
    Ok(items)
}

async fn worse_releases(ui: &Sources, scope: &Scope, releases: &[Release]) -> Result<Vec<Item>, Error> {
    let (timeline, filters) = (scope.choices.timeline, scope.filters());
    let is_shown = |release: &&Release| {
        let is_in_period =
            release.first_seen.is_some_and(|time| (timeline.start..=timeline.end).contains(&time));
        is_in_period
            && release.previous.is_some()
            && filters.get("version").is_none_or(|version| version == release.name)
    };
    let judge = async |release: &Release| {
        let options = CompareOptions {
            base: release.previous.clone(),
            candidate: Some(release.name.clone()),
            ..CompareOptions::default()
        };
        let comparison = ui
            .query
            .compare(CompareVersions {
                options,
                filters: versions::filters_of(release, &filters).to_filters()?,
            })
            .await?;
        let item = |worse: String| Item {
            tone: Tone::Bad,
            topic: "Release",
            link: versions::link(release, &filters),
            text: html! { (release.service_name.as_deref().unwrap_or("Version")) " " (release.name) " is worse than " (comparison.base.name) },
            detail: html! { (worse) },
        };
        Ok::<_, Error>(versions::what_is_worse(&comparison).map(item))
    };
    let judged: Vec<_> = releases.iter().filter(is_shown).take(RELEASES_COMPARED).map(judge).collect();
    Ok(try_join_all(judged).await?.into_iter().flatten().collect())
}

async fn cost_jump(ui: &Sources, scope: &Scope) -> Result<Vec<Item>, Error> {
    let (start, end) = (scope.comparable_start(), scope.choices.timeline.end);
    if start >= end {
        return Ok(Vec::new());
    }
    let filters = scope.filters().between(start, end);
    let Some(jump) = ui.query.for_page(FindCostJump(filters.to_filters()?)).await? else {
        return Ok(Vec::new());
    };
    let at_least = if jump.is_lower_bound { "≥ " } else { "" };
    let [before, now] =
        [jump.previous_cost_usd, jump.cost_usd].map(|usd| format!("{at_least}{}", format_cost(usd)));
    let largest =
        jump.causes.iter().filter(|change| change.usd >= 0.1 * (jump.cost_usd - jump.previous_cost_usd));
    let causes: Vec<String> = largest
        .take(2)
        .map(|change| {
            format!("{} (+{})", cost::cause_name(change.cause).to_lowercase(), format_cost(change.usd))
        })
        .collect();
    Ok(vec![Item {
        tone: Tone::Warning,
        topic: "Cost",
        link: filters.at("/cost"),
        text: html! { "The cost rose from " (before) " to " (now) },
        detail: html! { "in the last " (format::length((end - start).as_seconds_f64())) ", mostly through " (causes.join(" and ")) },
    }])
}

fn stalled_runs(scope: &Scope, overview: &Overview) -> Option<Item> {
    let stalled = overview.traces.total.outcomes.as_ref()?.stalled;
    (stalled > 0).then(|| Item {
        tone: Tone::Warning,
        topic: "Stalled",
        link: scope.exact_filters().with("outcome", Outcome::Stalled).at("/traces"),
        text: html! {
            (Measure::Outcome(Outcome::Stalled).show(&overview.traces.total))
            (if stalled == 1 { " run has stalled" } else { " runs have stalled" })
        },
        detail: html! { "with no root span, and no sign of life" },
    })
}
