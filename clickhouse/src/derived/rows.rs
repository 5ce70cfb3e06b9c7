//! Analysed groups as rows of the table `units`.

use std::iter;

use foldhash::HashMap;
use spanbook_analysis::Analysis;
use spanbook_schema::rows::{ColumnType, DerivedColumn, DerivedRows, Message, Shape, Value, ValueKind};

use super::{
    related::{AnalysedGroup, RecordsOfKey, RowKey, row_key_of_trace},
    words,
};
use crate::{
    block::{Block, Cell, Columns},
    derived_layout::{self, DECLARATION_COLUMN, DECLARATION_DIGEST, NESTED_TABLES, NestedTable},
    raw::KeyList,
};

struct Row<'a> {
    key: RowKey,
    version: u64,
    members: &'a RecordsOfKey,
    group: &'a AnalysedGroup<'a>,
    arrivals: (u64, u64),
    /// Empty in all but the first row of a group.
    analysis: &'a Analysis,
}

/// Each group gets the next version.
pub(super) fn block(groups: &[AnalysedGroup], first_version: u64) -> Block {
    let (mut rows, nothing) = (Vec::new(), Analysis::default());
    for (version, group) in (first_version..).zip(groups) {
        let arrivals = (group.first_arrival, group.last_arrival);
        for (index, &(key, members)) in group.rows.iter().enumerate() {
            let analysis = if index == 0 { &group.analysis } else { &nothing };
            rows.push(Row { key, version, members, group, arrivals, analysis });
        }
    }
    rows.sort_unstable_by_key(|row| row.key);
    let mut block = Block::new(rows.len());
    block
        .columns(&rows)
        .add("key", |row| row.key)
        .add("version", |row| row.version)
        .add("first_arrival", |row| row.arrivals.0)
        .add("last_arrival", |row| row.arrivals.1)
        .add("relatives", Row::relatives)
        .add("superseded", |row| if row.is_first() { row.group.superseded.clone() } else { Vec::new() });
    KeyList::write(&mut block, rows.iter().map(|row| row.members.records.as_slice()));
    if let Some(digest) = *DECLARATION_DIGEST {
        block.columns(&rows).add(DECLARATION_COLUMN, |_| digest);
    }
    let analyses: Vec<&DerivedRows> = rows.iter().map(|row| &row.analysis.rows).collect();
    for nested in NESTED_TABLES.iter() {
        match nested.shape {
            Shape::MessageLists => add_messages(&mut block, nested, &analyses),
            Shape::Plain | Shape::Shares { .. } => add_declared(&mut block, nested, &analyses),
        }
    }
    block.nested("trace", rows.iter().map(Row::services)).add("services", <[String]>::to_vec);
    block
        .nested("tool", analyses.iter().map(|rows| &rows.tool_calls))
        .add("words", |call| words::of_tool([call.arguments.as_deref(), call.result.as_deref()]));
    block
}

impl Row<'_> {
    fn is_first(&self) -> bool {
        self.key == self.group.rows[0].0
    }

    /// The first unit names the others, and they name it.
    fn relatives(&self) -> Vec<RowKey> {
        let (first, others) = self.group.rows.split_at(1);
        if self.is_first() { others } else { first }.iter().map(|(key, _)| *key).collect()
    }

    /// For each trace of the analysis, the services of its spans.
    fn services(&self) -> Vec<&[String]> {
        if self.analysis.traces.is_empty() {
            return Vec::new();
        }
        let units: HashMap<RowKey, &RecordsOfKey> = self.group.rows.iter().copied().collect();
        let of_trace = |id| Some(units.get(&row_key_of_trace(id))?.services.as_slice());
        self.analysis.traces.iter().map(|trace| of_trace(trace.trace_id).unwrap_or_default()).collect()
    }
}

/// Adds the declared arrays of one prefix. Each of `analyses` fills one row of the block.
fn add_declared(block: &mut Block, nested: &NestedTable, analyses: &[&DerivedRows]) {
    // The columns are read into one list for the whole block, and each row has a range of places in it.
    let (mut ranges, mut kinds) = (Vec::new(), Vec::new());
    for rows in analyses {
        let first = kinds.len();
        for table in &nested.tables {
            let kind = if let Shape::Shares { kind } = table.shape { kind } else { "" };
            kinds.extend(iter::repeat_n(kind, table.count_rows(rows)));
        }
        ranges.push(first..kinds.len());
    }
    let mut columns = block.nested(nested.prefix, ranges);
    if let Shape::Shares { .. } = nested.shape {
        let keys = read_column(nested, analyses, |columns| columns.first());
        columns.add("kind", |place| kinds[place]).add("id", |place| keys[place].text().unwrap_or_default());
    }
    for (name, column_type) in nested.declared_columns() {
        let values =
            read_column(nested, analyses, |columns| columns.iter().find(|column| column.name == name));
        write_typed(column_type, OneValue { columns: &mut columns, name, values: &values });
    }
}

