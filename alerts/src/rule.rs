//! One rule: its query, its webhook, and the alert that a row gives.

use std::time::Duration;

use chrono::Utc;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::{
    Error, ErrorCode,
    alerts::{AlertState, RuleCondition, RuleStatus},
    links,
    query::{Query, Sql},
};
use spanbook_store::StoredAlert;

use crate::{
    AlertConfig,
    built_in::BuiltIn,
    changes::{Found, MOST_KEYS},
    message::Message,
    rows::Row,
    webhook::Webhook,
};

const MOST_ROWS_READ: usize = 20_000;

pub struct Rule {
    pub(crate) name: String,
    pub(crate) built_in: Option<BuiltIn>,
    pub(crate) every: Duration,
    pub(crate) webhook: Webhook,
    sql: String,
    public_url: String,
}

/// What `spanbook alert test` found.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TestReport {
    /// How many rows the rule's query gives now, up to 20,000.
    pub rows: usize,
    /// Whether the webhook took the test message.
    pub delivered: bool,
    pub error: Option<String>,
}

impl Rule {
    /// Links start with `public_url`.
    pub fn all(configs: &[AlertConfig], public_url: &str) -> Result<Vec<Self>, Error> {
        let rule = |config: &AlertConfig| {
            Ok(Self {
                name: config.name.clone(),
                built_in: config.on,
                every: config.every,
                webhook: Webhook::new(config)?,
                sql: config.on.map(BuiltIn::sql).or(config.sql.clone()).unwrap_or_default(),
                public_url: public_url.trim_end_matches('/').to_owned(),
            })
        };
        configs.iter().map(rule).collect()
    }

    pub fn find<'a>(rules: &'a [Self], name: &str) -> Result<&'a Self, Error> {
        rules.iter().find(|rule| rule.name == name).ok_or_else(|| {
            let names: Vec<&str> = rules.iter().map(|rule| rule.name.as_str()).collect();
            let hint = if names.is_empty() {
                "there are none".to_owned()
            } else {
                format!("there are: {}", names.join(", "))
            };
            Error::not_found(format!("there is no alert named {name:?}")).with_hint(hint)
        })
    }

    pub(crate) fn first_status(&self) -> RuleStatus {
        let condition = RuleCondition { built_in: self.built_in.map(BuiltIn::name), sql: self.sql.clone() };
        RuleStatus { name: self.name.clone(), every: self.every, condition, ..RuleStatus::default() }
    }

    /// Fails if the query is wrong whatever the data. It is not run, and a store that is busy or away is no fault.
    pub(crate) async fn check(&self, query: &dyn Query) -> Result<(), Error> {
        match query.sql(Sql::new(format!("EXPLAIN {}", self.sql))).await {
            Err(error)
                if matches!(
                    error.code,
                    ErrorCode::BadQuery | ErrorCode::BadRequest | ErrorCode::Forbidden
                ) =>
            {
                Err(Error {
                    message: format!("the alert {:?} cannot run: {}", self.name, without_quotation(&error)),
                    ..error
                })
            }
            _ => Ok(()),
        }
    }

    /// Runs the query as a user's, within the same limits.
    pub(crate) async fn find_rows(&self, query: &dyn Query) -> Result<Found, Error> {
        let result = query.sql(Sql { limit: Some(MOST_ROWS_READ), ..Sql::new(&self.sql) }).await?;
        let is_cut = result.truncated;
        if is_cut && result.rows.len() <= MOST_KEYS {
            return Err(Error::new(
                ErrorCode::TooLarge,
                "its rows are too large to read; select shorter values",
            ));
        }
        let rows = tokio::task::spawn_blocking(|| Row::all_in(result)).await;
        Ok(Found { is_cut, rows: rows.map_err(|error| Error::unavailable(error.to_string()))? })
    }

    /// The alert that begins now for `row`.
    pub(crate) fn alert(&self, row: &Row) -> StoredAlert {
        let of_rule = || match self.built_in {
            Some(built_in) => built_in.page().to_owned(),
            None => links::alerts(&self.name),
        };
        StoredAlert {
            name: self.name.clone(),
            alert_id: format!("{:032x}", fastrand::u128(..)),
            key: row.key.clone(),
            row: Some(row.to_json().to_string()),
            public_url: self.public_url.clone(),
            path: row.page().unwrap_or_else(of_rule),
            started_at: Utc::now(),
            ..StoredAlert::default()
        }
    }

    /// Runs the rule, and sends its first row in a message that is marked as a test. Nothing is stored.
    pub async fn test(&self, query: &dyn Query) -> Result<TestReport, Error> {
        let Found { rows, .. } = self.find_rows(query).await?;
        let alert = self.alert(rows.first().unwrap_or(&Row::of(serde_json::Value::Null)));
        let sent =
            self.webhook.send(&Message { alert: &alert, state: AlertState::Firing, is_test: true }).await;
        Ok(TestReport {
            rows: rows.len(),
            delivered: sent.is_ok(),
            error: sent.err().map(|failure| failure.reason),
        })
    }
}

/// The error's message in one line, without the query's line that DuckDB repeats beneath it.
pub(crate) fn without_quotation(error: &Error) -> String {
    error.message.split("\n\nLINE ").next().unwrap_or_default().replace('\n', " ")
}
