//! Aggregates over a period. They avoid the tables' id columns, which cost the most to read.

use chrono::Utc;
use futures_util::future::{try_join, try_join3};
use serde::Deserialize;

use super::{
    conditions::{is_within, passes_filters, row_passes, traces_passing},
    measures::{self, ACTIVE_COLUMNS, AGENT_NAME, PERCENTILE_COLUMNS},
};
use crate::{
    Counted, Error, Listed,
    extract::STAND_IN,
    query::{
        AgentSlice, Bucket, Measures, Overview, Period, Series, Slice, Timeline,
        filters::{GivenFilters, UNDATED_MODEL},
        for_pages::Choices,
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
    },
    time::Timestamp,
};

pub async fn read<C: SqlConnection>(connection: &C, period: &Period) -> Result<Overview, C::Error> {
    let stored = if period.start_time.is_none() { stored_extent(connection).await? } else { None };
    let scope = Scope::new(connection, period, stored)?;
    let (timeline, of_calls) = (scope.timeline, measures::of_llm_calls::<C::Dialect>());
    let model = if period.merges_dated_models { UNDATED_MODEL } else { "model" };
    let costliest_first = "cost_usd DESC NULLS LAST, count DESC";
    let ((traces, mut llm_calls, models), (agents, tools, services)) = try_join(
        try_join3(
            scope.series(
                Table::Traces,
                &measures::of_traces::<C::Dialect>(),
                &format!("*, {PERCENTILE_COLUMNS}, {ACTIVE_COLUMNS}"),
            ),
            scope.series(Table::LlmCalls, &of_calls, "*"),
            scope.slices(Table::LlmCalls, model, &of_calls, costliest_first),
        ),
        try_join3(
            scope.slices(Table::LlmCalls, AGENT_NAME, &of_calls, costliest_first),
            scope.slices(
                Table::ToolCalls,
                "tool_name",
                &measures::of_tool_calls::<C::Dialect>(),
                "count DESC",
            ),
            scope.services(),
        ),
    )
    .await?;
    let window = (Some(timeline.start), Some(timeline.end));
    let (agents, unread_reports) = try_join(
        scope.with_their_traces(agents),
        measures::unread_reports(connection, &scope.filters, window, scope.now),
    )
    .await?;
    llm_calls.total.unread_reports = unread_reports;
    Ok(Overview { timeline, traces, llm_calls, models, agents, tools, services })
}

pub(super) async fn choices<C: SqlConnection>(connection: &C, period: &Period) -> Result<Choices, C::Error> {
    let stored = stored_extent(connection).await?;
    let scope = Scope::new(connection, period, stored)?;
    let (services, environments, versions) =
        try_join3(scope.services(), scope.values_of("environment", &[]), scope.values_of("version", &[]))
            .await?;
    let stored_since = stored.map(|(oldest, _)| oldest);
    Ok(Choices { timeline: scope.timeline, stored_since, services, environments, versions })
}

pub(super) async fn trace_totals<C: SqlConnection>(
    connection: &C,
    filters: &GivenFilters,
) -> Result<Measures, C::Error> {
    let mut values = Values::default();
    let (measures, traces) =
        (measures::of_traces::<C::Dialect>(), traces_passing(&mut values, filters, Utc::now())?);
    let sql = format!(
        "SELECT *, {PERCENTILE_COLUMNS}, {ACTIVE_COLUMNS} FROM (SELECT {measures} FROM {traces} AS it)"
    );
    Ok(connection.read_rows(&sql, values).await?.pop().unwrap_or_default())
}

/// The earliest and the latest start of any trace or call.
async fn stored_extent<C: SqlConnection>(connection: &C) -> Result<Option<(Timestamp, Timestamp)>, C::Error> {
    #[derive(Deserialize)]
    struct Extent {
        oldest: Option<Timestamp>,
        newest: Option<Timestamp>,
    }
    let extents = [Table::Traces, Table::LlmCalls, Table::ToolCalls].map(|table| {
        format!(
            "SELECT min(start_time) AS oldest, max(start_time) AS newest FROM {}",
            C::Dialect::table(table)
        )
    });
    let sql = format!(
        "SELECT min(it.oldest) AS oldest, max(it.newest) AS newest FROM ({}) AS it",
        extents.join(" UNION ALL ")
    );
    let extent: Option<Extent> = connection.read_rows(&sql, Values::default()).await?.pop();
    Ok(extent.and_then(|extent| extent.oldest.zip(extent.newest)))
}

/// The period and the filters that an overview covers.
struct Scope<'a, C> {
    connection: &'a C,
    timeline: Timeline,
    filters: GivenFilters,
    now: Timestamp,
}

impl<'a, C: SqlConnection> Scope<'a, C> {
    fn new(
        connection: &'a C,
        period: &Period,
        stored: Option<(Timestamp, Timestamp)>,
    ) -> Result<Self, Error> {
        let now = Utc::now();
        Ok(Self { connection, timeline: period.timeline(now, stored)?, filters: period.filters()?, now })
    }

    /// What follows `FROM` to read the table's rows in the period.
    fn rows_in_period(&self, table: Table) -> String {
        let in_period =
            is_within::<C::Dialect>("start_time", (Some(self.timeline.start), Some(self.timeline.end)));
        format!("{} AS it WHERE {in_period}", C::Dialect::table(table))
    }

