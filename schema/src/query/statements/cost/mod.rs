//! The cost of a period, beside that of the period before. A call belongs to the period in which it started.

mod breakdown;

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use futures_util::future::{try_join, try_join4, try_join5};
use serde::{Deserialize, de::DeserializeOwned};
use spanbook_otlp::TraceId;

pub(super) use self::breakdown::break_down;
use super::{
    cache_misses::with_misses,
    conditions::{row_passes, time},
    measures::{self, AGENT_NAME},
};
use crate::{
    Error,
    listed::SHOWN,
    query::{
        Cause, CauseChange, CostReport, ExplainCost, Saving, Spender, Spenders,
        cost::causes::{self, Spending},
        filters::{GivenFilters, UNDATED_MODEL},
        for_pages::CostJump,
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
    },
    rows::{CacheMissReason, rounded_usd},
    time::Timestamp,
    unpriced,
};

const DEFAULT_PERIOD: TimeDelta = TimeDelta::days(7);
/// A cost has jumped when it is this many times that of the period before.
const JUMP_FACTOR: f64 = 1.5;
/// With less than these, a ratio is noise.
const FEWEST_CALLS_BEFORE_JUMP: i64 = 5;
const SMALLEST_JUMP_USD: f64 = 0.01;

/// The calls of one period, service and model that are all repeats, or of which none is.
#[derive(Deserialize)]
struct UsageRow {
    is_current: bool,
    service_name: Option<String>,
    model: Option<String>,
    is_repeat: bool,
    calls: i64,
    unpriced_calls: i64,
    usd: Option<f64>,
    all_input: Option<f64>,
    all_reads: Option<f64>,
    /// These cover the calls whose cost has components.
    tokens: [f64; 4],
    components: [f64; 4],
}

#[derive(Deserialize)]
struct RunsRow {
    is_current: bool,
    service_name: Option<String>,
    runs: f64,
}

#[derive(Deserialize)]
struct WasteRow {
    reason: Option<CacheMissReason>,
    calls: i64,
    usd: Option<f64>,
    example_trace_id: Option<TraceId>,
}

struct Periods<'a, C> {
    connection: &'a C,
    filters: &'a GivenFilters,
    now: Timestamp,
    previous_start: Timestamp,
    start: Timestamp,
    end: Timestamp,
}

pub async fn read<C: SqlConnection>(connection: &C, request: &ExplainCost) -> Result<CostReport, C::Error> {
    let periods = Periods::new(connection, &request.filters)?;
    let (report, (models, agents, versions, users, traces)) = try_join(
        periods.report(),
        try_join5(
            periods.spenders(UNDATED_MODEL),
            periods.spenders(AGENT_NAME),
            periods.spenders("version"),
            periods.spenders("user_id"),
            periods.spenders("trace_id"),
        ),
    )
    .await?;
    Ok(CostReport { top_spenders: Spenders { models, agents, versions, users, traces }, ..report })
}

/// The causes are worked out only if there is a jump, since most periods have none.
pub(super) async fn jump<C: SqlConnection>(
    connection: &C,
    filters: &GivenFilters,
) -> Result<Option<CostJump>, C::Error> {
    let periods = Periods::new(connection, filters)?;
    let usage = periods.usage().await?;
    let [previous, current] = Total::of_both(&usage);
    let Some((previous_cost_usd, cost_usd)) = previous.usd.zip(current.usd) else { return Ok(None) };
    let least_usd = (JUMP_FACTOR * previous_cost_usd).max(previous_cost_usd + SMALLEST_JUMP_USD);
    if previous.calls < FEWEST_CALLS_BEFORE_JUMP || cost_usd < least_usd {
        return Ok(None);
    }
    let (runs, unread_reports) = try_join(periods.runs(), periods.unread_reports()).await?;
    let is_lower_bound = unread_reports > 0 || usage.iter().any(|row| row.unpriced_calls > 0);
    let causes = causes::of_change(by_service(&usage, runs).values());
    Ok(Some(CostJump { cost_usd, previous_cost_usd, is_lower_bound, causes }))
}

struct Total {
    usd: Option<f64>,
    calls: i64,
    cached_share: Option<f64>,
}

impl Total {
    /// The previous period's, and this one's.
    fn of_both(usage: &[UsageRow]) -> [Self; 2] {
        [false, true].map(|is_current| Self::of(usage.iter().filter(|row| row.is_current == is_current)))
    }

    fn of<'a>(rows: impl Iterator<Item = &'a UsageRow> + Clone) -> Self {
        let sum = |value: fn(&UsageRow) -> Option<f64>| rows.clone().filter_map(value).reduce(|a, b| a + b);
        let is_all_priced = rows.clone().all(|row| row.unpriced_calls == 0);
        let input = sum(|row| row.all_input).filter(|input| *input > 0.0);
        Self {
            usd: sum(|row| row.usd).map(rounded_usd).or(is_all_priced.then_some(0.0)),
            calls: rows.clone().map(|row| row.calls).sum(),
            cached_share: sum(|row| row.all_reads)
                .zip(input)
                .map(|(reads, input)| (reads / input * 1e4).round() / 1e4),
        }
    }
}

