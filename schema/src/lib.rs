//! The model of spanbook and every rule about it.
//!
//! This crate does no I/O and knows no async runtime and no database. The traits in [`query`],
//! [`outbox`], [`audit`] and [`fleet`] are how the other crates reach each other.

pub mod access;
pub mod analysis;
pub mod audit;
pub mod conventions;
pub mod diagnosis;
pub mod display;
mod error;
pub mod fleet;
mod ids;
pub mod json_text;
mod listed;
mod named_enum;
pub mod otlp;
pub mod outbox;
pub mod query;
pub mod redact;
pub mod removal;
pub mod rows;
#[cfg(test)]
mod test_records;
pub mod time;
pub mod without_content;

pub use error::{Error, ErrorCode, root_cause};
pub use ids::{InvalidId, Seq, SpanId, TraceId};
pub use listed::{Counted, Listed};
pub(crate) use named_enum::named_enum;

/// What the object-safe traits of this crate return.
pub type Reply<'a, T> = std::pin::Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;
