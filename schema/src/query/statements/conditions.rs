//! The search filters as conditions of SQL.

use crate::{
    Error,
    query::{
        filters::{Condition, FilterValue, GivenFilter, GivenFilters, ScoreCondition, ScoreTest, ValueKind},
        search::{TimeWindow, parse_time_argument},
        sql_dialect::{SqlDialect, SqlValue, Table, Values},
    },
    time::Timestamp,
};

/// The conversations, with the columns that conditions on traces name too.
pub(super) const CONVERSATIONS: &str =
    "(SELECT *, first_time AS start_time, CAST(NULL AS VARCHAR) AS trace_id FROM conversations)";

pub(super) fn time<D: SqlDialect>(time: Timestamp) -> String {
    D::time_from_micros(&time.timestamp_micros().to_string())
}

/// What follows `FROM` to read the traces that pass all the filters.
pub(super) fn traces_passing<D: SqlDialect>(
    values: &mut Values<D>,
    filters: &GivenFilters,
    now: Timestamp,
) -> Result<String, Error> {
    let conditions = passes_filters(values, filters.as_slice().iter().collect(), &Default::default(), now)?;
    Ok(format!("(SELECT * FROM {} WHERE {conditions})", D::table(Table::Traces)))
}

/// The condition that the time in `column` is within the window.
pub(super) fn is_within<D: SqlDialect>(column: &str, (start, end): TimeWindow) -> String {
    let mut conditions = "true".to_owned();
    for (operator, limit) in [(">=", start), ("<=", end)] {
        conditions.extend(limit.map(|limit| format!(" AND {column} {operator} {}", time::<D>(limit))));
    }
    conditions
}

/// [`row_passes`], and the row's own time passes the filters on time.
pub(super) fn row_passes_in_time<D: SqlDialect>(
    values: &mut Values<D>,
    table: Table,
    filters: &GivenFilters,
    now: Timestamp,
) -> Result<String, Error> {
    let column = if table == Table::ProblemEvents { "time" } else { "start_time" };
    Ok(format!(
        "{} AND {}",
        is_within::<D>(column, filters.window(now)?),
        row_passes(values, table, filters, now)?
    ))
}

/// The condition that a model call or an occurrence of a problem passes the filters, apart from those on time.
/// A filter that the row cannot answer is put to its trace, so a row outside any trace does not pass it.
pub(super) fn row_passes<D: SqlDialect>(
    values: &mut Values<D>,
    table: Table,
    filters: &GivenFilters,
    now: Timestamp,
) -> Result<String, Error> {
    let (mut conditions, mut of_trace) = ("true".to_owned(), Vec::new());
    for given in filters.as_slice().iter().filter(|given| given.filter.kind != ValueKind::Time) {
        let own_condition = match given.filter.condition {
            Condition::AnyRow(own_table, condition) if own_table == table => Some(condition),
            _ => given.filter.row_condition,
        };
        match own_condition {
            Some(condition) => {
                let value = values.bind_text(&given.value.to_string());
                conditions += &format!(" AND ({})", condition.replace('?', &value));
            }
            None => of_trace.push(given),
        }
    }
    if !of_trace.is_empty() {
        let passes = passes_filters(values, of_trace, &Default::default(), now)?;
        let traces = D::table(Table::Traces);
        conditions +=
            &format!(" AND trace_id {} (SELECT trace_id FROM {traces} WHERE {passes})", D::IN_SUBQUERY);
    }
    Ok(conditions)
}

/// The condition on [`Table::Traces`] that a trace passes all the filters. Ages count back from `now`.
pub(super) fn passes_filters<D: SqlDialect>(
    values: &mut Values<D>,
    mut filters: Vec<&GivenFilter>,
    scope: &D::Scope,
    now: Timestamp,
) -> Result<String, Error> {
    // The cheapest come first.
    filters.sort_by_key(|given| match given.filter.condition {
        Condition::Trace(_) | Condition::HasService => (0, None),
        Condition::AnyRow(table, _) => (1, Some(table)),
        Condition::HasScore => (1, None),
        Condition::HasText | Condition::HasTag => (2, None),
    });
    let mut conditions = "true".to_owned();
    for given in filters {
        conditions += &format!(" AND ({})", passes_filter(values, given, scope, now)?);
    }
    Ok(conditions)
}

