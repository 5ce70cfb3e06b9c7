//! Formats numbers and payloads for people and models, in the same way in every interface.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value as Json;

/// A shorter run of base64 characters is more often an id, a digest or a signature than binary data.
const MIN_BINARY_CHARS: usize = 512;

static BINARY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"data:([a-zA-Z0-9.+/-]*)(?:;[a-zA-Z0-9=-]+)*;base64,([A-Za-z0-9+/]+)=*|([A-Za-z0-9+/]{64,})=*";
    Regex::new(pattern).expect("the pattern is valid")
});

pub fn format_duration(ms: f64) -> String {
    let seconds = (ms / 1000.0).round() as u64;
    match ms {
        ..0.9995 => format!("{:.0} µs", ms * 1000.0),
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        ..59_995.0 => format!("{:.2} s", ms / 1000.0),
        ..3_599_500.0 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Formats a cost with enough digits that a cheap call does not read as a free one.
pub fn format_cost(usd: f64) -> String {
    let decimals = if usd > 0.0 { (2.0 - usd.log10().floor()).clamp(2.0, 12.0) as usize } else { 2 };
    format!("${usd:.decimals$}")
}

/// Writes a number with its noun, as in `1 span` and `2 spans`.
pub fn counted(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The first `chars` characters, with `…` if there are more.
pub fn excerpt(text: &str, chars: usize) -> String {
    let text = without_binary(text);
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

/// Replaces binary data by its type and size: `blob` parts, `data:` URLs and long runs of base64.
pub fn hide_binary(json: &mut Json) {
    let mut stack = vec![json];
    while let Some(json) = stack.pop() {
        match json {
            Json::String(text) => {
                // Attributes hold their messages as JSON within a string.
                if text.contains("\"blob\"")
                    && let Ok(mut inner) = serde_json::from_str::<Json>(text)
                {
                    hide_binary(&mut inner);
                    *text = inner.to_string();
                }
                if let Cow::Owned(shorter) = without_binary(text) {
                    *text = shorter;
                }
            }
            Json::Array(items) => stack.extend(items),
            Json::Object(fields) => {
                if fields.get("type").is_some_and(|kind| kind == "blob")
                    && let Some(Json::String(content)) = fields.shift_remove("content")
                {
                    let bytes = Some(decoded_size(&content)).filter(|bytes| *bytes > 0);
                    fields.insert("size_bytes".to_owned(), bytes.into());
                }
                stack.extend(fields.values_mut());
            }
            _ => {}
        }
    }
}

fn decoded_size(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

fn without_binary(text: &str) -> Cow<'_, str> {
    if text.len() < MIN_BINARY_CHARS && !text.contains(";base64,") {
        return Cow::Borrowed(text);
    }
    let is_encoded = |run: &str| {
        let kinds =
            [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit, u8::is_ascii_punctuation];
        run.len() >= MIN_BINARY_CHARS && kinds.iter().all(|is_kind| run.as_bytes().iter().any(is_kind))
    };
    BINARY.replace_all(text, |found: &Captures<'_>| match (found.get(2), found.get(3)) {
        (Some(data), _) => format!("[binary {}, {} bytes]", &found[1], decoded_size(data.as_str())),
        (_, Some(run)) if is_encoded(run.as_str()) => {
            format!("[base64, {} bytes]", decoded_size(run.as_str()))
        }
        _ => found[0].to_owned(),
    })
}
