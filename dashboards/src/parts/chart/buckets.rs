//! The columns of a chart over time: their ticks, the releases that they mark, and the times that they cover.

use chrono::TimeDelta;
use spanbook_schema::{
    display::excerpt,
    query::{Timeline, for_pages::Release},
    time::Timestamp,
};

use super::{Column, Mark};
use crate::{format, pages::versions, request::Parameters};

const MOST_TICKS: i64 = 7;
const DAY_SECONDS: i64 = 86_400;

/// A column for each bucket, with its start. None has values yet.
pub(crate) fn columns(
    timeline: Timeline,
    releases: &[Release],
    filters: &Parameters,
) -> Vec<(Timestamp, Column)> {
    let (step_ms, style) = ticks(timeline);
    let buckets: Vec<Timestamp> = timeline.buckets().collect();
    let column = |(index, &start): (usize, &Timestamp)| {
        // The last label would reach past the edge.
        let has_room = 2 * (buckets.len() - index) as i64 * timeline.bucket_ms > step_ms;
        let has_tick = start.timestamp_millis().rem_euclid(step_ms) == 0 && (has_room || buckets.len() == 1);
        let (first, last) = extent(timeline, start);
        let is_here = |it: &&Release| {
            it.previous.is_some() && it.first_seen.is_some_and(|time| (first..=last).contains(&time))
        };
        let column = Column {
            heading: format::time(Some(start)),
            tick: has_tick.then(|| format::time_as(start, style)),
            mark: mark(&releases.iter().filter(is_here).collect::<Vec<_>>(), filters),
            ..Column::default()
        };
        (start, column)
    };
    buckets.iter().enumerate().map(column).collect()
}

/// The first and the last moment of the period that lie in a bucket.
pub(crate) fn extent(timeline: Timeline, start: Timestamp) -> (Timestamp, Timestamp) {
    let last =
        start.checked_add_signed(TimeDelta::milliseconds(timeline.bucket_ms) - TimeDelta::microseconds(1));
    (start.max(timeline.start), last.map_or(timeline.end, |last| last.min(timeline.end)))
}

/// The time between two ticks, and their style. It is a round time, so that a week's axis names every day.
fn ticks(timeline: Timeline) -> (i64, &'static str) {
    const ROUND_SECONDS: [i64; 15] =
        [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 21_600, 43_200];
    let (length, bucket) = ((timeline.end - timeline.start).num_seconds(), timeline.bucket_ms / 1000);
    let fits = |step: &i64| step % bucket == 0 && step * MOST_TICKS >= length;
    let in_days = || {
        (length / MOST_TICKS).max(1).cast_unsigned().next_multiple_of(bucket.max(DAY_SECONDS).cast_unsigned())
    };
    let step = ROUND_SECONDS.into_iter().find(fits).unwrap_or_else(|| in_days().cast_signed());
    let style = match step {
        DAY_SECONDS.. => "day",
        _ if length > 30 * 3600 => "day-clock",
        60.. => "clock",
        _ => "clock-second",
    };
    (step * 1000, style)
}

/// The newest release comes first.
fn mark(releases: &[&Release], filters: &Parameters) -> Option<Mark> {
    let name = |release: &&Release| {
        excerpt(&format!("{} {}", release.service_name.as_deref().unwrap_or_default(), release.name), 60)
    };
    let names: Vec<String> = releases.iter().take(3).map(name).collect();
    let (label, link) = match releases {
        [] => return None,
        [only] => (excerpt(&only.name, 12), versions::link(only, filters)),
        several => (
            format!("{} releases", several.len()),
            filters.only(&["service_name", "environment"]).at("/versions"),
        ),
    };
    Some(Mark { label, description: format!("Released: {}", names.join(", ")), link })
}
