//! Keeps token counts that exist only inside a JSON string. They keep their place in the JSON, and the rest
//! of it is dropped.

use serde_json::{Map, Value as Json};

use super::is_label;
use crate::json_text;

/// How deep a response may wrap its usage, as in `{"anthropic": {"usage": ...}}`.
const MAX_WRAPPERS: usize = 3;

/// Beside a usage object, these say which call it belongs to.
const IDENTIFYING: &[&str] = &["id", "model", "modelVersion", "responseId", "finishReason", "stop_reason"];

/// The numbers of a value that is all about usage, which may be JSON or a Python dictionary.
pub(super) fn numbers_of(text: &str) -> Option<String> {
    let from_python =
        || text.replace('\'', "\"").replace("None", "null").replace("True", "true").replace("False", "false");
    let object = parse(text).or_else(|| parse(&from_python()))?;
    let numbers = numbers(&object, &|_| true);
    if numbers == object {
        return Some(text.to_owned());
    }
    (!numbers.is_empty()).then(|| Json::Object(numbers).to_string())
}

/// The usage inside a model's whole response.
pub(super) fn counts_within(text: &str) -> Option<String> {
    if !text.contains("oken") {
        return None;
    }
    only_usage(&parse(text)?, MAX_WRAPPERS).map(|object| Json::Object(object).to_string())
}

fn parse(text: &str) -> Option<Map<String, Json>> {
    serde_json::from_value(text.trim_start().starts_with('{').then(|| json_text::parse(text))??).ok()
}

fn only_usage(object: &Map<String, Json>, wrappers: usize) -> Option<Map<String, Json>> {
    // A tool's result may have a "usage" of another sort.
    let is_about_tokens = |key: &str| key.to_ascii_lowercase().contains("token");
    let mut kept = Map::new();
    for (key, value) in object.iter().filter(|(key, _)| is_label(key)) {
        let inner = match value {
            Json::Object(inner) if key.to_ascii_lowercase().contains("usage") => {
                Some(numbers(inner, &is_about_tokens))
            }
            Json::Object(inner) if wrappers > 0 => only_usage(inner, wrappers - 1),
            _ => None,
        };
        kept.extend(inner.filter(|inner| !inner.is_empty()).map(|inner| (key.clone(), inner.into())));
    }
    if kept.is_empty() {
        return None;
    }
    for key in IDENTIFYING {
        let label = object.get(*key).filter(|value| value.as_str().is_some_and(is_label));
        kept.extend(label.map(|label| ((*key).to_owned(), label.clone())));
    }
    Some(kept)
}

fn numbers(object: &Map<String, Json>, is_wanted: &dyn Fn(&str) -> bool) -> Map<String, Json> {
    let number = |(key, value): (&String, &Json)| match value {
        Json::Number(_) | Json::Null => Some((key.clone(), value.clone())),
        Json::String(text) if text.parse::<u32>().is_ok() => Some((key.clone(), value.clone())),
        Json::Object(inner) => Some((key.clone(), numbers(inner, &|_| true).into())),
        _ => None,
    };
    object.iter().filter(|(key, _)| is_label(key) && is_wanted(key)).filter_map(number).collect()
}
