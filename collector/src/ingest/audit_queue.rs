//! Audit writes wait here for their turn, so that a slow disk holds up one thread and not one for each.

use std::sync::Arc;

use spanbook_audit::{AuditLog, Receipt, Submission, SubmissionKind, Writer};
use spanbook_schema::Error;
use tokio::sync::Mutex;

use super::{Payload, blocking};

pub(super) struct AuditQueue(Mutex<Arc<dyn AuditLog>>);

impl AuditQueue {
    pub(super) fn new(log: Arc<dyn AuditLog>) -> Self {
        Self(Mutex::new(log))
    }

    pub(super) async fn append(&self, submission: Submission, writer: &Writer) -> Result<Receipt, Error> {
        self.0.lock().await.append(submission, writer.clone()).await
    }

    /// The body is parsed only when its turn comes, since it then takes several times its size.
    pub(super) async fn append_body(
        &self,
        kind: SubmissionKind,
        payload: Payload,
        writer: Writer,
    ) -> Result<Receipt, Error> {
        let log = self.0.lock().await;
        let (bytes, _reservation) = payload.into_parts();
        let submission = blocking(move || {
            let text = str::from_utf8(&bytes)
                .map_err(|error| Error::bad_request(format!("the body is not UTF-8: {error}")))?;
            Submission::parse(Some(kind), text)
        });
        log.append(submission.await?, writer).await
    }
}
