//! The statements behind the queries, written once for both stores.
//!
//! A store supplies a [`SqlConnection`](super::sql_dialect::SqlConnection). Text from users and from
//! telemetry enters a statement only through [`Values`](super::sql_dialect::Values).
//!
//! A table that is aggregated has the alias `it`, and its columns are written `it.name`. ClickHouse would
//! otherwise take the `tokens` in `sum(tokens) AS tokens` for the result.

pub mod cache_misses;
mod calls;
pub mod compare;
mod conditions;
pub mod cost;
pub mod lists;
mod measures;
mod occurrences;
pub mod overview;
pub mod pages;
pub mod passing;
pub mod problems;
mod releases;
pub mod search;
pub mod trace;
