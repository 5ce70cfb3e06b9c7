//! Searching messages and payloads for a text, in any letter case.

use std::{cell::RefCell, rc::Rc};

use regex::{Match, Regex, RegexBuilder};
use serde_json::Value as Json;
use spanbook_otlp::json_text;
use spanbook_schema::query::any_searched_value;

use crate::error::{Result, StoreError};

pub(super) struct Needle {
    text: String,
    as_text: Regex,
    as_json: Regex,
}

impl Needle {
    /// A query asks again for each chunk of rows, and compiling takes longer than searching one.
    pub(super) fn of(text: &str) -> Result<Rc<Self>> {
        thread_local!(static LAST: RefCell<Option<Rc<Needle>>> = const { RefCell::new(None) });
        if let Some(last) = LAST.with_borrow(Clone::clone).filter(|last| last.text == text) {
            return Ok(last);
        }
        let mut escaped = String::new();
        json_text::write_escaped(text, &mut escaped);
        let needle =
            Rc::new(Self { text: text.to_owned(), as_text: any_case(text)?, as_json: any_case(&escaped)? });
        LAST.set(Some(Rc::clone(&needle)));
        Ok(needle)
    }

    /// In structured text, which is compact JSON, only the values count: or a search for "content" would
    /// find every message.
    pub(super) fn is_in(&self, text: &str, is_structured: bool) -> bool {
        if !is_structured && self.as_text.is_match(text) {
            return true;
        }
        let found = self.as_json.find(text);
        if is_structured && found.is_some_and(|found| is_surely_in_prose(text, found)) {
            return true;
        }
        // A tool's own JSON may spell any character as an escape.
        let may_match = found.is_some() || (!self.text.is_ascii() && text.contains("\\u"));
        may_match && serde_json::from_str(text).is_ok_and(|json| any_value_matches(&json, &self.as_text))
    }
}

/// Spares parsing most messages that match. In compact JSON, a space can only stand within a string.
fn is_surely_in_prose(json: &str, found: Match) -> bool {
    let (before, after) = (&json[..found.start()], &json[found.end()..]);
    let (Some(open), Some(close)) = (before.rfind('"'), after.find('"')) else { return false };
    let string = &json[open..found.end() + close];
    let may_be_an_escape =
        before.bytes().rev().take("\\u000".len()).chain(found.as_str().bytes()).any(|byte| byte == b'\\');
    string.contains(' ')
        && !may_be_an_escape
        && !string.ends_with('\\')
        && !after[close + 1..].starts_with(':')
        && !before[..open].ends_with("\"type\":")
        && !json.contains("\"blob\"")
}

fn any_case(needle: &str) -> Result<Regex> {
    RegexBuilder::new(&regex::escape(needle)).case_insensitive(true).build().map_err(StoreError::damaged)
}

fn any_value_matches(json: &Json, needle: &Regex) -> bool {
    any_searched_value(json, &mut |value| needle.is_match(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_shortcut_finds_only_what_parsing_finds() {
        let texts = [
            json!([{ "type": "text", "content": "the Order is late" }]),
            json!([{ "type": "order form", "content": "none" }]),
            json!([{ "type": "tool_call", "arguments": { "order id": true, "say \"order it\"": null } }]),
            json!([{ "type": "blob", "content": "an order" }]),
            json!([{ "type": "text", "content": "a line\never so \u{1}" }]),
        ];
        let mut found = Vec::new();
        for word in ["order", "never", "true", "0001", "content", "e\never"] {
            let needle = Needle::of(word).unwrap();
            for (index, json) in texts.iter().enumerate() {
                let is_in = needle.is_in(&json.to_string(), true);
                assert_eq!(is_in, any_value_matches(json, &needle.as_text), "{word} in {json}");
                found.extend(is_in.then_some((word, index)));
            }
        }
        assert_eq!(found, [("order", 0), ("e\never", 4)]);
    }
}
