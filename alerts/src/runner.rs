//! The two loops of each rule.

use std::sync::Arc;

use chrono::Utc;
use futures_util::future::join_all;
use parking_lot::Mutex;
use spanbook_exporters::Backoff;
use spanbook_schema::{Error, alerts::RuleStatus, display::excerpt, query::Query};
use spanbook_store::{AlertChanges, Store};
use tokio::{
    sync::{RwLock, Semaphore},
    time::{Instant, sleep},
};

use crate::{Rule, changes, message::Message, rule::without_quotation, webhook::Failure};

/// Users' SQL has four slots, so rules leave two of them free.
const QUERIES_AT_ONCE: usize = 2;
const LONGEST_ERROR_CHARS: usize = 400;

pub struct Alerts {
    rules: Vec<Rule>,
    statuses: Vec<Mutex<RuleStatus>>,
    query: Arc<dyn Query>,
    store: Arc<Store>,
    queries: Semaphore,
    /// How many times [`Self::pause`] was called. Each pause holds the lock.
    pauses: RwLock<u64>,
}

impl Alerts {
    /// Fails if a rule's SQL is wrong.
    pub async fn new(rules: Vec<Rule>, query: Arc<dyn Query>, store: Arc<Store>) -> Result<Arc<Self>, Error> {
        join_all(rules.iter().map(|rule| rule.check(&*query)))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        // A store that cannot be written must not keep the server from starting.
        if let Err(error) =
            store.retire_alert_rules_except(rules.iter().map(|rule| rule.name.clone()).collect()).await
        {
            tracing::warn!("the alerts of removed rules cannot be ended: {error}");
        }
        let status = |rule: &Rule| Mutex::new(rule.first_status());
        let (statuses, queries) = (rules.iter().map(status).collect(), Semaphore::new(QUERIES_AT_ONCE));
        Ok(Arc::new(Self { rules, statuses, query, store, queries, pauses: RwLock::default() }))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn status(&self) -> Vec<RuleStatus> {
        self.statuses.iter().map(|status| status.lock().clone()).collect()
    }

    /// No alert begins while the result is held, nor later from rows that were read before. `forget` needs that.
    pub async fn pause(&self) -> impl Sized {
        let mut pauses = self.pauses.write().await;
        *pauses += 1;
        pauses
    }

    /// Runs until it is dropped, which loses nothing.
    pub async fn run(self: Arc<Self>) {
        let both_loops = |(rule, status)| {
            futures_util::future::join(self.keep_evaluating(rule, status), self.keep_delivering(rule, status))
        };
        join_all(self.rules.iter().zip(&self.statuses).map(both_loops)).await;
        std::future::pending().await
    }

    async fn keep_evaluating(&self, rule: &Rule, status: &Mutex<RuleStatus>) {
        loop {
            let slot = self.queries.acquire().await;
            let began = Instant::now();
            let error = self
                .evaluate(rule)
                .await
                .err()
                .map(|error| excerpt(&without_quotation(&error), LONGEST_ERROR_CHARS));
            drop(slot);
            update(status, |status| {
                status.last_success = error.is_none().then(Utc::now).or(status.last_success);
                status.error = error;
            });
            // A slow rule rests as long as it ran, so that it leaves the cores to ingest.
            sleep(rule.every.saturating_sub(began.elapsed()).max(began.elapsed())).await;
        }
    }

    async fn evaluate(&self, rule: &Rule) -> Result<(), Error> {
        let (mut found, _no_pause_meanwhile) = loop {
            let pauses_before = *self.pauses.read().await;
            let (found, pauses) = (rule.find_rows(&*self.query).await?, self.pauses.read().await);
            if *pauses == pauses_before {
                break (found, pauses);
            }
        };
        let (firing, old_note) = self.store.state_of_rule(rule.name.clone()).await?;
        let news_columns = rule.built_in.and_then(|built_in| built_in.news_columns());
        // The newest rows come first, so none of the news is cut off.
        found.is_cut &= news_columns.is_none();
        let note =
            news_columns.map(|columns| columns.keep_news(&mut found.rows, old_note.as_deref(), Utc::now()));
        let (begun, ended) = changes::between(&firing, found);
        let changes = AlertChanges {
            begun: begun.iter().map(|row| rule.alert(row)).collect(),
            ended: ended.into_iter().map(|alert| alert.alert_id.clone()).collect(),
            note: note.filter(|note| Some(note) != old_note.as_ref()),
        };
        if changes == AlertChanges::default() {
            return Ok(());
        }
        self.store.change_alerts(rule.name.clone(), changes).await
    }

    async fn keep_delivering(&self, rule: &Rule, status: &Mutex<RuleStatus>) {
        let (mut changes, mut backoff) = (self.store.watch_alerts(), Backoff::default());
        loop {
            changes.mark_unchanged();
            let outcome = self.deliver(rule).await;
            update(status, |status| {
                status.webhook_error = outcome.as_ref().err().map(|failure| failure.reason.clone())
            });
            match outcome {
                // The store outlives this loop, so the wait cannot fail.
                Ok(0) => drop(changes.changed().await),
                Ok(_) => backoff = Backoff::default(),
                Err(failure) => sleep(backoff.next(failure.retry_after)).await,
            }
        }
    }

    /// Sends the messages that wait, and returns how many that were, or the last failure.
    async fn deliver(&self, rule: &Rule) -> Result<usize, Failure> {
        let waiting = self.store.undelivered_alerts(rule.name.clone()).await?;
        let mut outcome = Ok(waiting.len());
        for (state, alert) in waiting {
            let failure = rule.webhook.send(&Message { alert: &alert, state, is_test: false }).await.err();
            let error = failure.as_ref().map(|failure| failure.reason.clone());
            if error.is_none() || error != alert.last_error {
                self.store.note_alert_delivery(alert.alert_id, state, error).await?;
            }
            match failure {
                Some(failure) if failure.is_about_message => outcome = Err(failure),
                Some(failure) => return Err(failure),
                None => {}
            }
        }
        outcome
    }
}

/// Logs each fault when it first appears.
fn update(status: &Mutex<RuleStatus>, change: impl FnOnce(&mut RuleStatus)) {
    let mut status = status.lock();
    let before: Vec<String> = status.faults().collect();
    change(&mut status);
    for fault in status.faults().filter(|fault| !before.contains(fault)) {
        tracing::warn!("{}", fault.replace(char::is_control, " "));
    }
}
