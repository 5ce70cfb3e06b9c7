//! Stored records, back out as OTLP/JSON, a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::{Batch, Signal};

use super::Search;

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
    /// A page's size in bytes, encoded as protobuf. Any collector accepts a line of that much, encoded as JSON.
    pub const PAGE_BYTES: usize = 1 << 20;
    const PAGE_TRACES: usize = 50;

    pub fn signals(&self) -> &[Signal] {
        if self.signals.is_empty() { &Signal::ALL } else { &self.signals }
    }

    /// The search for this page's traces, or `None` if every record is exported.
    pub fn search_for_page(&self) -> Option<Search> {
        Some(Search { cursor: self.cursor.clone(), limit: Some(Self::PAGE_TRACES), ..self.search.clone()? })
    }

    /// Makes a page of the batches whose signal was asked for.
    pub fn page<'a>(
        &self,
        batches: impl IntoIterator<Item = &'a Batch>,
        next_cursor: Option<String>,
    ) -> ExportPage {
        let mut page = ExportPage { next_cursor, ..ExportPage::default() };
        for batch in batches.into_iter().filter(|batch| self.signals().contains(&batch.signal())) {
            page.lines.push(batch.to_json_line());
            page.records += batch.len() as u64;
        }
        page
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
