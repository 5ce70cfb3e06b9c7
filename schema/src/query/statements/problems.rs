//! The view `problems`, and the list of problems within some filters.
//!
//! A problem's state is one of the store's notes, since it must outlive the derived tables.

use chrono::Utc;
use futures_util::future::try_join;

use super::{
    conditions::{row_passes_in_time, time, traces_passing},
    measures::count_outcomes,
};
use crate::{
    Counted, Listed,
    query::{
        ListProblems, OutcomeCounts, Problem, ProblemOptions, ProblemPage, ProblemState,
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
    },
    time::Timestamp,
};

const KEY_PREFIX: &str = "problem ";
const TIME_DIGITS: usize = 19;

/// The key and the value of the note that gives a problem its state. What occurs after `since` undoes `resolved`.
pub fn state_note(problem_id: &str, state: ProblemState, since: Timestamp) -> (String, String) {
    (format!("{KEY_PREFIX}{problem_id}"), format!("{:0TIME_DIGITS$}{state}", since.timestamp_micros()))
}

/// The keys and the values of all those notes.
pub async fn state_notes<C: SqlConnection>(connection: &C) -> Result<Vec<(String, String)>, C::Error> {
    #[derive(serde::Deserialize)]
    struct Note {
        key: String,
        value: String,
    }
    let sql =
        format!("SELECT key, value FROM {} WHERE key LIKE '{KEY_PREFIX}%'", C::Dialect::table(Table::Notes));
    let notes: Vec<Note> = connection.read_rows(&sql, Values::default()).await?;
    Ok(notes.into_iter().map(|note| (note.key, note.value)).collect())
}

/// The query of the view `problems`.
pub fn view<D: SqlDialect>() -> String {
    format!(
        "SELECT problem_id, kind, title, service_name, first_seen, last_seen, traces, failed_traces, users, versions,
            example_trace_id, state, occurrences, conversations
         FROM ({})",
        with_states::<D>(&counts::<D>(D::table(Table::ProblemEvents)))
    )
}

fn counts<D: SqlDialect>(events: &str) -> String {
    let distinct = |value: &str, name: &str| format!("CAST(count(DISTINCT {value}) AS BIGINT) AS {name}");
    let distinct_counts = [
        distinct("it.trace_id", "traces"),
        distinct("if(it.has_root_failed, it.trace_id, NULL)", "failed_traces"),
        distinct("it.user_id", "users"),
        distinct("it.conversation_id", "conversations"),
    ];
    format!(
        "SELECT problem_id, min(it.kind) AS kind, min(it.title) AS title, min(it.service_name) AS service_name,
            min(it.time) AS first_seen, max(it.time) AS last_seen, {}, {} AS versions,
            argMax(it.trace_id, (it.time, it.trace_id)) AS example_trace_id, CAST(count(*) AS BIGINT) AS occurrences
         FROM {events} AS it GROUP BY problem_id",
        distinct_counts.join(", "),
        D::sorted_distinct("it.version")
    )
}

/// Adds `state` to a query that gives each problem with the `last_seen` of all its occurrences.
fn with_states<D: SqlDialect>(problems: &str) -> String {
    format!(
        "SELECT *, CASE WHEN noted_state = 'resolved' AND {} > noted_micros THEN 'regressed'
                WHEN noted_state <> '' THEN noted_state ELSE 'open' END AS state
         FROM ({problems}) AS problems
         LEFT JOIN (
            SELECT substring(key, {}) AS noted_id, CAST(substring(value, 1, {TIME_DIGITS}) AS BIGINT) AS noted_micros,
                substring(value, {}) AS noted_state
            FROM {} WHERE key LIKE '{KEY_PREFIX}%'
         ) AS states ON noted_id = problem_id",
        D::micros_of_time("last_seen"),
        KEY_PREFIX.len() + 1,
        TIME_DIGITS + 1,
        D::table(Table::Notes),
    )
}

pub async fn page<C: SqlConnection>(connection: &C, request: &ListProblems) -> Result<ProblemPage, C::Error> {
    let (now, mut values) = (Utc::now(), Values::default());
    let (start, _) = request.filters.window(now)?;
    let passes = row_passes_in_time(&mut values, Table::ProblemEvents, &request.filters, now)?;
    let mut trace_values = Values::default();
    let traces = traces_passing(&mut trace_values, &request.filters, now)?;
    let outcomes = format!("SELECT {} FROM {traces}", count_outcomes::<C::Dialect>());
    let (Listed { total, shown }, mut outcomes) = try_join(
        list(connection, (&passes, values), start, &request.options),
        connection.read_rows::<OutcomeCounts>(&outcomes, trace_values),
    )
    .await?;
    Ok(ProblemPage { problems: shown, total, outcomes: outcomes.pop().unwrap_or_default() })
}

/// The problems of the occurrences that meet the condition. One is new if it has no occurrence before `start`.
pub(super) async fn list<C: SqlConnection>(
    connection: &C,
    (condition, values): (&str, Values<C::Dialect>),
    start: Option<Timestamp>,
    options: &ProblemOptions,
) -> Result<Listed<Problem>, C::Error> {
    let events = C::Dialect::table(Table::ProblemEvents);
    let within_filters = counts::<C::Dialect>(&format!("(SELECT * FROM {events} WHERE {condition})"));
    let overall = with_states::<C::Dialect>(&format!(
        "SELECT problem_id, min(time) AS first_ever, max(time) AS last_seen FROM {events} GROUP BY problem_id"
    ));
    let is_new =
        start.map_or("true".to_owned(), |start| format!("first_ever >= {}", time::<C::Dialect>(start)));
    let mut has_state = options.state.map_or("true".to_owned(), |state| format!("state = '{state}'"));
    if options.only_news {
        has_state += " AND (state = 'regressed' OR (state = 'open' AND is_new))";
    }
    let (limit, offset) = (options.page_size(), options.offset.unwrap_or(0));
    let sql = format!(
        "SELECT *, count(*) OVER () AS total FROM ({within_filters}) AS counted
         JOIN (SELECT problem_id AS overall_id, state, CAST(coalesce({is_new}, true) AS BOOLEAN) AS is_new FROM ({overall}))
            AS overall ON overall_id = problem_id
         WHERE {has_state}
         ORDER BY state IN ('resolved', 'ignored'), failed_traces DESC, occurrences DESC, problem_id
         LIMIT {limit} OFFSET {offset}"
    );
    Ok(connection.read_rows::<Counted<Problem>>(&sql, values).await?.into())
}
