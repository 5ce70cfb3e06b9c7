//! The form of a list's filters, and the filters in force. A list's URL holds them, spelled as in the API.

use chrono::DateTime;
use maud::{Markup, html};
use spanbook_schema::{
    Error,
    query::filters::{FILTERS, Filter, FormField, ValueKind},
};

use crate::{
    format::{self, words},
    request::Parameters,
};

/// Under "More filters" these come first, since they are used most.
const LEADING_FILTERS: [&str; 8] =
    ["start_time", "end_time", "service_name", "environment", "version", "agent", "model", "tool"];

/// What the form calls a filter.
pub(crate) fn label(name: &str) -> String {
    Filter::named(name).map_or_else(|| words(name), |filter| filter.form_field.label.to_owned())
}

/// Puts the form's labels in place of the API's names of filters. What the user typed stands in quotes, and stays.
pub(crate) fn in_form_words(error: &Error) -> Error {
    let translate = |text: &str| {
        let mut pieces: Vec<String> = text.split('"').map(str::to_owned).collect();
        for piece in pieces.iter_mut().step_by(2) {
            for filter in FILTERS.iter().filter(|filter| filter.name.contains('_')) {
                *piece = piece.replace(filter.name, &format!("“{}”", filter.form_field.label));
            }
        }
        pieces.join("\"")
    };
    // Someone who misspelt a parameter needs the names that a URL takes.
    if error.message.contains("unknown field") {
        return error.clone();
    }
    Error { code: error.code, message: translate(&error.message), hint: error.hint.as_deref().map(translate) }
}

pub(crate) fn select(parameters: &Parameters, name: &str, label: &str, options: &[(&str, &str)]) -> Markup {
    html! {
        select name=(name) aria-label=(label) { @for (value, text) in options {
            option value=(value) selected[parameters.all(name).any(|given| given == *value)] { (text) }
        } }
    }
}

/// A menu of the values that are stored. It also has the chosen one, so that it shows what is in force.
pub(crate) fn menu_of_values(parameters: &Parameters, name: &str, any: &str, values: &[String]) -> Markup {
    let unlisted = parameters.get(name).filter(|chosen| !values.iter().any(|value| value == chosen));
    let values = values.iter().map(String::as_str).chain(unlisted).map(|value| (value, value));
    select(parameters, name, &label(name), &Vec::from_iter([("", any)].into_iter().chain(values)))
}

/// The menu of a filter that has a fixed set of values.
fn menu_of_options(parameters: &Parameters, filter: &Filter) -> Markup {
    let mut options = filter.kind.labelled_options();
    options.sort_by_key(|(_, label)| *label);
    options.insert(0, ("", filter.form_field.placeholder));
    select(parameters, filter.name, filter.form_field.label, &options)
}

fn main_field(parameters: &Parameters, filter: &Filter) -> Markup {
    let FormField { label, placeholder } = filter.form_field;
    html! {
        @if filter.kind.options().is_empty() {
            input.grow type="search" name=(filter.name) value=[parameters.get(filter.name)] aria-label=(label)
                placeholder=(if placeholder.is_empty() { label } else { placeholder });
        } @else {
            (menu_of_options(parameters, filter))
        }
    }
}

fn labelled_field(parameters: &Parameters, filter: &Filter) -> Markup {
    let (name, FormField { label, placeholder }) = (filter.parameter_name(), &filter.form_field);
    match filter.kind {
        ValueKind::Text | ValueKind::Number | ValueKind::Time => html! {
            label { (label) input name=(name) value=[parameters.get(name)] placeholder=(placeholder) data-time[filter.kind == ValueKind::Time]; }
        },
        ValueKind::Tag => html! {
            @for tag in parameters.all(name).chain([""]) {
                label { (label) input name=(name) value=(tag) placeholder=(placeholder); }
            }
        },
        ValueKind::Boolean { .. } | ValueKind::Choice { .. } => html! {
            label { (label) (menu_of_options(parameters, filter)) }
        },
    }
}

/// The filters named in `main` stand beside the search button, followed by the list's `own` controls. All others are
/// under "More filters": the leading ones, then the other text fields, the tags and the menus.
pub(crate) fn form(path: &str, parameters: &Parameters, main: &[&str], own: Markup) -> Markup {
    let mut more: Vec<&Filter> = FILTERS.iter().filter(|filter| !main.contains(&filter.name)).collect();
    more.sort_by_key(|filter| {
        let leading_position = LEADING_FILTERS.iter().position(|name| *name == filter.name);
        let is_menu = !filter.kind.options().is_empty();
        (leading_position.unwrap_or(usize::MAX), is_menu, filter.kind == ValueKind::Tag)
    });
    html! {
        form.filters action=(path) autocomplete="off" data-submit-on-change {
            .controls {
                @for filter in main.iter().copied().filter_map(Filter::named) { (main_field(parameters, filter)) }
                (own)
                button.primary { "Search" }
            }
            details {
                summary { "More filters" }
                .fields.card { @for filter in more { (labelled_field(parameters, filter)) } }
            }
        }
    }
}

/// Each parameter that `is_shown` holds for, as a link that removes it.
pub(crate) fn chips(path: &str, parameters: &Parameters, is_shown: impl Fn(&str) -> bool) -> Markup {
    let chip = |index: usize, name: &str, value: &str| {
        let mut others = parameters.clone();
        others.0.remove(index);
        let kind = Filter::named(name).map(|filter| &filter.kind);
        let time = DateTime::parse_from_rfc3339(value).ok().filter(|_| kind == Some(&ValueKind::Time));
        let option =
            kind.and_then(|kind| kind.labelled_options().into_iter().find(|(option, _)| *option == value));
        html! {
            a.chip href=(others.at(path)) title="Remove this filter" {
                span.muted { (label(name).to_lowercase()) }
                span {
                    @if let Some(time) = time { (format::time(Some(time.to_utc()))) }
                    @else if let Some((_, label)) = option { (label.to_lowercase()) }
                    @else if kind.is_none() { (words(value)) }
                    @else { (value) }
                }
            }
        }
    };
    let unshown = Parameters(parameters.0.iter().filter(|(name, _)| !is_shown(name)).cloned().collect());
    html! {
        @if unshown != *parameters {
            p.chips {
                @for (index, (name, value)) in parameters.0.iter().enumerate() { @if is_shown(name) { (chip(index, name, value)) } }
                a href=(unshown.at(path)) { "Clear all" }
            }
        }
    }
}