/// Services are explained apart, or the growth of one with long prompts would look like a change of context.
fn by_service(usage: &[UsageRow], runs: Vec<RunsRow>) -> BTreeMap<Option<String>, [Spending; 2]> {
    let mut services = BTreeMap::<_, [Spending; 2]>::new();
    for RunsRow { is_current, service_name, runs } in runs {
        services.entry(service_name).or_default()[usize::from(is_current)].runs = runs;
    }
    for row in usage {
        let spending =
            &mut services.entry(row.service_name.clone()).or_default()[usize::from(row.is_current)];
        // ClickHouse answers each statement from its own snapshot, so the count of runs may lack a new service.
        spending.runs = spending.runs.max(1.0);
        let usd = row.usd.unwrap_or(0.0);
        if row.is_repeat {
            spending.repeats_usd += usd;
        } else {
            spending.add(row.model.clone(), row.tokens, row.components);
            spending.other_usd += usd - row.components.iter().sum::<f64>();
        }
    }
    services
}

fn savings(waste: Vec<WasteRow>, causes: &[CauseChange]) -> Vec<Saving> {
    let mut savings = Vec::new();
    for WasteRow { reason, calls, usd, example_trace_id } in waste {
        savings.push(Saving {
            cause: if reason.is_some() { Cause::Cache } else { Cause::RetriesAndLoops },
            cache_miss: reason,
            usd: rounded_usd(usd.unwrap_or(0.0)),
            calls: Some(calls),
            advice: Saving::advice(reason).to_owned(),
            example_trace_id,
        });
    }
    // A first call is never a miss, though the instructions that it shares with other runs could have been cached.
    let of_misses: f64 = savings.iter().filter(|it| it.cause == Cause::Cache).map(|it| it.usd).sum();
    let of_cache: f64 = causes.iter().filter(|it| it.cause == Cause::Cache).map(|it| it.usd).sum();
    savings.push(Saving {
        cause: Cause::Cache,
        cache_miss: None,
        usd: rounded_usd(of_cache - of_misses),
        calls: None,
        advice:
            "Less is read from the cache than before, beyond the misses within conversations. Compare the \
                 versions to see whether the start of the prompt now differs between runs."
                .to_owned(),
        example_trace_id: None,
    });
    savings.retain(|saving| saving.usd > 1e-9);
    savings.sort_by(|a, b| b.usd.total_cmp(&a.usd));
    savings
}

impl<'a, C: SqlConnection> Periods<'a, C> {
    fn new(connection: &'a C, filters: &'a GivenFilters) -> Result<Self, Error> {
        let now = Utc::now();
        let (start, end) = filters.window(now)?;
        let end = end.unwrap_or(now);
        let start = start
            .or(end.checked_sub_signed(DEFAULT_PERIOD))
            .filter(|start| *start < end)
            .ok_or_else(|| {
                Error::bad_request("the period is empty")
                    .with_hint("give a start_time in the past, such as 7d")
            })?;
        let previous_start =
            start.checked_sub_signed(end - start).unwrap_or(start).max(Timestamp::UNIX_EPOCH);
        Ok(Self { connection, filters, now, previous_start, start, end })
    }

    /// All but the top spenders.
    async fn report(&self) -> Result<CostReport, C::Error> {
        let (usage, runs, waste, unread_reports) =
            try_join4(self.usage(), self.runs(), self.waste(), self.unread_reports()).await?;
        let causes = causes::of_change(by_service(&usage, runs).values());
        let [previous, current] = Total::of_both(&usage);
        Ok(CostReport {
            start_time: self.start,
            end_time: self.end,
            cost_usd: current.usd,
            previous_cost_usd: previous.usd,
            calls: current.calls,
            previous_calls: previous.calls,
            cached_share: current.cached_share,
            previous_cached_share: previous.cached_share,
            unpriced_calls: usage.iter().map(|row| row.unpriced_calls).sum(),
            unread_reports,
            top_spenders: Spenders::default(),
            savings: savings(waste, &causes),
            causes,
        })
    }

    /// The condition that a row started from `start` on, and within this period at the latest.
    fn is_since(&self, start: Timestamp) -> String {
        format!("start_time BETWEEN {} AND {}", time::<C::Dialect>(start), time::<C::Dialect>(self.end))
    }

