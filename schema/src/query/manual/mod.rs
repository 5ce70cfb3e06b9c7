//! What the views and their columns mean, with example queries. DescribeSchema and docs/sql.md are made from
//! this, and a test holds it against the real views.

mod audit;
mod cookbook;
mod telemetry;

pub use cookbook::{COOKBOOK, Recipe};

/// A column's name and meaning.
type Column = (&'static str, &'static str);

pub struct View {
    pub name: &'static str,
    /// What one row is.
    pub row: &'static str,
    /// In groups, since views share some.
    columns: &'static [&'static [Column]],
}

impl View {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        telemetry::VIEWS.iter().chain(audit::VIEWS)
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.columns.iter().copied().flatten().copied()
    }

    pub fn meaning(&self, column: &str) -> Option<&'static str> {
        self.columns().find(|(name, _)| *name == column).map(|(_, meaning)| meaning)
    }
}

/// What holds for every view.
pub const RULES: &[&str] = &[
    "Times are UTC, and `start_time > now() - INTERVAL 1 DAY` works. Ids are lower-case hex.",
    "NULL means unknown, never zero.",
    "Sum tokens and cost over `llm_calls`, `traces`, `runs` or `conversations`. Spans report one call several times.",
    "`input_tokens` includes cached tokens, and `output_tokens` includes reasoning tokens.",
    "Read JSON as `(attributes->>'gen_ai.request.model')`, in brackets when it is compared.",
    "Calls and messages that only log records carried may have no `trace_id`; group them by `conversation_id`.",
];
