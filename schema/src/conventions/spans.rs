//! A span as a whole: its times, what its operation requires, and its name.

use spanbook_otlp::{
    KeyValue, Span, text_attribute,
    trace::{span::SpanKind, status::StatusCode},
};

use super::{
    RecordFindings, Rule,
    attributes::{self, has, require},
    registry::{self, MODEL, OPERATION, PROVIDER},
    report::quote,
};

pub(super) fn check(span: &Span, report: &mut RecordFindings) {
    check_times(span, report);
    let attributes = &span.attributes;
    if !attributes::check(attributes, report) {
        return;
    }
    // MCP spans have their own names, and an operation only when they call a tool.
    let is_mcp = has(attributes, "mcp.method.name");
    if !has(attributes, OPERATION) && (is_mcp || !attributes.iter().any(describes_an_operation)) {
        return;
    }
    attributes::check_borrowed(attributes, report);
    require(attributes, OPERATION, format_args!("a GenAI span"), report);
    if span.status.as_ref().is_some_and(|status| status.code == StatusCode::Error as i32) {
        require(attributes, "error.type", format_args!("a failed GenAI span"), report);
    }
    let provider = text_attribute(attributes, PROVIDER);
    // Azure AI Inference leaves out its default port.
    let needs_port = span.kind() == SpanKind::Client && !is_mcp && provider != Some("azure.ai.inference");
    if needs_port && has(attributes, "server.address") {
        require(attributes, "server.port", format_args!("a client span with server.address"), report);
    }

    let Some(name) = text_attribute(attributes, OPERATION) else { return };
    let is_in_process = matches!(span.kind(), SpanKind::Internal | SpanKind::Unspecified);
    let Some(operation) = registry::operation(name, is_in_process) else { return };
    for key in operation.required {
        require(attributes, key, format_args!("the operation {name}"), report);
    }
    if provider == Some("openai") && operation.target == Some(MODEL) && name != "embeddings" {
        require(attributes, MODEL, format_args!("a call to OpenAI"), report);
    }
    if !is_mcp {
        check_name(span, name, operation.target, report);
    }
}

/// Context such as the conversation or the agent is copied onto HTTP and database spans too.
fn describes_an_operation(pair: &KeyValue) -> bool {
    let Some(name) = pair.key.strip_prefix("gen_ai.") else { return false };
    matches!(name, "system" | "provider.name" | "prompt" | "completion")
        || ["request.", "response.", "usage.", "tool.", "input.", "output."]
            .iter()
            .any(|group| name.starts_with(group))
}

fn check_name(span: &Span, operation: &str, target_key: Option<&str>, report: &mut RecordFindings) {
    let target = target_key.and_then(|key| text_attribute(&span.attributes, key));
    let is_right = match (span.name.strip_prefix(operation), target) {
        (None, _) => false,
        (Some(rest), Some(target)) => rest.strip_prefix(' ') == Some(target),
        (Some(rest), None) => rest.is_empty() || (target_key.is_some() && rest.starts_with(' ')),
    };
    if is_right {
        return;
    }
    let fix = match (target, target_key) {
        (Some(target), _) => format!("name it {}", quote(&format!("{operation} {target}"))),
        (None, Some(key)) => {
            format!("name it \"{operation} {{{key}}}\", or {operation:?} when that is unknown")
        }
        (None, None) => format!("name it {operation:?}"),
    };
    report.add(Rule::BadSpanName, None, format!("a {operation} span is named {}", quote(&span.name)), fix);
}

fn check_times(span: &Span, report: &mut RecordFindings) {
    let (start, end) = (span.start_time_unix_nano, span.end_time_unix_nano);
    // The years 2001 to 2096, when counted in seconds, milliseconds or microseconds.
    let is_in_coarser_unit = |unit: &u64| (1_000_000_000 * unit..4_000_000_000 * unit).contains(&start);
    let (message, fix) = if start == 0 {
        ("the span has no start time", "set start_time_unix_nano")
    } else if end == 0 {
        ("the span has no end time", "end the span before it is exported")
    } else if end < start {
        ("the span ends before it starts", "take both times from one monotonic clock, in nanoseconds")
    } else if i64::try_from(end).is_err() {
        ("the span ends after the year 2262", "send nanoseconds since 1970, which are never negative")
    } else if [1, 1_000, 1_000_000].iter().any(is_in_coarser_unit) {
        ("the span starts in 1970, so its times are in too coarse a unit", "send nanoseconds since 1970")
    } else {
        return;
    };
    report.add(Rule::BadTime, None, message.to_owned(), fix);
}
