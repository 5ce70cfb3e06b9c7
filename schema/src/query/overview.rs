//! What happened over a period: in all, bucket by bucket, and by model, agent and tool.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OutcomeCounts, filters::GivenFilters, search::time_window};
use crate::{Error, Listed, time::Timestamp};

/// Traces and calls belong to a period by their own start. Those with no start belong to none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Period {
    /// RFC 3339, epoch ms, or an age such as "24h". By default the start of the oldest trace or call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    /// In the same forms. By default now, or without a start_time the start of the newest trace or call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<String>,
    /// Without a start_time: go back no further than this from the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_hours: Option<u16>,
    /// Only this service's calls, and the traces in which it has a span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_name: Option<String>,
    /// Only the traces and calls of this deployment environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// Only the traces and calls of this version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Lists each model without the date in its name. The API keeps to the names as they were sent.
    #[serde(skip)]
    pub merges_dated_models: bool,
}

/// A period with both ends known and included, cut into buckets at multiples of `bucket_ms` since the epoch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub start: Timestamp,
    pub end: Timestamp,
    pub bucket_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub timeline: Timeline,
    /// An error is a trace with a failed span. Tokens and cost are left to `llm_calls`.
    pub traces: Series,
    /// With the calls that only log records report. It has no percentiles: `models` does.
    pub llm_calls: Series,
    /// The costliest first, then the most called.
    pub models: Listed<Slice>,
    /// Model calls by `agent_name`, or by service where that is unknown. In the same order.
    // Written in place, since another named list would renumber those that the API's description has.
    #[schemars(schema_with = "Listed::<AgentSlice>::json_schema")]
    pub agents: Listed<AgentSlice>,
    /// The most called first.
    pub tools: Listed<Slice>,
    /// The services with spans or calls in the period, whichever was asked for. Sorted.
    pub services: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    pub total: Measures,
    /// The oldest first. Empty ones are left out.
    pub buckets: Vec<Bucket>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    pub start: Timestamp,
    #[serde(flatten)]
    pub measures: Measures,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slice {
    pub name: Option<String>,
    #[serde(flatten)]
    pub measures: Measures,
}

/// An agent's model calls, and the traces in which it made them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentSlice {
    #[serde(flatten)]
    pub calls: Slice,
    /// The traces of the period that the search filter `agent` finds. An error is a trace with a failed span.
    #[serde(default)]
    pub traces: Measures,
}

/// Of some traces or calls. Percentiles are exact, by nearest rank. A sum is `None` if nothing reported it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Measures {
    pub count: i64,
    pub errors: i64,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    pub cache_read_tokens: Option<f64>,
    /// A lower bound when `unpriced_calls` is above zero.
    pub cost_usd: Option<f64>,
    /// As in [`crate::rows::Totals`].
    pub unpriced_calls: i64,
    /// Above zero, the calls, tokens and cost of the same period are lower bounds. It is counted for traces, and
    /// in the total of `llm_calls` also for sessions that send only logs.
    pub unread_reports: i64,
    pub cache_write_tokens: Option<f64>,
    /// Only the series of traces has the outcomes and the active time.
    #[serde(flatten)]
    pub outcomes: Option<OutcomeCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_p50_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_p95_ms: Option<f64>,
}

impl AgentSlice {
    /// Gives each agent of `calls` the measures that `traces` has under the same name.
    pub fn join(calls: Listed<Slice>, traces: &[Slice]) -> Listed<Self> {
        let with_traces = |calls: Slice| {
            let own = traces.iter().find(|traces| traces.name == calls.name);
            Self { calls, traces: own.map(|own| own.measures.clone()).unwrap_or_default() }
        };
        Listed { total: calls.total, shown: calls.shown.into_iter().map(with_traces).collect() }
    }
}

impl Overview {
    /// The most models, agents or tools that are listed.
    pub const MOST_SLICES: usize = 50;
    pub const MOST_SERVICES: usize = 500;

    pub fn is_empty(&self) -> bool {
        self.traces.total.count == 0 && self.llm_calls.total.count == 0 && self.tools.total == 0
    }
}