    /// Reads `select`, which is given what follows `FROM` to read those of `calls` since `start` that pass the filters.
    async fn rows<T: DeserializeOwned>(
        &self,
        calls: &str,
        start: Timestamp,
        select: impl Fn(&str) -> String,
    ) -> Result<Vec<T>, C::Error> {
        let mut values = Values::default();
        let passes = row_passes(&mut values, Table::LlmCalls, self.filters, self.now)?;
        let rows = format!(
            "(SELECT *, CAST(start_time >= {} AS BOOLEAN) AS is_current FROM {calls} WHERE {} AND {passes}) AS it",
            time::<C::Dialect>(self.start),
            self.is_since(start)
        );
        self.connection.read_rows(&select(&rows), values).await
    }

    fn calls() -> &'static str {
        C::Dialect::table(Table::LlmCalls)
    }

    fn sum(value: &str) -> String {
        format!("sum({})", C::Dialect::to_double(value))
    }

    async fn usage(&self) -> Result<Vec<UsageRow>, C::Error> {
        let (reads, writes) = ("coalesce(cache_read_tokens, 0)", "coalesce(cache_write_tokens, 0)");
        let tokens =
            [&format!("input_tokens - {reads} - {writes}"), reads, writes, "output_tokens"].map(|tokens| {
                format!("coalesce({}, 0)", Self::sum(&format!("if(input_cost_usd IS NULL, 0, {tokens})")))
            });
        let components = ["input", "cache_read", "cache_write", "output"]
            .map(|component| format!("coalesce(sum({component}_cost_usd), 0)"));
        let columns = format!(
            "count(*) AS calls, {} AS unpriced_calls, sum(cost_usd) AS usd, {} AS all_input, {} AS all_reads,
             [{}] AS tokens, [{}] AS components",
            C::Dialect::count_where(&unpriced::sql_condition("it")),
            Self::sum("input_tokens"),
            Self::sum("cache_read_tokens"),
            tokens.join(", "),
            components.join(", ")
        );
        let keys = "is_current, service_name, model, is_repeat";
        let select = |rows: &str| format!("SELECT {keys}, {columns} FROM {rows} GROUP BY {keys}");
        self.rows(Self::calls(), self.previous_start, select).await
    }

    /// A run is a trace, or a session whose calls are in none.
    async fn runs(&self) -> Result<Vec<RunsRow>, C::Error> {
        let select = |rows: &str| {
            format!(
                "SELECT is_current, service_name, count(DISTINCT coalesce(trace_id, conversation_id, '')) AS runs
                 FROM {rows} GROUP BY is_current, service_name"
            )
        };
        self.rows(Self::calls(), self.previous_start, select).await
    }

    async fn spenders(&self, name: &str) -> Result<Vec<Spender>, C::Error> {
        let (reads, input) = (Self::sum("it.cache_read_tokens"), Self::sum("it.input_tokens"));
        let select = |rows: &str| {
            format!(
                "SELECT {name} AS name, round(sum(it.cost_usd), 9) AS cost_usd,
                    round({reads} / nullif({input}, 0), 4) AS cached_share
                 FROM {rows} WHERE {name} IS NOT NULL GROUP BY name HAVING sum(it.cost_usd) > 0
                 ORDER BY 2 DESC, name LIMIT {SHOWN}"
            )
        };
        self.rows(Self::calls(), self.start, select).await
    }

    /// What the repeats cost, and what the misses of the other calls cost for each reason.
    async fn waste(&self) -> Result<Vec<WasteRow>, C::Error> {
        let columns = |usd: &str| {
            format!(
                "count(*) AS calls, sum({usd}) AS usd, argMax(trace_id, ({usd}, trace_id)) AS example_trace_id"
            )
        };
        let of_repeats = |rows: &str| {
            format!("SELECT {} FROM {rows} WHERE is_repeat AND cost_usd > 0", columns("cost_usd"))
        };
        let of_misses = |rows: &str| {
            format!(
                "SELECT cache_miss AS reason, {} FROM {rows} WHERE cache_miss_cost_usd > 0 AND NOT is_repeat
                 GROUP BY reason",
                columns("cache_miss_cost_usd")
            )
        };
        let (calls, is_in, is_in_period) =
            (Self::calls(), C::Dialect::IN_SUBQUERY, self.is_since(self.start));
        let with_misses = with_misses(&format!(
            "(SELECT * FROM {calls} WHERE cache_series {is_in}
                (SELECT cache_series FROM {calls} WHERE cache_read_price IS NOT NULL AND {is_in_period}))"
        ));
        let with_misses = format!("({with_misses})");
        let (mut repeats, misses) = try_join(
            self.rows(calls, self.start, of_repeats),
            self.rows(&with_misses, self.start, of_misses),
        )
        .await?;
        repeats.extend(misses);
        Ok(repeats)
    }

    async fn unread_reports(&self) -> Result<i64, C::Error> {
        let window = (Some(self.previous_start), Some(self.end));
        measures::unread_reports(self.connection, self.filters, window, self.now).await
    }
}
