//! The list of traces. Its URL holds the filters, spelled as in the API.

use chrono::DateTime;
use maud::{Markup, html};
use spanbook_schema::{
    Error,
    query::{Search, SearchPage, WhyEmpty, explained_search},
    rows::TraceRow,
};

use crate::{
    Dashboards, Shared,
    format::{self, words},
    links,
    page::Page,
    parts::{self, tables},
    request::Parameters,
};

const PATH: &str = "/traces";
const PAGE_SIZE: usize = 50;
/// The only parameter that is no filter.
const LIVE: &str = "live";

/// Name, label and example.
const TEXT_FILTERS: [(&str, &str, &str); 11] = [
    ("start_time", "From", "24h, or 2026-03-01 09:00Z"),
    ("end_time", "To", "now"),
    ("service_name", "Service", ""),
    ("agent", "Agent", ""),
    ("model", "Model", ""),
    ("tool", "Tool", ""),
    ("operation_name", "Span name or operation", ""),
    ("min_duration_ms", "Slower than, in ms", ""),
    ("conversation_id", "Conversation", ""),
    ("run_id", "Run", ""),
    ("user_id", "User", ""),
];

pub(crate) async fn page(ui: Shared, parameters: Parameters) -> Page {
    let found = search(&ui, &parameters).await;
    let first_page = parameters.without("cursor");
    let is_first_page = parameters.get("cursor").is_none();
    let content = html! {
        header.heading {
            h1 { "Traces" }
            .controls {
                button #compare.wide form="chosen" title="Tick two traces first" { "Compare" }
                @if is_first_page {
                    button #live type="button" aria-pressed=(parameters.get(LIVE).is_some()) {
                        span.pulse {} span #live-state aria-live="polite" { "Live tail" }
                    }
                }
            }
        }
        (filter_form(&first_page))
        (chips(&first_page))
        form #chosen action="/compare" { #results {
            @match &found {
                Err(error) => (parts::error(error)),
                Ok(page) if page.traces.is_empty() => (nothing(page.why_empty.as_ref(), &first_page)),
                Ok(page) => (tables::traces(&page.traces, Some(&checkbox))),
            }
            @let next = found.as_ref().ok().and_then(|page| page.next_cursor.as_ref());
            (parts::pager(
                (!is_first_page).then(|| first_page.at(PATH)),
                next.map(|cursor| parameters.without(LIVE).with("cursor", cursor).at(PATH)),
            ))
        } }
    };
    Page::new("Traces", content).failing(found.as_ref().err())
}

async fn search(ui: &Dashboards, parameters: &Parameters) -> Result<SearchPage, Error> {
    let search = Search::from_parameters(parameters.without(LIVE).0)?;
    explained_search(&*ui.query, Search { limit: search.limit.or(Some(PAGE_SIZE)), ..search }).await
}

fn checkbox(trace: &TraceRow) -> Markup {
    html! { input type="checkbox" name="trace" value=(trace.trace_id) aria-label={ "Compare " (trace.trace_id) }; }
}

fn filter_form(parameters: &Parameters) -> Markup {
    let select = |name: &str, label: &str, options: &[(&str, &str)]| {
        html! {
            select name=(name) aria-label=(label) { @for (value, text) in options {
                option value=(value) selected[parameters.get(name) == Some(*value)] { (text) }
            } }
        }
    };
    let orders = [
        ("", "Newest first"),
        ("duration", "Slowest first"),
        ("tokens", "Most tokens"),
        ("cost", "Costliest"),
    ];
    html! {
        form.filters action=(PATH) data-submit-on-change {
            .controls {
                input.grow type="search" name="text" value=[parameters.get("text")] aria-label="Text"
                    placeholder="Text in a message, a tool's payload or an error";
                (select("status", "Status", &[("", "Any status"), ("error", "With errors"), ("ok", "Without errors")]))
                (select("order_by", "Order", &orders))
                button.primary { "Search" }
            }
            details {
                summary { "More filters" }
                .fields.card {
                    @for (name, label, example) in TEXT_FILTERS {
                        label { (label) input name=(name) value=[parameters.get(name)] placeholder=(example); }
                    }
                    @for tag in parameters.all("tag").chain([""]) {
                        label { "Attribute" input name="tag" value=(tag) placeholder="key=value"; }
                    }
                    label { "Attachments" (select("has_attachment", "Attachments", &[("", "Any"), ("true", "With"), ("false", "Without")])) }
                    label { "History" (select("history_complete", "History", &[("", "Any"), ("true", "Complete"), ("false", "Incomplete")])) }
                }
            }
            @for name in [LIVE, "limit"] {
                @if let Some(value) = parameters.get(name) { input type="hidden" name=(name) value=(value); }
            }
        }
    }
}

/// The filters in force, each a link that removes it.
fn chips(parameters: &Parameters) -> Markup {
    let is_filter = |name: &str| !matches!(name, LIVE | "order_by" | "limit");
    let chip = |index: usize, name: &str, value: &str| {
        let mut others = parameters.clone();
        others.0.remove(index);
        let label =
            TEXT_FILTERS.iter().find(|(known, ..)| *known == name).map(|(_, label, _)| label.to_lowercase());
        let time = DateTime::parse_from_rfc3339(value).ok().filter(|_| name.ends_with("_time"));
        html! {
            a.chip href=(others.at(PATH)) title="Remove this filter" {
                span.muted { (label.unwrap_or_else(|| words(name))) }
                span { @if let Some(time) = time { (format::time(Some(time.to_utc()))) } @else { (value) } }
            }
        }
    };
    html! {
        @if parameters.0.iter().any(|(name, _)| is_filter(name)) {
            p.chips {
                @for (index, (name, value)) in parameters.0.iter().enumerate() {
                    @if is_filter(name) { (chip(index, name, value)) }
                }
                a href=(PATH) { "Clear all" }
            }
        }
    }
}

fn nothing(why: Option<&WhyEmpty>, parameters: &Parameters) -> Markup {
    html! {
        .card.empty {
            h2 { "No traces" }
            @if let Some(why) = why {
                p { (why.explanation) }
                @for culprit in why.emptied_by.iter().filter(|culprit| !culprit.existing.is_empty()) {
                    p.chips {
                        "For " (words(&culprit.filter)) " there is "
                        @for value in &culprit.existing {
                            @if TEXT_FILTERS[2..].iter().any(|(name, ..)| *name == culprit.filter && *name != "min_duration_ms") {
                                a.tag href=(parameters.with(&culprit.filter, value).at(PATH)) { (value) }
                            } @else { span.tag { (value) } }
                        }
                    }
                }
                @if !why.logs_only_conversations.is_empty() {
                    p.chips { "Conversations " @for row in &why.logs_only_conversations {
                        a.tag href=(links::conversation(&row.conversation_id)) { (row.conversation_id) }
                    } }
                }
            }
        }
    }
}
