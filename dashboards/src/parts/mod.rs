//! Markup that several pages share.

pub(crate) mod chart;
pub(crate) mod chat;
pub(crate) mod diff;
pub(crate) mod filters;
pub(crate) mod problems;
pub(crate) mod scores;
pub(crate) mod tables;

use maud::{Markup, Render, html};
use serde_json::Value as Json;
use spanbook_schema::{
    Error,
    display::hide_binary,
    rows::{Attributes, Finding, Level, Outcome, RunStatus, Totals},
};

use crate::{
    format::{self, counted, whole},
    request::Parameters,
};

/// A longer text is cut, so that one huge payload cannot stall the browser.
const MOST_CHARS: usize = 50_000;

/// The meaning of a colour. A page always says the same in words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Warning,
    Bad,
    Plain,
}

impl Tone {
    pub(crate) fn good_if(holds: bool) -> Self {
        if holds { Self::Good } else { Self::Bad }
    }

    pub(crate) fn of_level(level: Level) -> Self {
        match level {
            Level::Violation => Self::Bad,
            Level::Improvement => Self::Warning,
            Level::Information => Self::Plain,
        }
    }
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(["good", "warning", "bad", "plain"][*self as usize]);
    }
}

pub(crate) fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

/// A history with gaps is never called "ok": a missing span may have failed.
pub(crate) fn health(error_count: i64, history_complete: bool) -> Markup {
    html! {
        @if error_count > 0 { (badge(Tone::Bad, counted(error_count, "error"))) " " }
        @if !history_complete { (badge(Tone::Warning, "incomplete")) }
        @if error_count == 0 && history_complete { span.ok { "ok" } }
    }
}

/// A run that has not ended lacks its root, so only one that has is called incomplete.
pub(crate) fn outcome(outcome: Option<Outcome>, history_complete: bool) -> Markup {
    let has_ended = outcome.is_none_or(Outcome::has_ended);
    html! {
        @match outcome {
            Some(Outcome::Ok) | None => @if history_complete { span.ok { "ok" } },
            Some(outcome @ Outcome::Failed) => (badge(Tone::Bad, outcome.name())),
            Some(outcome @ (Outcome::Recovered | Outcome::Stalled)) => (badge(Tone::Warning, outcome.name())),
            Some(outcome @ (Outcome::Running | Outcome::Waiting)) => (badge(Tone::Plain, outcome.name())),
        }
        @if has_ended && !history_complete { " " (badge(Tone::Warning, "incomplete")) }
    }
}

pub(crate) fn run_status(status: RunStatus) -> Markup {
    let tone = match status {
        RunStatus::Succeeded => Tone::Good,
        RunStatus::Failed => Tone::Bad,
        RunStatus::Cancelled | RunStatus::Interrupted => Tone::Warning,
        RunStatus::Running => Tone::Plain,
    };
    badge(tone, status.name())
}

pub(crate) fn error(error: &Error) -> Markup {
    html! {
        .notice.bad role="alert" {
            p.verbatim { (error.message) }
            @if let Some(hint) = &error.hint { p.muted { "Hint: " (hint) } }
        }
    }
}

pub(crate) fn empty(title: &str, advice: impl Render) -> Markup {
    html! { .card.empty { h2 { (title) } p { (advice) } } }
}

