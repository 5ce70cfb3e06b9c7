//! Charts over time. Each bucket is a link with its own tooltip, so they work with no script.

use chrono::TimeDelta;
use maud::{Markup, html};
use spanbook_schema::{query::Timeline, time::Timestamp};

use crate::format;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChartKind {
    /// The series are parts of a whole.
    Stacked,
    Lines,
}

pub(crate) struct Chart<'a> {
    pub(crate) title: &'a str,
    pub(crate) kind: ChartKind,
    /// The name of each series, and the CSS class that colours it.
    pub(crate) series: &'a [(&'a str, &'a str)],
    pub(crate) format: fn(f64) -> String,
    pub(crate) timeline: Timeline,
    pub(crate) columns: Vec<Column>,
}

pub(crate) struct Column {
    pub(crate) start: Timestamp,
    /// One value for each series.
    pub(crate) values: Vec<Option<f64>>,
    pub(crate) note: Option<String>,
    /// The link to the bucket's traces, or `None` when nothing happened in the bucket.
    pub(crate) link: Option<String>,
}

impl Chart<'_> {
    pub(crate) fn render(&self) -> Markup {
        let height = |column: &Column| match self.kind {
            ChartKind::Stacked => column.values.iter().flatten().sum(),
            ChartKind::Lines => column.values.iter().flatten().copied().fold(0.0, f64::max),
        };
        let top = round_up(self.columns.iter().map(height).fold(0.0, f64::max));
        let has_values = self.columns.iter().any(|column| column.values.iter().any(Option::is_some));
        html! {
            figure.card.chart {
                figcaption {
                    h2 { (self.title) }
                    @if self.series.len() > 1 { @for (name, class) in self.series { span.key.(class) { (name) } } }
                }
                @if has_values {
                    .scale aria-hidden="true" {
                        @for value in [top, top / 2.0] { span { (without_trailing_zeros(&(self.format)(value))) } }
                        span { "0" }
                    }
                    .plot {
                        @if self.kind == ChartKind::Lines { (self.lines(top)) }
                        @for (index, column) in self.columns.iter().enumerate() {
                            (self.column(column, top, 2 * index > self.columns.len()))
                        }
                    }
                    (self.axis())
                } @else { p.nothing { "Unknown: nothing in this period reported it." } }
            }
        }
    }

    /// In the right half of the chart, which `is_late` marks, a tooltip opens to the left.
    fn column(&self, column: &Column, top: f64, is_late: bool) -> Markup {
        let Some(link) = &column.link else { return html! { span.column {} } };
        let mut floor = 100.0;
        let mut stack = |value: f64| {
            // The smallest value still shows.
            let height = (100.0 * value / top).max(1.0);
            floor -= height;
            (format!("{floor:.2}%"), format!("{height:.2}%"))
        };
        html! {
            a.column.late[is_late] href=(link) {
                @if self.kind == ChartKind::Stacked {
                    svg aria-hidden="true" { @for (value, (_, class)) in column.values.iter().zip(self.series) {
                        @if let Some((y, height)) = value.filter(|value| *value > 0.0).map(&mut stack) {
                            rect class=(class) y=(y) width="100%" height=(height) {}
                        }
                    } }
                }
                span.tip {
                    b { (format::time(Some(column.start))) }
                    @for (value, (name, class)) in column.values.iter().zip(self.series) {
                        span.key.(class) { (name) " " b { (format::known(value.map(self.format))) } }
                    }
                    @if let Some(note) = &column.note { span.muted { (note) } }
                }
            }
        }
    }

    /// A line breaks where a value is unknown. A lone value is a dot.
    fn lines(&self, top: f64) -> Markup {
        let paths = |series: usize| {
            let value = |index: usize| self.columns.get(index)?.values[series];
            let (mut line, mut dots) = (String::new(), String::new());
            for (index, height) in (0..self.columns.len()).filter_map(|index| Some((index, value(index)?))) {
                let point = format!("{index}.5 {:.2}", 100.0 - 100.0 * height / top);
                match (index.checked_sub(1).and_then(value), value(index + 1)) {
                    (Some(_), _) => line += &format!("L{point}"),
                    (None, Some(_)) => line += &format!("M{point}"),
                    (None, None) => dots += &format!("M{point}h0"),
                }
            }
            (line, dots)
        };
        html! {
            svg.lines viewBox={ "0 0 " (self.columns.len()) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                @for (index, (_, class)) in self.series.iter().enumerate().rev() {
                    @let (line, dots) = paths(index);
                    path.(class) d=(line) {}
                    path.dots.(class) d=(dots) {}
                }
            }
        }
    }

    fn axis(&self) -> Markup {
        let style = match self.timeline.end - self.timeline.start {
            span if span > TimeDelta::days(4) => "day",
            span if span > TimeDelta::hours(30) => "day-clock",
            span if span > TimeDelta::minutes(30) => "clock",
            _ => "clock-second",
        };
        let every = self.columns.len().div_ceil(7).next_multiple_of(2);
        html! {
            .axis aria-hidden="true" { @for (index, column) in self.columns.iter().enumerate() {
                span { @if index % every == 0 && index + every / 2 < self.columns.len() { (format::time_as(column.start, style)) } }
            } }
        }
    }
}

/// Turns `30.00 s` into `30 s`.
fn without_trailing_zeros(label: &str) -> String {
    let Some((whole, rest)) = label.split_once('.') else { return label.to_owned() };
    let (decimals, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    match decimals.trim_end_matches('0') {
        "" => format!("{whole}{unit}"),
        cents if whole.starts_with('$') => format!("{whole}.{cents:0<2}{unit}"),
        decimals => format!("{whole}.{decimals}{unit}"),
    }
}

/// The top of the scale: the next round number whose half is round too. A whole top has a whole half.
fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 2.0;
    }
    let power = 10_f64.powf(value.log10().floor());
    let steps: &[f64] =
        if power == 1.0 { &[2.0, 4.0, 6.0, 8.0] } else { &[1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0] };
    steps.iter().map(|step| step * power).find(|top| *top >= value).unwrap_or(10.0 * power)
}
