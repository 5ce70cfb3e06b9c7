//! What the gate shares with the routes behind it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, named_enum};

/// The cookie in which a browser keeps its token: the web UI sets it, and the gate reads it.
pub const TOKEN_COOKIE: &str = "spanbook_token";

named_enum! {
    Action {
        Mcp = "mcp",
        Sql = "sql",
        Delete = "delete",
        /// A request that a known token lacked the scope for.
        Denied = "denied",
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
