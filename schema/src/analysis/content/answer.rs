//! Tells JSON that a model answered with from the JSON in which a provider or a framework wraps answers.

use serde_json::Value as Json;

use super::{message, part};
use crate::json_text;

/// The fields in which a response holds its messages.
pub(super) const WRAPPERS: &[&str] = &["choices", "generations", "candidates", "output"];

/// A structured answer can have any keys, `text` and `output` among them, and must be kept whole.
pub(super) fn is_structured_answer(text: &str) -> bool {
    // The conventions' own form is the commonest, and is not worth parsing twice.
    let is_usual =
        [r#"[{"role":"assistant""#, r#"[{"role": "assistant""#].iter().any(|it| text.starts_with(it));
    !is_usual
        && text.trim_start().starts_with(['[', '{'])
        && json_text::parse(text).is_some_and(|json| !is_envelope(&json))
}

fn is_envelope(json: &Json) -> bool {
    match json {
        // A list of one text is how some senders give the only choice.
        Json::Array(items) => matches!(items[..], [] | [Json::String(_)]) || items.iter().any(is_envelope),
        Json::Object(fields) => {
            const MARKS: &[&str] = &[
                "lc",
                "finish_reason",
                "finishReason",
                "stop_reason",
                "generation_info",
                "tool_calls",
                "toolCalls",
            ];
            const CONTENTS: &[&str] = &["content", "contents", "parts", "text", "reasoning", "refusal"];
            let filled = || fields.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str());
            message::has_known_role(json)
                || part::is_item(json)
                || MARKS.iter().any(|mark| fields.contains_key(*mark))
                // Reading it as a message loses nothing.
                || filled().all(|key| CONTENTS.contains(&key))
                || WRAPPERS.iter().chain(&["message"]).any(|key| is_envelope(&json[key]))
        }
        _ => false,
    }
}
