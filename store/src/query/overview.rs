//! Aggregates over a period. They avoid the tables' id columns, which cost the most to read.

use chrono::Utc;
use duckdb::{Connection, params_from_iter};
use serde::Deserialize;
use spanbook_schema::{
    Counted, Listed,
    query::{AgentSlice, Bucket, Measures, Overview, Period, Series, Slice, Timeline},
    time::Timestamp,
};

use crate::{error::Result, sandbox::Failure, select};

const TRACES: &str = "count(*) AS count, count(*) FILTER (error_count > 0) AS errors";
const CALLS: &str = "count(*) AS count, count(*) FILTER (is_error) AS errors";
const AGENT: &str = "coalesce(agent_name, service_name)";
const PERCENTILES: &str = "quantile_disc(duration_ms, [0.5, 0.95, 0.99]) AS ranks";
const RANKS: &str = "ranks[1] AS p50_ms, ranks[2] AS p95_ms, ranks[3] AS p99_ms";
const USAGE: &str = "sum(input_tokens)::DOUBLE AS input_tokens, sum(output_tokens)::DOUBLE AS output_tokens,
    sum(cache_read_tokens)::DOUBLE AS cache_read_tokens, sum(cost_usd) AS cost_usd,
    count(*) FILTER (cost_usd IS NULL AND NOT (is_error AND greatest(input_tokens, output_tokens, 0) = 0))
        AS unpriced_calls";

pub(super) fn read(connection: &Connection, period: &Period) -> Result<Overview, Failure> {
    let stored = if period.start_time.is_none() { stored_extent(connection)? } else { None };
    let timeline = period.timeline(Utc::now(), stored)?;
    let scope = Scope { connection, timeline, service: period.service_name.as_deref() };
    let by_cost = "cost_usd DESC NULLS LAST, count DESC";
    let model_calls = format!("{CALLS}, {USAGE}");
    Ok(Overview {
        timeline,
        traces: scope.series("traces", &format!("{TRACES}, {PERCENTILES}"), RANKS)?,
        llm_calls: scope.series("llm_calls", &model_calls, "")?,
        models: scope.slices("llm_calls", "model", &model_calls, by_cost)?,
        agents: scope.with_traces(scope.slices("llm_calls", AGENT, &model_calls, by_cost)?)?,
        tools: scope.slices("tool_calls", "tool_name", CALLS, "count DESC")?,
        services: scope.services()?,
    })
}

fn stored_extent(connection: &Connection) -> Result<Option<(Timestamp, Timestamp)>> {
    let ends = ["traces", "llm_calls", "tool_calls"].map(|table| {
        format!("SELECT min(start_time) AS oldest, max(start_time) AS newest FROM store.{table}")
    });
    let sql =
        format!("SELECT epoch_us(min(oldest)), epoch_us(max(newest)) FROM ({})", ends.join(" UNION ALL "));
    let time = |micros: Option<i64>| Timestamp::from_timestamp_micros(micros?);
    Ok(connection.query_row(&sql, [], |row| Ok(time(row.get(0)?).zip(time(row.get(1)?))))?)
}

struct Scope<'a> {
    connection: &'a Connection,
    timeline: Timeline,
    service: Option<&'a str>,
}

impl Scope<'_> {
    fn in_period(&self, table: &str) -> String {
        let [start, end] = [self.timeline.start, self.timeline.end].map(|time| time.timestamp_micros());
        format!(
            "store.{table} WHERE start_time BETWEEN make_timestamptz({start}::BIGINT) AND make_timestamptz({end}::BIGINT)"
        )
    }

    /// Takes the service, if there is one, as its only parameter.
    fn source(&self, table: &str) -> String {
        let of_service = match (self.service, table) {
            (None, _) => "",
            (Some(_), "traces") => " AND (service_name = $1 OR list_contains(other_services, $1))",
            (Some(_), _) => " AND service_name = $1",
        };
        self.in_period(table) + of_service
    }

    fn series(&self, table: &str, measures: &str, derived: &str) -> Result<Series> {
        #[derive(Deserialize)]
        struct Row {
            /// `None` for the total.
            bucket: Option<i64>,
            #[serde(flatten)]
            measures: Measures,
        }
        let (width_ms, source) = (self.timeline.bucket_ms, self.source(table));
        let sql = format!(
            "SELECT *, {derived} FROM (
                SELECT epoch_us(start_time) // ({width_ms}::BIGINT * 1000) AS bucket, {measures}
                FROM {source} GROUP BY ROLLUP (bucket)
            ) ORDER BY bucket"
        );
        let mut series = Series::default();
        for Row { bucket, measures } in select::rows(self.connection, &sql, params_from_iter(self.service))? {
            match bucket.and_then(|bucket| Timestamp::from_timestamp_millis(bucket * width_ms)) {
                Some(start) => series.buckets.push(Bucket { start, measures }),
                None => series.total = measures,
            }
        }
        Ok(series)
    }

    fn slices(&self, table: &str, name: &str, measures: &str, order: &str) -> Result<Listed<Slice>> {
        let (source, most) = (self.source(table), Overview::MOST_SLICES);
        let sql = format!(
            "SELECT *, {RANKS}, count(*) OVER () AS total
             FROM (SELECT {name} AS name, {measures}, {PERCENTILES} FROM {source} GROUP BY 1)
             ORDER BY {order}, name LIMIT {most}"
        );
        Ok(select::rows::<Counted<Slice>>(self.connection, &sql, params_from_iter(self.service))?.into())
    }

    fn with_traces(&self, agents: Listed<Slice>) -> Result<Listed<AgentSlice>> {
        let names: Vec<&str> = agents.shown.iter().filter_map(|agent| agent.name.as_deref()).collect();
        let names = serde_json::json!(names).to_string();
        let is_listed = select::IN_LIST.replace("$1", if self.service.is_some() { "$2" } else { "$1" });
        // Joining by the group too lets DuckDB skip the calls that lie far from the period.
        let sql = format!(
            "SELECT *, {RANKS} FROM (
                SELECT name, {TRACES}, {PERCENTILES} FROM (
                    SELECT DISTINCT name, trace_id, error_count, duration_ms
                    FROM (SELECT group_no, trace_id, {AGENT} AS name FROM store.llm_calls)
                    JOIN (SELECT group_no, trace_id, error_count, duration_ms FROM {}) USING (group_no, trace_id)
                ) GROUP BY name
            ) WHERE name IS NULL OR name {is_listed}",
            self.source("traces")
        );
        let parameters = params_from_iter(self.service.into_iter().chain([names.as_str()]));
        let traces: Vec<Slice> = select::rows(self.connection, &sql, parameters)?;
        Ok(AgentSlice::join(agents, &traces))
    }

    fn services(&self) -> Result<Vec<String>> {
        let (traces, calls, most) =
            (self.in_period("traces"), self.in_period("llm_calls"), Overview::MOST_SERVICES);
        let sql = format!(
            "FROM (SELECT DISTINCT service_name FROM {traces} UNION SELECT DISTINCT service_name FROM {calls})
             WHERE service_name IS NOT NULL ORDER BY 1 LIMIT {most}"
        );
        select::column(self.connection, &sql, [])
    }
}