    /// The same, for the rows that pass the filters.
    fn rows_in_scope(&self, values: &mut Values<C::Dialect>, table: Table) -> Result<String, Error> {
        let passes = match table {
            Table::Traces => passes_filters(
                values,
                self.filters.as_slice().iter().collect(),
                &Default::default(),
                self.now,
            )?,
            _ => row_passes(values, table, &self.filters, self.now)?,
        };
        Ok(format!("{} AND {passes}", self.rows_in_period(table)))
    }

    /// Aggregates `measures` for each bucket and in all, and then selects `columns` from the result.
    async fn series(&self, table: Table, measures: &str, columns: &str) -> Result<Series, C::Error> {
        #[derive(Deserialize)]
        struct Row {
            /// The bucket's number, counted from the epoch. The row of the total has none.
            bucket: Option<i64>,
            #[serde(flatten)]
            measures: Measures,
        }
        let mut values = Values::default();
        let (bucket_ms, rows) = (self.timeline.bucket_ms, self.rows_in_scope(&mut values, table)?);
        let bucket = measures::bucket::<C::Dialect>("start_time", bucket_ms);
        let sql = format!(
            "SELECT {columns} FROM (SELECT {bucket} AS bucket, {measures} FROM {rows} GROUP BY ROLLUP (bucket))
             ORDER BY bucket"
        );
        let mut series = Series::default();
        for Row { bucket, measures } in self.connection.read_rows(&sql, values).await? {
            match bucket.and_then(|bucket| Timestamp::from_timestamp_millis(bucket * bucket_ms)) {
                Some(start) => series.buckets.push(Bucket { start, measures }),
                None => series.total = measures,
            }
        }
        Ok(series)
    }

    /// Aggregates `measures` and the percentiles for each value of the expression `name`.
    async fn slices(
        &self,
        table: Table,
        name: &str,
        measures: &str,
        order: &str,
    ) -> Result<Listed<Slice>, C::Error> {
        let mut values = Values::default();
        let (rows, percentiles) =
            (self.rows_in_scope(&mut values, table)?, measures::percentiles::<C::Dialect>());
        let sql = format!(
            "SELECT *, {PERCENTILE_COLUMNS}, count(*) OVER () AS total
             FROM (SELECT {name} AS name, {measures}, {percentiles} FROM {rows} GROUP BY name)
             ORDER BY {order}, name LIMIT {}",
            Overview::MOST_SLICES
        );
        Ok(self.connection.read_rows::<Counted<Slice>>(&sql, values).await?.into())
    }

    async fn with_their_traces(&self, agents: Listed<Slice>) -> Result<Listed<AgentSlice>, C::Error> {
        let mut values = Values::default();
        let traces = self.rows_in_scope(&mut values, Table::Traces)?;
        let names: Vec<&str> = agents.shown.iter().filter_map(|agent| agent.name.as_deref()).collect();
        let is_listed = C::Dialect::is_among(&mut values, "name", &names);
        let (calls, join_columns) = (C::Dialect::table(Table::LlmCalls), C::Dialect::TRACE_JOIN_COLUMNS);
        let measures = measures::errors_and_latency_of_traces::<C::Dialect>();
        let sql = format!(
            "SELECT *, {PERCENTILE_COLUMNS} FROM (
                SELECT name, {measures} FROM (
                    SELECT DISTINCT name, trace_id, error_count, duration_ms
                    FROM (SELECT {join_columns}, {AGENT_NAME} AS name FROM {calls}) AS calls
                    JOIN (SELECT {join_columns}, error_count, duration_ms FROM {traces}) AS in_scope
                        USING ({join_columns})
                ) GROUP BY name
            ) WHERE name IS NULL OR {is_listed}"
        );
        let traces: Vec<Slice> = self.connection.read_rows(&sql, values).await?;
        Ok(AgentSlice::join(agents, &traces))
    }

    async fn services(&self) -> Result<Vec<String>, C::Error> {
        self.values_of("service_name", &[C::Dialect::EACH_SERVICE]).await
    }

    /// The values that the traces and the calls of the period have in a column, and the traces in some more.
    async fn values_of(&self, column: &str, of_traces: &[&str]) -> Result<Vec<String>, C::Error> {
        #[derive(Deserialize)]
        struct Row {
            name: String,
        }
        let of_all = [Table::Traces, Table::LlmCalls, Table::ToolCalls].map(|table| (table, column));
        let selects: Vec<String> = (of_all
            .into_iter()
            .chain(of_traces.iter().map(|it| (Table::Traces, *it))))
        .map(|(table, value)| format!("SELECT DISTINCT {value} AS name FROM {}", self.rows_in_period(table)))
        .collect();
        let sql = format!(
            "SELECT DISTINCT name FROM ({}) WHERE name <> '{STAND_IN}' ORDER BY name LIMIT {}",
            selects.join(" UNION ALL "),
            Overview::MOST_SERVICES
        );
        let rows: Vec<Row> = self.connection.read_rows(&sql, Values::default()).await?;
        Ok(rows.into_iter().map(|row| row.name).collect())
    }
}
