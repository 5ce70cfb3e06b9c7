//! Attribute values as the plain JSON that people query: `{"key": "text", "count": 3}`.
//!
//! JSON has no bytes and no NaN, so those become strings, spelled as in OTLP/JSON. Of a repeated key
//! the last value is shown.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashMap;
use serde_json::{Map, Value as Json};

use super::{AnyValue, ArrayValue, KeyValue, KeyValueList, Value};

pub fn to_json(value: Option<&AnyValue>) -> Json {
    match value.and_then(|value| value.value.as_ref()) {
        None | Some(Value::StringValueStrindex(_)) => Json::Null,
        Some(Value::StringValue(text)) => text.as_str().into(),
        Some(Value::BoolValue(flag)) => (*flag).into(),
        Some(Value::IntValue(number)) => (*number).into(),
        Some(Value::DoubleValue(number)) => double(*number),
        Some(Value::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Value::ArrayValue(array)) => array.values.iter().map(|value| to_json(Some(value))).collect(),
        Some(Value::KvlistValue(list)) => to_object(&list.values).into(),
    }
}

pub fn to_object(attributes: &[KeyValue]) -> Map<String, Json> {
    attributes.iter().map(|pair| (pair.key.clone(), to_json(pair.value.as_ref()))).collect()
}

/// The inverse of [`to_json`] for values that JSON can tell apart. `null` is the empty value.
pub fn from_json(json: Json) -> AnyValue {
    let value = match json {
        Json::Null => None,
        Json::Bool(flag) => Some(Value::BoolValue(flag)),
        Json::String(text) => Some(Value::StringValue(text)),
        Json::Number(number) => {
            number.as_i64().map(Value::IntValue).or_else(|| number.as_f64().map(Value::DoubleValue))
        }
        Json::Array(values) => {
            Some(Value::ArrayValue(ArrayValue { values: values.into_iter().map(from_json).collect() }))
        }
        Json::Object(object) => Some(Value::KvlistValue(KeyValueList { values: from_object(object) })),
    };
    AnyValue { value }
}

pub fn from_object(object: Map<String, Json>) -> Vec<KeyValue> {
    object
        .into_iter()
        .map(|(key, json)| KeyValue { key, value: Some(from_json(json)), key_strindex: 0 })
        .collect()
}

pub fn double(number: f64) -> Json {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

pub fn write_double(number: f64, out: &mut String) {
    out.push_str(&double(number).to_string());
}

/// The keys that occur more than once, each with its last position.
pub fn repeated_keys(attributes: &[KeyValue]) -> HashMap<&str, usize> {
    const FEW: usize = 32;
    let is_first =
        |(at, pair): (usize, &KeyValue)| attributes[..at].iter().all(|earlier| earlier.key != pair.key);
    let mut repeated = HashMap::default();
    if attributes.len() > FEW || !attributes.iter().enumerate().all(is_first) {
        let mut seen = foldhash::HashSet::default();
        for (position, pair) in attributes.iter().enumerate() {
            if !seen.insert(&pair.key) {
                repeated.insert(pair.key.as_str(), position);
            }
        }
    }
    repeated
}

/// Without all but the last of each of the [`repeated_keys`].
pub fn shown<'a>(
    attributes: &'a [KeyValue],
    repeated: &HashMap<&str, usize>,
) -> impl Iterator<Item = &'a KeyValue> + Clone {
    let is_shown = |(at, pair): &(usize, &KeyValue)| {
        repeated.is_empty() || repeated.get(pair.key.as_str()).is_none_or(|last| last == at)
    };
    attributes.iter().enumerate().filter(is_shown).map(|(_, pair)| pair)
}

/// Appends what [`to_object`] gives, without building it. `repeated` are its [`repeated_keys`], and
/// `put_text` writes each string value, as [`write_text`] does.
pub fn write_object<'a>(
    attributes: &'a [KeyValue],
    repeated: &HashMap<&str, usize>,
    put_text: &mut impl FnMut(&'a str, &mut String),
    out: &mut String,
) {
    out.push('{');
    for (index, pair) in shown(attributes, repeated).enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        write_text(&pair.key, out);
        out.push(':');
        write_value(pair.value.as_ref(), put_text, out);
    }
    out.push('}');
}

/// Appends what [`to_json`] gives, without building it.
pub fn write_value<'a>(
    value: Option<&'a AnyValue>,
    put_text: &mut impl FnMut(&'a str, &mut String),
    out: &mut String,
) {
    match value.and_then(|value| value.value.as_ref()) {
        Some(Value::StringValue(text)) => put_text(text, out),
        Some(Value::IntValue(number)) => out.push_str(itoa::Buffer::new().format(*number)),
        Some(Value::BoolValue(flag)) => out.push_str(if *flag { "true" } else { "false" }),
        Some(Value::KvlistValue(list)) => {
            write_object(&list.values, &repeated_keys(&list.values), put_text, out)
        }
        Some(Value::ArrayValue(array)) => {
            out.push('[');
            for (index, item) in array.values.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_value(Some(item), put_text, out);
            }
            out.push(']');
        }
        _ => out.push_str(&to_json(value).to_string()),
    }
}

/// Appends `text` as a JSON string.
pub fn write_text(text: &str, out: &mut String) {
    out.push('"');
    write_escaped(text, out);
    out.push('"');
}

/// Appends the inside of a JSON string, escaped as serde_json does it: `/` and non-ASCII stay as they are.
pub fn write_escaped(mut text: &str, out: &mut String) {
    while let Some(at) = first_to_escape(text.as_bytes()) {
        out.push_str(&text[..at]);
        match text.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            control => out.push_str(&format!("\\u{control:04x}")),
        }
        text = &text[at + 1..];
    }
    out.push_str(text);
}

fn first_to_escape(bytes: &[u8]) -> Option<usize> {
    let needs_escape = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
    // Without a branch inside a block, the compiler checks the block with a few vector instructions.
    let is_clean = |block: &&[u8; 16]| !block.iter().fold(false, |found, byte| found | needs_escape(byte));
    let clean = 16 * bytes.as_chunks().0.iter().take_while(is_clean).count();
    bytes[clean..].iter().position(needs_escape).map(|at| clean + at)
}

/// Replaces each `\uXXXX` escape that is half a surrogate pair with U+FFFD. JavaScript writes those
/// when it cuts a string, and serde_json refuses the whole document over one.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let code_unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut repaired = Cow::Borrowed(json);
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', json.as_bytes()) {
        if at < next {
            continue;
        }
        next = match code_unit(at) {
            Some(0xd800..=0xdbff) if matches!(code_unit(at + 6), Some(0xdc00..=0xdfff)) => at + 12,
            Some(0xd800..=0xdfff) => {
                repaired.to_mut().replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    repaired
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_as_serde_json_does_it() {
        let every_ascii: String = (0..128_u8).map(char::from).collect();
        for text in [every_ascii.as_str(), "", "plain text that is longer than one block, 你好\"/\\"] {
            let mut written = String::new();
            write_text(text, &mut written);
            assert_eq!(written, serde_json::to_string(text).unwrap());
        }
    }

    #[test]
    fn only_lone_surrogates_are_replaced() {
        assert_eq!(without_lone_surrogates(r#""\ud83e\udd80 \\ud83e""#), r#""\ud83e\udd80 \\ud83e""#);
        assert_eq!(without_lone_surrogates(r#""\udd80\ud83e\n\ud83e""#), r#""\ufffd\ufffd\n\ufffd""#);
    }
}
