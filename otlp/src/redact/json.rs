//! Redacts the JSON in a text string by string, so that it stays valid and all else keeps its bytes.

use std::{borrow::Cow, ops::Range};

use serde::de::IgnoredAny;

use super::{
    Redactor,
    hits::{self, Edits, is_base64, run_end},
    private_key,
};
use crate::json_text;

/// Each level of nesting doubles the backslashes, so real data never comes near this depth. Deeper text is
/// redacted as plain text.
const MAX_DEPTH: usize = 24;

/// `text` may be a document, a cut one, or prose with documents in it.
pub(super) fn redact(redactor: &Redactor, text: &str, depth: usize, count: &mut u64) -> Option<String> {
    let mut edits = Edits::new(text);
    let mut from = 0;
    while from < text.len() {
        let document = (depth < MAX_DEPTH).then(|| next_document(text, from)).flatten();
        let document = document.unwrap_or(text.len()..text.len());
        if let Some(redacted) = redactor.plain(&text[from..document.start], count) {
            edits.put(from..document.start, &redacted);
        }
        if let Some(redacted) = redact_document(redactor, &text[document.clone()], depth, count) {
            edits.put(document.clone(), &redacted);
        }
        from = document.end;
    }
    edits.finish()
}

fn next_document(text: &str, from: usize) -> Option<Range<usize>> {
    let is_whole =
        || text.trim_start().starts_with(['"', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
    if from == 0 && is_whole() {
        return Some(0..text.len());
    }
    let starts = memchr::memchr2_iter(b'{', b'[', &text.as_bytes()[from..]).map(|at| from + at);
    // A failed attempt may read to the end of the text, so their number is bounded.
    for start in starts.filter(|start| text[start + 1..].trim_ascii_start().starts_with(['"', '{'])).take(32)
    {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
        match values.next()? {
            Ok(_) => return Some(start..start + values.byte_offset()),
            Err(error) if error.is_eof() => return Some(start..text.len()),
            Err(_) => {}
        }
    }
    None
}

fn redact_document(redactor: &Redactor, json: &str, depth: usize, count: &mut u64) -> Option<String> {
    let bytes = json.as_bytes();
    let mut edits = Edits::new(json);
    // The latest key of the innermost object, which also stands over the elements of an array.
    let (mut key, mut key_range) = (None, 0..0);
    // A file read as a list of lines has a private key in many strings.
    let mut is_in_private_key = false;
    let mut at = 0;
    while let Some(&first) = bytes.get(at) {
        let start = at;
        at = match first {
            b'"' => string_end(bytes, start),
            b'-' | b'0'..=b'9' => {
                run_end(bytes, start, |byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte))
            }
            _ => {
                if first == b'{' || first == b'}' {
                    (key, key_range) = (None, 0..0);
                }
                at += 1;
                continue;
            }
        };
        let token = &json[start..at];
        let is_key = json[at..].trim_ascii_start().starts_with(':');
        let (text, is_closed) = if first == b'"' { decode(token) } else { (token.into(), true) };
        let pair = std::mem::take(&mut key_range);
        let whole_kind = if is_key {
            (key, key_range) = (redactor.secret_key(&text), start..at);
            None
        } else if matches_pair(redactor, json, pair, start..at) && !hits::is_marker(&text) {
            Some("custom")
        } else if first != b'"' {
            let is_custom = redactor.patterns.iter().any(|pattern| pattern.is_match(token));
            redactor.number_kind(key, token).or(is_custom.then_some("custom"))
        } else if is_in_private_key && !text.trim().is_empty() && text.trim().bytes().all(is_base64) {
            Some("private_key")
        } else {
            is_in_private_key = redactor.secrets && private_key::unclosed(text.as_bytes()).is_some();
            key.and_then(|key| key.kind_of(&text))
        };
        *count += u64::from(whole_kind.is_some());
        let inside = || (first == b'"').then(|| redactor.once(&text, depth + 1, count))?;
        if let Some(redacted) = whole_kind.map(hits::marker).or_else(inside) {
            let mut encoded = String::new();
            json_text::write_text(&redacted, &mut encoded);
            edits.put(start..at, &encoded[..encoded.len() - usize::from(!is_closed)]);
        }
    }
    edits.finish()
}

/// Whether a custom pattern runs from a key into its value, as `"badge": *"\d+"` does.
fn matches_pair(redactor: &Redactor, json: &str, key: Range<usize>, value: Range<usize>) -> bool {
    let joins = |found: regex::Match| found.start() < key.len() && key.start + found.end() > value.start + 1;
    !key.is_empty()
        && redactor.patterns.iter().any(|pattern| pattern.find_iter(&json[key.start..value.end]).any(joins))
}

/// Returns the offset just past the closing quote, or the end of a document that was cut off.
fn string_end(json: &[u8], quote: usize) -> usize {
    let mut at = quote + 1;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    json.len()
}

/// The text of a string, and whether it has its closing quote.
fn decode(literal: &str) -> (Cow<'_, str>, bool) {
    if let Some(text) = literal[1..].strip_suffix('"').filter(|text| !text.contains('\\')) {
        return (text.into(), true);
    }
    let parse =
        |literal: &str| serde_json::from_str::<String>(&json_text::without_lone_surrogates(literal)).ok();
    if let Some(text) = parse(literal) {
        return (text.into(), true);
    }
    // The cut may also have split the last escape.
    let before_escape = || parse(&format!("{}\"", &literal[..literal.rfind('\\')?]));
    (parse(&format!("{literal}\"")).or_else(before_escape).map_or(literal[1..].into(), Cow::Owned), false)
}
