//! Aggregates over a period.

use chrono::Utc;
use serde::Deserialize;
use spanbook_schema::{
    Listed,
    query::{AgentSlice, Overview, Period, Series, Slice, Timeline},
    time::Timestamp,
};

use super::lists::listed;
use crate::{Result, connection::Connection, sql};

// Sources are named `it`, so that an alias is not taken for the column that it sums.
const TRACES: &str = "count() AS count, countIf(error_count > 0) AS errors";
const CALLS: &str = "count() AS count, countIf(is_error) AS errors";
const AGENT: &str = "coalesce(agent_name, service_name)";
/// Of ClickHouse's exact quantiles, the weighted one goes by nearest rank.
const PERCENTILES: &str = "quantileExactWeighted(0.5)(duration_ms, 1) AS p50_ms,
    quantileExactWeighted(0.95)(duration_ms, 1) AS p95_ms, quantileExactWeighted(0.99)(duration_ms, 1) AS p99_ms";
const USAGE: &str = "toFloat64(sum(toInt128(it.input_tokens))) AS input_tokens,
    toFloat64(sum(toInt128(it.output_tokens))) AS output_tokens,
    toFloat64(sum(toInt128(it.cache_read_tokens))) AS cache_read_tokens, sum(it.cost_usd) AS cost_usd,
    countIf(it.cost_usd IS NULL AND NOT (is_error AND coalesce(it.input_tokens, 0) + coalesce(it.output_tokens, 0) = 0))
        AS unpriced_calls";

pub(super) async fn read(connection: &Connection, period: &Period) -> Result<Overview> {
    let stored = if period.start_time.is_none() { stored_extent(connection).await? } else { None };
    let timeline = period.timeline(Utc::now(), stored)?;
    let scope = Scope { connection, timeline, service: period.service_name.as_deref().map(sql::text) };
    let (model_calls, by_cost) = (format!("{CALLS}, {USAGE}"), "cost_usd DESC NULLS LAST, count DESC");
    let of_traces = format!("{TRACES}, {PERCENTILES}");
    let (traces, llm_calls, models, agents, tools, services) = tokio::try_join!(
        scope.series("trace_rows", &of_traces),
        scope.series("llm_calls", &model_calls),
        scope.slices("llm_calls", "model", &model_calls, by_cost),
        scope.slices("llm_calls", AGENT, &model_calls, by_cost),
        scope.slices("tool_calls", "tool_name", CALLS, "count DESC"),
        scope.services(),
    )?;
    let agents = scope.with_traces(agents).await?;
    Ok(Overview { timeline, traces, llm_calls, models, agents, tools, services })
}

async fn stored_extent(connection: &Connection) -> Result<Option<(Timestamp, Timestamp)>> {
    #[derive(Deserialize)]
    struct Extent {
        oldest: Option<Timestamp>,
        newest: Option<Timestamp>,
    }
    let starts = ["traces", "llm_calls", "tool_calls"].map(|view| format!("SELECT start_time FROM {view}"));
    let sql = format!(
        "SELECT min(start_time) AS oldest, max(start_time) AS newest FROM ({})",
        starts.join(" UNION ALL ")
    );
    Ok(connection.rows(&sql).await?.pop().and_then(|Extent { oldest, newest }| oldest.zip(newest)))
}

struct Scope<'a> {
    connection: &'a Connection,
    timeline: Timeline,
    /// As SQL.
    service: Option<String>,
}

impl Scope<'_> {
    fn in_period(&self, view: &str) -> String {
        let [start, end] = [self.timeline.start, self.timeline.end].map(sql::time);
        format!("{view} AS it WHERE start_time BETWEEN {start} AND {end}")
    }

    fn source(&self, view: &str) -> String {
        let of_service = match (&self.service, view) {
            (None, _) => String::new(),
            (Some(service), "trace_rows") => {
                format!(" AND (service_name = {service} OR has(services, {service}))")
            }
            (Some(service), _) => format!(" AND service_name = {service}"),
        };
        self.in_period(view) + &of_service
    }

    async fn series(&self, view: &str, measures: &str) -> Result<Series> {
        let (width_ms, source) = (self.timeline.bucket_ms, self.source(view));
        let bucket = format!("intDiv(toUnixTimestamp64Milli(start_time), {width_ms}) * {width_ms}");
        let buckets = format!(
            "SELECT fromUnixTimestamp64Milli({bucket}, 'UTC') AS start, {measures} FROM {source} GROUP BY start ORDER BY start"
        );
        let total = self.connection.rows(&format!("SELECT {measures} FROM {source}")).await?.pop();
        Ok(Series { total: total.unwrap_or_default(), buckets: self.connection.rows(&buckets).await? })
    }

    async fn slices(&self, view: &str, name: &str, measures: &str, order: &str) -> Result<Listed<Slice>> {
        let (source, most) = (self.source(view), Overview::MOST_SLICES);
        let sql = format!(
            "SELECT *, count() OVER () AS total
             FROM (SELECT {name} AS name, {measures}, {PERCENTILES} FROM {source} GROUP BY name)
             ORDER BY {order}, name LIMIT {most}"
        );
        listed(self.connection, &sql).await
    }

    async fn with_traces(&self, agents: Listed<Slice>) -> Result<Listed<AgentSlice>> {
        let names = sql::texts(agents.shown.iter().filter_map(|agent| agent.name.as_deref()));
        let sql = format!(
            "SELECT name, {TRACES}, {PERCENTILES} FROM (
                SELECT DISTINCT name, trace_id, error_count, duration_ms
                FROM (
                    SELECT assumeNotNull(trace_id) AS id, {AGENT} AS name FROM llm_calls
                    WHERE trace_id IS NOT NULL AND (name IS NULL OR has({names}, name))
                ) AS calls
                JOIN (SELECT trace_id, error_count, duration_ms FROM {}) AS of_period ON id = trace_id
            ) GROUP BY name",
            self.source("trace_rows")
        );
        let traces: Vec<Slice> = self.connection.rows(&sql).await?;
        Ok(AgentSlice::join(agents, &traces))
    }

    async fn services(&self) -> Result<Vec<String>> {
        let [traces, calls] = ["traces", "llm_calls"].map(|view| self.in_period(view));
        let sql = format!(
            "SELECT DISTINCT coalesce(service_name, '') AS name
             FROM (SELECT DISTINCT service_name FROM {traces} UNION ALL SELECT DISTINCT service_name FROM {calls})
             WHERE service_name IS NOT NULL ORDER BY name LIMIT {}",
            Overview::MOST_SERVICES
        );
        self.connection.fetch(&sql).await
    }
}
