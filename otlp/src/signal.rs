//! The three kinds of telemetry, and their names.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::descriptor::{self, Fields};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Traces,
    Logs,
    Metrics,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::Traces, Self::Logs, Self::Metrics];

    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Logs => "logs",
            Self::Metrics => "metrics",
        }
    }

    /// Returns what the signal's records are called, in the plural.
    pub fn records(self) -> &'static str {
        match self {
            Self::Traces => "spans",
            Self::Logs => "log records",
            Self::Metrics => "data points",
        }
    }

    pub fn grpc_path(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }

    pub(super) fn fields(self) -> Fields {
        match self {
            Self::Traces => &descriptor::TRACES_DATA,
            Self::Logs => &descriptor::LOGS_DATA,
            Self::Metrics => &descriptor::METRICS_DATA,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not traces, logs or metrics")]
pub struct UnknownSignal(String);

impl std::str::FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let unknown = || UnknownSignal(name.to_owned());
        Self::ALL.into_iter().find(|signal| signal.name() == name).ok_or_else(unknown)
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
