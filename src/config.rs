//! The configuration file. All of it is checked before anything starts, and all faults are told at once.

use std::path::Path;

use serde::de::DeserializeOwned;
use spanbook_collector::{LimitsConfig, RetentionConfig, ServerConfig, TokenConfig};
use spanbook_exporters::UpstreamConfig;
use spanbook_schema::{
    Error,
    analysis::{Price, Prices},
    audit::Thresholds,
    redact::{RedactConfig, Redactor},
    removal::Keep,
};
use toml::{Table, Value};

use crate::{
    files,
    fleet::{ConfiguredRole, QueryConfig},
};

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) server: ServerConfig,
    pub(crate) limits: LimitsConfig,
    pub(crate) tokens: Vec<TokenConfig>,
    pub(crate) upstreams: Vec<UpstreamConfig>,
    pub(crate) query: QueryConfig,
    pub(crate) role: ConfiguredRole,
    pub(crate) redact: RedactConfig,
    pub(crate) retention: RetentionConfig,
    pub(crate) prices: Prices,
    pub(crate) audit: Thresholds,
    pub(crate) mcp: spanbook_mcp_server::Config,
}

/// Who reads the configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadBy {
    Server,
    /// Skips the tables that hold secrets, so that a query needs none of them in its environment.
    Command,
}

impl Config {
    pub(crate) fn load(path: &Path, reader: ReadBy) -> Result<Self, Error> {
        Self::parse(&files::read_text(path)?, reader).map_err(|problems| {
            Error::bad_request(format!(
                "the configuration in {} is wrong:\n  {}",
                path.display(),
                problems.join("\n  ")
            ))
            .with_hint("docs/configuration.md describes every key")
        })
    }

    /// A store whose records only pass through on their way to ClickHouse is not analysed.
    pub(crate) fn is_analysed(&self) -> bool {
        match self.role {
            ConfiguredRole::Alone => true,
            ConfiguredRole::Collector => self.retention.keep == Keep::All,
            ConfiguredRole::ReadingNode => false,
        }
    }

    fn parse(text: &str, reader: ReadBy) -> Result<Self, Vec<String>> {
        // The parser's own report quotes the line, which may hold a secret.
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            vec![format!("line {}: {}", before.matches('\n').count() + 1, error.message())]
        })?;
        let (role, problems) = (ConfiguredRole::of(&table), ConfiguredRole::problems(&table));
        let mut file = Tables { table, known: Vec::new(), problems, reader };
        let prices = Prices::new(file.list::<Price>("price"));
        let mut config = Self {
            server: file.one("server"),
            limits: file.one("limits"),
            tokens: file.for_the_server("token").list("token"),
            upstreams: file.for_the_server("upstream").list("upstream"),
            query: file.for_the_server("query").one("query"),
            role,
            redact: file.one("redact"),
            retention: file.one("retention"),
            prices: file.check(prices).unwrap_or_default(),
            audit: file.one("audit"),
            mcp: file.one("mcp"),
        };
        file.problems.extend(config.server.problems());
        file.problems.extend(config.limits.problems());
        file.problems.extend(TokenConfig::problems(&config.tokens));
        file.problems.extend(config.query.join(&mut config.upstreams).err().into_iter().flatten());
        file.problems.extend(spanbook_exporters::validate(&config.upstreams));
        if role == ConfiguredRole::ReadingNode && config.retention.max_size.is_some() {
            let problem =
                "retention.max_size: cannot bound ClickHouse, so a reading node takes only max_age and keep";
            file.problems.push(problem.to_owned());
        }
        file.check(Redactor::new(&config.redact));
        file.check(config.retention.validate());
        file.check(config.mcp.validate());
        file.finish().map(|()| config)
    }
}

/// The file's top-level tables, taken out one by one.
struct Tables {
    table: Table,
    known: Vec<&'static str>,
    problems: Vec<String>,
    reader: ReadBy,
}

impl Tables {
    fn one<T: DeserializeOwned + Default>(&mut self, name: &'static str) -> T {
        self.known.push(name);
        self.table.remove(name).and_then(|value| self.read(name, value)).unwrap_or_default()
    }

    fn list<T: DeserializeOwned>(&mut self, name: &'static str) -> Vec<T> {
        self.known.push(name);
        match self.table.remove(name) {
            None => Vec::new(),
            Some(Value::Array(values)) => {
                let numbered = values.into_iter().enumerate();
                let read: Vec<_> =
                    numbered.map(|(index, value)| self.read(&format!("{name}[{index}]"), value)).collect();
                // Later checks name an entry by its place, which a gap would shift.
                read.into_iter().map_while(|entry| entry).collect()
            }
            Some(_) => {
                self.problems.push(format!("{name}: write it with double brackets, as [[{name}]]"));
                Vec::new()
            }
        }
    }

    fn for_the_server(&mut self, name: &str) -> &mut Self {
        if self.reader == ReadBy::Command {
            self.table.remove(name);
        }
        self
    }

    fn read<T: DeserializeOwned>(&mut self, path: &str, mut value: Value) -> Option<T> {
        let problems_before = self.problems.len();
        self.expand(path, &mut value);
        let read = value.try_into().map_err(|error: toml::de::Error| {
            self.problems
                .push(format!("{path}: {}", without_value(error.to_string().trim_end()).replace('\n', " ")));
        });
        read.ok().filter(|_| self.problems.len() == problems_before)
    }

    /// Replaces `${NAME}` in strings, after parsing, so that a value can never be read as TOML.
    fn expand(&mut self, path: &str, value: &mut Value) {
        match value {
            Value::Table(table) => {
                table.iter_mut().for_each(|(key, value)| self.expand(&format!("{path}.{key}"), value))
            }
            Value::Array(values) => values.iter_mut().for_each(|value| self.expand(path, value)),
            Value::String(text) => match with_variables(text, |name| std::env::var(name).ok()) {
                Ok(expanded) => *text = expanded,
                Err(name) => {
                    self.problems.push(format!("{path}: the environment variable {name} is not set"))
                }
            },
            _ => {}
        }
    }

    fn check<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error.in_one_line())).ok()
    }

    fn finish(mut self) -> Result<(), Vec<String>> {
        self.known.sort_unstable();
        let known = self.known.join(", ");
        self.problems
            .extend(self.table.keys().map(|key| format!("{key}: unknown key, expected one of {known}")));
        if self.problems.is_empty() { Ok(()) } else { Err(self.problems) }
    }
}

/// serde quotes a value of the wrong type, which may be a secret. Its type and its key say enough.
fn without_value(problem: &str) -> String {
    let found = problem.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    found.map_or(problem.to_owned(), |(found, expected)| {
        let kind = found.split(['`', '"']).next().unwrap_or_default().trim_end();
        format!("invalid type: {kind}, expected {expected}")
    })
}

/// `$${` stands for a plain `${`. The error is the name of a variable that is not set.
fn with_variables(mut text: &str, look_up: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        match before.strip_suffix('$') {
            Some(before) => expanded += &format!("{before}${{{name}}}"),
            None => expanded += &format!("{before}{}", look_up(name).ok_or(name)?),
        }
        text = after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_replaced_once_and_can_be_escaped() {
        let look_up = |name: &str| (name == "KEY").then(|| "${KEY}\"".to_owned());
        assert_eq!(
            with_variables("a ${KEY} $${KEY} $x ${", look_up),
            Ok("a ${KEY}\" ${KEY} $x ${".to_owned())
        );
        assert_eq!(with_variables("${OTHER}", look_up), Err("OTHER".to_owned()));
    }
}
