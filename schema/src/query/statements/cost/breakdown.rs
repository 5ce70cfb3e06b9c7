//! The cost of both periods by model, agent, version, user and tool, and coding agents' sessions by user and day.

use futures_util::future::{try_join3, try_join4};

use super::Periods;
use crate::{
    Counted, Listed,
    query::{
        filters::{GivenFilters, UNDATED_MODEL},
        for_pages::{CostBreakdown, CostRow, SessionsOfDay},
        sql_dialect::{SqlConnection, SqlDialect, Table},
        statements::{
            calls::IS_OF_CODING_AGENT,
            measures::{self, AGENT_NAME},
        },
    },
    unpriced,
};

const ROWS_SHOWN: usize = 10;
const DAYS_SHOWN: usize = 100;
const DAY_MS: i64 = 86_400_000;
/// The columns of a [`CostRow`] that can be added up.
const SUMS: [&str; 6] =
    ["calls", "cost_usd", "unpriced_calls", "previous_calls", "previous_cost_usd", "previous_unpriced_calls"];

pub(in crate::query::statements) async fn break_down<C: SqlConnection>(
    connection: &C,
    filters: &GivenFilters,
) -> Result<CostBreakdown, C::Error> {
    let periods = Periods::new(connection, filters)?;
    let (report, (models, agents, versions, users), (tools, coding_sessions)) = try_join3(
        periods.report(),
        try_join4(
            periods.by("model", UNDATED_MODEL),
            periods.by("agent_name, service_name", AGENT_NAME),
            periods.by("version", "version"),
            periods.by("user_id", "user_id"),
        ),
        futures_util::future::try_join(periods.by_tool(), periods.coding_sessions()),
    )
    .await?;
    let previous_start = periods.previous_start;
    Ok(CostBreakdown { report, previous_start, models, agents, versions, users, tools, coding_sessions })
}

/// Selects the [`SUMS`] for each value of the columns `keys`.
fn sums_by<D: SqlDialect>(keys: &str, calls: &str) -> String {
    let columns = [("", "is_current"), ("previous_", "NOT is_current")].map(|(prefix, period)| {
        format!(
            "{} AS {prefix}calls, sum(if({period}, it.cost_usd, NULL)) AS {prefix}cost_usd, {} AS {prefix}unpriced_calls",
            D::count_where(period),
            D::count_where(&format!("{period} AND {}", unpriced::sql_condition("it")))
        )
    });
    format!("SELECT {keys}, {} FROM {calls} GROUP BY {keys}", columns.join(", "))
}

/// Adds up the rows of `sums` for each value of `name`, and selects the costliest.
fn costliest(name: &str, sums: &str) -> String {
    let columns = SUMS.map(|column| format!("sum({column}) AS sum_{column}")).join(", ");
    let renamed = SUMS.map(|column| format!("sum_{column} AS {column}")).join(", ");
    format!(
        "SELECT name, {renamed}, count(*) OVER () AS total FROM (SELECT {name} AS name, {columns} FROM {sums} GROUP BY name)
        ORDER BY greatest(coalesce(sum_cost_usd, 0), coalesce(sum_previous_cost_usd, 0)) DESC, sum_calls DESC, name
        LIMIT {ROWS_SHOWN}"
    )
}

impl<C: SqlConnection> Periods<'_, C> {
    /// `name` is made from the columns `keys`. Grouping by those first spares making it for every call.
    async fn by(&self, keys: &str, name: &str) -> Result<Listed<CostRow>, C::Error> {
        let select = |calls: &str| costliest(name, &format!("({})", sums_by::<C::Dialect>(keys, calls)));
        Ok(self.rows::<Counted<CostRow>>(Self::calls(), self.previous_start, select).await?.into())
    }

    async fn by_tool(&self) -> Result<Listed<CostRow>, C::Error> {
        let (tools, traces) = (C::Dialect::table(Table::ToolCalls), C::Dialect::table(Table::Traces));
        let select = |calls: &str| {
            // As for the filter `tool`, a trace counts only if it has a span.
            let joined = format!(
                "({}) AS sums JOIN (
                    SELECT DISTINCT trace_id, tool_name FROM {tools}
                    WHERE tool_name IS NOT NULL AND trace_id {} (SELECT trace_id FROM {traces})
                ) AS tools USING (trace_id)",
                sums_by::<C::Dialect>("trace_id", calls),
                C::Dialect::IN_SUBQUERY
            );
            costliest("tool_name", &joined)
        };
        Ok(self.rows::<Counted<CostRow>>(Self::calls(), self.previous_start, select).await?.into())
    }

    async fn coding_sessions(&self) -> Result<Listed<SessionsOfDay>, C::Error> {
        let (day, measures) =
            (measures::bucket::<C::Dialect>("start_time", DAY_MS), measures::of_llm_calls::<C::Dialect>());
        let select = |calls: &str| {
            format!(
                "SELECT *, count(*) OVER () AS total FROM (
                    SELECT {day} AS day, user_id, count(DISTINCT conversation_id) AS sessions, {measures}
                    FROM {calls} WHERE {IS_OF_CODING_AGENT} GROUP BY day, user_id
                ) ORDER BY day DESC, cost_usd DESC NULLS LAST, user_id LIMIT {DAYS_SHOWN}"
            )
        };
        Ok(self.rows::<Counted<SessionsOfDay>>(Self::calls(), self.start, select).await?.into())
    }
}
