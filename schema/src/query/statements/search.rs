//! Finding the traces that pass a search's filters.

use chrono::Utc;
use serde::{Deserialize, de::DeserializeOwned};
use spanbook_otlp::TraceId;

use super::conditions::{passes_filters, traces_passing};
use crate::{
    Error,
    query::{
        Order, Position, Search, SearchPage,
        filters::{Condition, GivenFilter},
        for_pages::CursorAfter,
        sql_dialect::{SqlConnection, SqlDialect, SqlValue, Table, Values},
    },
    rows::TraceRow,
    time::Timestamp,
};

/// A cursor's key is an `f64`. From this time on, in the year 2255, it cannot tell microseconds apart.
const FIRST_INEXACT_MICROS: i64 = 1 << 53;

pub async fn page<C: SqlConnection>(connection: &C, search: &Search) -> Result<SearchPage, C::Error> {
    let statements = SearchStatements::new(search)?;
    Ok(statements.page_of(statements.matches(connection, &Default::default()).await?))
}

pub(super) async fn cursor_after<C: SqlConnection>(
    connection: &C,
    CursorAfter { search, skipped }: &CursorAfter,
) -> Result<Option<String>, C::Error> {
    #[derive(Deserialize)]
    struct Row {
        sort_key: f64,
        trace_id: TraceId,
    }
    let Some(offset) = skipped.checked_sub(1) else { return Ok(None) };
    let (order, now, mut values) = (search.order_by.unwrap_or_default(), Utc::now(), Values::default());
    let (key, traces) = (sort_key::<C::Dialect>(order), traces_passing(&mut values, &search.filters, now)?);
    let sql = format!(
        "SELECT {key} AS sort_key, trace_id FROM {traces} ORDER BY sort_key DESC, trace_id DESC LIMIT 1 OFFSET {offset}"
    );
    let last: Option<Row> = connection.read_rows(&sql, values).await?.pop();
    Ok(last.map(|Row { sort_key, trace_id }| Position { order, key: sort_key, trace_id, now }.to_cursor()))
}

/// The statements that find one page of a search.
pub struct SearchStatements<'a> {
    search: &'a Search,
    order: Order,
    position: Option<Position>,
    /// Ages count back from this.
    now: Timestamp,
}

/// A trace that passes the cheap filters, and has yet to be tried against the [costly](is_costly) ones.
#[derive(Deserialize)]
pub struct Candidate {
    pub trace_id: TraceId,
    start_time: Option<Timestamp>,
}

/// Which rows one statement asks for.
struct Selection<'a, D: SqlDialect> {
    columns: &'a str,
    filters: Vec<&'a GivenFilter>,
    scope: &'a D::Scope,
    limit: usize,
}

/// Two ways to put traces in the same order.
#[derive(Clone, Copy, PartialEq)]
enum Sorting {
    /// By the column `start_time` itself, which lets a database skip the blocks of older traces.
    ByStartColumn,
    /// By [`sort_key`], which serves every order and every time.
    ByKey,
}

impl<'a> SearchStatements<'a> {
    pub fn new(search: &'a Search) -> Result<Self, Error> {
        let (order, position) = (search.order_by.unwrap_or_default(), search.position()?);
        let now = position.map_or_else(Utc::now, |position| position.now);
        // A window that ends before it starts is an error, not an empty result.
        search.filters.window(now)?;
        Ok(Self { search, order, position, now })
    }

    /// No trace that starts before this is sought.
    pub fn earliest_start(&self) -> Result<Option<Timestamp>, Error> {
        Ok(self.search.filters.window(self.now)?.0)
    }

    /// The rows of a full page, and one more that tells whether another page follows.
    pub fn rows_wanted(&self) -> usize {
        self.search.page_size() + 1
    }

    /// The first traces that pass all the filters, judged by the rows within `scope`.
    pub async fn matches<C: SqlConnection>(
        &self,
        connection: &C,
        scope: &<C::Dialect as SqlDialect>::Scope,
    ) -> Result<Vec<TraceRow>, C::Error> {
        let filters = self.search.filters.as_slice().iter().collect();
        let selection =
            Selection { columns: C::Dialect::TRACE_COLUMNS, filters, scope, limit: self.rows_wanted() };
        self.read(connection, &selection, |trace: &TraceRow| trace.start_time).await
    }

