//! The words that a search for text sees, which must be the same in every store.
//!
//! DuckDB goes through them during a search. ClickHouse stores them in a column, and searches that.

use serde_json::Value as Json;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextForm {
    /// JSON of spanbook's own making, such as a message's parts. Only the values in it are searched.
    Structured,
    /// Text as it was sent, such as a tool's arguments. All of it is searched.
    AsSent,
}

/// Whether `matches` holds for one of the stretches of `text` that are searched. No match spans two of them.
pub fn any_searched_word(text: &str, form: TextForm, matches: &mut impl FnMut(&str) -> bool) -> bool {
    if form == TextForm::AsSent && matches(text) {
        return true;
    }
    // Text as it was sent may be JSON too, whose values differ from their spelling only where it has escapes.
    let has_other_values = form == TextForm::Structured || text.contains('\\');
    has_other_values && serde_json::from_str(text).is_ok_and(|json| any_searched_value(&json, matches))
}

/// Whether `matches` holds for a string or a number in `json`. Keys, the types of parts and attachments
/// are passed over, or a search for "content" or "text" would find every message.
fn any_searched_value(json: &Json, matches: &mut impl FnMut(&str) -> bool) -> bool {
    match json {
        Json::String(text) => {
            // A tool's own JSON may spell any character as an escape.
            let may_hide_text = || text.contains("\\u") && text.trim_start().starts_with(['{', '[', '"']);
            matches(text)
                || (may_hide_text()
                    && serde_json::from_str(text).is_ok_and(|inner| any_searched_value(&inner, matches)))
        }
        Json::Number(number) => matches(&number.to_string()),
        Json::Array(items) => items.iter().any(|item| any_searched_value(item, matches)),
        Json::Object(fields) if json["type"] != "blob" => {
            fields.iter().any(|(key, value)| key != "type" && any_searched_value(value, matches))
        }
        Json::Object(_) | Json::Null | Json::Bool(_) => false,
    }
}
