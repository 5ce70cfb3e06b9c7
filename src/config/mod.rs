//! The configuration file. All of it is checked before anything starts, and all faults are told at once.

mod pricing;
mod query;
mod runs;
mod tables;

use std::{path::Path, time::Duration};

use spanbook_alerts::AlertConfig;
use spanbook_analysis::{CustomDialects, Prices, Settings};
use spanbook_api::{RetentionConfig, ServerConfig, TokenConfig};
use spanbook_audit::Thresholds;
use spanbook_collector::LimitsConfig;
use spanbook_exporters::{Protocol, UpstreamConfig};
use spanbook_otlp::redact::{RedactConfig, Redactor};
use spanbook_schema::{Error, outbox::RunPolicy, removal::Keep};
use toml::Table;

pub(crate) use self::query::ConfiguredRole;
use self::{pricing::PricingConfig, query::QueryConfig, runs::RunsConfig, tables::Tables};
use crate::files;

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) server: ServerConfig,
    pub(crate) limits: LimitsConfig,
    pub(crate) tokens: Vec<TokenConfig>,
    pub(crate) upstreams: Vec<UpstreamConfig>,
    pub(crate) alerts: Vec<AlertConfig>,
    pub(crate) query: QueryConfig,
    pub(crate) role: ConfiguredRole,
    pub(crate) redact: RedactConfig,
    pub(crate) retention: RetentionConfig,
    pub(crate) runs: RunsConfig,
    pub(crate) settings: Settings,
    pub(crate) audit: Thresholds,
    pub(crate) mcp: spanbook_mcp_server::Config,
}

/// Who reads the configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadBy {
    Server,
    /// Skips the tables that hold secrets, so that a query needs none of them in its environment.
    Command,
    /// Like [`Self::Command`], but reads the alerts.
    AlertCommand,
}

impl Config {
    pub(crate) fn load(path: &Path, reader: ReadBy) -> Result<Self, Error> {
        Self::parse(&files::read_text(path)?, path.parent().unwrap_or(path), reader).map_err(|problems| {
            Error::bad_request(format!(
                "the configuration in {} is wrong:\n  {}",
                path.display(),
                problems.join("\n  ")
            ))
            .with_hint("docs/configuration.md describes every key")
        })
    }

    /// A store whose records only pass through on their way to ClickHouse is not analysed.
    pub(crate) fn analyses_records(&self) -> bool {
        match self.role {
            ConfiguredRole::Alone => true,
            ConfiguredRole::Collector => self.retention.keep == Keep::All,
            ConfiguredRole::ReadingNode(_) => false,
        }
    }

    /// How long a trace whose root has ended must be quiet before it settles. No upstream could wait less.
    pub(crate) fn settled_after(&self) -> Duration {
        let waits = self.upstreams.iter().filter_map(UpstreamConfig::run_policy).map(|policy| policy.wait);
        waits.fold(RunPolicy::USUAL_WAIT, Duration::min)
    }

    fn problems_of_whole_runs(&self) -> impl Iterator<Item = String> {
        self.upstreams.iter().enumerate().filter_map(|(index, upstream)| {
            let key = upstream.key_that_needs_runs()?;
            let problem = if !self.analyses_records() {
                "needs whole runs, and this server only buffers the parts that it is sent for ClickHouse; \
                 set it on a server that keeps and analyses all records"
            } else if upstream.protocol() == Protocol::ClickHouse {
                "cannot be used with ClickHouse, whose reading nodes analyse the records themselves"
            } else {
                return None;
            };
            Some(format!("upstream[{index}].{key}: {problem}"))
        })
    }

    fn parse(text: &str, folder: &Path, reader: ReadBy) -> Result<Self, Vec<String>> {
        // The parser's own report quotes the line, which may hold a secret.
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            vec![format!("line {}: {}", before.matches('\n').count() + 1, error.message())]
        })?;
        let role = ConfiguredRole::of(&table);
        let mut file = Tables::new(table, reader);
        let (prices, pricing) = (Prices::new(file.list("price")), file.one::<PricingConfig>("pricing"));
        let prices = pricing.apply(file.check(prices).unwrap_or_default(), folder);
        let dialects = CustomDialects::new(file.list("dialect"));
        let mut config = Self {
            server: file.one("server"),
            limits: file.one("limits"),
            tokens: file.for_the_server("token").list("token"),
            upstreams: file.for_the_server("upstream").list("upstream"),
            alerts: if reader == ReadBy::AlertCommand { &mut file } else { file.for_the_server("alert") }
                .list("alert"),
            query: file.for_the_server("query").one("query"),
            role: role.clone(),
            redact: file.one("redact"),
            retention: file.one("retention"),
            runs: file.one("runs"),
            settings: Settings {
                prices: file.check(prices).unwrap_or_default(),
                dialects: file.check(dialects).unwrap_or_default(),
                conventions: file.one("conventions"),
                ..Settings::default()
            },
            audit: file.one("audit"),
            mcp: file.one("mcp"),
        };
        file.problems.extend(config.server.problems());
        file.problems.extend(config.limits.problems());
        file.problems.extend(config.settings.conventions.problems());
        file.problems.extend(TokenConfig::problems(&config.tokens));
        file.problems.extend(AlertConfig::problems(&config.alerts));
        file.problems.extend(config.query.join(&mut config.upstreams).err().into_iter().flatten());
        file.problems.extend(spanbook_exporters::validate(&config.upstreams));
        file.problems.extend(config.problems_of_whole_runs());
        if matches!(role, ConfiguredRole::ReadingNode(_)) && config.retention.max_size.is_some() {
            let problem =
                "retention.max_size: cannot bound ClickHouse, so a reading node takes only max_age and keep";
            file.problems.push(problem.to_owned());
        }
        let warehouse = config.upstreams.iter().position(|it| it.protocol() == Protocol::ClickHouse);
        if let Some(index) = warehouse.filter(|_| role == ConfiguredRole::Alone) {
            let problem =
                "write \"clickhouse\" out, since commands must know it without the server's environment";
            file.problems.push(format!("upstream[{index}].protocol: {problem}"));
        }
        file.check(Redactor::new(&config.redact).map_err(Error::from));
        file.check(config.retention.validate());
        file.check(config.runs.validate());
        file.check(config.mcp.validate());
        file.finish().map(|()| config)
    }
}
