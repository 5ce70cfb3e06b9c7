//! What the gate shares with the routes behind it.

use std::{collections::BTreeSet, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, named_enum};

/// How the names of the cookies start in which browsers keep their tokens. The gate also reads this very name.
pub const TOKEN_COOKIE: &str = "spanbook_token";

/// The gate gives this to the web UI's pages for signing in and out.
#[derive(Clone)]
pub struct SignIn {
    /// It names the port, since a browser sends its cookies to every port of a host.
    pub cookie_name: String,
    /// Whether a secret is that of a token with the scope `read`.
    pub may_read: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

/// The gate marks a request with this if a token came with it.
#[derive(Clone, Copy)]
pub struct SignedIn;

named_enum! {
    Action {
        Mcp = "mcp",
        Sql = "sql",
        /// A search, or the reading of a trace, a conversation or an export.
        Read = "read",
        Delete = "delete",
        /// A request that a known token lacked the scope for.
        Denied = "denied",
    }
}

/// The values of `service.name` that a token is restricted to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Services(Arc<BTreeSet<String>>);

impl Services {
    pub fn new(names: &[String]) -> Self {
        Self(Arc::new(names.iter().cloned().collect()))
    }

    /// A record without a service belongs to none of them.
    pub fn has(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| self.0.contains(name))
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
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
