//! Times: nanoseconds as stored, microseconds as shown, and the spellings that people type.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

use crate::Error;

pub type Timestamp = DateTime<Utc>;

/// The time as the views show it. OTLP's 0 means "not set".
pub fn from_nanos(unix_nanos: u64) -> Option<Timestamp> {
    let micros = i64::try_from(unix_nanos / 1000).ok().filter(|_| unix_nanos != 0)?;
    DateTime::from_timestamp_micros(micros)
}

/// Returns `None` when either time is not set, or when the end precedes the start.
pub fn duration_ms(start_nanos: u64, end_nanos: u64) -> Option<f64> {
    (start_nanos != 0 && end_nanos >= start_nanos).then(|| (end_nanos - start_nanos) as f64 / 1e6)
}

/// Reads RFC 3339, a date with or without a time (UTC unless it says otherwise), an epoch number,
/// `now`, `today`, `yesterday`, or an age such as `24h` or `2 days ago`.
pub fn parse(text: &str, now: Timestamp) -> Result<Timestamp, Error> {
    let text = text.trim();
    from_epoch(text).or_else(|| from_calendar(text)).or_else(|| from_age(text, now)).ok_or_else(|| {
        Error::bad_request(format!("{text:?} is not a time")).with_hint(
            "use RFC 3339 (2026-01-31T09:00:00Z), a date, epoch milliseconds, or an age such as 24h",
        )
    })
}

/// Reads an epoch number as milliseconds, unless its number of digits suggests another unit. The usual units
/// differ by factors of a thousand, so only one of them gives a date between 2001 and 2286.
fn from_epoch(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let number: i64 = whole.parse().ok()?;
    let micros_per_unit = match whole.len() {
        19 => return DateTime::from_timestamp_micros(number / 1000),
        16 => 1,
        10 => 1_000_000,
        // A year, or a date without its hyphens, would be a moment of 1 January 1970.
        4 | 8 if whole.starts_with("19") || whole.starts_with("20") => return None,
        _ => 1000,
    };
    let fraction: f64 = format!("0.{fraction}0").parse().ok()?;
    let micros = number.checked_mul(micros_per_unit)?;
    DateTime::from_timestamp_micros(micros.checked_add((fraction * micros_per_unit as f64) as i64)?)
}

fn from_calendar(text: &str) -> Option<Timestamp> {
    if let Ok(time) = DateTime::parse_from_rfc2822(text) {
        return Some(time.to_utc());
    }
    let text = text.to_uppercase().replace(" UTC", "Z").replace('/', "-").replacen('T', " ", 1);
    // A two-digit year could be a day or a month, so it is refused, not guessed.
    if text.find('-') != Some(4) {
        return None;
    }
    for layout in ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"] {
        if let Ok(time) = DateTime::parse_from_str(&text, &format!("{layout} %#z")) {
            return Some(time.to_utc());
        }
        if let Ok(time) = NaiveDateTime::parse_from_str(&text, layout) {
            return Some(time.and_utc());
        }
    }
    Some(NaiveDate::parse_from_str(&text, "%Y-%m-%d").ok()?.and_time(NaiveTime::MIN).and_utc())
}

fn from_age(text: &str, now: Timestamp) -> Option<Timestamp> {
    let midnight = now.date_naive().and_time(NaiveTime::MIN).and_utc();
    match text.to_lowercase().as_str() {
        "now" => Some(now),
        "today" => Some(midnight),
        "yesterday" => Some(midnight - chrono::Duration::days(1)),
        age => {
            let age = age.trim_start_matches("now").trim_start_matches([' ', '-']).trim_end_matches(" ago");
            now.checked_sub_signed(chrono::Duration::from_std(humantime::parse_duration(age).ok()?).ok()?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_name_the_same_moment() {
        let now: Timestamp = "2026-02-01T00:00:00Z".parse().unwrap();
        let expected: Timestamp = "2026-01-31T00:00:00Z".parse().unwrap();
        for text in [
            "2026-01-31T00:00:00Z",
            "2026-01-31t00:00:00.000z",
            "2026-01-31T08:00:00+08:00",
            "2026-01-31 00:00:00+00",
            "2026-01-31 00:00:00 UTC",
            "2026-01-31 00:00",
            "2026/01/31",
            " 2026-01-31 ",
            "Sat, 31 Jan 2026 00:00:00 GMT",
            "1769817600",
            "1769817600.0",
            "1769817600000",
            "1769817600000000",
            "1769817600000000000",
            "24h",
            "-1d",
            "now-1d",
            "1 day ago",
            "yesterday",
        ] {
            assert_eq!(parse(text, now), Ok(expected), "{text}");
        }
    }

    #[test]
    fn ambiguous_dates_are_refused() {
        for text in ["01/02/2026", "01-02-03", "", "soon", "2026", "20260101", "99999999999999999999"] {
            assert!(parse(text, Utc::now()).is_err(), "{text}");
        }
    }
}
