//! The overview's charts.

use maud::{Markup, html};
use spanbook_schema::{
    links,
    query::{Overview, Series, for_pages::Release},
    rows::Outcome,
};

use crate::{
    measure::Measure,
    parts::chart::{Chart, ChartKind, Column, Value, buckets},
    request::Parameters,
};

const OUTCOMES: [(Measure, &str); 6] = [
    (Measure::Outcome(Outcome::Failed), "c-bad"),
    (Measure::Outcome(Outcome::Recovered), "c-warm"),
    (Measure::Outcome(Outcome::Stalled), "c-dark"),
    (Measure::Outcome(Outcome::Ok), "c-main"),
    (Measure::Outcome(Outcome::Waiting), "c-second"),
    (Measure::Outcome(Outcome::Running), "c-faint"),
];
const TOKENS: [(Measure, &str); 4] = [
    (Measure::CacheRead, "c-faint"),
    (Measure::CacheWrite, "c-warm"),
    (Measure::OtherInput, "c-main"),
    (Measure::Output, "c-second"),
];

/// A series, and the list that has its rows.
struct Source<'a> {
    overview: &'a Overview,
    series: &'a Series,
    path: &'a str,
    releases: &'a [Release],
    filters: &'a Parameters,
}

/// `filters` are those that find the traces and the calls of the whole overview.
pub(super) fn all(overview: &Overview, releases: &[Release], filters: &Parameters) -> Markup {
    use {ChartKind::*, Measure::*};
    let traces = Source { overview, series: &overview.traces, path: "/traces", releases, filters };
    let calls = Source { series: &overview.llm_calls, path: links::MODEL_CALLS, ..traces };
    html! {
        (traces.chart("Traces", Stacked, &traces.occurring(&OUTCOMES), ""))
        (traces.chart("Latency", Lines, &[(P50, "c-main"), (P95, "c-second"), (P99, "c-warm")], "duration"))
        (traces.chart("Active time", Lines, &[(ActiveP50, "c-main"), (ActiveP95, "c-second")], "duration"))
        (calls.chart("Cost", Stacked, &[(Cost, "c-main")], "cost"))
        (calls.chart("Tokens", Stacked, &calls.occurring(&TOKENS), "tokens"))
        (calls.chart("Input read from the cache", Lines, &[(CachedShare, "c-main")], "tokens"))
    }
}

impl Source<'_> {
    /// Leaves out the parts that no bar has, which would only crowd the legend.
    fn occurring<'m>(&self, parts: &[(Measure, &'m str)]) -> Vec<(Measure, &'m str)> {
        parts.iter().copied().filter(|(measure, _)| measure.amount(&self.series.total) > Some(0.0)).collect()
    }

    fn chart(&self, title: &str, kind: ChartKind, measures: &[(Measure, &str)], order: &str) -> Markup {
        let timeline = self.overview.timeline;
        let fill = |(start, column): (_, Column)| {
            let Some(bucket) = self.series.buckets.iter().find(|bucket| bucket.start == start) else {
                return column;
            };
            let (first, last) = buckets::extent(timeline, start);
            let filters = self.filters.between(first, last).with("order_by", order);
            let value = |(measure, _): &(Measure, &str)| Value {
                amount: measure.amount(&bucket.measures),
                shown: measure.show(&bucket.measures),
                link: if let Measure::Outcome(outcome) = measure {
                    Some(filters.with("outcome", outcome).at(self.path))
                } else {
                    None
                },
            };
            Column {
                values: measures.iter().map(value).collect(),
                link: Some(filters.at(self.path)),
                ..column
            }
        };
        Chart {
            title,
            kind,
            series: measures.iter().map(|(measure, class)| (measure.label(), *class)).collect(),
            format: measures.first().map_or(Measure::Count, |(measure, _)| *measure).format(),
            columns: buckets::columns(timeline, self.releases, self.filters).into_iter().map(fill).collect(),
        }
        .render()
    }
}
