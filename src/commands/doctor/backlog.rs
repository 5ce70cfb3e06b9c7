//! Whether records are stuck on their way to an upstream. A probe cannot show that, since it sends its own.

use std::time::Duration;

use spanbook_exporters::probe::{Check, CheckOutcome};
use spanbook_schema::{
    outbox::says_records_wait,
    query::{Delivery, Query, Status},
};

use crate::{cli::Global, client::Client};

/// One failed request is no stuck backlog, so the server gets this long to retry.
const GRACE: Duration = Duration::from_secs(3);

pub(super) async fn checks(global: &Global, status: &Status) -> Vec<Check> {
    if failing(status).next().is_none() {
        return Vec::new();
    }
    tokio::time::sleep(GRACE).await;
    let later = async { Client::new(global)?.status().await }.await;
    let is_still_failing =
        |upstream: &&Delivery| failing(later.as_ref().unwrap_or(status)).any(|it| it.name == upstream.name);
    let check = |Delivery { name, pending, last_error, .. }: &Delivery| {
        let error = last_error.as_deref().unwrap_or_default();
        Check::new("backlog", CheckOutcome::Failed, format!("{pending} records are stuck for {name}: {error}")).with_fix(
            format!("see to what {name} answers; if it takes none of a signal's records, leave that one out of `signals`"),
        )
    };
    failing(status).filter(is_still_failing).map(check).collect()
}

/// Without a running server nothing is sent, and the last error may have been mended since.
fn failing(status: &Status) -> impl Iterator<Item = &Delivery> {
    status.upstreams.iter().filter(|upstream| {
        let is_sent_to = status.server.is_some() && upstream.is_configured;
        is_sent_to && upstream.pending > 0 && upstream.last_error.as_deref().is_some_and(says_records_wait)
    })
}
