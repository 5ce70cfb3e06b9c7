//! The table `alerts`. An alert's beginning and end are committed before their messages are sent, so a crash loses
//! neither.

mod removal;

use chrono::Utc;
use duckdb::{Connection, Params};
use parking_lot::Mutex;
use serde::Deserialize;
use spanbook_schema::{
    Counted, Error, Listed,
    alerts::{AlertRecord, AlertState, FiringAlert},
    query::for_pages::{AlertHistory, PAGE_ROWS},
    time::Timestamp,
};
use tokio::sync::watch;

pub(crate) use self::removal::{expire, forget};
use crate::{
    Core, Store,
    columns::Columns,
    error::Result,
    select::{self, IN_LIST},
    state,
};

const NOTE_PREFIX: &str = "alert rule ";
const RULE_WAS_REMOVED: &str = "its rule was removed, so its end is not sent";
/// Of the alerts that have ended and been delivered, only this many are kept.
const MOST_KEPT: usize = 10_000;

#[derive(Default)]
pub(crate) struct AlertTable {
    /// Held for each change, since rows are replaced whole.
    changing: Mutex<()>,
    /// Tells those who deliver that there may be a new message.
    changed: watch::Sender<()>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct StoredAlert {
    pub name: String,
    pub alert_id: String,
    pub key: Option<String>,
    /// JSON. It is `None` once something in it has been forgotten.
    pub row: Option<String>,
    /// The address of the web UI when it began, and the page there that shows its cause.
    pub public_url: String,
    pub path: String,
    pub started_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    pub firing_delivered_at: Option<Timestamp>,
    pub resolved_delivered_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub is_forgotten: bool,
}

/// What one run of a rule found.
#[derive(Debug, Default, PartialEq)]
pub struct AlertChanges {
    pub begun: Vec<StoredAlert>,
    /// Their values of `alert_id`.
    pub ended: Vec<String>,
    /// What the rule must remember from now on, if that has changed.
    pub note: Option<String>,
}

impl Store {
    /// A rule's firing alerts, and its note.
    pub async fn state_of_rule(&self, name: String) -> Result<(Vec<StoredAlert>, Option<String>), Error> {
        self.read(move |connection| {
            let firing = alerts_where(connection, "name = ? AND resolved_at IS NULL", [&name])?;
            Ok((firing, state::get(connection, &format!("{NOTE_PREFIX}{name}"))?))
        })
        .await
    }

    pub async fn change_alerts(&self, name: String, changes: AlertChanges) -> Result<(), Error> {
        self.blocking(move |core| {
            change(core, |connection| {
                let mut changed =
                    alerts_where(connection, &format!("alert_id {IN_LIST}"), [as_list(&changes.ended)])?;
                changed
                    .iter_mut()
                    .for_each(|alert| alert.resolved_at = alert.resolved_at.or(Some(Utc::now())));
                changed.extend(changes.begun);
                replace(connection, &changed)?;
                removal::keep_newest(connection, MOST_KEPT)?;
                changes
                    .note
                    .map_or(Ok(()), |note| state::set(connection, &format!("{NOTE_PREFIX}{name}"), note))
            })
        })
        .await
    }

    /// The oldest of a rule's alerts that have a message to send, each with the state that this tells.
    pub async fn undelivered_alerts(&self, name: String) -> Result<Vec<(AlertState, StoredAlert)>, Error> {
        // A key's next beginning must not overtake its last end.
        let condition = "name = ? AND (firing_delivered_at IS NULL OR (resolved_at IS NOT NULL AND resolved_delivered_at IS NULL)) \
            QUALIFY row_number() OVER (PARTITION BY key ORDER BY started_at) = 1 ORDER BY started_at, key LIMIT 200";
        let alerts = self.read(move |connection| alerts_where(connection, condition, [name])).await?;
        let state = |alert: &StoredAlert| {
            if alert.firing_delivered_at.is_none() { AlertState::Firing } else { AlertState::Resolved }
        };
        Ok(alerts.into_iter().map(|alert| (state(&alert), alert)).collect())
    }

