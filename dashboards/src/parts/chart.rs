//! Charts. Each column is a link with its own tooltip, so they work with no script.

pub(crate) mod buckets;

use maud::{Markup, html};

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
    pub(crate) series: Vec<(&'a str, &'a str)>,
    /// Writes the numbers of the scale.
    pub(crate) format: fn(f64) -> String,
    pub(crate) columns: Vec<Column>,
}

#[derive(Default)]
pub(crate) struct Column {
    /// The first line of its tooltip.
    pub(crate) heading: Markup,
    /// What the axis says beneath it.
    pub(crate) tick: Option<Markup>,
    /// One for each series, or none when nothing happened in the column.
    pub(crate) values: Vec<Value>,
    /// The link to all that the column counts.
    pub(crate) link: Option<String>,
    pub(crate) mark: Option<Mark>,
}

pub(crate) struct Value {
    pub(crate) amount: Option<f64>,
    pub(crate) shown: Markup,
    /// The link of this part of a bar, if it counts other rows than the whole bar.
    pub(crate) link: Option<String>,
}

/// Something that happened at a column, such as a release.
pub(crate) struct Mark {
    pub(crate) label: String,
    pub(crate) description: String,
    pub(crate) link: String,
}

/// With more marks than this, their labels would overlap, so only the tooltips name them.
const MOST_LABELS: usize = 3;

impl Chart<'_> {
    pub(crate) fn render(&self) -> Markup {
        let height = |column: &Column| {
            let amounts = column.values.iter().filter_map(|value| value.amount);
            if self.kind == ChartKind::Stacked { amounts.sum() } else { amounts.fold(0.0, f64::max) }
        };
        let top = round_up(self.columns.iter().map(height).fold(0.0, f64::max));
        let has_values =
            self.columns.iter().flat_map(|column| &column.values).any(|value| value.amount.is_some());
        let marks = self.columns.iter().filter(|column| column.mark.is_some()).count();
        html! {
            figure.card.chart aria-label=(self.title) {
                figcaption {
                    h2 { (self.title) }
                    @if self.series.len() > 1 { @for (name, class) in &self.series { span.key.(class) { (name) } } }
                }
                @if has_values {
                    .scale aria-hidden="true" {
                        @for value in [top, top / 2.0] { span { (without_trailing_zeros(&(self.format)(value))) } }
                        span { "0" }
                    }
                    .plot.many-marks[marks > MOST_LABELS] {
                        @if self.kind == ChartKind::Lines { (self.lines(top)) }
                        @for (index, column) in self.columns.iter().enumerate() {
                            // In the right half of the chart, a tooltip opens to the left.
                            .column.late[2 * index >= self.columns.len()] { (self.column(column, top)) }
                        }
                    }
                    .axis aria-hidden="true" { @for column in &self.columns { span { @if let Some(tick) = &column.tick { (tick) } } } }
                } @else { p.nothing { "Unknown: nothing in this period reported it." } }
            }
        }
    }

    fn column(&self, column: &Column, top: f64) -> Markup {
        let mut floor = 100.0;
        let mut part = |value: &Value, class: &str| {
            let amount = value.amount.filter(|amount| *amount > 0.0)?;
            // The smallest value still shows.
            let height = (100.0 * amount / top).max(1.0);
            floor -= height;
            Some(
                html! { rect class=(class) y={ (format!("{floor:.2}")) "%" } width="100%" height={ (format!("{height:.2}")) "%" } {} },
            )
        };
        html! {
            @if let Some(link) = &column.link {
                a.bar href=(link) { span.tip {
                    b { (column.heading) }
                    @for (value, (name, class)) in column.values.iter().zip(&self.series) { span.key.(class) { (name) " " b { (value.shown) } } }
                    @if let Some(mark) = &column.mark { span.muted { (mark.description) } }
                } }
            }
            @if self.kind == ChartKind::Stacked && !column.values.is_empty() {
                svg aria-hidden="true" { @for (value, (name, class)) in column.values.iter().zip(&self.series) {
                    @match (part(value, class), &value.link) {
                        (Some(rectangle), Some(link)) => a href=(link) tabindex="-1" data-part=(name) { (rectangle) },
                        (Some(rectangle), None) => (rectangle),
                        (None, _) => {},
                    }
                } }
            }
            @if let Some(Mark { label, description, link }) = &column.mark {
                a.mark href=(link) title=(description) aria-label=(description) { span { (label) } }
            }
        }
    }

    /// A line breaks where a value is unknown. A lone value is a dot.
    fn lines(&self, top: f64) -> Markup {
        let paths = |series: usize| {
            let value = |index: usize| self.columns.get(index)?.values.get(series)?.amount;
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
