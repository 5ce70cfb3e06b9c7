//! The measures of two sets of traces, from which their comparison is made.

use std::collections::BTreeMap;

use chrono::Utc;
use futures_util::future::{try_join, try_join3};
use serde::{Deserialize, de::DeserializeOwned};
use spanbook_otlp::TraceId;

use super::{conditions::traces_passing, measures::count_outcomes, problems, releases::named_rows};
use crate::{
    Error, Listed,
    display::excerpt,
    query::{
        CompareBy, CompareOptions, CompareVersions, GateVerdict, Metric, OutcomeCounts, Problem,
        ProblemOptions, PromptChange, Side, Trace, VersionComparison,
        compare::{
            gate::{self, Condition, METRICS, SCORE_PREFIX},
            intervals::{Estimate, fractions_around},
        },
        filters::GivenFilters,
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
        suggestions::nearest,
    },
    time::Timestamp,
};

const HAS_ENDED: &str = "outcome IN ('ok', 'recovered', 'failed')";
const HAS_WORK: &str = "(llm_calls > 0 OR tool_calls > 0)";
const MOST_NEW_PROBLEMS: usize = 20;
/// Scores beyond the commonest are compared only if a condition names them.
const MOST_SCORES: usize = 10;
const MOST_NAMES: usize = 1000;

/// `analyse` gives a trace, analysed afresh.
pub async fn read<C: SqlConnection, F: Future<Output = Result<Option<Trace>, C::Error>>>(
    connection: &C,
    CompareVersions { options, filters }: &CompareVersions,
    analyse: impl Fn(TraceId) -> F,
) -> Result<VersionComparison, C::Error> {
    let conditions =
        options.fail_if.iter().flat_map(|conditions| &conditions.0).map(|text| Condition::parse(text));
    let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
    let (by, now) = (options.by.unwrap_or_default(), Utc::now());
    filters.window(now)?;
    let all = Traces { connection, filters: filters.clone(), now, only_like_runs_of: None };
    let names = all.names_of_sides(options).await?;
    let (mut base, mut candidate) = (all.with(by, &names[0])?, all.with(by, &names[1])?);
    let counts: [TraceCounts; 2] = try_join(base.counts(), candidate.counts()).await?.into();
    for (name, counts) in names.iter().zip(&counts) {
        if counts.traces == 0 {
            return Err(all.not_found(by, name).await?.into());
        }
    }
    if counts.iter().any(|side| side.with_work > 0) && counts.iter().any(|side| side.with_work < side.traces)
    {
        (base.only_like_runs_of, candidate.only_like_runs_of) = (Some(filters), Some(filters));
    }

    let measures: [Measures; 2] = try_join(base.measures(), candidate.measures()).await?.into();
    let new_problems = candidate.problems_absent_from(&base).await?;
    let prompt_change = match measures.each_ref().map(|side| side.prompt.as_ref()) {
        [Some(old), Some(new)] if old.prompt_hash != new.prompt_hash => {
            let traces = analyse(old.example).await?.zip(analyse(new.example).await?);
            traces.and_then(|(old, new)| PromptChange::between(&old, &new))
        }
        _ => None,
    };
    let [base, candidate] = [0, 1].map(|at| Side {
        name: names[at].clone(),
        traces: measures[at].outcomes.ended(),
        outcomes: measures[at].outcomes.clone(),
        other_traces: (counts[at].traces - measures[at].outcomes.all()).max(0),
        prompt_hash: measures[at].prompt.as_ref().map(|prompt| prompt.prompt_hash.clone()),
    });
    let mut comparison = VersionComparison {
        by,
        base,
        candidate,
        metrics: metrics(&measures, &conditions),
        new_problems: new_problems.shown,
        new_problem_count: new_problems.total,
        prompt_change,
        verdict: GateVerdict::Undecided,
        failed_conditions: Vec::new(),
        undecided: Vec::new(),
    };
    gate::judge(
        &mut comparison,
        &conditions,
        options.min_traces.unwrap_or(CompareOptions::DEFAULT_MIN_TRACES).into(),
    );
    Ok(comparison)
}

