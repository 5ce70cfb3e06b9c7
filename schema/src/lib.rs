//! What users see: the rows and columns of each view, the GenAI conventions, and the queries that a store answers.
//!
//! This crate does no I/O, and knows no async runtime and no database. The traits in [`query`], [`outbox`]
//! and [`fleet`] are how the other crates reach a store.

pub mod access;
pub mod alerts;
pub mod annotations;
pub mod conventions;
pub mod display;
mod error;
pub mod extract;
pub mod fleet;
pub mod links;
pub mod listed;
pub mod mask;
mod named_enum;
pub mod outbox;
pub mod query;
pub mod removal;
pub mod rows;
pub mod time;
mod unpriced;
pub mod wildcard;

pub use error::{Error, ErrorCode, root_cause};
pub use listed::{Counted, Listed};

/// What the object-safe traits of this crate return.
pub type Reply<'a, T> = std::pin::Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;
