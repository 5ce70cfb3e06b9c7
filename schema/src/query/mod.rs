//! The questions that can be put to a store. Each is answered in one place; the API, MCP, the web UI
//! and the command line only present the answers.

mod conversation;
mod empty;
mod export;
pub mod inventory;
mod lists;
pub mod manual;
mod overview;
mod search;
mod sql;
mod status;
mod text;
mod trace;

pub use conversation::{Conversation, ConversationRow, TranscriptMessage, Turn};
pub use empty::{Culprit, WhyEmpty, explained_search};
pub use export::{Export, ExportPage};
pub use lists::{Arrivals, FindingGroup, Thread, ThreadFilter, ThreadKind, ThreadPage};
pub use overview::{AgentSlice, Bucket, Measures, Overview, Period, Series, Slice, Timeline};
pub use search::{Order, Position, Search, SearchPage, TraceStatus};
pub use sql::{Column, Sql, SqlResult};
pub use status::{AnalysisStatus, Delivery, IngestCounts, ServerStatus, SignalStatus, Status};
pub use text::any_searched_value;
pub use trace::{Trace, TraceDelivery, TraceRef};

use crate::{Listed, Reply};

/// Every answer covers all that was acknowledged before the call, or fails with `catching_up`.
pub trait Query: Send + Sync {
    /// Runs one statement that only reads, within limits on time, memory and size.
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult>;

    fn search(&self, search: Search) -> Reply<'_, SearchPage>;

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace>;

    /// The trace's spans as they were stored, every version of each, as one OTLP/JSON request.
    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String>;

    fn conversation(&self, id: String) -> Reply<'_, Conversation>;

    fn export(&self, request: Export) -> Reply<'_, ExportPage>;

    fn overview(&self, period: Period) -> Reply<'_, Overview>;

    /// Conversations or runs.
    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage>;

    /// The gravest level first, and within it the commonest.
    fn findings(&self) -> Reply<'_, Listed<FindingGroup>>;

    /// What came past the position `after`, without waiting for more. `None` only asks for the position.
    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals>;

    /// Does not wait for analysis, since it must answer when something is stuck.
    fn status(&self) -> Reply<'_, Status>;
}
