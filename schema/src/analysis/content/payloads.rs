//! A tool's arguments and result, out of the envelopes that frameworks record them in.

use std::borrow::Cow;

use serde_json::Value as Json;

use crate::analysis::attributes::parse_json;

pub(in crate::analysis) struct ToolResult<'a> {
    pub text: Cow<'a, str>,
    pub call_id: Option<String>,
    pub failed: bool,
}

pub(in crate::analysis) fn arguments(text: &str) -> Cow<'_, str> {
    let Some(envelope) = object_with(text, &["\"kwargs\""]) else { return text.into() };
    let keywords = envelope["kwargs"].as_object();
    let positional = envelope["args"].as_array().map_or(&[][..], Vec::as_slice);
    let inner = match (positional, keywords) {
        _ if envelope["input_str"].is_string() => {
            envelope.get("inputs").filter(|inputs| !inputs.is_null()).unwrap_or(&envelope["input_str"])
        }
        ([], Some(_)) => &envelope["kwargs"],
        ([only], Some(keywords)) if keywords.is_empty() => only,
        _ => return text.into(),
    };
    plain(inner).into()
}

pub(in crate::analysis) fn result(text: &str) -> ToolResult<'_> {
    let mut result = ToolResult { text: text.into(), call_id: None, failed: false };
    if let Some(envelope) = object_with(text, &["\"tool_call_id\"", "\"isError\""]) {
        // LangChain returns a whole `ToolMessage`, and MCP flags a failure inside the result.
        let message = envelope.get("output").unwrap_or(&envelope);
        let message = message.get("kwargs").or(message.get("data")).unwrap_or(message);
        result.failed = envelope["isError"] == true;
        if let (Some(id), Some(content)) = (message["tool_call_id"].as_str(), message.get("content")) {
            result.call_id = Some(id.to_owned());
            result.text = plain(content).into();
            result.failed = message["status"] == "error";
        }
    }
    result
}

/// The text of a JSON string, for senders that encode every value. Anything else stays as it is.
pub(in crate::analysis) fn unquoted(text: &str) -> Cow<'_, str> {
    match text.starts_with('"').then(|| parse_json(text)) {
        Some(Some(Json::String(inner))) => inner.into(),
        _ => text.into(),
    }
}

/// Parses `text` only if it is an object that mentions one of `markers`, as few payloads do.
fn object_with(text: &str, markers: &[&str]) -> Option<Json> {
    (text.starts_with('{') && markers.iter().any(|marker| text.contains(marker))).then(|| parse_json(text))?
}

fn plain(json: &Json) -> String {
    json.as_str().map_or_else(|| json.to_string(), Into::into)
}
