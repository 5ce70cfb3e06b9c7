//! The rows of the table `units`, and their columns.

use std::iter;

use foldhash::HashMap;
use spanbook_otlp::TraceId;
use spanbook_schema::rows::{ColumnType, DerivedColumn, DerivedRows, Message, Shape, Value, ValueKind};

use super::{routing::Ceded, words};
use crate::{
    block::{Block, Cell, Columns},
    derived_layout::{self, DECLARATION_COLUMN, DECLARATION_DIGEST, NESTED_TABLES, NestedTable},
    raw::{KeyList, RecordKey},
    slices::UnitKey,
};

/// The piece of a row that only gives its group another leader.
pub(super) const CEDING_PIECE: u32 = u32::MAX;

/// Derived rows, and for each of their traces the services beside its own.
type RowAnalysis = (DerivedRows, Vec<(TraceId, Vec<String>)>);

#[derive(Default)]
pub(super) struct Row {
    pub(super) key: UnitKey,
    pub(super) piece: u32,
    pub(super) group_key: UnitKey,
    pub(super) leader: UnitKey,
    /// When the first of its records arrived, and when the last of its unit's did.
    pub(super) arrivals: (u64, u64),
    pub(super) relatives: Vec<UnitKey>,
    pub(super) records: Vec<RecordKey>,
    /// The digests of the spans that other versions replace.
    pub(super) superseded: Vec<u64>,
    pub(super) analysis: Option<Box<RowAnalysis>>,
}

impl Row {
    pub(super) fn ceding(&Ceded { group_key, leader, arrival }: &Ceded) -> Self {
        Self {
            key: group_key,
            piece: CEDING_PIECE,
            group_key,
            leader,
            arrivals: (arrival, arrival),
            ..Self::default()
        }
    }

    /// For each trace of the analysis, its other services.
    fn other_services(&self) -> Vec<&[String]> {
        let Some((rows, services)) = self.analysis.as_deref() else { return Vec::new() };
        let by_trace: HashMap<TraceId, &[String]> =
            services.iter().map(|(id, names)| (*id, names.as_slice())).collect();
        rows.traces.iter().map(|trace| by_trace.get(&trace.trace_id).copied().unwrap_or_default()).collect()
    }
}

/// What one round writes.
pub(super) struct Update {
    pub(super) rows: Vec<Row>,
    /// How many groups were analysed for it.
    pub(super) groups: u64,
}

/// The blocks to insert, in this order. An insert is atomic only within a shard, so with shards the rows that name a
/// group's units go first. If the rest is cut short, the group can still be found whole.
///
/// Each group gets the next version from `first_version` on.
pub(super) fn blocks(Update { rows, .. }: Update, first_version: u64, is_sharded: bool) -> [Block; 2] {
    let mut versions: HashMap<UnitKey, u64> = HashMap::default();
    for row in &rows {
        let next = first_version + versions.len() as u64;
        versions.entry(row.group_key).or_insert(next);
    }
    let mut rows: Vec<&Row> = rows.iter().collect();
    rows.sort_unstable_by_key(|row| (row.key, row.piece));
    let (first, rest): (Vec<&Row>, _) =
        rows.into_iter().partition(|row| !is_sharded || row.key == row.group_key);
    [first, rest].map(|rows| block(&rows, &versions))
}

fn block(rows: &[&Row], versions: &HashMap<UnitKey, u64>) -> Block {
    let mut block = Block::new(rows.len());
    block
        .columns(rows)
        .add("key", |row| row.key)
        .add("piece", |row| row.piece)
        .add("version", |row| versions[&row.group_key])
        .add("group_key", |row| row.group_key)
        .add("leader", |row| row.leader)
        .add("is_empty", |row| row.analysis.is_none() && row.records.is_empty())
        .add("first_arrival", |row| row.arrivals.0)
        .add("last_arrival", |row| row.arrivals.1)
        .add("relatives", |row| row.relatives.clone())
        .add("superseded", |row| row.superseded.clone())
        .add(DECLARATION_COLUMN, |_| *DECLARATION_DIGEST);
    KeyList::write(&mut block, rows.iter().map(|row| row.records.as_slice()));
    let nothing = DerivedRows::default();
    let analyses: Vec<&DerivedRows> =
        rows.iter().map(|row| row.analysis.as_ref().map_or(&nothing, |it| &it.0)).collect();
    for nested in NESTED_TABLES.iter() {
        match nested.shape {
            Shape::MessageLists => add_messages(&mut block, nested, &analyses),
            Shape::Plain | Shape::Shares { .. } => add_declared(&mut block, nested, &analyses),
        }
    }
    block.nested("trace", rows.iter().map(|row| row.other_services())).add("services", <[String]>::to_vec);
    block
        .nested("tool", analyses.iter().map(|rows| &rows.tool_calls))
        .add("words", |call| words::of_tool([call.arguments.as_deref(), call.result.as_deref()]));
    block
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
