//! The trait that every kind of upstream implements, and the errors that it reports.

use std::{pin::Pin, sync::Arc, time::Duration};

use spanbook_schema::Error;

use crate::{Records, UpstreamConfig, doctor_check::Check};

/// The result of one attempt to send records.
pub(crate) type ExportResult = Result<Accepted, ExportError>;

pub type Export<'a> = Pin<Box<dyn Future<Output = ExportResult> + Send + 'a>>;

pub type Checks<'a> = Pin<Box<dyn Future<Output = Vec<Check>> + Send + 'a>>;

/// An exporter only sends. Retries, splitting, progress and the masking of secrets happen around it.
pub trait Exporter: Send + Sync {
    /// Makes one attempt, in bounded time. After `Ok` the records are never offered again.
    fn export(&self, records: Records) -> Export<'_>;

    /// The size of a batch in bytes of protobuf, unless the configuration sets another.
    fn batch_bytes(&self) -> usize {
        2_000_000
    }

    /// The shortest time between requests when there is no backlog. Waiting lets each request carry more
    /// records.
    fn linger(&self) -> Duration {
        Duration::from_millis(50)
    }

    /// Returns further checks for `spanbook doctor`, for problems that a test trace does not show. Their
    /// texts must hold no secret.
    fn checks(&self) -> Checks<'_> {
        Box::pin(async { Vec::new() })
    }
}

/// Makes the exporter for a protocol that another crate implements. It returns `None` for other protocols.
pub type ExporterFactory = fn(&UpstreamConfig) -> Result<Option<Arc<dyn Exporter>>, Error>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Accepted {
    /// The size of the records before compression. A small batch shows that there is no backlog.
    pub bytes: usize,
    /// The number of records that a partial success rejected. OTLP forbids sending those again.
    pub rejected: u64,
    pub warning: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// No answer came.
    Unreachable,
    /// The upstream is overloaded or failing.
    Unavailable,
    /// The upstream failed, and does not say whether these records are the cause.
    Ambiguous,
    /// The key is missing or wrong.
    Unauthorized,
    /// Nothing takes this protocol or signal at this address.
    Misdirected,
    /// The upstream objects to something in the records.
    Invalid,
    TooLarge,
}

impl Fault {
    /// Whether the upstream might accept other records. After any other fault, the same records are sent
    /// again.
    pub(crate) fn may_be_caused_by_records(self) -> bool {
        matches!(self, Self::Invalid | Self::TooLarge | Self::Ambiguous)
    }
}

/// A failed attempt to send. The message may quote the upstream, so pass it through a
/// [`Scrubber`](crate::Scrubber) before showing it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExportError {
    pub fault: Fault,
    pub message: String,
    pub hint: Option<String>,
    /// How long the upstream asked us to wait before the next request.
    pub retry_after: Option<Duration>,
}

impl ExportError {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into(), hint: None, retry_after: None }
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

/// Runs `work` off the async threads. A panic there is one failed attempt, not the end of a lane.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ExportError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ExportError::new(Fault::Unavailable, format!("cannot prepare a batch: {error}")))
}
