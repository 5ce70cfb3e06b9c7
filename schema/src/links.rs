//! The paths of the web UI's pages. Telemetry enters a link only here, percent-encoded and after a fixed prefix.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use spanbook_otlp::{SpanId, TraceId};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

pub const MODEL_CALLS: &str = "/model-calls";
pub const TOOL_CALLS: &str = "/tool-calls";

pub fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

pub fn with<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs: Vec<String> =
        parameters.into_iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect();
    if pairs.is_empty() { path.to_owned() } else { format!("{path}?{}", pairs.join("&")) }
}

pub fn traces(filter: &str, value: &str) -> String {
    with("/traces", [(filter, value)])
}

pub fn trace(id: TraceId) -> String {
    format!("/traces/{id}")
}

pub fn span(trace_id: TraceId, span_id: Option<SpanId>) -> String {
    span_id.map_or_else(|| trace(trace_id), |span_id| format!("/traces/{trace_id}?span={span_id}"))
}

pub fn conversation(id: &str) -> String {
    by_id("/conversations", id)
}

pub fn run(id: &str) -> String {
    by_id("/runs", id)
}

pub fn decision(id: &str) -> String {
    by_id("/audit/decisions", id)
}

/// The decision, judged for a revision that need not be its plan's.
pub fn decision_at(id: &str, revision: Option<&str>) -> String {
    let page = decision(id);
    let separator = if page.contains('?') { '&' } else { '?' };
    revision.map(|revision| format!("{page}{separator}revision={}", encode(revision))).unwrap_or(page)
}

pub fn problem(id: &str) -> String {
    by_id("/problems", id)
}

/// The alerts of one rule.
pub fn alerts(rule: &str) -> String {
    with("/alerts", [("rule", rule)])
}

pub fn sql(query: &str) -> String {
    with("/sql", [("query", query)])
}

/// Browsers resolve a segment of dots however it is encoded, so such an id goes in a parameter.
fn by_id(list: &str, id: &str) -> String {
    if matches!(id, "." | "..") { format!("{list}/-?id={id}") } else { format!("{list}/{}", encode(id)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_leave_its_place_in_a_link() {
        assert_eq!(run("../a?b#c d"), "/runs/..%2Fa%3Fb%23c%20d");
        assert_eq!(run(".."), "/runs/-?id=..");
        assert_eq!(traces("tool", "a&b=c+d"), "/traces?tool=a%26b%3Dc%2Bd");
    }
}
