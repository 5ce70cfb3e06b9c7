//! The only crate that knows ClickHouse.