fn metrics(sides: &[Measures; 2], conditions: &[Condition]) -> Vec<Metric> {
    let mut metrics = Vec::new();
    for (at, name) in METRICS.iter().enumerate() {
        let left_out =
            Some(sides.each_ref().map(|side| side.left_out[at])).filter(|counts| *counts != [0; 2]);
        metrics
            .push(Metric { left_out, ..Metric::of(name, sides.each_ref().map(|side| side.estimates[at])) });
    }
    let mut scores = BTreeMap::<String, [Estimate; 2]>::new();
    for (at, side) in sides.iter().enumerate() {
        for ScoreRow { name, samples, mean, variance } in &side.scores {
            scores.entry(format!("{SCORE_PREFIX}{name}")).or_default()[at] =
                Estimate::of_mean(*samples, *mean, *variance);
        }
    }
    let mut scores = Vec::from_iter(scores);
    scores.sort_by_key(|(_, sides)| -sides[0].samples - sides[1].samples);
    for (rank, (name, estimates)) in scores.into_iter().enumerate() {
        if rank < MOST_SCORES || conditions.iter().any(|condition| condition.metric == name) {
            metrics.push(Metric::of(&name, estimates));
        }
    }
    metrics
}

/// All that is measured of one side.
struct Measures {
    outcomes: OutcomeCounts,
    /// These two are in the order of [`METRICS`].
    estimates: [Estimate; METRICS.len()],
    left_out: [i64; METRICS.len()],
    scores: Vec<ScoreRow>,
    prompt: Option<PromptRow>,
}

#[derive(Default, Deserialize)]
struct TraceCounts {
    traces: i64,
    with_work: i64,
}

#[derive(Deserialize)]
struct ScoreRow {
    name: String,
    samples: i64,
    mean: Option<f64>,
    variance: Option<f64>,
}

#[derive(Deserialize)]
struct PromptRow {
    prompt_hash: String,
    example: TraceId,
}

#[derive(Deserialize)]
struct NameRow {
    name: String,
    service: Option<String>,
}

/// The traces that pass some filters.
struct Traces<'a, C> {
    connection: &'a C,
    filters: GivenFilters,
    now: Timestamp,
    /// Health checks would hide failed runs. So a trace without calls counts only if its root is named like that of
    /// a trace that has some and passes these filters, as when a run fails before its first call.
    only_like_runs_of: Option<&'a GivenFilters>,
}

