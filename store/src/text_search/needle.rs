//! Searching messages and payloads for a text, in any letter case.

use std::{cell::RefCell, rc::Rc};

use regex::{Match, Regex, RegexBuilder};
use spanbook_otlp::json_text;
use spanbook_schema::query::{TextForm, any_searched_word};

use crate::error::{Result, StoreError};

/// The text that is searched for.
pub(super) struct Needle {
    text: String,
    as_text: Regex,
    /// Matches the text as spanbook spells it within a JSON string.
    as_json: Regex,
    escapes: Vec<&'static str>,
}

impl Needle {
    /// The last needle is kept: a query needs it for each chunk of rows, and compiling it takes longer than
    /// searching a chunk.
    pub(super) fn of(text: &str) -> Result<Rc<Self>> {
        thread_local!(static LAST: RefCell<Option<Rc<Needle>>> = const { RefCell::new(None) });
        if let Some(last) = LAST.with_borrow(Clone::clone).filter(|last| last.text == text) {
            return Ok(last);
        }
        let mut escaped = String::new();
        json_text::write_escaped(text, &mut escaped);
        let needle = Rc::new(Self {
            text: text.to_owned(),
            as_text: any_case(text)?,
            as_json: any_case(&escaped)?,
            escapes: possible_escapes(text),
        });
        LAST.set(Some(Rc::clone(&needle)));
        Ok(needle)
    }

    /// Whether one of the text's searched words holds the needle. Parsing JSON is slow, so this first tries to
    /// tell from the text as it is stored.
    pub(super) fn is_in(&self, text: &str, form: TextForm) -> bool {
        if form == TextForm::AsSent && self.as_text.is_match(text) {
            return true;
        }
        let found = self.as_json.find(text);
        if form == TextForm::Structured && found.is_some_and(|found| is_surely_in_prose(text, found)) {
            return true;
        }
        let may_match = found.is_some() || self.escapes.iter().any(|escape| text.contains(escape));
        may_match && self.is_in_searched_words(text, form)
    }

    fn is_in_searched_words(&self, text: &str, form: TextForm) -> bool {
        any_searched_word(text, form, &mut |word| self.as_text.is_match(word))
    }
}

/// How the escapes begin with which a tool's own JSON may spell a character of `needle`. Encoders escape what is
/// not ASCII, and some also escape slashes and what has a meaning in HTML.
fn possible_escapes(needle: &str) -> Vec<&'static str> {
    let mut escapes = Vec::new();
    if !needle.is_ascii() {
        escapes.push("\\u");
    } else if needle.contains(['<', '>', '&', '\'', '"', '=', '+', '`']) {
        escapes.push("\\u00");
    }
    if needle.contains('/') {
        escapes.push("\\/");
    }
    escapes
}

/// Whether the match lies in a string that is certainly searched, which spares parsing most messages that match.
/// In compact JSON, a space can only stand within a string.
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
                let is_in = needle.is_in(&json.to_string(), TextForm::Structured);
                assert_eq!(
                    is_in,
                    needle.is_in_searched_words(&json.to_string(), TextForm::Structured),
                    "{word} in {json}"
                );
                found.extend(is_in.then_some((word, index)));
            }
        }
        assert_eq!(found, [("order", 0), ("e\never", 4)]);
    }
}
