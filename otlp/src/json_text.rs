//! JSON as text: writing strings quickly, and reading what senders really write.

use std::borrow::Cow;

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

/// Returns `None` for text that is not JSON.
pub fn parse(text: &str) -> Option<Json> {
    serde_json::from_str(&without_lone_surrogates(text)).ok()
}

/// Returns a string's own text, and any other value as JSON.
pub fn of(json: &Json) -> Cow<'_, str> {
    json.as_str().map_or_else(|| json.to_string().into(), Cow::Borrowed)
}

/// A hash that is the same for texts that spell the same JSON, whatever their spaces and order of keys.
pub fn canonical_hash(text: &str) -> u64 {
    match serde_json::from_str::<Json>(text) {
        Ok(mut json) => {
            json.sort_all_objects();
            xxh3_64(of(&json).as_bytes())
        }
        Err(_) => xxh3_64(text.trim().as_bytes()),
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
