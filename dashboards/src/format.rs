//! Numbers and times as people read them. What is unknown shows as a dash, and never as zero.

use chrono::SecondsFormat;
use maud::{Markup, html};
use spanbook_schema::rows::Totals;
use spanbook_schema::{
    display::{format_cost, format_duration},
    time::Timestamp,
};

pub(crate) fn unknown() -> Markup {
    html! { span.unknown title="unknown" role="img" aria-label="unknown" { "–" } }
}

pub(crate) fn known(value: Option<impl maud::Render>) -> Markup {
    value.map_or_else(unknown, |value| value.render())
}

/// Writes a number with every digit: 1,234,567.
pub(crate) fn whole(number: impl ToString) -> String {
    let text = number.to_string();
    let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{sign}{}", groups.join(","))
}

/// Writes a number of ten thousand or more with three digits: 1.23M.
pub(crate) fn compact(number: f64) -> String {
    if number < 10_000.0 {
        return whole(number.round());
    }
    let units = [(1e3, "k"), (1e6, "M"), (1e9, "B"), (1e12, "T")];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| number / size < 999.5) else {
        return format!("{number:.2e}");
    };
    let scaled = number / size;
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.decimals$}{unit}")
}

pub(crate) fn counted(count: impl ToString, noun: &str) -> String {
    spanbook_schema::display::counted(whole(count), noun)
}

pub(crate) fn tokens(count: Option<i64>) -> Markup {
    known(count.map(
        |count| html! { span title=[(count >= 10_000).then(|| whole(count))] { (compact(count as f64)) } },
    ))
}

pub(crate) fn duration(ms: Option<f64>) -> Markup {
    known(ms.map(format_duration))
}

/// The length of a period, in its largest unit that still gives a fair number: 90 seconds, 12 hours, 7 days.
pub(crate) fn length(seconds: f64) -> String {
    let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let fits = |(size, _): &(f64, &str)| seconds >= 3.0 * size || (seconds >= *size && seconds % size == 0.0);
    let (size, unit) = units.into_iter().find(fits).unwrap_or((1.0, "second"));
    counted((seconds / size).round().max(1.0), unit)
}

/// Writes a percentage. A small share is never rounded to 0%, nor a large one to 100%.
pub(crate) fn percent(part: f64, all: f64) -> Option<String> {
    (all > 0.0).then(|| match 100.0 * part / all {
        0.0 => "0%".to_owned(),
        ..0.1 => "<0.1%".to_owned(),
        share @ ..9.95 => format!("{share:.1}%"),
        99.5..100.0 => ">99%".to_owned(),
        share => format!("{share:.0}%"),
    })
}

/// A change, with its sign.
pub(crate) fn signed(change: f64, format: impl Fn(f64) -> String) -> String {
    format!("{}{}", if change < 0.0 { '−' } else { '+' }, format(change.abs()))
}

/// A cost that lacks some calls is shown as the lower bound that it is.
pub(crate) fn cost(usd: Option<f64>, unpriced_calls: i64) -> Markup {
    match (usd, unpriced_calls) {
        (None, 0) => unknown(),
        (None, _) => {
            html! { span.unknown title={ "no price for " (counted(unpriced_calls, "call")) } { "unpriced" } }
        }
        (Some(usd), 0) => html! { (format_cost(usd)) },
        (Some(usd), _) => html! {
            span.partial title={ "at least: no price for " (counted(unpriced_calls, "call")) } { "≥ " (format_cost(usd)) }
        },
    }
}

/// Marks a total as a lower bound if usage was not understood. A value that is marked already, or unknown, stays.
pub(crate) fn at_least(total: Markup, is_exact: bool, unread_reports: i64) -> Markup {
    html! {
        @if is_exact && unread_reports > 0 {
            span.partial title={ "at least: " (counted(unread_reports, "unread report")) } { "≥ " (total) }
        } @else { (total) }
    }
}

pub(crate) fn model_calls(totals: &Totals) -> Markup {
    at_least(html! { (whole(totals.llm_calls)) }, true, totals.unread_reports)
}

pub(crate) fn total_tokens(count: Option<i64>, totals: &Totals) -> Markup {
    at_least(tokens(count), count.is_some(), totals.unread_reports)
}

pub(crate) fn total_cost(Totals { cost_usd, unpriced_calls, unread_reports, .. }: &Totals) -> Markup {
    at_least(cost(*cost_usd, *unpriced_calls), cost_usd.is_some() && *unpriced_calls == 0, *unread_reports)
}

pub(crate) fn instant(time: Timestamp) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// Writes a time in UTC, which `times.js` then moves to the viewer's zone. The script must know the `style`.
pub(crate) fn time_as(time: Timestamp, style: &str) -> Markup {
    let pattern = match style {
        "clock" => "%H:%M",
        "clock-second" => "%H:%M:%S",
        "day-clock" => "%b %-d %H:%M",
        "day" => "%b %-d",
        _ => "%Y-%m-%d %H:%M:%S UTC",
    };
    html! { time datetime=(instant(time)) data-style=(style) { (time.format(pattern)) } }
}

pub(crate) fn time(time: Option<Timestamp>) -> Markup {
    known(time.map(|time| time_as(time, "second")))
}

/// A code such as `missing_parent`, as words.
pub(crate) fn words(code: &str) -> String {
    code.replace('_', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_misleads() {
        let shown = [0.0, 9_999.0, 10_000.0, 99_950.0, 999_499.0, 999_500.0, 9e15].map(compact);
        assert_eq!(shown, ["0", "9,999", "10.0k", "100k", "999k", "1.00M", "9.00e15"]);
        let shares = [0.0, 1.0, 500.0, 9_999.0, 10_000.0].map(|part| percent(part, 10_000.0).unwrap());
        assert_eq!(shares, ["0%", "<0.1%", "5.0%", ">99%", "100%"]);
        assert_eq!((percent(0.0, 0.0), whole(-123_456)), (None, "-123,456".to_owned()));
    }

    #[test]
    fn a_cost_says_what_it_lacks() {
        assert_eq!(cost(Some(1.5), 0).0, "$1.50");
        assert!(cost(Some(1.5), 2).0.contains("≥ $1.50"));
        assert!(cost(None, 2).0.contains("unpriced"));
        assert_eq!(cost(None, 0).0, unknown().0);
    }
}
