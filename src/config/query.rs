//! The `[query]` table, and the role that a configuration gives a server among several on one ClickHouse.

use serde::Deserialize;
use spanbook_api::Role;
use spanbook_exporters::{Protocol, Secret, UpstreamConfig};
use spanbook_otlp::Signal;
use toml::{Table, Value};

const MOST_THREADS: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueryConfig {
    clickhouse: Option<Secret>,
    cluster: Option<String>,
    nodes: Vec<Secret>,
    /// How the other servers name this one.
    pub(crate) url: Option<String>,
    /// The `url` of the node that keeps the audit log and evaluates the alerts. By default it is this one.
    audit_node: Option<String>,
    pub(crate) analysis_threads: Option<usize>,
}

/// The role as the file states it, before any connection is made.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum ConfiguredRole {
    #[default]
    Alone,
    Collector,
    /// With the URL of the audit node, if that is another.
    ReadingNode(Option<String>),
}

impl ConfiguredRole {
    /// Reads the role from the file as it was written, so that a command need not read its secrets.
    pub(crate) fn of(file: &Table) -> Self {
        let upstreams = file.get("upstream").and_then(Value::as_array).into_iter().flatten();
        let mut protocols = upstreams.filter_map(|upstream| upstream.get("protocol")?.as_str());
        if let Some(query) = file.get("query").filter(|query| query.get("clickhouse").is_some()) {
            let [audit_node, url] = ["audit_node", "url"].map(|key| query.get(key).and_then(Value::as_str));
            Self::ReadingNode(other_node(audit_node, url))
        } else if protocols.any(|protocol| protocol == Protocol::ClickHouse.name()) {
            Self::Collector
        } else {
            Self::Alone
        }
    }

    pub(crate) fn without_a_server(&self) -> Role {
        match self {
            Self::Alone => Role::Alone,
            Self::Collector => Role::Collector(None),
            Self::ReadingNode(audit_node) => {
                Role::ReadingNode { warehouse: None, audit_node: audit_node.clone() }
            }
        }
    }
}

/// `audit_node`, unless that is the node whose URL is `own_url`.
fn other_node(audit_node: Option<&str>, own_url: Option<&str>) -> Option<String> {
    let [audit_node, own_url] = [audit_node, own_url].map(|url| url.map(|url| url.trim_end_matches('/')));
    audit_node.filter(|_| audit_node != own_url).map(str::to_owned)
}

impl QueryConfig {
    /// The URL of the audit node, if that is another server.
    pub(crate) fn other_audit_node(&self) -> Option<String> {
        other_node(self.audit_node.as_deref(), self.url.as_deref())
    }

    /// A reading node must be able to show what it was sent itself, so it always forwards to the ClickHouse
    /// that it reads: by an upstream with the same database, or else by one that is added here.
    pub(crate) fn join(&self, upstreams: &mut Vec<UpstreamConfig>) -> Result<(), Vec<String>> {
        let Some(own) = self.upstream(upstreams) else {
            let texts = [&self.cluster, &self.url, &self.audit_node];
            let is_unused = texts.iter().any(|text| text.is_some())
                || !self.nodes.is_empty()
                || self.analysis_threads.is_some();
            return if is_unused { Err(vec!["query.clickhouse: is missing".to_owned()]) } else { Ok(()) };
        };
        if self
            .audit_node
            .as_ref()
            .is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://"))
        {
            return Err(vec![
                "query.audit_node: must be the `url` of a reading node, such as \"http://node-1:4318\""
                    .to_owned(),
            ]);
        }
        if self.analysis_threads.is_some_and(|threads| threads > MOST_THREADS) {
            return Err(vec![format!("query.analysis_threads: must be at most {MOST_THREADS}")]);
        }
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