impl Period {
    /// Its filters apart from those on time.
    pub(super) fn filters(&self) -> Result<GivenFilters, Error> {
        let mut filters = GivenFilters::default();
        let given = [
            ("service_name", &self.service_name),
            ("environment", &self.environment),
            ("version", &self.version),
        ];
        for (name, value) in given {
            value.iter().try_for_each(|value| filters.add(name, value))?;
        }
        Ok(filters)
    }

    /// `stored` holds the earliest and the latest start of any trace or call, if there is one.
    pub fn timeline(
        &self,
        now: Timestamp,
        stored: Option<(Timestamp, Timestamp)>,
    ) -> Result<Timeline, Error> {
        let (start, end) = time_window(self.start_time.as_deref(), self.end_time.as_deref(), now)?;
        let (oldest, newest) = stored.unwrap_or((now, now));
        // A sender whose clock runs far ahead must not push the latest hours into the future.
        let is_skewed = self.latest_hours.is_some() && oldest <= now && newest - now > TimeDelta::hours(1);
        let newest = if is_skewed { now } else { newest };
        let end = end.unwrap_or_else(|| start.map_or(newest, |start| start.max(now)));
        let earliest =
            self.latest_hours.and_then(|hours| end.checked_sub_signed(TimeDelta::hours(hours.into())));
        Ok(Timeline::covering(start.unwrap_or(oldest.max(earliest.unwrap_or(oldest)).min(end)), end))
    }
}

impl Timeline {
    const MOST_BUCKETS: i64 = 60;

    fn covering(start: Timestamp, end: Timestamp) -> Self {
        const DAY: i64 = 86_400;
        const ROUND_SECONDS: [i64; 15] =
            [1, 2, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200];
        let least = ((end - start).num_seconds() + Self::MOST_BUCKETS - 1) / Self::MOST_BUCKETS;
        let round = ROUND_SECONDS.into_iter().find(|seconds| *seconds >= least);
        Self { start, end, bucket_ms: round.unwrap_or((least + DAY - 1) / DAY * DAY) * 1000 }
    }

    /// The start of each bucket. The first may lie before `start`.
    pub fn buckets(&self) -> impl Iterator<Item = Timestamp> {
        let first = self.start.timestamp_millis().div_euclid(self.bucket_ms) * self.bucket_ms;
        let next = |start: &Timestamp| start.checked_add_signed(TimeDelta::milliseconds(self.bucket_ms));
        std::iter::successors(Timestamp::from_timestamp_millis(first), next)
            .take_while(|start| *start <= self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_cover_any_period_and_stay_few() {
        let now: Timestamp = "2026-03-01T10:07:31Z".parse().unwrap();
        for age in ["1s", "59s", "1h", "24h", "7d", "30d", "20000d"] {
            let timeline =
                Period { start_time: Some(age.into()), ..Period::default() }.timeline(now, None).unwrap();
            let buckets: Vec<Timestamp> = timeline.buckets().collect();
            let width = TimeDelta::milliseconds(timeline.bucket_ms);
            assert!(buckets.len() <= 62, "{age}: {}", buckets.len());
            assert!(buckets[0] <= timeline.start && timeline.start < buckets[0] + width, "{age}");
            assert!(*buckets.last().unwrap() + width > now, "{age}");
        }
    }

    #[test]
    fn an_open_period_is_what_is_stored() {
        let [oldest, newest, now] =
            [1_000, 2_000, 9_000].map(|second| Timestamp::from_timestamp(second, 0).unwrap());
        let timeline = Period::default().timeline(now, Some((oldest, newest))).unwrap();
        assert_eq!((timeline.start, timeline.end), (oldest, newest));
    }

    #[test]
    fn the_latest_hours_fit_the_data() {
        let at = |hour: i64| Timestamp::from_timestamp(hour * 3600, 0).unwrap();
        let latest = Period { latest_hours: Some(24), ..Period::default() };
        for (stored, expected) in [((90, 91), (90, 91)), ((1, 50), (26, 50)), ((1, 9000), (76, 100))] {
            let timeline = latest.timeline(at(100), Some((at(stored.0), at(stored.1)))).unwrap();
            assert_eq!((timeline.start, timeline.end), (at(expected.0), at(expected.1)));
        }
    }
}
