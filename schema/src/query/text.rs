//! What a search for text looks at, which must be the same in every store.

use serde_json::Value as Json;

/// Whether `matches` holds for a string or a number in `json`. Keys, the types of parts and attachments
/// are passed over, or a search for "content" or "text" would find every message.
pub fn any_searched_value(json: &Json, matches: &mut impl FnMut(&str) -> bool) -> bool {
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