    /// Notes that the message on `state` was delivered, or else why not.
    pub async fn note_alert_delivery(
        &self,
        alert_id: String,
        state: AlertState,
        error: Option<String>,
    ) -> Result<(), Error> {
        self.blocking(move |core| {
            let _changing = core.alerts.changing.lock();
            core.database.write(|connection| {
                let Some(mut alert) = alerts_where(connection, "alert_id = ?", [&alert_id])?.pop() else {
                    return Ok(());
                };
                match (state, &error) {
                    (_, Some(_)) => {}
                    (AlertState::Firing, None) => alert.firing_delivered_at = Some(Utc::now()),
                    (AlertState::Resolved, None) if alert.is_forgotten => {
                        return removal::erase(connection, &[alert_id]);
                    }
                    (AlertState::Resolved, None) => alert.resolved_delivered_at = Some(Utc::now()),
                }
                replace(connection, &[StoredAlert { last_error: error, ..alert }])
            })
        })
        .await
    }

    /// Ends the alerts of all rules but these. If such a rule comes back, their ends are sent then.
    pub async fn retire_alert_rules_except(&self, names: Vec<String>) -> Result<(), Error> {
        self.blocking(move |core| {
            change(core, |connection| {
                let condition = format!(
                    "name NOT {IN_LIST} AND resolved_delivered_at IS NULL AND last_error IS DISTINCT FROM $2"
                );
                let mut retired = alerts_where(connection, &condition, [&as_list(&names), RULE_WAS_REMOVED])?;
                let forgotten: Vec<String> =
                    retired.extract_if(.., |alert| alert.is_forgotten).map(|it| it.alert_id).collect();
                for alert in &mut retired {
                    alert.resolved_at = alert.resolved_at.or(Some(Utc::now()));
                    alert.last_error = Some(RULE_WAS_REMOVED.to_owned());
                }
                replace(connection, &retired)?;
                removal::erase(connection, &forgotten)
            })
        })
        .await
    }

    /// Changes whenever an alert has begun or ended. `forget` waits for messages only while someone holds one.
    pub fn watch_alerts(&self) -> watch::Receiver<()> {
        self.core.alerts.changed.subscribe()
    }
}

/// The newest firing alerts, for the status.
pub(crate) fn firing(connection: &Connection) -> Result<Vec<Counted<FiringAlert>>> {
    let sql = "SELECT name, key, started_at, public_url || path AS url, count(*) OVER () AS total FROM store.alerts \
               WHERE resolved_at IS NULL ORDER BY started_at DESC, name, key LIMIT 10";
    select::rows(connection, sql, [])
}

pub(crate) fn history(
    connection: &Connection,
    AlertHistory { rule, offset }: &AlertHistory,
) -> Result<Listed<AlertRecord>> {
    let sql = format!(
        "SELECT *, count(*) OVER () AS total FROM store.alerts WHERE $1::VARCHAR IS NULL OR name = $1 \
        ORDER BY resolved_at IS NOT NULL, started_at DESC, name, key LIMIT {PAGE_ROWS} OFFSET {offset}"
    );
    Ok(select::rows::<Counted<AlertRecord>>(connection, &sql, [rule])?.into())
}

fn change<T>(core: &Core, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let _changing = core.alerts.changing.lock();
    let result = core.database.write(work);
    core.alerts.changed.send_replace(());
    result
}

fn as_list(texts: &[String]) -> String {
    serde_json::json!(texts).to_string()
}

fn alerts_where(connection: &Connection, condition: &str, params: impl Params) -> Result<Vec<StoredAlert>> {
    select::rows(connection, &format!("FROM store.alerts WHERE {condition}"), params)
}

fn delete(connection: &Connection, alert_ids: &[String]) -> Result<()> {
    if !alert_ids.is_empty() {
        connection
            .execute(&format!("DELETE FROM store.alerts WHERE alert_id {IN_LIST}"), [as_list(alert_ids)])?;
    }
    Ok(())
}

fn replace(connection: &Connection, alerts: &[StoredAlert]) -> Result<()> {
    delete(connection, &alerts.iter().map(|alert| alert.alert_id.clone()).collect::<Vec<_>>())?;
    Columns::of(alerts)
        .text(|it| it.name.as_str())
        .text(|it| it.alert_id.as_str())
        .text(|it| it.key.as_deref())
        .text(|it| it.row.as_deref())
        .text(|it| it.public_url.as_str())
        .text(|it| it.path.as_str())
        .time(|it| Some(it.started_at))
        .time(|it| it.resolved_at)
        .time(|it| it.firing_delivered_at)
        .time(|it| it.resolved_delivered_at)
        .text(|it| it.last_error.as_deref())
        .bool(|it| it.is_forgotten)
        .append(connection, "alerts")
}
