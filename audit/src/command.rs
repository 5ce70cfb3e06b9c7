//! The command that a check must run, and the command that a run says it ran.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use spanbook_otlp::redact::{self, Redactor};
use spanbook_schema::display::excerpt;

use super::RecordedEvent;

const SHOWN_CHARS: usize = 200;

/// A program and its arguments.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Command(Vec<String>);

impl TryFrom<Vec<String>> for Command {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.first() {
            Some(program) if !program.trim().is_empty() => Ok(Self(words)),
            _ => Err("a command needs a program"),
        }
    }
}

impl Command {
    /// The words with spaces between them, as `audit run` records them. This does not show where a word ends.
    pub fn joined(&self) -> String {
        self.0.join(" ")
    }

    /// The SHA-256 of the words as a compact JSON array.
    pub fn sha256(&self) -> String {
        const_hex::encode(Sha256::digest(json!(self.0).to_string()))
    }

    /// Whether redaction would change it. It could then not be told from a command with another secret.
    pub fn has_secret(&self, redactor: &Redactor) -> bool {
        self.0.iter().chain([&self.joined()]).any(|text| redactor.redact_text(text) != **text)
    }

    pub(super) fn is_redacted(&self) -> bool {
        self.0.iter().any(|word| word.contains(redact::OPENING))
    }

    pub(super) fn quoted(&self) -> String {
        quoted(&self.to_string())
    }
}

/// As it would be typed in a shell.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shlex::try_join(self.0.iter().map(String::as_str)).unwrap_or_else(|_| self.joined()))
    }
}

/// What one event says of its run's command.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct StatedCommand {
    pub(super) line: String,
    sha256: Option<String>,
}

impl StatedCommand {
    /// `detail.command` is a list of words or one line.
    pub(super) fn in_detail(detail: &serde_json::Map<String, Json>) -> Option<Self> {
        match detail.get("command")? {
            Json::String(line) => Some(Self {
                line: line.clone(),
                sha256: super::detail::text(detail, "command_sha256").map(str::to_owned),
            }),
            words => Command::deserialize(words)
                .ok()
                .map(|it| Self { line: it.to_string(), sha256: Some(it.sha256()) }),
        }
    }

    pub(super) fn of(event: &RecordedEvent) -> Option<Self> {
        Self::in_detail(&event.detail)
    }

    pub(super) fn is(&self, command: &Command) -> bool {
        let is_same_line =
            self.line == command.joined() || shlex::split(&self.line).is_some_and(|words| words == command.0);
        let is_its_start =
            self.line.strip_suffix('…').is_some_and(|start| command.joined().starts_with(start));
        self.sha256
            .as_ref()
            .map_or(is_same_line, |digest| *digest == command.sha256() && (is_same_line || is_its_start))
    }

    pub(super) fn differs_from(&self, other: &Self) -> bool {
        self.sha256
            .as_ref()
            .zip(other.sha256.as_ref())
            .map_or(self.line != other.line, |(ours, theirs)| ours != theirs)
    }

    pub(super) fn quoted(&self) -> String {
        quoted(&self.line)
    }
}

fn quoted(line: &str) -> String {
    format!("{:?}", excerpt(line, SHOWN_CHARS))
}
