//! The `[mcp]` table.

use serde::{Deserialize, Serialize};
use spanbook_schema::Error;

use crate::tools;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The tools to offer; the others are hidden and refused. All of them when unset.
    pub enabled_tools: Option<Vec<String>>,
}

impl Config {
    pub fn validate(&self) -> Result<(), Error> {
        let known: Vec<&str> = tools::ALL.iter().map(|tool| tool.name).collect();
        let unknown = self.enabled_tools.iter().flatten().filter(|name| !known.contains(&name.as_str()));
        let unknown: Vec<String> = unknown.map(|name| format!("{name:?}")).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        Err(Error::bad_request(format!("mcp.enabled_tools: there is no tool named {}", unknown.join(" or ")))
            .with_hint(format!("the tools are {}", known.join(", "))))
    }

    pub(crate) fn enables(&self, tool: &str) -> bool {
        self.enabled_tools.as_ref().is_none_or(|names| names.iter().any(|name| name == tool))
    }
}