/// The values of the column that `choose` picks in each table. A table without it gives NULL.
fn read_column<'r>(
    nested: &NestedTable,
    analyses: &[&'r DerivedRows],
    choose: impl Fn(&'static [DerivedColumn]) -> Option<&'static DerivedColumn>,
) -> Vec<Value<'r>> {
    let chosen: Vec<_> = nested.tables.iter().map(|&table| (table, choose(&table.columns))).collect();
    let mut values = Vec::new();
    for rows in analyses {
        for (table, column) in &chosen {
            match column {
                Some(column) => column.read(rows, &mut values),
                None => values.extend(iter::repeat_n(Value::Null, table.count_rows(rows))),
            }
        }
    }
    values
}

/// Where a message stands: the list's place among all lists of the block, and the position in that list.
type Uses = Vec<(usize, i64)>;

/// Adds each distinct message of a group once, with the declared columns of every list that has it.
fn add_messages(block: &mut Block, nested: &NestedTable, analyses: &[&DerivedRows]) {
    let (mut messages, mut list_place) = (Vec::new(), 0);
    for rows in analyses {
        let mut distinct: HashMap<&Message, Uses> = HashMap::default();
        for list in &rows.messages {
            for (position, message) in (0..).zip(&list.messages) {
                distinct.entry(message).or_default().push((list_place, position));
            }
            list_place += 1;
        }
        messages.push(distinct);
    }
    let mut columns = block.nested(
        nested.prefix,
        messages.iter().map(|distinct| distinct.iter().map(|(message, uses)| (*message, uses))),
    );
    columns
        .add("role", |(message, _)| message.role.as_deref())
        .add("text", |(message, _)| Message::text_of(&message.parts))
        .add("parts", |(message, _)| message.parts.as_str())
        .add("has_attachment", |(message, _)| message.has_attachment)
        .add("words", |(message, _)| words::of_message(&message.parts))
        .add("positions", |(_, uses)| Vec::from_iter(uses.iter().map(|(_, position)| *position)));
    for (name, column_type) in nested.declared_columns() {
        let values =
            read_column(nested, analyses, |columns| columns.iter().find(|column| column.name == name));
        let name = &derived_layout::per_list(name);
        write_typed(column_type, ValuePerList { columns: &mut columns, name, values: &values });
    }
}

/// Adds one column to a block, once it is told how a value becomes a cell.
trait ColumnWriter<'v> {
    fn write<C: Cell>(self, cell: impl Fn(&'v Value<'v>) -> C);
}

struct OneValue<'c, 'b, 'v> {
    columns: &'c mut Columns<'b, usize>,
    name: &'c str,
    values: &'v [Value<'v>],
}

impl<'v> ColumnWriter<'v> for OneValue<'_, '_, 'v> {
    fn write<C: Cell>(self, cell: impl Fn(&'v Value<'v>) -> C) {
        self.columns.add(self.name, |place| cell(&self.values[place]));
    }
}

struct ValuePerList<'c, 'b, 'm, 'v> {
    columns: &'c mut Columns<'b, (&'m Message, &'m Uses)>,
    name: &'c str,
    values: &'v [Value<'v>],
}

impl<'v> ColumnWriter<'v> for ValuePerList<'_, '_, '_, 'v> {
    fn write<C: Cell>(self, cell: impl Fn(&'v Value<'v>) -> C) {
        let cells = |uses: &Uses| Vec::from_iter(uses.iter().map(|(list, _)| cell(&self.values[*list])));
        self.columns.add(self.name, |(_, uses)| cells(uses));
    }
}

/// A column that cannot be NULL gets a default only in the rows of a table that does not declare it.
fn write_typed<'v>(ColumnType { kind, is_nullable }: ColumnType, writer: impl ColumnWriter<'v>) {
    match (kind, is_nullable) {
        (ValueKind::Flag, _) => writer.write(|value| value.flag().unwrap_or_default()),
        (ValueKind::Integer, false) => writer.write(|value| value.integer().unwrap_or_default()),
        (ValueKind::Integer, true) => writer.write(Value::integer),
        (ValueKind::Float, _) => writer.write(Value::float),
        (ValueKind::Time, _) => writer.write(Value::time),
        (ValueKind::Text(_), false) => writer.write(|value| value.text().unwrap_or_default()),
        (ValueKind::Text(_) | ValueKind::Payload, _) => writer.write(Value::text),
        (ValueKind::TextList, _) => writer.write(|value| value.text_list().unwrap_or_default().to_vec()),
        (ValueKind::TraceId, false) => {
            writer.write(|value| value.trace_id().map(|id| id.to_string()).unwrap_or_default())
        }
        (ValueKind::TraceId, true) => writer.write(Value::trace_id),
        (ValueKind::SpanId, _) => writer.write(Value::span_id),
    }
}
