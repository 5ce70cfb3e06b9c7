//! The MCP server, through the official Rust client, and the same answers in the terminal.

mod budget;
mod failures;
mod planted;
mod protocol;
mod questions;
mod sql_manual;
mod terminal;
