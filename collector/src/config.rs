//! The `[server]` and `[limits]` tables.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    /// Where OTLP/HTTP, the API, MCP and the web UI listen.
    pub http: String,
    /// Where OTLP/gRPC listens.
    pub grpc: String,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self { http: "127.0.0.1:4318".to_owned(), grpc: "127.0.0.1:4317".to_owned() }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    /// The largest request, before and after decompression.
    pub request_size: ByteSize,
    /// How much may wait to be committed before senders are asked to retry.
    pub in_flight_size: ByteSize,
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
            query_time: store.query_time,
            query_memory: ByteSize(store.query_memory_bytes),
        }
    }
}

impl LimitsConfig {
    pub fn of_store(&self) -> spanbook_store::Limits {
        spanbook_store::Limits { query_time: self.query_time, query_memory_bytes: self.query_memory.0 }
    }
}
