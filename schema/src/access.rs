//! An entry of the access log, apart from who made it and when, which only the server can say.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Mcp,
    Sql,
    Delete,
    /// A request that a known token lacked the scope for.
    Denied,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mcp => "mcp",
            Self::Sql => "sql",
            Self::Delete => "delete",
            Self::Denied => "denied",
        }
    }
}

/// Something that was asked for, and how it ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Access {
    /// A statement, a tool with its arguments, or what was to be deleted.
    pub what: String,
    pub duration_ms: f64,
    /// Absent when it succeeded.
    pub error: Option<Error>,
}
