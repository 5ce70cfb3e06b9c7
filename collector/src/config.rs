//! The `[limits]` table.

use std::{ops::RangeInclusive, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;
use spanbook_otlp::Bounds;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    /// The largest request, before and after decompression.
    pub request_size: ByteSize,
    /// How much may wait to be committed before senders are asked to retry.
    pub in_flight_size: ByteSize,
    /// How much memory one request may take once decoded.
    pub decoded_size: ByteSize,
    /// How deep a request's messages may be nested.
    pub nesting_depth: u32,
    /// How many connections each port keeps open.
    pub connections: usize,
    /// How long a new connection may take over its first request's head, and how long a body may stall.
    #[serde(with = "humantime_serde")]
    pub receive_time: Duration,
    /// How long a connection may go without a request, or without reading its reply.
    #[serde(with = "humantime_serde")]
    pub idle_time: Duration,
    /// How long one query may run.
    #[serde(with = "humantime_serde")]
    pub query_time: Duration,
    /// How much memory running queries may hold together.
    pub query_memory: ByteSize,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        let store = spanbook_store::Limits::default();
        Self {
            request_size: ByteSize::mib(64),
            in_flight_size: ByteSize::mib(128),
            decoded_size: ByteSize::mib(512),
            nesting_depth: Bounds::MAX_DEPTH,
            connections: 1024,
            receive_time: Duration::from_secs(20),
            // Longer than common clients keep an unused connection, so that they close first.
            idle_time: Duration::from_secs(120),
            query_time: store.query_time,
            query_memory: ByteSize(store.query_memory_bytes),
        }
    }
}

impl LimitsConfig {
    pub fn problems(&self) -> Vec<String> {
        let size = |key, value, least, most| outside(key, value, least..=most, ToString::to_string);
        let count = |key, value, least, most| outside(key, value, least..=most, usize::to_string);
        let time = |key, value| {
            let show = |time: &Duration| humantime::format_duration(*time).to_string();
            outside(key, value, Duration::from_millis(1)..=Duration::from_hours(24), show)
        };
        let problems = [
            size("request_size", self.request_size, ByteSize::kib(1), ByteSize::gib(1)),
            size("in_flight_size", self.in_flight_size, ByteSize::kib(1), ByteSize::tib(1)),
            size("decoded_size", self.decoded_size, ByteSize::mib(1), ByteSize::tib(1)),
            // An attribute of an exemplar is at depth 8, so a lower limit would refuse ordinary metrics.
            count("nesting_depth", self.nesting_depth as usize, 8, Bounds::MAX_DEPTH as usize),
            count("connections", self.connections, 1, 1_000_000),
            time("receive_time", self.receive_time),
            time("idle_time", self.idle_time),
            time("query_time", self.query_time),
            size("query_memory", self.query_memory, ByteSize::mib(1), ByteSize::tib(1)),
        ];
        problems.into_iter().flatten().collect()
    }

    /// The bounds for decoding one body. Requests are admitted by their size on the wire, so the memory that
    /// one may take once decoded is in proportion to that size.
    pub(crate) fn bounds(&self, body_bytes: usize) -> Bounds {
        const MIN_DECODED_BYTES: usize = 8 << 20;
        const MAX_GROWTH: usize = 64;
        let most = usize::try_from(self.decoded_size.0).unwrap_or(usize::MAX);
        let decoded_bytes = body_bytes.saturating_mul(MAX_GROWTH).max(MIN_DECODED_BYTES).min(most);
        Bounds { depth: self.nesting_depth, decoded_bytes }
    }

    pub fn for_store(&self) -> spanbook_store::Limits {
        spanbook_store::Limits { query_time: self.query_time, query_memory_bytes: self.query_memory.0 }
    }
}

fn outside<T: PartialOrd>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
    show: fn(&T) -> String,
) -> Option<String> {
    let [shown, least, most] = [&value, range.start(), range.end()].map(show);
    (!range.contains(&value)).then(|| format!("limits.{key}: {shown} is not between {least} and {most}"))
}
