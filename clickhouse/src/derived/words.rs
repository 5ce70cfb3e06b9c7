//! The text that a search looks through, with NUL between its pieces.

use spanbook_schema::query::any_searched_value;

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
        any_searched_value(&json, &mut |value| {
            words.extend([value, "\0"]);
            false
        });
    }
}