impl<C: SqlConnection> Traces<'_, C> {
    fn with(&self, by: CompareBy, name: &str) -> Result<Self, Error> {
        let mut filters = self.filters.clone();
        filters.add(by.name(), name)?;
        Ok(Self { filters, ..*self })
    }

    /// Reads `select`, which is given what follows `FROM` to read the traces.
    async fn rows<T: DeserializeOwned>(&self, select: impl Fn(&str) -> String) -> Result<Vec<T>, C::Error> {
        let mut values = Values::default();
        let traces = self.sql(&mut values)?;
        self.connection.read_rows(&select(&traces), values).await
    }

    fn sql(&self, values: &mut Values<C::Dialect>) -> Result<String, Error> {
        let traces = traces_passing(values, &self.filters, self.now)?;
        let Some(filters) = self.only_like_runs_of else { return Ok(traces) };
        let (all, is_in) = (traces_passing(values, filters, self.now)?, C::Dialect::IN_SUBQUERY);
        Ok(format!(
            "(SELECT * FROM {traces} WHERE {HAS_WORK} OR title {is_in} (SELECT title FROM {all} WHERE {HAS_WORK}))"
        ))
    }

    async fn counts(&self) -> Result<TraceCounts, C::Error> {
        let [all, with_work] = ["true", HAS_WORK].map(C::Dialect::count_where);
        let select = |traces: &str| format!("SELECT {all} AS traces, {with_work} AS with_work FROM {traces}");
        Ok(self.rows(select).await?.pop().unwrap_or_default())
    }

    /// The values that `by` has, the last to appear first.
    async fn names(&self, by: CompareBy) -> Result<Vec<NameRow>, C::Error> {
        self.rows(|traces| {
            let (name, rows) = named_rows::<C::Dialect>(by, traces);
            format!(
                "SELECT {name} AS name, argMin(service_name, (start_time, service_name)) AS service FROM {rows}
                 WHERE {by} IS NOT NULL GROUP BY name ORDER BY min(start_time) DESC NULLS LAST, name LIMIT {MOST_NAMES}"
            )
        })
        .await
    }

    async fn names_of_sides(&self, options: &CompareOptions) -> Result<[String; 2], C::Error> {
        let by = options.by.unwrap_or_default();
        let names = match (&options.base, &options.candidate) {
            (Some(base), Some(candidate)) => [base.clone(), candidate.clone()],
            (base, candidate) => {
                let known = self.names(by).await?;
                let is_candidate = |row: &NameRow| candidate.as_ref().is_none_or(|name| *name == row.name);
                let before = |at: usize| known[at + 1..].iter().find(|row| row.service == known[at].service);
                let pair = (0..known.len()).filter(|at| is_candidate(&known[*at])).find_map(|at| {
                    Some([base.as_ref().or(before(at).map(|row| &row.name))?.clone(), known[at].name.clone()])
                });
                pair.ok_or_else(|| {
                    Error::not_found(format!("no service has two values of {by} to compare"))
                        .with_hint(format!("name the base and the candidate; {}", existing("", known)))
                })?
            }
        };
        if names[0] == names[1] {
            let problem = format!("the base and the candidate are both {:?}", excerpt(&names[0], 200));
            return Err(Error::bad_request(problem).with_hint("name two that differ").into());
        }
        Ok(names)
    }

    async fn not_found(&self, by: CompareBy, name: &str) -> Result<Error, C::Error> {
        let within = if self.filters.is_empty() { "" } else { " within the filters" };
        Ok(Error::not_found(format!("no trace{within} has the {by} {:?}", excerpt(name, 200)))
            .with_hint(existing(name, self.names(by).await?)))
    }

    async fn measures(&self) -> Result<Measures, C::Error> {
        let outcomes = |traces: &str| format!("SELECT {} FROM {traces}", count_outcomes::<C::Dialect>());
        let prompt = |traces: &str| {
            format!(
                "SELECT prompt_hash, argMin(trace_id, (span_count, trace_id)) AS example FROM {traces}
                 WHERE prompt_hash IS NOT NULL GROUP BY prompt_hash ORDER BY count(*) DESC, prompt_hash LIMIT 1"
            )
        };
        let ((mut outcomes, mut prompt, scores), usage) =
            try_join(try_join3(self.rows(outcomes), self.rows(prompt), self.scores()), self.usage()).await?;
        let outcomes: OutcomeCounts = outcomes.pop().unwrap_or_default();
        let [p50, p95] = self.active_percentiles(usage.counts[4]).await?;
        let Usage { counts, means, variances, left_out } = usage;
        let mean = |at: usize| Estimate::of_mean(counts[at], means[at], variances[at]);
        let cached_share = match (means[2], means[3]) {
            // Senders leave out a count of zero, so one trace with a count is enough.
            (Some(reads), Some(input)) if counts[5] > 0 => {
                let variances = || Some([variances[2]?, variances[3]?, variances[4]?]);
                Estimate::of_share(counts[3], [reads, input], variances())
            }
            _ => Estimate::default(),
        };
        Ok(Measures {
            estimates: [
                Estimate::of_rate(outcomes.failed, outcomes.ended()),
                mean(0),
                mean(1),
                cached_share,
                p50,
                p95,
            ],
            left_out: [0, left_out[0], left_out[1], 0, 0, 0],
            outcomes,
            scores,
            prompt: prompt.pop(),
        })
    }

    async fn usage(&self) -> Result<Usage, C::Error> {
        let number = C::Dialect::to_double;
        let lacks_cost = "unpriced_calls > 0 OR unread_reports > 0";
        let (calls, is_in) = (C::Dialect::table(Table::LlmCalls), C::Dialect::IN_SUBQUERY);
        let lacks_tokens = &*format!(
            "unread_reports > 0 OR (unpriced_calls > 0 AND trace_id {is_in}
                (SELECT trace_id FROM {calls} WHERE input_tokens IS NULL AND NOT is_error AND trace_id IS NOT NULL))"
        );
        let values = format!(
            "if({lacks_cost}, NULL, cost_usd) AS usd,
             if({lacks_tokens}, NULL, {} + {}) AS tokens,
             if(input_tokens > 0, {}, NULL) AS reads, if(input_tokens > 0, {}, NULL) AS sent",
            number("input_tokens"),
            number("coalesce(output_tokens, 0)"),
            number("coalesce(cache_read_tokens, 0)"),
            number("input_tokens"),
        );
        let each = |function: &str| {
            ["usd", "tokens", "reads", "sent"].map(|name| format!("{function}({name})")).join(", ")
        };
        let [lacking_cost, lacking_tokens] = [lacks_cost, lacks_tokens].map(C::Dialect::count_where);
        let select = |traces: &str| {
            format!(
                "SELECT [{}, count(active_ms), count(cache_read_tokens)] AS counts, [{}] AS means,
                    [{}, covar_samp(reads, sent)] AS variances, [{lacking_cost}, {lacking_tokens}] AS left_out
                 FROM (SELECT *, {values} FROM {traces} WHERE {HAS_ENDED})",
                each("count"),
                each("avg"),
                each("var_samp")
            )
        };
        Ok(self.rows(select).await?.pop().unwrap_or_default())
    }

    async fn active_percentiles(&self, samples: i64) -> Result<[Estimate; 2], C::Error> {
        #[derive(Deserialize)]
        struct Row {
            percentiles: Option<[Option<f64>; 6]>,
        }
        let fractions = [0.5, 0.95].map(|fraction| fractions_around(fraction, samples)).concat();
        let percentiles = C::Dialect::percentiles("active_ms", &fractions);
        let select =
            |traces: &str| format!("SELECT {percentiles} AS percentiles FROM {traces} WHERE {HAS_ENDED}");
        let [a, b, c, d, e, f] =
            self.rows::<Row>(select).await?.pop().and_then(|row| row.percentiles).unwrap_or_default();
        Ok([
            Estimate::of_percentile(0.5, samples, [a, b, c]),
            Estimate::of_percentile(0.95, samples, [d, e, f]),
        ])
    }

    /// A trace that has a score several times counts once, with their mean.
    async fn scores(&self) -> Result<Vec<ScoreRow>, C::Error> {
        let (evaluations, is_in) = (C::Dialect::table(Table::Evaluations), C::Dialect::IN_SUBQUERY);
        self.rows(|traces| {
            format!(
                "SELECT name, count(*) AS samples, avg(of_trace) AS mean, var_samp(of_trace) AS variance FROM (
                    SELECT name, avg(score) AS of_trace FROM {evaluations}
                    WHERE name IS NOT NULL AND abs(score) < 1e100
                        AND trace_id {is_in} (SELECT trace_id FROM {traces} WHERE {HAS_ENDED})
                    GROUP BY name, trace_id
                 ) GROUP BY name ORDER BY samples DESC, name LIMIT {MOST_NAMES}"
            )
        })
        .await
    }

    async fn problems_absent_from(&self, other: &Self) -> Result<Listed<Problem>, C::Error> {
        let mut values = Values::default();
        let (ours, theirs) = (self.sql(&mut values)?, other.sql(&mut values)?);
        let (events, is_in) = (C::Dialect::table(Table::ProblemEvents), C::Dialect::IN_SUBQUERY);
        let condition = format!(
            "trace_id {is_in} (SELECT trace_id FROM {ours}) AND NOT (problem_id {is_in}
                (SELECT problem_id FROM {events} WHERE trace_id {is_in} (SELECT trace_id FROM {theirs})))"
        );
        let options = ProblemOptions { limit: Some(MOST_NEW_PROBLEMS), ..ProblemOptions::default() };
        problems::list(self.connection, (&condition, values), None, &options).await
    }
}

/// Each list begins with the cost, the tokens, the cache reads and the input of a trace.
#[derive(Default, Deserialize)]
struct Usage {
    /// Then come the traces with an active time, and those with a count of cache reads.
    counts: [i64; 6],
    means: [Option<f64>; 4],
    /// The last is the covariance of the reads and the input.
    variances: [Option<f64>; 5],
    left_out: [i64; 2],
}

fn existing(given: &str, known: Vec<NameRow>) -> String {
    match nearest(given, known.into_iter().map(|row| row.name).collect()) {
        names if names.is_empty() => {
            "no trace has one, so check what the agents send; sessions that send only logs are not compared"
                .to_owned()
        }
        names => format!("these exist: {}", names.join(", ")),
    }
}
