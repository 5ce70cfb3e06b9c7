//! `forget`, in every store that this server answers from.

use sha2::{Digest, Sha256};
use spanbook_schema::{
    Error,
    access::Action,
    removal::{Forget, Forgotten, ForgottenIds},
};

use crate::{Api, Caller};

impl Api {
    pub(crate) async fn forget(&self, caller: &Caller, request: Forget) -> Result<Forgotten, Error> {
        let is_redacted = |id: &String| self.redactor.redact_text(id) != **id;
        let has_redacted_id = request.conversation_ids.iter().chain(&request.user_ids).any(is_redacted);
        let mut forgotten = if request.dry_run {
            self.forget_everywhere(request).await?
        } else {
            let what = describe(&request);
            let outcome = self
                .access_log
                .run_and_record(caller, Action::Delete, &what, self.forget_everywhere(request))
                .await;
            // Even a forget that failed may have removed something. An extract may also hold what has just expired.
            let discarded = self.extracts.discard(|_| true).await;
            let mut forgotten = outcome?;
            if let Err(error) = discarded {
                forgotten.is_erased = false;
                forgotten
                    .remains
                    .push(format!("The extract of a restricted token stays until the next start: {error}."));
            }
            // The ids are left out, since a log would keep them.
            tracing::info!("forgot {} records on request", forgotten.removed.records());
            forgotten
        };
        forgotten.remains.extend(has_redacted_id.then(|| {
            "An id that was asked for is redacted before it is stored, so its records cannot be found by it and \
             are still there. Forget their traces or conversations instead."
                .to_owned()
        }));
        Ok(forgotten)
    }

    async fn forget_everywhere(&self, request: Forget) -> Result<Forgotten, Error> {
        request.validate()?;
        let _no_alert_begins_meanwhile = match self.alerts.get().filter(|_| !request.dry_run) {
            Some(alerts) => Some(alerts.pause().await),
            None => None,
        };
        let Some(warehouse) = self.query_router.warehouse().await? else {
            return self.store.forget(request, ForgottenIds::default()).await;
        };
        // The server's own store comes first, since a retry can learn the records' names only while the
        // warehouse still has them.
        let (counted, names) = warehouse.forget(&Forget { dry_run: true, ..request.clone() }).await?;
        if let Some(url) =
            self.query_router.other_audit_node().filter(|_| !request.dry_run && counted.removed.records() > 0)
        {
            // The audit node can learn which of its alerts and events are meant only while the warehouse has the records.
            let error = Error::bad_request(format!("forget on the audit node at {url} first"));
            return Err(error.with_hint("then forget here again, for the records that this node took itself"));
        }
        let own = self
            .store
            .forget(request.clone(), ForgottenIds { upstream: self.query_router.upstream(), ..names })
            .await?;
        // The warehouse's counts include the records that the server's own store held.
        let mut forgotten = if request.dry_run { counted } else { warehouse.forget(&request).await?.0 };
        forgotten.is_erased &= own.is_erased;
        forgotten.audit_references = own.audit_references;
        forgotten.remains.extend(own.remains);
        Ok(forgotten)
    }
}

/// Describes the request for the access log. Ids that may name a person are given as digests, which still
/// show who was meant.
fn describe(request: &Forget) -> String {
    let digests = |kind: &str, ids: &[String]| -> Vec<String> {
        ids.iter().map(|id| format!("{kind} sha256:{:x}", Sha256::digest(id))).collect()
    };
    let traces: Vec<String> = request.trace_ids.iter().map(|id| format!("trace {id}")).collect();
    let all =
        [traces, digests("conversation", &request.conversation_ids), digests("user", &request.user_ids)];
    format!("forget {}", all.concat().join(", "))
}
