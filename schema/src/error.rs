//! The error that crosses crates and processes: a cause to match on, what failed, and the way out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}
