//! Lists across traces. Each first picks its few rows by narrow columns, and then reads only those whole.

use serde::Deserialize;

use crate::query::{
    Arrivals, FindingGroup, ThreadFilter, ThreadKind, ThreadPage,
    for_pages::ScoresOf,
    sql_dialect::{SqlConnection, SqlDialect, SqlValue, Table, Values},
};
use crate::{
    Listed,
    rows::{DERIVED_TABLES, Evaluation, Shape, Source, Summary, ValueKind, ViewColumn},
};

/// The parent that a run's shares name. A run is never its own parent.
const PARENT_RUN_ID: &str = "min(nullif(it.parent_run_id, it.run_id))";

pub async fn threads<C: SqlConnection>(
    connection: &C,
    filter: &ThreadFilter,
) -> Result<ThreadPage, C::Error> {
    let (ids, total) = match filter {
        ThreadFilter { kind: ThreadKind::Conversation, parent_run_id: Some(_), .. } => (Vec::new(), None),
        ThreadFilter { kind: _, id: Some(id), parent_run_id: None, offset: 0 } => (vec![id.clone()], None),
        _ => thread_ids(connection, filter).await.map(|ids| (ids.shown, Some(ids.total)))?,
    };
    if ids.is_empty() {
        return Ok(ThreadPage::default());
    }
    let mut values = Values::default();
    let sql = select_threads(&mut values, filter.kind, &ids);
    let threads = connection.read_rows(&sql, values).await?;
    let total = total.unwrap_or(threads.len());
    Ok(ThreadPage { threads, has_more: filter.offset as usize + ids.len() < total, total })
}

fn shares_table<D: SqlDialect>(kind: ThreadKind) -> &'static str {
    D::table(match kind {
        ThreadKind::Conversation => Table::ConversationShares,
        ThreadKind::Run => Table::RunShares,
    })
}

/// The ids on the page.
async fn thread_ids<C: SqlConnection>(
    connection: &C,
    filter: &ThreadFilter,
) -> Result<Listed<String>, C::Error> {
    #[derive(Deserialize)]
    struct Row {
        id: String,
        total: usize,
    }
    let ThreadFilter { kind, id, parent_run_id, offset } = filter;
    let mut values = Values::default();
    let mut sql = format!(
        "SELECT it.{kind}_id AS id, count(*) OVER () AS total FROM {} AS it",
        shares_table::<C::Dialect>(*kind)
    );
    if let Some(id) = id {
        sql += &format!(" WHERE it.{kind}_id = {}", values.bind_text(id));
    }
    sql += " GROUP BY id";
    if let Some(parent_run_id) = parent_run_id {
        sql += &format!(" HAVING {PARENT_RUN_ID} = {}", values.bind_text(parent_run_id));
    }
    sql += &format!(
        " ORDER BY max(it.last_time) DESC NULLS LAST, id LIMIT {} OFFSET {offset}",
        ThreadPage::SIZE
    );
    let rows: Vec<Row> = connection.read_rows(&sql, values).await?;
    let total = rows.first().map_or(0, |row| row.total);
    Ok(Listed { total, shown: rows.into_iter().map(|row| row.id).collect() })
}

/// Sums the shares of these threads as their view does. The view `runs` would first find the root of every run.
fn select_threads<D: SqlDialect>(values: &mut Values<D>, kind: ThreadKind, ids: &[String]) -> String {
    let shape = Shape::Shares { kind: kind.name() };
    let tables = DERIVED_TABLES.iter().filter(|table| table.shape == shape);
    let mut columns = Vec::new();
    for ViewColumn { name, source, .. } in tables.flat_map(|table| &table.view_columns) {
        let Source::Summarised(Summary::Sum, column_type) = source else { continue };
        if column_type.kind == ValueKind::Integer {
            // As in `Totals::add`, a sum stops at the largest `i64`.
            let (sum, largest) = (D::wide_sum(&format!("it.{name}")), i64::MAX);
            columns.push(format!("if({sum} > {largest}, {largest}, {sum}) AS {name}"));
        } else {
            columns.push(format!("sum(it.{name}) AS {name}"));
        }
    }
    for column in ["service_name", "user_id", "conversation_id"] {
        columns.push(format!("argMin(it.{column}, (it.first_time, it.{column})) AS {column}"));
    }
    if kind == ThreadKind::Run {
        columns.push(format!("{PARENT_RUN_ID} AS parent_run_id"));
        columns
            .push("coalesce(argMax(it.status, (it.last_time, it.status)), 'running') AS status".to_owned());
    }
    let (first_micros, last_micros) =
        (D::micros_of_time("min(it.first_time)"), D::micros_of_time("max(it.last_time)"));
    let ids: Vec<String> = ids.iter().map(|id| values.bind_text(id)).collect();
    let (columns, shares, ids) = (columns.join(", "), shares_table::<D>(kind), ids.join(", "));
    format!(
        "SELECT * FROM (
            SELECT it.{kind}_id AS id, {columns},
                min(it.first_time) AS first_time, max(it.last_time) AS last_time,
                ({last_micros} - {first_micros}) / 1000 AS duration_ms,
                count(DISTINCT it.trace_id) AS trace_count,
                count(DISTINCT if(it.span_count > 0, it.trace_id, NULL)) AS traces_with_spans,
                CAST(min(length(it.incomplete_reasons) = 0) AS BOOLEAN) AS history_complete
            FROM {shares} AS it WHERE it.{kind}_id IN ({ids}) GROUP BY id
        ) ORDER BY last_time DESC NULLS LAST, id"
    )
}

