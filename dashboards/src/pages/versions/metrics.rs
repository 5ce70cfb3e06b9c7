//! The metrics of a comparison, in words and as a table with their intervals.

use maud::{Markup, html};
use spanbook_schema::{
    display::{excerpt, format_cost, format_duration},
    query::{Metric, SCORE_PREFIX, VersionComparison},
};

use crate::{
    format::{compact, counted, known, percent, signed},
    parts::{Tone, badge},
};

struct Meaning {
    label: String,
    format: fn(f64) -> String,
    /// `None` for a score, since only its author knows which way is good.
    is_higher_worse: Option<bool>,
    /// A change in a share is given in points, not as a share of the share.
    is_share: bool,
}

impl Meaning {
    fn of(metric: &Metric) -> Self {
        let share = |share| percent(share, 1.0).unwrap_or_default();
        let known = |label: &str, format, is_higher_worse, is_share| Self {
            label: label.to_owned(),
            format,
            is_higher_worse: Some(is_higher_worse),
            is_share,
        };
        match metric.name.as_str() {
            "failure_rate" => known("Failure rate", share, true, true),
            "cost_per_trace" => known("Cost per trace", format_cost, true, false),
            "tokens_per_trace" => known("Tokens per trace", compact, true, false),
            "cached_share" => known("Input read from the cache", share, false, true),
            "active_ms_p50" => known("Active time, p50", format_duration, true, false),
            "active_ms_p95" => known("Active time, p95", format_duration, true, false),
            other => Self {
                label: format!("Score {}", excerpt(other.trim_start_matches(SCORE_PREFIX), 60)),
                format: |score| format!("{score:.3}"),
                is_higher_worse: None,
                is_share: false,
            },
        }
    }

    fn change(&self, change: f64) -> String {
        if self.is_share {
            signed(change, |change| format!("{:.1} points", 100.0 * change))
        } else {
            signed(change, self.format)
        }
    }

    fn is_worse(&self, metric: &Metric) -> bool {
        metric.is_significant() && self.is_higher_worse == Some(metric.candidate > metric.base)
    }
}

/// Says which of the failure rate and the cost got worse beyond doubt, if either did.
pub(in crate::pages) fn what_is_worse(comparison: &VersionComparison) -> Option<String> {
    let describe = |metric: &Metric| {
        let meaning = Meaning::of(metric);
        let [base, candidate] = [metric.base?, metric.candidate?].map(meaning.format);
        meaning
            .is_worse(metric)
            .then(|| format!("its {} went from {base} to {candidate}", meaning.label.to_lowercase()))
    };
    let grave = comparison
        .metrics
        .iter()
        .filter(|metric| ["failure_rate", "cost_per_trace"].contains(&metric.name.as_str()));
    let worse: Vec<String> = grave.filter_map(describe).collect();
    (!worse.is_empty() && comparison.undecided.is_empty()).then(|| worse.join(", and "))
}

pub(super) fn table(comparison: &VersionComparison) -> Markup {
    html! {
        .card.scroll { table.list.metrics {
            thead { tr {
                th { "Metric" }
                @for side in [&comparison.base, &comparison.candidate] { th.number.clip { (side.name) } }
                th.number.wide { "Change" } th.wide colspan="2" { "95% interval of the change" } th {}
            } }
            tbody { @for metric in &comparison.metrics { (row(metric)) } }
        } }
    }
}

fn row(metric: &Metric) -> Markup {
    let meaning = Meaning::of(metric);
    let change = metric.candidate.zip(metric.base).map(|(candidate, base)| candidate - base);
    let interval = metric.low.zip(metric.high);
    let (tone, verdict) = match (interval, metric.is_significant(), meaning.is_higher_worse) {
        (None, ..) => (Tone::Plain, "too little data"),
        (_, false, _) => (Tone::Plain, "no clear change"),
        (_, true, None) => (Tone::Warning, if change > Some(0.0) { "higher" } else { "lower" }),
        _ if meaning.is_worse(metric) => (Tone::Bad, "worse"),
        _ => (Tone::Good, "better"),
    };
    html! {
        tr {
            td.wrap {
                (meaning.label)
                @if let Some((low, high)) = interval { small.on-phones { (meaning.change(low)) " to " (meaning.change(high)) } }
                @if let Some([base, candidate]) = metric.left_out {
                    p { small { "without " (counted(base + candidate, "trace")) " whose usage is only partly known" } }
                }
            }
            @for (value, samples) in [(metric.base, metric.base_samples), (metric.candidate, metric.candidate_samples)] {
                td.number title={ "of " (counted(samples, "trace")) } { (known(value.map(meaning.format))) }
            }
            td.number.wide { (known(change.map(|change| meaning.change(change)))) }
            td.wide.(tone) { @if let Some(((low, high), change)) = interval.zip(change) { (plot(low, change, high)) } }
            td.wide.muted { (known(interval.map(|(low, high)| format!("{} to {}", meaning.change(low), meaning.change(high))))) }
            td { @if tone == Tone::Plain { span.muted { (verdict) } } @else { (badge(tone, verdict)) } }
        }
    }
}

/// The interval against a line at zero. Each row has a scale of its own.
fn plot(low: f64, change: f64, high: f64) -> Markup {
    let reach = low.abs().max(high.abs()).max(f64::MIN_POSITIVE);
    let at = |value: f64| format!("{:.1}%", 50.0 + 46.0 * value / reach);
    html! {
        svg.interval aria-hidden="true" {
            line.zero x1="50%" x2="50%" y1="0" y2="100%" {}
            line x1=(at(low)) x2=(at(high)) y1="50%" y2="50%" {}
            circle cx=(at(change)) cy="50%" r="3.5" {}
        }
    }
}
