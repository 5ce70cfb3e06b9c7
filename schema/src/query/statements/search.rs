//! Finding the traces that pass a search's filters.

use chrono::Utc;

use crate::{
    Error,
    query::{
        Order, Position, Search, SearchPage,
        filters::{Condition, FilterValue, GivenFilter, GivenFilters},
        search::parse_time_argument,
        sql_dialect::{SqlConnection, SqlDialect, SqlValue, Table, Values},
    },
    rows::TraceRow,
    time::Timestamp,
};

const LONGEST_TEXT_CHARS: usize = 2000;

pub async fn page<C: SqlConnection>(connection: &C, search: &Search) -> Result<SearchPage, C::Error> {
    let (order, position) = (search.order_by.unwrap_or_default(), search.position()?);
    let now = position.map_or_else(Utc::now, |position| position.now);
    // A window that ends before it starts is an error, not an empty result.
    search.window(now)?;

    let mut values = Values::default();
    let mut conditions = passes_filters(&mut values, &search.filters, now)?;
    let key = sort_key::<C::Dialect>(order);
    if let Some(position) = position {
        let last_key = values.bind(SqlValue::Float(position.key));
        let last_id = values.bind_text(&position.trace_id.to_string());
        conditions += &format!(" AND ({key} < {last_key} OR ({key} = {last_key} AND trace_id < {last_id}))");
    }
    // The extra row tells whether another page follows.
    let sql = format!(
        "SELECT {} FROM {} WHERE {conditions} ORDER BY {key} DESC, trace_id DESC LIMIT {}",
        C::Dialect::TRACE_COLUMNS,
        C::Dialect::table(Table::Traces),
        search.page_size() + 1
    );
    let mut traces: Vec<TraceRow> = connection.read_rows(&sql, values).await?;

    let has_more = traces.len() > search.page_size();
    traces.truncate(search.page_size());
    let next_cursor = traces
        .last()
        .filter(|_| has_more)
        .map(|last| Position { order, key: order.key(last), trace_id: last.trace_id, now }.to_cursor());
    Ok(SearchPage { traces, next_cursor, why_empty: None })
}

/// The same number as [`Order::key`].
fn sort_key<D: SqlDialect>(order: Order) -> String {
    let known_value = match order {
        Order::StartTime => D::to_double(&D::micros_of_time("start_time")),
        Order::Duration => "duration_ms".to_owned(),
        Order::Tokens => {
            let (input, output) = (D::to_double("input_tokens"), D::to_double("output_tokens"));
            format!("{input} + {output}, {input}, {output}")
        }
        Order::Cost => "cost_usd".to_owned(),
    };
    format!("coalesce({known_value}, -1)")
}

/// The condition on [`Table::Traces`] that a trace passes all the filters. Ages count back from `now`.
fn passes_filters<D: SqlDialect>(
    values: &mut Values<D>,
    filters: &GivenFilters,
    now: Timestamp,
) -> Result<String, Error> {
    let mut cheapest_first: Vec<&GivenFilter> = filters.as_slice().iter().collect();
    cheapest_first.sort_by_key(|given| match given.filter.condition {
        Condition::Trace(_) | Condition::HasService => (0, None),
        Condition::AnyRow(table, _) => (1, Some(table)),
        Condition::HasText | Condition::HasTag => (2, None),
    });
    let mut conditions = "true".to_owned();
    for given in cheapest_first {
        conditions += &format!(" AND ({})", passes_filter(values, given, now)?);
    }
    Ok(conditions)
}

fn passes_filter<D: SqlDialect>(
    values: &mut Values<D>,
    given: &GivenFilter,
    now: Timestamp,
) -> Result<String, Error> {
    let name = given.filter.name;
    let is_selected_by = |select: &str| format!("trace_id {} ({select})", D::IN_SUBQUERY);
    let value = match &given.value {
        FilterValue::Text(text) => values.bind_text(text),
        FilterValue::Number(number) => values.bind(SqlValue::Float(*number)),
        FilterValue::Boolean(boolean) => values.bind(SqlValue::Boolean(*boolean)),
        FilterValue::Time(text) => {
            let micros = parse_time_argument(name, text, now)?.timestamp_micros();
            D::time_from_micros(&values.bind(SqlValue::Integer(micros)))
        }
        FilterValue::Tag { key, value } => {
            return Ok(is_selected_by(&D::traces_with_tag(values, key, value)));
        }
    };
    match given.filter.condition {
        Condition::Trace(condition) => Ok(condition.replace('?', &value)),
        Condition::AnyRow(table, condition) => {
            let (table, condition) = (D::table(table), condition.replace('?', &value));
            Ok(is_selected_by(&format!("SELECT trace_id FROM {table} WHERE {condition}")))
        }
        Condition::HasService => Ok(D::trace_has_service(&value)),
        Condition::HasText if given.value.to_string().chars().count() > LONGEST_TEXT_CHARS => {
            Err(Error::bad_request(format!("{name} is longer than {LONGEST_TEXT_CHARS} characters"))
                .with_hint("search for a distinctive part of it"))
        }
        Condition::HasText => Ok(is_selected_by(&D::traces_with_text(&value))),
        Condition::HasTag => Err(Error::bad_request(format!("{name} needs a key and a value"))),
    }
}
