//! Finding traces. What is particular to ClickHouse is in [`sql_dialect`](super::sql_dialect).

pub(super) use spanbook_schema::query::statements::search::page;
