//! What the SQL of one database spells differently from the other's.
//!
//! The statements behind the queries are written once, in
//! [`statements`](super::statements), against the two traits here.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::Error;

/// A table that the shared statements read. The columns that they use have the same names in both stores.
///
/// The order is the one in which a search consults them: the smaller tables come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    /// It has the stored columns, and `outcome`.
    Traces,
    Evaluations,
    ProblemEvents,
    /// What each trace adds to a conversation, by `conversation_id`.
    ConversationShares,
    /// What each trace adds to a run, by `run_id`.
    RunShares,
    LlmCalls,
    ToolCalls,
    Findings,
    /// Every version of every span.
    Spans,
    /// The store's own notes, each with a `key` and a `value`.
    Notes,
}

/// A value that came from a user or from telemetry, and so must never be read as SQL.
#[derive(Debug, Clone, PartialEq)]
pub enum SqlValue {
    Text(String),
    Integer(i64),
    Unsigned(u64),
    Float(f64),
    Boolean(bool),
}

/// Every `&str` that these functions take is SQL, unless its description says that it is a value.
pub trait SqlDialect: Sized {
    /// The part of the tables that a search reads. The default is all of them.
    type Scope: Default;

    /// The operator `IN`, where a subquery on another table follows.
    const IN_SUBQUERY: &str;
    /// Selects the columns of the view `traces` from [`Table::Traces`].
    const TRACE_COLUMNS: &str;
    /// The columns by which a call is joined to its trace.
    const TRACE_JOIN_COLUMNS: &str;
    /// A column of [`Table::Traces`] whose number grows each time that a trace is written.
    const VERSION_COLUMN: &str;
    /// The table in which the highest [`Self::VERSION_COLUMN`] is cheapest to find.
    const VERSION_TABLE: &str;
    /// The column `span_id` of a derived table, in hex.
    const SPAN_ID: &str;
    /// Gives a row for each service that a trace has spans of. The trace's own `service_name` may be left out.
    const EACH_SERVICE: &str;

    /// What follows `FROM` to read the table.
    fn table(table: Table) -> &'static str;

    /// What follows `FROM` to read at least those rows of the table that are within the scope.
    fn table_within(table: Table, _scope: &Self::Scope) -> String {
        Self::table(table).to_owned()
    }

    /// What stands for the statement's value number `position`, counted from 1: a placeholder, or a literal
    /// that nothing in the value can end.
    fn value(position: usize, value: &SqlValue) -> String;

    fn time_from_micros(micros: &str) -> String;

    fn micros_of_time(time: &str) -> String;

    fn to_double(number: &str) -> String;

    /// Divides whole numbers, and drops the remainder.
    fn integer_division(dividend: &str, divisor: i64) -> String;

    /// Sums whole numbers in 128 bits, so that the sum cannot wrap around.
    fn wide_sum(column: &str) -> String;

    fn count_where(condition: &str) -> String;

    /// A list of the exact percentiles, by nearest rank. Each is `NULL` if the column has no value.
    fn percentiles(column: &str, fractions: &[f64]) -> String;

    /// An aggregate that lists the distinct values of a column in order, without `NULL`.
    fn sorted_distinct(column: &str) -> String;

    /// The condition that `column` is one of the values `texts`.
    fn is_among(values: &mut Values<Self>, column: &str, texts: &[&str]) -> String;

    /// The condition that a span of the trace belongs to `service`.
    fn trace_has_service(service: &str) -> String;

    /// Selects the `trace_id` of the traces that have `text` in one of their
    /// [searched words](super::any_searched_word), in a span's status or in an exception.
    fn traces_with_text(text: &str, scope: &Self::Scope) -> String;

    /// Selects the `trace_id` of the spans on which, or on whose resource, the attribute `key` is `value` or a
    /// list that holds it. Both are values.
    fn traces_with_tag(values: &mut Values<Self>, key: &str, value: &str, scope: &Self::Scope) -> String;
}

/// Runs the shared statements on one database.
pub trait SqlConnection {
    type Dialect: SqlDialect;
    type Error: From<Error>;

    /// Reads each row into a type whose fields are named like the columns.
    fn read_rows<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: Values<Self::Dialect>,
    ) -> impl Future<Output = Result<Vec<T>, Self::Error>>;
}

/// The values of one statement. A value reaches the statement's text only through [`Values::bind`].
pub struct Values<D> {
    bound: Vec<SqlValue>,
    dialect: PhantomData<D>,
}

impl<D> Default for Values<D> {
    fn default() -> Self {
        Self { bound: Vec::new(), dialect: PhantomData }
    }
}

impl<D: SqlDialect> Values<D> {
    /// Returns the SQL that stands for the value. The statement must use it, and may do so several times.
    pub fn bind(&mut self, value: SqlValue) -> String {
        let sql = D::value(self.bound.len() + 1, &value);
        self.bound.push(value);
        sql
    }

    pub fn bind_text(&mut self, text: &str) -> String {
        self.bind(SqlValue::Text(text.to_owned()))
    }

    /// The values in the order of their positions.
    pub fn into_vec(self) -> Vec<SqlValue> {
        self.bound
    }
}