fn passes_filter<D: SqlDialect>(
    values: &mut Values<D>,
    given: &GivenFilter,
    scope: &D::Scope,
    now: Timestamp,
) -> Result<String, Error> {
    let name = given.filter.name;
    given.check_length()?;
    let is_selected_by = |select: &str| format!("trace_id {} ({select})", D::IN_SUBQUERY);
    let value = match &given.value {
        FilterValue::Text(text) if given.filter.condition == Condition::HasScore => {
            return Ok(has_score(values, ScoreCondition::parse(text)?));
        }
        FilterValue::Tag { key, value } => {
            return Ok(is_selected_by(&D::traces_with_tag(values, key, value, scope)));
        }
        _ => bind(values, given, now)?,
    };
    match given.filter.condition {
        Condition::Trace(condition) => Ok(condition.replace('?', &value)),
        Condition::AnyRow(table, condition) => {
            let (table, condition) = (D::table_within(table, scope), condition.replace('?', &value));
            Ok(is_selected_by(&format!("SELECT trace_id FROM {table} WHERE {condition}")))
        }
        Condition::HasService => Ok(D::trace_has_service(&value)),
        Condition::HasText => Ok(is_selected_by(&D::traces_with_text(&value, scope))),
        Condition::HasTag | Condition::HasScore => {
            Err(Error::bad_request(format!("{name} needs a key and a value")))
        }
    }
}

fn bind<D: SqlDialect>(values: &mut Values<D>, given: &GivenFilter, now: Timestamp) -> Result<String, Error> {
    Ok(match &given.value {
        FilterValue::Number(number) => values.bind(SqlValue::Float(*number)),
        FilterValue::Boolean(boolean) => values.bind(SqlValue::Boolean(*boolean)),
        FilterValue::Time(text) => {
            let micros = parse_time_argument(given.filter.name, text, now)?.timestamp_micros();
            D::time_from_micros(&values.bind(SqlValue::Integer(micros)))
        }
        FilterValue::Text(_) | FilterValue::Tag { .. } => values.bind_text(&given.value.to_string()),
    })
}

/// The condition on [`CONVERSATIONS`] that one passes the filter. None passes a filter that only spans can answer.
pub(super) fn conversation_passes<D: SqlDialect>(
    values: &mut Values<D>,
    given: &GivenFilter,
    now: Timestamp,
) -> Result<String, Error> {
    let condition = match (&given.filter.condition, given.filter.logs_only_condition) {
        (Condition::HasScore, _) => return passes_filter(values, given, &Default::default(), now),
        (Condition::Trace(condition), _) if given.filter.kind == ValueKind::Time => (*condition).to_owned(),
        (Condition::AnyRow(table @ (Table::LlmCalls | Table::ToolCalls), condition), _) => {
            format!(
                "conversation_id {} (SELECT conversation_id FROM {} WHERE {condition})",
                D::IN_SUBQUERY,
                D::table(*table)
            )
        }
        (_, Some(condition)) => condition.to_owned(),
        (_, None) => return Ok("false".to_owned()),
    };
    Ok(condition.replace('?', &bind(values, given, now)?))
}

fn has_score<D: SqlDialect>(values: &mut Values<D>, ScoreCondition { name, test }: ScoreCondition) -> String {
    let name = values.bind_text(name);
    let test = match test {
        None => "true".to_owned(),
        Some(ScoreTest::Number(operator, number)) => {
            format!("score {operator} {}", values.bind(SqlValue::Float(number)))
        }
        Some(ScoreTest::Label(label)) => format!("label = {}", values.bind_text(label)),
    };
    let (passing, is_in) =
        (format!("{} WHERE name = {name} AND {test}", D::table(Table::Evaluations)), D::IN_SUBQUERY);
    format!(
        "trace_id {is_in} (SELECT trace_id FROM {passing})
         OR conversation_id {is_in} (SELECT conversation_id FROM {passing} AND trace_id IS NULL)"
    )
}
