//! The error that crosses crates and processes: a cause to match on, what failed, and the way out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{UnknownSignal, redact::UnusablePatterns};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// An argument is malformed or unknown.
    BadRequest,
    /// The SQL is wrong, or does more than read.
    BadQuery,
    /// The input is well formed but breaks a rule.
    Invalid,
    Conflict,
    NotFound,
    Unauthenticated,
    Forbidden,
    TooLarge,
    RateLimited,
    /// A query ran past its time limit.
    TimedOut,
    /// A query ran past its memory limit.
    OutOfMemory,
    /// Acknowledged data is not analysed yet, so an answer would come from old rows.
    CatchingUp,
    /// The store or the server cannot work right now. Trying again can help.
    Unavailable,
}

impl ErrorCode {
    pub fn http_status(self) -> u16 {
        match self {
            // A query past its limits would fail the same way again, so it is the client's to change.
            Self::BadRequest | Self::BadQuery | Self::TimedOut | Self::OutOfMemory => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict => 409,
            Self::TooLarge => 413,
            Self::Invalid => 422,
            Self::RateLimited => 429,
            Self::CatchingUp | Self::Unavailable => 503,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::BadRequest, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The message and the hint, for where there is room for one text only.
    pub fn in_one_line(&self) -> String {
        self.hint.as_ref().map_or_else(|| self.message.clone(), |hint| format!("{self}; {hint}"))
    }
}

impl From<UnknownSignal> for Error {
    fn from(error: UnknownSignal) -> Self {
        Self::bad_request(error.to_string())
    }
}

impl From<UnusablePatterns> for Error {
    fn from(error: UnusablePatterns) -> Self {
        Self::new(ErrorCode::Invalid, error.to_string()).with_hint(
            "write a regular expression without look-around or backreferences, such as 'EMP-[0-9]{6}'",
        )
    }
}

/// The innermost cause, which for a network error is the one that says something.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
