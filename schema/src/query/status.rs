//! What a store holds and how far each of its readers has come.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{otlp::Signal, time::Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub format_version: u32,
    pub size_bytes: u64,
    pub signals: Vec<SignalStatus>,
    pub analysis: AnalysisStatus,
    pub upstreams: Vec<Delivery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignalStatus {
    pub signal: Signal,
    /// Spans, log records or data points.
    pub stored: u64,
    pub last_received: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AnalysisStatus {
    pub version: u32,
    /// Records that are stored but not analysed yet. The next query waits for them.
    pub pending: u64,
    /// Records still to be analysed again after new rules or prices. Their old rows are served meanwhile.
    pub rebuild_pending: Option<u64>,
    /// Times that a trace, or a group of related ones, was analysed since the store was opened.
    pub analyses: u64,
    pub last_error: Option<String>,
}

/// A row of the `deliveries` view. The counts are of records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub name: String,
    pub pending: u64,
    pub delivered: u64,
    pub rejected: u64,
    /// Those of `rejected` that `spanbook upstream replay` can send again.
    pub set_aside: u64,
    pub last_success: Option<Timestamp>,
    pub last_error: Option<String>,
    /// False once the upstream is no longer configured. Its backlog stays until it is dropped.
    pub is_configured: bool,
}
