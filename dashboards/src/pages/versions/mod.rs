//! Two versions side by side, and the list of all versions.

mod comparison;
mod metrics;

use maud::{Markup, html};
use spanbook_schema::{
    Error, ErrorCode,
    display::excerpt,
    query::{
        CompareBy, CompareOptions, CompareVersions,
        for_pages::{ListReleases, PAGE_ROWS, Release},
    },
};

pub(super) use self::metrics::what_is_worse;
use crate::{
    Sources,
    format::{self, known},
    page::{Outcome, Page},
    parts::{self, Pager, filters, tables},
    request::Parameters,
};

const PATH: &str = "/versions";
const FILTERS: [&str; 4] = ["service_name", "environment", "start_time", "end_time"];
const KINDS: [(CompareBy, &str); 4] = [
    (CompareBy::Version, "Versions"),
    (CompareBy::PromptHash, "Prompts"),
    (CompareBy::Model, "Models"),
    (CompareBy::Environment, "Environments"),
];

/// The filters within which a release is compared with the one before: its service, and any chosen environment.
pub(super) fn filters_of(release: &Release, filters: &Parameters) -> Parameters {
    filters.only(&["environment"]).with("service_name", release.service_name.as_deref().unwrap_or_default())
}

/// The page that compares a release with the one before.
pub(crate) fn link(release: &Release, filters: &Parameters) -> String {
    with_sides(&filters_of(release, filters), release).at(PATH)
}

fn with_sides(parameters: &Parameters, release: &Release) -> Parameters {
    parameters
        .with("service_name", release.service_name.as_deref().unwrap_or_default())
        .with("base", release.previous.as_deref().unwrap_or_default())
        .with("candidate", &release.name)
}

pub(crate) async fn page(ui: Sources, given: Parameters) -> Outcome {
    let by = given.get("by").map_or(Some(CompareBy::Version), CompareBy::from_name);
    let by = by.ok_or_else(|| {
        Error::bad_request("only versions, prompts, models and environments can be compared")
    })?;
    let common = given.only(&FILTERS).without(by.name()).with("by", given.get("by").unwrap_or_default());
    let releases = ListReleases { by, filters: common.without("by").without("service_name").to_filters()? };
    let releases = ui.query.for_page(releases).await?;
    let in_service =
        |it: &&Release| given.get("service_name").is_none_or(|name| it.service_name.as_deref() == Some(name));
    let listed: Vec<&Release> = releases.iter().filter(in_service).collect();
    let is_candidate =
        |it: &&&Release| it.previous.is_some() && given.get("candidate").is_none_or(|name| name == it.name);
    let chosen = match (given.get("base"), listed.iter().find(is_candidate)) {
        (None, Some(newest)) => with_sides(&common, newest),
        (base, _) => common
            .with("base", base.unwrap_or_default())
            .with("candidate", given.get("candidate").unwrap_or_default()),
    };
    let filters = chosen.only(&FILTERS);
    let options = CompareOptions {
        base: chosen.owned("base"),
        candidate: chosen.owned("candidate"),
        by: Some(by),
        ..CompareOptions::default()
    };
    let comparison = match options.base.is_some() || options.candidate.is_some() {
        true => Some(ui.query.compare(CompareVersions { options, filters: filters.to_filters()? }).await),
        false => None,
    };
    let offset = given.offset()?;
    let content = html! {
        header.heading {
            h1 { "Versions" }
            nav.segments aria-label="What to compare" { @for (kind, name) in KINDS {
                a href=(common.with("by", kind).at(PATH)) aria-current=[(kind == by).then_some("true")] { (name) }
            } }
        }
        @if !releases.is_empty() { (choosers(&chosen, &releases)) }
        (filters::chips(PATH, &chosen, |name| FILTERS.contains(&name)))
        @match &comparison {
            Some(Ok(comparison)) => (comparison::render(comparison, &filters, ui.query.hides_content())),
            Some(Err(error)) => (parts::error(&filters::in_form_words(error))),
            None => (parts::empty("Nothing to compare yet", parts::prose(advice(by)))),
        }
        @if !listed.is_empty() {
            h2.title { "All that were seen " small { "the newest first" } }
            (table(listed.iter().skip(offset).take(PAGE_ROWS).copied(), &common))
            (Pager { offset, size: PAGE_ROWS, total: listed.len() }.at(PATH, &given))
        }
    };
    let error = comparison.as_ref().and_then(|comparison| comparison.as_ref().err());
    Ok(Page::new("Versions", content).with_status_of(error.filter(|error| error.code != ErrorCode::NotFound)))
}

fn advice(by: CompareBy) -> &'static str {
    match by {
        CompareBy::Version => {
            "No service has sent two versions. Set `service.version` in the resource, or choose Prompts, which tells \
            releases apart by their instructions."
        }
        CompareBy::PromptHash => {
            "No service has sent two different prompts. Prompts are known only where content is recorded."
        }
        CompareBy::Model => {
            "No service has called two models. Choose any two above to compare across services."
        }
        CompareBy::Environment => {
            "No service has run in two environments. Set `deployment.environment.name` in the resource."
        }
    }
}

fn choosers(chosen: &Parameters, releases: &[Release]) -> Markup {
    let mut names: Vec<String> = Vec::new();
    for release in releases {
        let is_in_service =
            chosen.get("service_name").is_none_or(|name| release.service_name.as_deref() == Some(name));
        if is_in_service && !names.contains(&release.name) {
            names.push(release.name.clone());
        }
    }
    html! {
        form.controls action=(PATH) autocomplete="off" {
            @for (name, value) in &chosen.without("base").without("candidate").0 { input type="hidden" name=(name) value=(value); }
            label { "Base " (filters::menu_of_values(chosen, "base", "The one before", &names)) }
            label { "Candidate " (filters::menu_of_values(chosen, "candidate", "The newest", &names)) }
            button.primary { "Compare" }
        }
    }
}

fn table<'a>(releases: impl Iterator<Item = &'a Release>, common: &Parameters) -> Markup {
    html! {
        .card.scroll { table.list {
            thead { tr { th { "Name" } th { "Service" } th.wide { "First seen" } th.wide { "Last seen" } th {} } }
            tbody { @for release in releases { tr {
                td.name { (excerpt(&release.name, 200)) (tables::time_on_phones(release.first_seen)) }
                td.clip { (known(release.service_name.as_ref())) }
                td.muted.wide { (format::time(release.first_seen)) }
                td.muted.wide { (format::time(release.last_seen)) }
                td.number { @if let Some(previous) = &release.previous {
                    a href=(with_sides(common, release).at(PATH)) { "Compare" span.wide { " with " (excerpt(previous, 30)) } }
                } }
            } } }
        } }
    }
}
