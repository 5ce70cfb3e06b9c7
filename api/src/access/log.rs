//! Writing the access log: who asked for what, when, and how it ended.

use std::time::{Duration, Instant};

use chrono::Utc;
use serde_json::json;
use spanbook_schema::{
    Error,
    access::{Access, Action},
};
use spanbook_store::AccessRow;

use super::Caller;
use crate::Collector;

const MAX_TEXT_BYTES: usize = 16 << 10;

/// Work that is under way. It is logged when dropped, so a caller who hangs up is logged too.
struct Visit<'a> {
    collector: &'a Collector,
    caller: &'a Caller,
    action: Action,
    what: &'a str,
    started: Instant,
    outcome: Option<Result<(), Error>>,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let Self { collector, caller, action, what, started, outcome } = self;
        collector.log(caller, *action, what, started.elapsed(), outcome.take());
    }
}

impl Collector {
    /// Does `work` and logs it. A deletion's entry is committed before its caller hears of it.
    pub(crate) async fn logged<T>(
        &self,
        caller: &Caller,
        action: Action,
        what: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut visit =
            Visit { collector: self, caller, action, what, started: Instant::now(), outcome: None };
        let result = work.await;
        visit.outcome = Some(result.as_ref().map(drop).map_err(Error::clone));
        drop(visit);
        if action == Action::Delete {
            // The deletion stands either way, and the entry waits for the next commit.
            let _ = self.store.commit_access_log().await;
        }
        result
    }

    /// Logs what has just ended elsewhere.
    pub fn log_access(&self, caller: &Caller, action: Action, access: Access) {
        let duration = Duration::try_from_secs_f64(access.duration_ms / 1e3).unwrap_or_default();
        self.log(caller, action, &access.what, duration, Some(access.error.map_or(Ok(()), Err)));
    }

    fn log(
        &self,
        caller: &Caller,
        action: Action,
        what: &str,
        duration: Duration,
        outcome: Option<Result<(), Error>>,
    ) {
        let (outcome, error) = match outcome {
            None => ("abandoned".to_owned(), None),
            Some(Ok(())) => ("ok".to_owned(), None),
            Some(Err(Error { code, message, .. })) => {
                (json!(code).as_str().unwrap_or_default().to_owned(), Some(self.fit_to_keep(&message)))
            }
        };
        self.store.log_access(AccessRow {
            time: Utc::now(),
            who: caller.to_string(),
            action: action.name(),
            what: self.fit_to_keep(what),
            outcome,
            error,
            duration_ms: Some(duration.as_secs_f64() * 1e3),
        });
    }

    /// Redacted before it is cut, since half a secret is no longer recognised.
    fn fit_to_keep(&self, text: &str) -> String {
        let mut text = self.ingest.redactor.redact_text(text).into_owned();
        for secret in self.own_secrets.get().into_iter().flatten() {
            text = text.replace(secret.expose(), "[REDACTED:token]");
        }
        let kept = text.floor_char_boundary(MAX_TEXT_BYTES);
        if kept < text.len() {
            format!("{}… [{} more bytes]", &text[..kept], text.len() - kept)
        } else {
            text
        }
    }
}
