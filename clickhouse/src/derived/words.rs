//! The text that a search looks through, with NUL between its pieces.

use serde_json::Value as Json;

/// Only the values count, or a search for "content" would find every message.
pub(super) fn of_message(parts: &str) -> String {
    let mut words = String::new();
    add_values_of(parts, &mut words);
    words
}

/// The payloads as they are, and their values too where JSON may spell those with escapes.
pub(super) fn of_tool(payloads: [Option<&str>; 2]) -> String {
    let mut words = String::new();
    for payload in payloads.into_iter().flatten() {
        words.extend([payload, "\0"]);
        if payload.contains('\\') {
            add_values_of(payload, &mut words);
        }
    }
    words
}

fn add_values_of(text: &str, words: &mut String) {
    if let Ok(json) = serde_json::from_str(text) {
        add_values(&json, words);
    }
}

fn add_values(json: &Json, words: &mut String) {
    match json {
        Json::String(text) => {
            words.extend([text, "\0"]);
            if text.contains("\\u") {
                add_values_of(text, words);
            }
        }
        Json::Number(number) => words.extend([&number.to_string(), "\0"]),
        Json::Array(items) => items.iter().for_each(|item| add_values(item, words)),
        Json::Object(fields) if json["type"] != "blob" => {
            fields.iter().filter(|(key, _)| *key != "type").for_each(|(_, value)| add_values(value, words));
        }
        Json::Object(_) | Json::Null | Json::Bool(_) => {}
    }
}