/// One entry of a `dl`.
pub(crate) fn fact(name: &str, value: impl Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub(crate) fn usage_facts(totals: &Totals) -> Markup {
    let with_parts = |all: Option<i64>, parts: &[(Option<i64>, &str)]| {
        html! {
            (format::at_least(format::known(all.map(whole)), all.is_some(), totals.unread_reports))
            @let known_parts = parts.iter().filter_map(|(part, name)| Some(format!("{} {name}", whole(part.filter(|part| *part > 0)?))));
            " " small { (known_parts.collect::<Vec<_>>().join(", ")) }
        }
    };
    let cost = html! {
        (format::total_cost(totals))
        @if totals.cost_usd.is_some() && totals.unpriced_calls > 0 {
            " " small { (counted(totals.unpriced_calls, "call")) " unpriced" }
        }
    };
    html! {
        (fact("Input tokens", with_parts(totals.input_tokens, &[(totals.cache_read_tokens, "cached"), (totals.cache_write_tokens, "written to the cache")])))
        (fact("Output tokens", with_parts(totals.output_tokens, &[(totals.reasoning_tokens, "reasoning")])))
        (fact("Cost", cost))
    }
}

pub(crate) fn total_facts(totals: &Totals) -> Markup {
    html! {
        (fact("Model calls", format::model_calls(totals)))
        (fact("Tool calls", whole(totals.tool_calls)))
        (usage_facts(totals))
        @if totals.unread_reports > 0 {
            (fact("Unread reports", html! { a href="/conventions" { (whole(totals.unread_reports)) } " " small { "totals are lower bounds" } }))
        }
    }
}

pub(crate) fn finding(finding: &Finding) -> Markup {
    html! {
        .entry {
            p { (badge(Tone::of_level(finding.level), format::words(&finding.rule))) " " (prose(&finding.message)) }
            (fix(&finding.fix))
        }
    }
}

/// Says that the calls, tokens and costs of a page are too low.
pub(crate) fn lower_bounds(unread_reports: i64) -> Markup {
    html! {
        @if unread_reports > 0 {
            p.notice {
                "Model calls, tokens and costs here are lower bounds, because of " (counted(unread_reports, "unread report"))
                ". " a href="/conventions" { "See what was not understood" }
            }
        }
    }
}

/// A finding's fix. One of several lines is a piece of configuration, to be copied.
pub(crate) fn fix(text: &str) -> Markup {
    html! {
        @if text.contains('\n') { .recipe { span.muted { "Fix:" } (copy_button("")) pre { (text) } } }
        @else { p.muted { "Fix: " (prose(text)) } }
    }
}

/// A labelled link to something related, if there is one.
pub(crate) fn related(label: &str, id: Option<&str>, link: impl Fn(&str) -> String) -> Markup {
    html! { @if let Some(id) = id { span { (label) " " a href=(link(id)) { (id) } } } }
}

/// A button that copies `text`. If `text` is empty, it copies the `pre` element beside it.
pub(crate) fn copy_button(text: impl std::fmt::Display) -> Markup {
    html! { button.copy type="button" data-copy=(text) { "Copy" } }
}

/// Text of any length, with its lines kept.
pub(crate) fn text(text: &str) -> Markup {
    let end = text.char_indices().nth(MOST_CHARS).map_or(text.len(), |(end, _)| end);
    html! {
        (text[..end])
        @if end < text.len() {
            em.cut { "Cut here: " (whole(text.len() - end)) " more bytes are in the SQL views and the trace's OTLP." }
        }
    }
}

/// Shows any value as text. Long JSON is indented, even if it came in a string. Of binary data, only the size shows.
pub(crate) fn payload(value: &Json) -> Markup {
    const ONE_LINE: usize = 72;
    // Parsing can round a long number or drop a repeated key, so a string is indented only if parsing loses nothing.
    let unspaced = |text: &str| text.split_whitespace().collect::<String>();
    let parsed = value.as_str().filter(|text| text.starts_with(['{', '['])).and_then(|text| {
        serde_json::from_str::<Json>(text).ok().filter(|json| unspaced(&json.to_string()) == unspaced(text))
    });
    let mut value = parsed.unwrap_or_else(|| value.clone());
    hide_binary(&mut value);
    match (&value, value.to_string()) {
        (Json::String(plain), _) => text(plain),
        (_, line) if line.len() <= ONE_LINE => text(&line),
        _ => text(&format!("{value:#}")),
    }
}

pub(crate) fn attributes(attributes: &Attributes) -> Markup {
    let mut sorted: Vec<_> = attributes.iter().collect();
    sorted.sort_by_key(|(key, _)| *key);
    html! {
        dl.attributes { @for (key, value) in sorted {
            @let value = payload(value);
            div.lengthy[value.0.len() > 160] { dt { (key) } dd { (value) } }
        } }
    }
}

/// Shows one of spanbook's own sentences, with the names between its backticks as code.
pub(crate) fn prose(sentence: &str) -> Markup {
    let is_balanced = sentence.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, piece) in sentence.split('`').enumerate() {
                @if index % 2 == 1 { code { (piece) } } @else { (piece) }
            }
        } @else { (sentence) }
    }
}

/// The place of a page in its list.
#[derive(Clone, Copy)]
pub(crate) struct Pager {
    pub(crate) offset: usize,
    pub(crate) size: usize,
    pub(crate) total: usize,
}

impl Pager {
    /// For a page at `path` whose place is its parameter `offset`.
    pub(crate) fn at(self, path: &str, parameters: &Parameters) -> Markup {
        self.render(|offset| {
            if offset == 0 { parameters.without("offset") } else { parameters.with("offset", offset) }
                .at(path)
        })
    }

    /// `link` gives the address of the page at an offset.
    pub(crate) fn render(self, link: impl Fn(usize) -> String) -> Markup {
        let Self { offset, size, total } = self;
        let (end, last) = (offset.saturating_add(size), total.saturating_sub(1) / size * size);
        html! {
            @if offset > 0 || end < total {
                nav.pager aria-label="Pages" {
                    @if offset < total { span.muted { (whole(offset + 1)) " to " (whole(end.min(total))) " of " (whole(total)) } }
                    @if offset > 0 {
                        a.button href=(link(0)) { "First" }
                        a.button href=(link(offset.saturating_sub(size).min(last))) rel="prev" { "Previous" }
                    }
                    @if end < total {
                        a.button href=(link(end)) rel="next" { "Next" }
                        a.button href=(link(last)) { "Last" }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_payload_is_never_changed_by_being_shown() {
        for sent in ["[123456789012345678901234567890]", "[1.10]", "{not json"] {
            assert_eq!(payload(&json!(sent)).0, sent);
        }
        assert_eq!(payload(&json!("[1, 2]")).0, "[1,2]");
        assert_eq!(payload(&json!("<b>")).0, "&lt;b&gt;");
    }

    #[test]
    fn a_long_text_says_how_much_was_cut() {
        assert!(text(&"é".repeat(MOST_CHARS + 5)).0.contains("Cut here: 10 more bytes"));
    }
}
