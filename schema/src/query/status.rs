//! What a store holds and how far each of its readers has come.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_otlp::Signal;

use super::manual::Dialect;
use crate::{
    Listed,
    alerts::{FiringAlert, RuleStatus},
    removal::RetentionStatus,
    time::Timestamp,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub format_version: u32,
    /// The SQL dialect in which queries must be written.
    pub sql_dialect: String,
    pub size_bytes: u64,
    pub signals: Vec<SignalStatus>,
    pub analysis: AnalysisStatus,
    pub upstreams: Vec<Delivery>,
    /// The newest come first.
    #[serde(default)]
    pub firing_alerts: Listed<FiringAlert>,
    /// The URL of the node that keeps the audit log and evaluates the alerts, if this is another reading node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_node: Option<String>,
    /// Absent when no server is running.
    pub server: Option<ServerStatus>,
    /// What is known to be damaged in the store's file. A list that cannot be read because of it is empty.
    #[serde(default)]
    pub damage: Option<String>,
    /// A warning for each torn commit that was set aside when the store was opened.
    #[serde(default)]
    pub torn_commits: Vec<String>,
}

impl Status {
    pub const REPAIR_HINT: &str =
        "stop the server and run `spanbook repair`, which saves all that is readable";

    pub fn dialect(&self) -> Dialect {
        Dialect::from_name(&self.sql_dialect).unwrap_or_default()
    }

    /// What an operator should look at, each with the way out.
    pub fn warnings(&self) -> Vec<String> {
        let damaged = |damage| format!("the store is damaged: {damage}; {}", Self::REPAIR_HINT);
        let mut warnings: Vec<String> = self.damage.iter().map(damaged).collect();
        warnings.extend_from_slice(&self.torn_commits);
        for Delivery { name, pending, set_aside, lost, last_error, is_configured, .. } in &self.upstreams {
            warnings.extend(last_error.iter().map(|error| format!("{name}: {error}")));
            if *lost > 0 {
                warnings.push(format!(
                    "{name} has LOST {lost} records, which retention.max_size removed before it took them"
                ));
            }
            if *set_aside > 0 {
                warnings.push(format!(
                    "{name} refused {set_aside} records: `spanbook upstream replay {name}` sends them again"
                ));
            }
            if !is_configured {
                warnings.push(format!(
                    "{name} is no longer configured, and {pending} records wait for it: `spanbook upstream drop {name}` gives them up"
                ));
            }
        }
        if let Some(server) = &self.server {
            warnings.extend(server.ingest.iter().filter_map(|counts| counts.last_problem.clone()));
            warnings.extend(server.retention.iter().flat_map(RetentionStatus::warnings));
            warnings.extend(server.alert_rules.iter().flat_map(RuleStatus::faults));
            warnings.extend(server.reload_error.clone());
            if server.loop_detected {
                warnings.push(
                    "forwarding loop: what this server sends comes back to it; check the upstreams"
                        .to_owned(),
                );
            }
        }
        warnings.extend(self.analysis.last_error.iter().map(|error| format!("analysis fails: {error}")));
        let rebuilding = |records| {
            format!("rebuilding with new rules or settings: {records} records still show their old rows")
        };
        warnings.extend(self.analysis.rebuild_pending.map(rebuilding));
        warnings
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerStatus {
    pub started: Timestamp,
    pub ingest: Vec<IngestCounts>,
    /// Whether records that this server forwards come back to it.
    pub loop_detected: bool,
    /// Absent when everything is kept.
    pub retention: Option<RetentionStatus>,
    #[serde(default)]
    pub alert_rules: Vec<RuleStatus>,
    /// Why the last SIGHUP changed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload_error: Option<String>,
}

/// What became of one signal's records since the server started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IngestCounts {
    pub signal: Signal,
    pub accepted: u64,
    /// Records that were sent again, and added nothing.
    pub duplicates: u64,
    /// Records that were invalid, in requests that were otherwise accepted.
    pub rejected: u64,
    pub refused_requests: u64,
    /// Secrets and other matches that were replaced.
    pub redacted: u64,
    pub last_problem: Option<String>,
    pub last_problem_time: Option<Timestamp>,
}

impl IngestCounts {
    pub fn new(signal: Signal) -> Self {
        Self {
            signal,
            accepted: 0,
            duplicates: 0,
            rejected: 0,
            refused_requests: 0,
            redacted: 0,
            last_problem: None,
            last_problem_time: None,
        }
    }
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
    /// How long the oldest pending record has waited. Only a reading node measures it.
    #[serde(default)]
    pub lag_ms: Option<u64>,
    /// How many of the 32 slices of the traces this reading node analyses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slices: Option<u32>,
    /// Records still to be analysed again after new rules or settings. Their old rows are served meanwhile.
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
    /// Records that the store's size limit removed before the upstream took them.
    pub lost: u64,
    pub last_success: Option<Timestamp>,
    pub last_error: Option<String>,
    /// False once the upstream is no longer configured. Its backlog stays until it is dropped.
    pub is_configured: bool,
    /// Records of the runs that its filters or its sampling left out.
    #[serde(default)]
    pub skipped: u64,
}
