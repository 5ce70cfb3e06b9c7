//! The statements that make the views of telemetry: `sql/views.sql`, and the declared derived views.

use spanbook_schema::rows::{
    ColumnType, DERIVED_TABLES, DerivedTable, Shape, Source, Summary, ValueKind, ViewColumn,
};

use crate::derived_layout;

pub(crate) fn statements() -> String {
    let mut statements = include_str!("../sql/views.sql").to_owned();
    for table in DERIVED_TABLES.iter() {
        let (view, stored, columns) = (table.names.view, table.names.duckdb_table, select_list(table));
        if table.shape == Shape::Plain {
            statements += &format!("CREATE VIEW {view} AS SELECT {columns} FROM store.{stored};\n");
        } else {
            statements = statements.replace(&format!("{{columns of {view}}}"), &columns);
        }
    }
    statements
}

fn select_list(table: &DerivedTable) -> String {
    let mut columns = Vec::new();
    for ViewColumn { name, source, .. } in &table.view_columns {
        let expression = match *source {
            Source::Stored(column_type) => shown_value(name, column_type),
            Source::Summarised(summary, column_type) => summarised(name, summary, column_type),
            Source::Aggregate { duckdb, .. } | Source::Expression { duckdb, .. } => duckdb.to_owned(),
        };
        columns.push(format!("{expression} AS {name}"));
    }
    columns.join(", ")
}

/// A stored column as users see it.
fn shown_value(name: &str, column_type: ColumnType) -> String {
    match column_type.kind {
        ValueKind::SpanId => format!("spanbook_hex({name})"),
        ValueKind::Payload => format!("spanbook_payload({})", derived_layout::payload_id(name)),
        _ => name.to_owned(),
    }
}

fn summarised(name: &str, summary: Summary, column_type: ColumnType) -> String {
    let value = shown_value(name, column_type);
    let is_count = column_type == ColumnType { kind: ValueKind::Integer, is_nullable: false };
    match summary {
        Summary::Key => value,
        Summary::Sum if is_count => format!("sum({value})::BIGINT"),
        // A number that a sender reported can be of any size, so its sum keeps 128 bits.
        Summary::Sum => format!("sum({value})"),
        Summary::Min => format!("min({value})"),
        Summary::Max => format!("max({value})"),
        Summary::Earliest => format!("arg_min({value}, (first_time, {value}))"),
        Summary::Latest => format!("arg_max({value}, (last_time, {value}))"),
    }
}
