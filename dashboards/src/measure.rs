//! The numbers that the overview shows. The list that a number links to shows it too, in the same words.

use maud::{Markup, html};
use spanbook_schema::{
    display::{format_cost, format_duration},
    query::Measures,
    rows::Outcome,
};

use crate::format::{self, compact, known, percent, whole};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    Count,
    Errors,
    Outcome(Outcome),
    P50,
    P95,
    P99,
    ActiveP50,
    ActiveP95,
    Tokens,
    Input,
    CacheRead,
    CacheWrite,
    /// The input that was neither read from the cache nor written to it.
    OtherInput,
    Output,
    CachedShare,
    Cost,
    Unpriced,
}

impl Measure {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Errors => "errors",
            Self::Outcome(outcome) => outcome.name(),
            Self::P50 => "p50",
            Self::P95 => "p95",
            Self::P99 => "p99",
            Self::ActiveP50 => "active p50",
            Self::ActiveP95 => "active p95",
            Self::Tokens => "tokens",
            Self::Input => "input",
            Self::CacheRead => "cache reads",
            Self::CacheWrite => "cache writes",
            Self::OtherInput => "other input",
            Self::Output => "output",
            Self::CachedShare => "cached share",
            Self::Cost => "cost",
            Self::Unpriced => "unpriced",
        }
    }

    pub(crate) fn amount(self, of: &Measures) -> Option<f64> {
        let cached = || of.cache_read_tokens.unwrap_or(0.0) + of.cache_write_tokens.unwrap_or(0.0);
        match self {
            Self::Count => Some(of.count as f64),
            Self::Errors => Some(of.errors as f64),
            Self::Outcome(outcome) => of.outcomes.as_ref().map(|counts| counts.of(outcome) as f64),
            Self::P50 => of.p50_ms,
            Self::P95 => of.p95_ms,
            Self::P99 => of.p99_ms,
            Self::ActiveP50 => of.active_p50_ms,
            Self::ActiveP95 => of.active_p95_ms,
            Self::Tokens => [of.input_tokens, of.output_tokens].into_iter().flatten().reduce(|a, b| a + b),
            Self::Input => of.input_tokens,
            Self::CacheRead => of.cache_read_tokens,
            Self::CacheWrite => of.cache_write_tokens,
            Self::OtherInput => of.input_tokens.map(|input| (input - cached()).max(0.0)),
            Self::Output => of.output_tokens,
            Self::CachedShare => Some(of.cache_read_tokens? / of.input_tokens.filter(|input| *input > 0.0)?),
            Self::Cost => of.cost_usd,
            Self::Unpriced => Some(of.unpriced_calls as f64),
        }
    }

    pub(crate) fn format(self) -> fn(f64) -> String {
        match self {
            Self::Count | Self::Errors | Self::Outcome(_) | Self::Unpriced => whole,
            Self::P50 | Self::P95 | Self::P99 | Self::ActiveP50 | Self::ActiveP95 => format_duration,
            Self::Tokens
            | Self::Input
            | Self::CacheRead
            | Self::CacheWrite
            | Self::OtherInput
            | Self::Output => compact,
            Self::CachedShare => |share| percent(share, 1.0).unwrap_or_default(),
            Self::Cost => format_cost,
        }
    }

    /// The browser tests find a number on both pages by its `data-measure`.
    pub(crate) fn show(self, of: &Measures) -> Markup {
        html! {
            span data-measure=(self.label()) {
                @if self == Self::Cost { (format::cost(of.cost_usd, of.unpriced_calls)) }
                @else { (known(self.amount(of).map(self.format()))) }
            }
        }
    }

    /// [`Self::show`], marked as a lower bound if some usage was not understood.
    pub(crate) fn at_least(self, of: &Measures) -> Markup {
        let is_marked_already = self == Self::Cost && of.unpriced_calls > 0;
        format::at_least(self.show(of), self.amount(of).is_some() && !is_marked_already, of.unread_reports)
    }

    /// The number, and after it its name.
    pub(crate) fn labelled(self, of: &Measures, name: &str) -> Markup {
        html! { span.labelled { (self.show(of)) " " small { (name) } } }
    }
}

/// The three percentiles of a duration.
pub(crate) fn percentiles(of: &Measures) -> Markup {
    html! { @for measure in [Measure::P50, Measure::P95, Measure::P99] { (measure.labelled(of, measure.label())) " " } }
}
