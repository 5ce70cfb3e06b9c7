//! Writing for people. Telemetry is only ever text here: it cannot move the cursor or become a formula.

mod output;
mod progress;
mod table;
pub(crate) mod waterfall;

use std::borrow::Cow;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::Value as Json;
use spanbook_schema::Error;

pub(crate) use self::{output::Output, progress::Progress, table::Table};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default().bold();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

/// Control characters, and those that reverse the direction of the text around them.
fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

/// `text` on one line, with whatever a terminal would act on spelled out.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    spell_unsafe(text, |letter| letter.escape_default().to_string())
}

fn spell_unsafe(text: &str, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|letter| if is_unsafe(letter) { spell(letter) } else { letter.into() }).collect()
}

/// A value as a cell of a table. `None` is SQL's NULL.
fn cell(value: &Json) -> Option<Cow<'_, str>> {
    match value {
        Json::Null => None,
        Json::String(text) => Some(text.into()),
        other => Some(other.to_string().into()),
    }
}

/// JSON on one line.
pub(crate) fn json(value: &impl Serialize) -> String {
    safe_json(&serde_json::json!(value).to_string()).into_owned()
}

/// The same JSON, with the few unsafe characters that it allows written as escapes too.
pub(crate) fn safe_json(json: &str) -> Cow<'_, str> {
    spell_unsafe(json, |letter| format!("\\u{:04x}", letter as u32))
}

/// Prints to standard output, in colour only where that is wanted.
pub(crate) fn print(text: impl std::fmt::Display) -> Result<(), Error> {
    let mut output = Output::stdout();
    output.line(text)?;
    output.finish()
}

pub(crate) fn warn(message: &str) {
    anstream::eprintln!("{YELLOW}warning{YELLOW:#}: {}", plain(message));
}

pub(crate) fn report(error: &Error) {
    let lines: Vec<_> = error.message.lines().map(plain).collect();
    anstream::eprintln!("{RED}error{RED:#}: {}", lines.join("\n"));
    if let Some(hint) = &error.hint {
        anstream::eprintln!("{BOLD}hint{BOLD:#}: {}", plain(hint));
    }
}
