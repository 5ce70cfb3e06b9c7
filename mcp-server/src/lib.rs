//! The MCP server: tools and prompts over [`Query`](spanbook_schema::query::Query), on stdio and HTTP.
//!
//! Tools only read, and only present what `Query` and the diagnosis answer. Every reply is one JSON
//! object within one [`budget`], in which telemetry is never more than a string.

mod answer;
mod budget;
mod config;
mod log;
mod prompts;
mod review_decision;
mod server;
mod tools;

pub use config::Config;
pub use log::CallLog;
pub use server::Server;
