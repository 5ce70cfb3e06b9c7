//! The `[query]` table, and the role that a configuration gives a server among several on one ClickHouse.

use serde::Deserialize;
use spanbook_api::Role;
use spanbook_exporters::{Protocol, Secret, UpstreamConfig};
use spanbook_otlp::Signal;
use toml::{Table, Value};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueryConfig {
    clickhouse: Option<Secret>,
    cluster: Option<String>,
    nodes: Vec<Secret>,
    /// Where the collectors send those who ask them for the audit log.
    pub(crate) url: Option<String>,
}

/// The role as the file states it, before any connection is made.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ConfiguredRole {
    #[default]
    Alone,
    Collector,
    ReadingNode,
}

impl ConfiguredRole {
    /// Reads the role from the file as it was written, so that a command need not read its secrets.
    pub(crate) fn of(file: &Table) -> Self {
        let upstreams = file.get("upstream").and_then(Value::as_array).into_iter().flatten();
        let mut protocols = upstreams.filter_map(|upstream| upstream.get("protocol")?.as_str());
        if file.get("query").is_some_and(|query| query.get("clickhouse").is_some()) {
            Self::ReadingNode
        } else if protocols.any(|protocol| protocol == Protocol::ClickHouse.name()) {
            Self::Collector
        } else {
            Self::Alone
        }
    }

    pub(crate) fn without_a_server(self) -> Role {
        match self {
            Self::Alone => Role::Alone,
            Self::Collector => Role::Collector(None),
            Self::ReadingNode => Role::ReadingNode(None),
        }
    }
}

impl QueryConfig {
    /// A reading node must be able to show what it was sent itself, so it always forwards to the ClickHouse
    /// that it reads: by an upstream with the same database, or else by one that is added here.
    pub(crate) fn join(&self, upstreams: &mut Vec<UpstreamConfig>) -> Result<(), Vec<String>> {
        let Some(own) = self.upstream(upstreams) else {
            let is_unused = self.cluster.is_some() || !self.nodes.is_empty() || self.url.is_some();
            return if is_unused { Err(vec!["query.clickhouse: is missing".to_owned()]) } else { Ok(()) };
        };
        let problems = spanbook_exporters::validate(std::slice::from_ref(&own));
        if !problems.is_empty() {
            let renamed = |it: &String| {
                it.replace("upstream[0].", "query.").replace("query.endpoint", "query.clickhouse")
            };
            return Err(problems.iter().map(renamed).collect());
        }
        match upstreams.iter().position(|upstream| upstream.is_same_database(&own)) {
            Some(index) if upstreams[index].signals() != Signal::ALL => {
                let problem = "a reading node would not show the rest, so it must forward all three";
                return Err(vec![format!("upstream[{index}].signals: {problem}")]);
            }
            Some(index) => upstreams[index].backfill = true,
            None => upstreams.push(own),
        }
        Ok(())
    }

    /// The upstream for this table's ClickHouse. Settings that the table lacks come from an upstream with the
    /// same database.
    pub(crate) fn upstream(&self, upstreams: &[UpstreamConfig]) -> Option<UpstreamConfig> {
        let (protocol, endpoint) = (Some(Protocol::ClickHouse), Some(self.clickhouse.clone()?));
        let own = UpstreamConfig { protocol, endpoint, backfill: true, ..UpstreamConfig::default() };
        let base = upstreams.iter().find(|upstream| upstream.is_same_database(&own)).unwrap_or(&own).clone();
        Some(UpstreamConfig {
            endpoint: own.endpoint,
            cluster: self.cluster.clone().or(base.cluster),
            nodes: if self.nodes.is_empty() { base.nodes } else { self.nodes.clone() },
            ..base
        })
    }
}
