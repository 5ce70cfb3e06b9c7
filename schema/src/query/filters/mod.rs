//! The filters that choose traces.
//!
//! Each is one entry of [`FILTERS`]. The command line's flags, the parameters of the API and of MCP, the web
//! UI's form, the explanation of an empty result and both stores' SQL are all made from that table. A search
//! holds the entries themselves, each with its condition, so no filter can be accepted and then left out.

mod declaration;
mod filtered;
mod given;
mod score;
mod table;

pub use declaration::{Condition, Filter, Flag, FormField, Suggestions, ValueKind};
pub use filtered::Filtered;
pub use given::{FilterValue, GivenFilter, GivenFilters};
pub use score::{ScoreCondition, ScoreTest};
pub use table::FILTERS;
pub(super) use table::UNDATED_MODEL;
