//! Stored records, back out as OTLP/JSON, a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Search;
use crate::otlp::Signal;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    /// All of them when empty.
    pub signals: Vec<Signal>,
    /// Only the traces that match, with their log records. Without it, every record in commit order.
    pub search: Option<Search>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

impl Export {
    /// Of protobuf. A line of this size, as JSON, is one that any collector takes.
    pub const PAGE_BYTES: usize = 1 << 20;
    pub const PAGE_TRACES: usize = 50;

    pub fn signals(&self) -> &[Signal] {
        if self.signals.is_empty() { &Signal::ALL } else { &self.signals }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExportPage {
    /// OTLP/JSON requests, each on one line.
    pub lines: Vec<String>,
    /// The spans, log records and data points in them.
    pub records: u64,
    pub next_cursor: Option<String>,
}
