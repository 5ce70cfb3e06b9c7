//! The conditions of a comparison, and its verdict. Too little evidence is never a pass.

use super::{GateVerdict, Metric, Side, Undecided, VersionComparison, intervals::Estimate};
use crate::{Error, display::counted};

pub(in crate::query) const FAILURE_RATE: &str = "failure_rate";
const CACHED_SHARE: &str = "cached_share";
pub(in crate::query) const METRICS: [&str; 6] =
    [FAILURE_RATE, "cost_per_trace", "tokens_per_trace", CACHED_SHARE, "active_ms_p50", "active_ms_p95"];
/// What stands before the name of a score, in the name of its metric.
pub const SCORE_PREFIX: &str = "score:";

/// A metric that leaves out more of a side's traces than this says too little about that side.
const MOST_LEFT_OUT: f64 = 0.05;

/// A condition such as `cost_per_trace>+20%`.
#[derive(Debug, PartialEq)]
pub(in crate::query) struct Condition<'a> {
    text: &'a str,
    pub metric: &'a str,
    is_above: bool,
    threshold: f64,
    is_relative: bool,
}

impl<'a> Condition<'a> {
    pub(in crate::query) fn parse(text: &'a str) -> Result<Self, Error> {
        let invalid = |problem: &str| {
            Error::bad_request(format!("the condition {text:?} {problem}")).with_hint(format!(
                "write it like cost_per_trace>+20%, failure_rate>+0.02 or score:helpfulness<-0.05, in quotes in a \
                 shell; the metrics are {} and score:NAME",
                METRICS.join(", ")
            ))
        };
        let at = text.rfind(['<', '>']).ok_or_else(|| invalid("has no < or >"))?;
        let (metric, is_above, change) =
            (text[..at].trim(), text[at..].starts_with('>'), text[at + 1..].trim());
        if !METRICS.contains(&metric) && metric.strip_prefix(SCORE_PREFIX).is_none_or(str::is_empty) {
            return Err(invalid("names no metric"));
        }
        let (number, is_relative) =
            change.strip_suffix('%').map_or((change, false), |number| (number.trim(), true));
        let threshold = number.parse().ok().filter(|number: &f64| number.is_finite());
        let threshold = threshold.ok_or_else(|| invalid("does not end in a number or a percentage"))?;
        if [FAILURE_RATE, CACHED_SHARE].contains(&metric) && !is_relative && threshold.abs() >= 1.0 {
            return Err(invalid("can never hold, since its metric lies between 0 and 1"));
        }
        Ok(Self { text, metric, is_above, threshold, is_relative })
    }

    /// Whether the change passes the threshold and its interval excludes zero.
    fn holds(&self, metric: &Metric) -> bool {
        let Some((base, candidate)) = metric.base.zip(metric.candidate) else { return false };
        let threshold = if self.is_relative { base.abs() * self.threshold / 100.0 } else { self.threshold };
        let beyond = (candidate - base - threshold) * if self.is_above { 1.0 } else { -1.0 };
        beyond > base.abs() * 1e-8 && metric.is_significant()
    }

    /// Why it would be rash to say that a condition does not hold.
    fn doubt(&self, metric: Option<&Metric>, sides: [&Side; 2], min_traces: i64) -> Option<String> {
        let samples = metric.map_or([0; 2], |metric| [metric.base_samples, metric.candidate_samples]);
        let left_out = metric.and_then(|metric| metric.left_out).unwrap_or_default();
        for (at, side) in ["base", "candidate"].into_iter().enumerate() {
            if left_out[at] as f64 > MOST_LEFT_OUT * sides[at].traces as f64 {
                let traces = counted(left_out[at], "trace");
                return Some(format!("the {side} has {traces} with unpriced calls or unknown usage"));
            }
            let unended = sides[at].outcomes.running + sides[at].outcomes.stalled;
            if unended > sides[at].traces {
                return Some(format!(
                    "most runs of the {side} have not ended: {unended} are running or stalled"
                ));
            }
            if samples[at] < min_traces.max(2) {
                let traces = counted(samples[at], "trace");
                return Some(format!(
                    "the {side} has a value for {traces}, and {} are needed",
                    min_traces.max(2)
                ));
            }
        }
        // A run that crashed never sends its root.
        let with_stalled = sides.map(|Side { traces, outcomes, .. }| {
            Estimate::of_rate(outcomes.failed + outcomes.stalled, traces + outcomes.stalled)
        });
        if self.metric == FAILURE_RATE && self.holds(&Metric::of(FAILURE_RATE, with_stalled)) {
            return Some("it would hold if the stalled runs had failed".to_owned());
        }
        metric.is_none_or(|metric| metric.low.is_none()).then(|| "its metric has no interval".to_owned())
    }
}