    /// The first `limit` candidates, in the order of the search.
    pub async fn candidates<C: SqlConnection>(
        &self,
        connection: &C,
        limit: usize,
    ) -> Result<Vec<Candidate>, C::Error> {
        let filters = self.search.filters.as_slice().iter().filter(|given| !is_costly(given)).collect();
        let selection =
            Selection { columns: "trace_id, start_time", filters, scope: &Default::default(), limit };
        self.read(connection, &selection, |candidate: &Candidate| candidate.start_time).await
    }

    /// Makes the page out of the rows that [`Self::matches`] gave.
    pub fn page_of(&self, mut traces: Vec<TraceRow>) -> SearchPage {
        let Self { search, order, now, .. } = *self;
        let has_more = traces.len() > search.page_size();
        traces.truncate(search.page_size());
        let next_cursor = traces
            .last()
            .filter(|_| has_more)
            .map(|last| Position { order, key: order.key(last), trace_id: last.trace_id, now }.to_cursor());
        SearchPage { traces, next_cursor, why_empty: None }
    }

    async fn read<C: SqlConnection, T: DeserializeOwned>(
        &self,
        connection: &C,
        selection: &Selection<'_, C::Dialect>,
        start_time: fn(&T) -> Option<Timestamp>,
    ) -> Result<Vec<T>, C::Error> {
        let is_exact = |micros: i64| (0..FIRST_INEXACT_MICROS).contains(&micros);
        if self.order == Order::StartTime
            && self.position.is_none_or(|position| is_exact(position.key as i64))
        {
            let (sql, values) = self.select(selection, Sorting::ByStartColumn)?;
            let rows: Vec<T> = connection.read_rows(&sql, values).await?;
            // Times that share a key must come in the order of their trace ids, or the next page would skip some.
            if rows.first().and_then(start_time).is_none_or(|newest| is_exact(newest.timestamp_micros())) {
                return Ok(rows);
            }
        }
        let (sql, values) = self.select(selection, Sorting::ByKey)?;
        connection.read_rows(&sql, values).await
    }

    fn select<D: SqlDialect>(
        &self,
        selection: &Selection<'_, D>,
        sorting: Sorting,
    ) -> Result<(String, Values<D>), Error> {
        let Selection { columns, filters, scope, limit } = selection;
        let mut values = Values::default();
        let mut conditions = passes_filters::<D>(&mut values, filters.clone(), scope, self.now)?;
        let key = match sorting {
            Sorting::ByStartColumn => "start_time".to_owned(),
            Sorting::ByKey => sort_key::<D>(self.order),
        };
        if let Some(position) = self.position {
            let last_key = match sorting {
                Sorting::ByStartColumn => {
                    D::time_from_micros(&values.bind(SqlValue::Integer(position.key as i64)))
                }
                Sorting::ByKey => values.bind(SqlValue::Float(position.key)),
            };
            let last_id = values.bind_text(&position.trace_id.to_string());
            conditions += &format!(
                " AND ({key} <= {last_key} OR {key} IS NULL) \
                  AND ({key} < {last_key} OR {key} IS NULL OR trace_id < {last_id})"
            );
        }
        let traces = D::table_within(Table::Traces, scope);
        let limit = values.bind(SqlValue::Integer(i64::try_from(*limit).unwrap_or(i64::MAX)));
        let order = format!("ORDER BY {key} DESC NULLS LAST, trace_id DESC");
        // The columns are selected last, so that texts are fetched only for the rows of the page.
        let sql = format!(
            "SELECT {columns} FROM (SELECT * FROM {traces} WHERE {conditions} {order} LIMIT {limit}) {order}"
        );
        Ok((sql, values))
    }
}

/// Whether a filter reads spans, calls or texts, of which there are many for each trace.
pub fn is_costly(given: &GivenFilter) -> bool {
    matches!(
        given.filter.condition,
        Condition::HasText
            | Condition::HasTag
            | Condition::AnyRow(Table::Spans | Table::LlmCalls | Table::ToolCalls, _)
    )
}

/// The same number as [`Order::key`].
pub(super) fn sort_key<D: SqlDialect>(order: Order) -> String {
    let known_value = match order {
        Order::StartTime => D::to_double(&D::micros_of_time("start_time")),
        Order::Duration => "duration_ms".to_owned(),
        Order::Tokens => {
            let (input, output) = (D::to_double("input_tokens"), D::to_double("output_tokens"));
            format!("{input} + {output}, {input}, {output}")
        }
        Order::Cost => "cost_usd".to_owned(),
        Order::LastTime => D::to_double(&D::micros_of_time("last_time")),
    };
    format!("coalesce({known_value}, -1)")
}
