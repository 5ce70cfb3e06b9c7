//! For each service: where it departs from the GenAI conventions, how often, an example and the fix.

use maud::{Markup, html};
use spanbook_schema::{query::FindingGroup, rows::Level};

use super::records;
use crate::{
    Sources,
    format::{counted, whole, words},
    links,
    page::{Outcome, Page},
    parts::{self, Tone, badge},
};

pub(crate) async fn page(ui: Sources) -> Outcome {
    let findings = ui.query.findings().await?;
    // The services are listed in the order of their gravest findings.
    let mut services: Vec<Vec<&FindingGroup>> = Vec::new();
    for group in &findings.shown {
        match services.iter_mut().find(|known| known[0].example.service_name == group.example.service_name) {
            Some(known) => known.push(group),
            None => services.push(vec![group]),
        }
    }
    let all = "SELECT service_name, level, rule, attribute, count(*) AS times, any_value(fix) AS fix\n\
        FROM findings GROUP BY ALL ORDER BY times DESC";
    let content = html! {
        header.heading { div {
            h1 { "Conventions" }
            p.meta { span { "Where telemetry departs from OpenTelemetry's GenAI conventions. It is stored all the same." } }
        } }
        @if findings.total > findings.shown.len() {
            p.notice {
                "The gravest and commonest " (findings.shown.len()) " of " (whole(findings.total)) " kinds. "
                a href=(links::sql(all)) { "List them all in SQL" }
            }
        }
        @if services.is_empty() { (parts::empty("No findings", "Nothing that is stored departs from the conventions.")) }
        @for (index, groups) in services.iter().enumerate() { (service(groups, index < 4)) }
    };
    Ok(Page::new("Conventions", content))
}

fn service(groups: &[&FindingGroup], is_open: bool) -> Markup {
    html! {
        details.card.service open[is_open] {
            summary {
                h2 { (groups[0].example.service_name.as_deref().unwrap_or("(no service name)")) }
                @for &level in Level::ALL {
                    @let count: i64 = groups.iter().filter(|group| group.example.level == level).map(|group| group.count).sum();
                    @let noun = if level == Level::Information { "note" } else { level.name() };
                    @if count > 0 { (badge(Tone::of_level(level), counted(count, noun))) }
                }
            }
            @for FindingGroup { count, example } in groups {
                .finding {
                    p { (badge(Tone::of_level(example.level), words(&example.rule))) }
                    div {
                        p { (parts::prose(&example.message)) }
                        (parts::fix(&example.fix))
                    }
                    p.number {
                        (counted(count, "time"))
                        br; a href=(records::example_link(example)) { "Example" }
                    }
                }
            }
        }
    }
}