/// Fills in the verdict of a comparison that has its metrics.
pub(in crate::query) fn judge(comparison: &mut VersionComparison, conditions: &[Condition], min_traces: i64) {
    let VersionComparison { base, candidate, metrics, verdict, failed_conditions, undecided, .. } =
        comparison;
    for (name, side) in [("base", &*base), ("candidate", &*candidate)] {
        if side.traces < min_traces.max(1) {
            let traces = counted(side.traces, "ended trace");
            let reason = format!("the {name} has {traces}, and min_traces is {min_traces}");
            undecided.push(Undecided { condition: None, reason });
        }
    }
    let has_too_few_traces = !undecided.is_empty();
    for condition in conditions {
        let metric = metrics.iter().find(|metric| metric.name == condition.metric);
        if !has_too_few_traces && !metric.is_some_and(|metric| condition.holds(metric)) {
            let Some(reason) = condition.doubt(metric, [base, candidate], min_traces) else { continue };
            undecided.push(Undecided { condition: Some(condition.text.to_owned()), reason });
        }
        failed_conditions.push(condition.text.to_owned());
    }
    *verdict = match (undecided.is_empty(), failed_conditions.is_empty()) {
        (false, _) => GateVerdict::Undecided,
        (true, false) => GateVerdict::Fail,
        (true, true) => GateVerdict::Pass,
    };
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::{super::intervals::fractions_around, *};

    const PAIRS: usize = 1000;

    /// The share of pairs on which the condition holds. `side` gets whether it is the candidate.
    fn firing_rate(condition: &str, side: impl Fn(&mut Rng, bool) -> Estimate) -> f64 {
        let (condition, mut random) = (Condition::parse(condition).unwrap(), Rng::with_seed(18));
        let mut fires =
            || condition.holds(&Metric::of("", [side(&mut random, false), side(&mut random, true)]));
        let rate = (0..PAIRS).filter(|_| fires()).count() as f64 / PAIRS as f64;
        println!("{}: {rate}", condition.text);
        rate
    }

    fn failures(random: &mut Rng, runs: i64, rate: f64) -> Estimate {
        Estimate::of_rate((0..runs).filter(|_| random.f64() < rate).count() as i64, runs)
    }

    /// Values with a long tail, as costs and durations have.
    fn skewed(random: &mut Rng, runs: i64) -> Vec<f64> {
        (0..runs).map(|_| (3.0 * (random.f64() + random.f64() + random.f64())).exp()).collect()
    }

    #[test]
    fn a_condition_holds_for_at_most_one_in_twenty_pairs_of_equal_versions() {
        for runs in [30, 100, 400] {
            for rate in [0.02, 0.1, 0.5] {
                assert!(firing_rate("failure_rate>0", |random, _| failures(random, runs, rate)) <= 0.05);
            }
            let mean = |random: &mut Rng, _| {
                let values = skewed(random, runs);
                let mean = values.iter().sum::<f64>() / runs as f64;
                let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
                Estimate::of_mean(runs, Some(mean), Some(squares / (runs - 1) as f64))
            };
            assert!(firing_rate("cost_per_trace>0%", mean) <= 0.05);
            for (condition, fraction) in [("active_ms_p50>0", 0.5), ("active_ms_p95>0", 0.95)] {
                let percentile = |random: &mut Rng, _| {
                    let mut values = skewed(random, runs);
                    values.sort_by(f64::total_cmp);
                    let at =
                        |fraction: f64| Some(values[((fraction * runs as f64).ceil() as usize).max(1) - 1]);
                    Estimate::of_percentile(fraction, runs, fractions_around(fraction, runs).map(at))
                };
                assert!(firing_rate(condition, percentile) <= 0.05);
            }
        }
    }

    #[test]
    fn a_failure_rate_that_went_from_two_to_ten_percent_is_caught_nine_times_in_ten() {
        let side =
            |random: &mut Rng, is_candidate| failures(random, 400, if is_candidate { 0.1 } else { 0.02 });
        assert!(firing_rate("failure_rate>+0.02", side) >= 0.9);
    }

    #[test]
    fn a_condition_that_cannot_be_read_is_refused() {
        for wrong in [
            "",
            "failure_rate",
            "failure_rat>1",
            "score:>1",
            "cached_share<=1",
            "cached_share<NaN",
            "failure_rate>+5",
        ] {
            assert!(Condition::parse(wrong).is_err(), "{wrong}");
        }
        let Condition { metric, threshold, is_relative, .. } = Condition::parse("score:a>b < -5 %").unwrap();
        assert_eq!((metric, threshold, is_relative), ("score:a>b", -5.0, true));
    }
}
