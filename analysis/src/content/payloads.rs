//! A tool's arguments and result, out of the envelopes that frameworks record them in.

use std::borrow::Cow;

use serde_json::Value as Json;
use spanbook_otlp::json_text;

pub(crate) struct ToolResult<'a> {
    pub text: Cow<'a, str>,
    pub call_id: Option<String>,
    pub failed: bool,
}

pub(crate) fn arguments(text: &str) -> Cow<'_, str> {
    let Some(envelope) = object_with(text, &["\"kwargs\""]) else { return text.into() };
    let keywords = envelope["kwargs"].as_object();
    let positional = envelope["args"].as_array().map_or(&[][..], Vec::as_slice);
    // Only smolagents writes the third of these keys.
    let is_part_of_envelope =
        |key: &String| matches!(key.as_str(), "args" | "kwargs" | "sanitize_inputs_outputs");
    let inner = match (positional, keywords) {
        _ if envelope["input_str"].is_string() => {
            envelope.get("inputs").filter(|inputs| !inputs.is_null()).unwrap_or(&envelope["input_str"])
        }
        // Then `kwargs` is one of the tool's own parameters.
        _ if envelope.as_object().is_some_and(|fields| !fields.keys().all(is_part_of_envelope)) => {
            return text.into();
        }
        ([], Some(_)) => &envelope["kwargs"],
        ([only], Some(keywords)) if keywords.is_empty() => only,
        _ => return text.into(),
    };
    json_text::of(inner).into_owned().into()
}

pub(crate) fn result(text: &str) -> ToolResult<'_> {
    let mut result = ToolResult { text: text.into(), call_id: None, failed: false };
    if let Some(envelope) = object_with(text, &["\"tool_call_id\"", "\"isError\"", "\"raw_output\""]) {
        // LangChain returns a whole `ToolMessage`, and MCP flags a failure inside the result.
        let message = envelope.get("output").unwrap_or(&envelope);
        let message = message.get("kwargs").or(message.get("data")).unwrap_or(message);
        result.failed = envelope["isError"] == true;
        if let (Some(id), Some(content)) = (message["tool_call_id"].as_str(), message.get("content")) {
            result.call_id = Some(id.to_owned());
            result.text = json_text::of(content).into_owned().into();
            result.failed = message["status"] == "error";
        } else if envelope["tool_name"].is_string() && !envelope["raw_output"].is_null() {
            // LlamaIndex's `ToolOutput`.
            result.text = json_text::of(&envelope["raw_output"]).into_owned().into();
            result.failed |= envelope["is_error"] == true;
        }
    }
    result
}

/// The text of a JSON string, for senders that encode every value. Anything else stays as it is.
pub(crate) fn unquoted(text: &str) -> Cow<'_, str> {
    match text.starts_with('"').then(|| json_text::parse(text)) {
        Some(Some(Json::String(inner))) => inner.into(),
        _ => text.into(),
    }
}

/// Parses `text` only if it is an object that mentions one of `markers`, as few payloads do.
fn object_with(text: &str, markers: &[&str]) -> Option<Json> {
    (text.starts_with('{') && markers.iter().any(|marker| text.contains(marker)))
        .then(|| json_text::parse(text))?
}
