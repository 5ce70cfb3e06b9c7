//! The derived columns of the table `units`, made from their declaration in [`spanbook_schema::rows`].

use std::{collections::BTreeSet, sync::LazyLock};

use spanbook_schema::rows::{ColumnType, DERIVED_TABLES, DerivedTable, Shape, ValueKind, Variety};
use xxhash_rust::xxh3::xxh3_64;

/// The column by which an insert says which declaration it follows. See [`DECLARATION_DIGEST`].
pub(crate) const DECLARATION_COLUMN: &str = "declaration";

/// The columns that only ClickHouse has: each one's prefix, name, and type for one row.
const OWN_COLUMNS: [(&str, &str, &str); 8] = [
    // The services of its spans beside the trace's own.
    ("trace", "services", "Array(LowCardinality(String))"),
    ("tool", "words", "String"),
    ("message", "role", "LowCardinality(Nullable(String))"),
    ("message", "text", "Nullable(String)"),
    ("message", "parts", "String"),
    ("message", "has_attachment", "Bool"),
    ("message", "words", "String"),
    ("message", "positions", "Array(Int64)"),
];

pub(crate) static NESTED_TABLES: LazyLock<Vec<NestedTable>> = LazyLock::new(|| {
    let mut nested: Vec<NestedTable> = Vec::new();
    for table in DERIVED_TABLES.iter() {
        let prefix = table.names.clickhouse_prefix;
        match nested.iter_mut().find(|nested| nested.prefix == prefix) {
            Some(nested) => nested.tables.push(table),
            None => nested.push(NestedTable { prefix, shape: table.shape, tables: vec![table] }),
        }
    }
    nested
});

/// The first release overlooks columns that it does not know, and would fill them with zeros. So `units` accepts only
/// rows that carry this number. Old collectors go on delivering.
pub(crate) static DECLARATION_DIGEST: LazyLock<u64> =
    LazyLock::new(|| xxh3_64(Vec::from_iter(BTreeSet::from_iter(array_columns())).join("\n").as_bytes()));

/// The arrays of `units` that have one prefix. Tables of shares may have the same prefix, and their rows
/// are then told apart by the array `kind`.
pub(crate) struct NestedTable {
    pub(crate) prefix: &'static str,
    pub(crate) shape: Shape,
    pub(crate) tables: Vec<&'static DerivedTable>,
}

impl NestedTable {
    /// The declared columns of its tables, each once. The key of a table of shares is stored as `id`.
    pub(crate) fn declared_columns(&self) -> Vec<(&'static str, ColumnType)> {
        let keys = usize::from(matches!(self.shape, Shape::Shares { .. }));
        let mut columns: Vec<(&str, ColumnType)> = Vec::new();
        for column in self.tables.iter().flat_map(|table| &table.columns[keys..]) {
            if columns.iter().all(|(name, _)| *name != column.name) {
                columns.push((column.name, column.column_type));
            }
        }
        columns
    }

    /// Each array's name without the prefix, and the type of its elements.
    pub(crate) fn arrays(&self) -> Vec<(String, String)> {
        let mut arrays = Vec::new();
        if let Shape::Shares { .. } = self.shape {
            arrays.push(("kind".to_owned(), "LowCardinality(String)".to_owned()));
            arrays.push(("id".to_owned(), "String".to_owned()));
        }
        for (name, column_type) in self.declared_columns() {
            let sql_type = sql_type(column_type);
            arrays.push(match self.shape {
                Shape::MessageLists => (per_list(name), format!("Array({sql_type})")),
                Shape::Plain | Shape::Shares { .. } => (name.to_owned(), sql_type),
            });
        }
        for (prefix, name, sql_type) in OWN_COLUMNS {
            if prefix == self.prefix {
                arrays.push((name.to_owned(), sql_type.to_owned()));
            }
        }
        arrays
    }
}

/// A distinct message is stored once, with a value of this column for each list that has the message.
pub(crate) fn per_list(column: &str) -> String {
    format!("{column}s")
}

fn sql_type(ColumnType { kind, is_nullable }: ColumnType) -> String {
    let plain = match kind {
        ValueKind::Flag => "Bool",
        ValueKind::Integer => "Int64",
        ValueKind::Float => "Float64",
        ValueKind::Time => "DateTime64(6, 'UTC')",
        ValueKind::Text(_) | ValueKind::Payload | ValueKind::TraceId | ValueKind::SpanId => "String",
        ValueKind::TextList => "Array(String)",
    };
    let sql_type = if is_nullable { format!("Nullable({plain})") } else { plain.to_owned() };
    if kind == ValueKind::Text(Variety::Few) { format!("LowCardinality({sql_type})") } else { sql_type }
}

/// Each as `prefix.name Type`, which is how ClickHouse describes it.
fn array_columns() -> Vec<String> {
    let mut columns = Vec::new();
    for nested in NESTED_TABLES.iter() {
        for (name, sql_type) in nested.arrays() {
            columns.push(format!("{}.{name} Array({sql_type})", nested.prefix));
        }
    }
    columns
}

/// The derived columns as they stand in the statement that creates `units`.
pub(crate) fn definitions() -> String {
    let quote_name = |column: &String| format!("`{}", column.replacen(' ', "` ", 1));
    let mut definitions: Vec<String> = array_columns().iter().map(quote_name).collect();
    definitions.push(format!("{DECLARATION_COLUMN} UInt64"));
    definitions.push(format!(
        "CONSTRAINT upgrade_spanbook_to_analyse CHECK {DECLARATION_COLUMN} = {}",
        *DECLARATION_DIGEST
    ));
    definitions.join(",\n")
}

/// Whether a table `units` with these columns, each as `name Type`, has exactly the declared arrays.
pub(crate) fn matches(found: &[String]) -> bool {
    let is_derived = |column: &&String| {
        column.split_once(' ').is_some_and(|(name, _)| {
            name == DECLARATION_COLUMN || (name.contains('.') && !name.starts_with("records."))
        })
    };
    let mut wanted = BTreeSet::from_iter(array_columns());
    wanted.insert(format!("{DECLARATION_COLUMN} UInt64"));
    found.iter().filter(is_derived).cloned().collect::<BTreeSet<_>>() == wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A collector of the first release refuses to deliver to a database that lacks one of its columns.
    #[test]
    fn every_column_of_the_first_release_is_kept() {
        let declared = array_columns();
        for column in include_str!("../sql/first_derived_columns.txt").lines() {
            assert!(declared.iter().any(|declared| declared == column), "{column}");
        }
    }
}