/// Selects the groups of findings in the order of their list, each with its `count` and the `total` of groups.
/// `example_columns` are aggregates that pick a recent finding of the group, which each store does its own way.
pub fn select_finding_groups<D: SqlDialect>(example_columns: &str) -> String {
    format!(
        "SELECT service_name, rule, level, attribute, {example_columns}, count(*) AS count, count(*) OVER () AS total
         FROM {} AS it GROUP BY service_name, rule, level, attribute
         ORDER BY level <> 'violation', level <> 'improvement', count DESC, service_name, rule, attribute
         LIMIT {}",
        D::table(Table::Findings),
        FindingGroup::MOST_LISTED
    )
}

pub(super) async fn scores<C: SqlConnection>(
    connection: &C,
    of: &ScoresOf,
) -> Result<Vec<Evaluation>, C::Error> {
    const MOST_SCORES: usize = 10_000;
    let mut values = Values::default();
    let ids: Vec<String> = of.trace_ids.iter().map(ToString::to_string).collect();
    let mut condition =
        C::Dialect::is_among(&mut values, "trace_id", &Vec::from_iter(ids.iter().map(String::as_str)));
    if let Some(id) = &of.conversation_id {
        condition += &format!(" OR conversation_id = {}", values.bind_text(id));
    }
    let sql =
        format!("SELECT * FROM evaluations WHERE {condition} ORDER BY time, name, score LIMIT {MOST_SCORES}");
    connection.read_rows(&sql, values).await
}

/// Selects `column` of one recent finding of a kind, as `found`. `column` says which records gave the finding.
pub fn select_finding<D: SqlDialect>(
    values: &mut Values<D>,
    column: &str,
    kind: [Option<&str>; 3],
) -> String {
    let mut conditions = Vec::new();
    for (name, value) in ["service_name", "rule", "attribute"].into_iter().zip(kind) {
        conditions.push(
            value.map_or(format!("{name} IS NULL"), |value| format!("{name} = {}", values.bind_text(value))),
        );
    }
    let (findings, conditions) = (D::table(Table::Findings), conditions.join(" AND "));
    format!(
        "SELECT {column} AS found FROM {findings} WHERE {conditions} ORDER BY {} DESC LIMIT 1",
        D::VERSION_COLUMN
    )
}

/// A position is a version, since a trace that changes is written again under a higher one.
pub async fn arrivals<C: SqlConnection>(connection: &C, after: Option<u64>) -> Result<Arrivals, C::Error> {
    arrivals_through(connection, after, newest_position(connection, after).await?).await
}

/// [`arrivals`] for a store that must work out the newest position itself.
pub async fn arrivals_through<C: SqlConnection>(
    connection: &C,
    after: Option<u64>,
    newest: u64,
) -> Result<Arrivals, C::Error> {
    let Some(after) = after.filter(|after| *after < newest) else {
        return Ok(Arrivals { traces: Vec::new(), position: newest });
    };
    let (version, traces) = (C::Dialect::VERSION_COLUMN, C::Dialect::table(Table::Traces));
    let select_through = |columns: &str, last: u64, ending: &str| {
        let mut values = Values::default();
        let (after, last) = (values.bind(SqlValue::Unsigned(after)), values.bind(SqlValue::Unsigned(last)));
        let condition = format!("{version} > {after} AND {version} <= {last}");
        (format!("SELECT {columns} FROM {traces} WHERE {condition} ORDER BY {version}{ending}"), values)
    };
    let mut position = newest;
    // A tail that keeps up has too few versions before it to need cutting.
    if newest - after > Arrivals::PAGE_SIZE as u64 {
        let last_of_full_page = format!(" LIMIT 1 OFFSET {}", Arrivals::PAGE_SIZE - 1);
        let (sql, values) = select_through(&format!("{version} AS position"), newest, &last_of_full_page);
        position = read_position(connection, &sql, values).await?.unwrap_or(newest);
    }
    let (sql, values) = select_through(C::Dialect::TRACE_COLUMNS, position, ", trace_id");
    Ok(Arrivals { traces: connection.read_rows(&sql, values).await?, position })
}

/// The highest version, or 0. It is first sought from `known` on, which spares reading the older rows.
async fn newest_position<C: SqlConnection>(connection: &C, known: Option<u64>) -> Result<u64, C::Error> {
    let version = C::Dialect::VERSION_COLUMN;
    let select = format!("SELECT max({version}) AS position FROM {}", C::Dialect::VERSION_TABLE);
    if let Some(known) = known {
        let mut values = Values::default();
        let sql = format!("{select} WHERE {version} >= {}", values.bind(SqlValue::Unsigned(known)));
        // ClickHouse gives 0 as the maximum of no rows.
        if let Some(newest) = read_position(connection, &sql, values).await?.filter(|newest| *newest >= known)
        {
            return Ok(newest);
        }
    }
    Ok(read_position(connection, &select, Values::default()).await?.unwrap_or(0))
}

async fn read_position<C: SqlConnection>(
    connection: &C,
    sql: &str,
    values: Values<C::Dialect>,
) -> Result<Option<u64>, C::Error> {
    #[derive(Deserialize)]
    struct Row {
        position: Option<u64>,
    }
    let row: Option<Row> = connection.read_rows(sql, values).await?.pop();
    Ok(row.and_then(|row| row.position))
}
