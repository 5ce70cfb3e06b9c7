//! A reading node. It keeps its part of the analysis up to date, and makes each query wait until all nodes have
//! caught up.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use spanbook_analysis::Settings;
use spanbook_exporters::UpstreamConfig;
use spanbook_schema::{Error, ErrorCode};
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use crate::{
    Result,
    claims::Claims,
    connection::Connection,
    derived::{self, Analyser, Round},
    inbox::{self, Reason},
    slices::Slices,
};

/// The pause between rounds of analysis, unless a query on this node is waiting. A trace is cheapest to analyse once
/// it is whole.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
const CATCH_UP_WAIT: Duration = Duration::from_secs(20);
/// How often a query that waits for other nodes looks at the inbox.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Queries wait for a rebuild until this long after the start. After that they get the old rows.
const SHORT_REBUILD: Duration = Duration::from_secs(5);
/// How long a node that stops waits for its round to end.
const LEAVE_WAIT: Duration = Duration::from_secs(3);

pub struct ReaderOptions {
    /// The other servers know this server by its store's id and by `url`.
    pub store_id: String,
    pub url: String,
    pub keeps_audit_log: bool,
    /// With 0, the node only answers queries.
    pub analysis_threads: usize,
    pub settings: Settings,
    pub stalled_after: Duration,
    pub query_time: Duration,
    pub query_memory_bytes: u64,
}

pub struct Reader {
    pub(crate) connection: Connection,
    /// A connection that can only read, and only within a query's limits on time and memory.
    pub(crate) bounded: Connection,
    pub(crate) settings: Settings,
    pub(crate) stalled_after: Duration,
    pub(crate) claims: Arc<Claims>,
    /// This lock is held during each round of analysis and during each removal.
    pub(crate) analyser: Mutex<Analyser>,
    pub(crate) progress: watch::Sender<AnalysisProgress>,
    query_is_waiting: Notify,
    started: Instant,
}

#[derive(Clone, Default)]
pub(crate) struct AnalysisProgress {
    has_begun: bool,
    pub(crate) analyses: u64,
    pub(crate) slices: Slices,
    pub(crate) last_error: Option<String>,
    pub(crate) warning: Option<String>,
}

impl AnalysisProgress {
    fn note(&mut self, round: &Result<Round>) {
        let error = round.as_ref().err().map(Error::in_one_line);
        match (&self.last_error, &error) {
            (None, Some(error)) => tracing::error!("analysis failed and will be tried again: {error}"),
            (Some(_), None) => tracing::info!("analysis works again"),
            _ => {}
        }
        self.last_error = error;
        self.has_begun |= !round.as_ref().is_ok_and(|round| round.is_rebuild_step);
        let Ok(round) = round else { return };
        let warning = round.warning.as_ref().map(Error::in_one_line);
        if let Some(warning) = warning.as_ref().filter(|_| warning != self.warning) {
            tracing::error!("{warning}");
        }
        (self.analyses, self.slices, self.warning) = (self.analyses + round.groups, round.slices, warning);
    }
}

impl Reader {
    /// ClickHouse need not be running. Nothing is analysed unless [`Reader::keep_analysing`] runs.
    pub fn new(config: &UpstreamConfig, options: ReaderOptions) -> Result<Arc<Self>> {
        let ReaderOptions { settings, stalled_after, query_time, analysis_threads, .. } = options;
        let connection = Connection::new(config)?;
        // ClickHouse looks at the time only between blocks, so it gets a moment to say so itself.
        let bounded = connection.clone().with_timeout(query_time + Duration::from_secs(5)).with_settings(&[
            ("readonly", "1"),
            ("max_execution_time", &query_time.as_secs_f64().to_string()),
            ("max_memory_usage", &options.query_memory_bytes.to_string()),
            ("cancel_http_readonly_queries_on_client_close", "1"),
        ]);
        let rules = (analysis_threads > 0).then(|| derived::fingerprint(&settings));
        let claims = Arc::new(Claims::new(
            connection.clone(),
            options.store_id,
            options.url,
            rules,
            options.keeps_audit_log,
        ));
        let analyser = Analyser::new(
            connection.clone(),
            settings.clone(),
            stalled_after,
            Arc::clone(&claims),
            analysis_threads,
        );
        Ok(Arc::new(Self {
            connection,
            bounded,
            settings,
            stalled_after,
            claims,
            analyser: Mutex::new(analyser),
            progress: watch::Sender::default(),
            query_is_waiting: Notify::new(),
            started: Instant::now(),
        }))
    }

    /// Runs until it is dropped, which is safe at any moment.
    pub async fn keep_analysing(self: Arc<Self>) {
        let rounds = async {
            loop {
                let round = self.analyser.lock().await.round().await;
                self.progress.send_modify(|progress| progress.note(&round));
                match round {
                    Ok(round) if round.has_more || round.is_rebuild_step => {}
                    Ok(_) => drop(timeout(PAUSE_BETWEEN_ROUNDS, self.query_is_waiting.notified()).await),
                    Err(_) => {
                        self.claims.stop_renewing().await;
                        sleep(PAUSE_BETWEEN_ROUNDS).await;
                    }
                }
            }
        };
        tokio::join!(rounds, self.claims.keep_renewing());
    }

    /// Lets the other nodes take over at once, and not only when this one's claim ends. `stop_analysing` must drop
    /// [`Reader::keep_analysing`].
    pub async fn leave(&self, stop_analysing: impl Future<Output = ()>) {
        let between_rounds = timeout(LEAVE_WAIT, self.analyser.lock()).await;
        stop_analysing.await;
        if between_rounds.is_ok() {
            drop(timeout(LEAVE_WAIT, self.claims.give_up()).await);
        }
    }

    /// Waits until the derived tables cover all that was delivered before the call.
    pub(crate) async fn caught_up(&self) -> Result<&Connection> {
        self.connection.prepare().await?;
        let (deadline, mut progress) = (Instant::now() + CATCH_UP_WAIT, self.progress.subscribe());
        if self.started.elapsed() < SHORT_REBUILD {
            drop(timeout_at(deadline, progress.wait_for(|progress| progress.has_begun)).await);
            self.wait_for_inbox(Reason::Rebuild, u64::MAX, self.started + SHORT_REBUILD).await?;
        }
        let behind = self.wait_for_inbox(Reason::Change, u64::MAX, deadline).await?;
        let needs_rebuild = || self.connection.needs_rebuild.load(Ordering::Relaxed);
        drop(timeout_at(deadline, progress.wait_for(|_| !needs_rebuild())).await);
        if needs_rebuild() {
            return Err(self.catching_up("the derived tables are being rebuilt, since their columns changed"));
        }
        self.require_none_behind(behind).map(|()| &self.bounded)
    }

    /// The highest version of `units` so far, once no row with a lower one can still come.
    ///
    /// Nodes and shards do not write in the order of the versions. But a row's version is a time after its entries were
    /// listed, so it is enough to wait for the entries that were listed up to that version.
    pub(crate) async fn settled_version(&self, known: u64) -> Result<u64> {
        // Starting at a version that the caller knows spares reading the older rows.
        let newest_from = async |first| {
            self.bounded.value(&format!("SELECT max(version) FROM units WHERE version >= {first}")).await
        };
        let newest = match newest_from(known).await? {
            0 => newest_from(0).await?,
            newest => newest,
        };
        let behind = self.wait_for_inbox(Reason::Change, newest, Instant::now() + CATCH_UP_WAIT).await?;
        self.require_none_behind(behind).map(|()| newest)
    }

    fn require_none_behind(&self, behind: u64) -> Result<()> {
        if behind == 0 {
            Ok(())
        } else {
            Err(self.catching_up(format!("{behind} delivered records are not analysed yet")))
        }
    }

    fn catching_up(&self, problem: impl Into<String>) -> Error {
        let progress = self.progress.borrow();
        let failure = progress.last_error.as_ref().map(|error| format!("analysis fails: {error}"));
        let hint = failure.as_deref().or(progress.warning.as_deref());
        Error::new(ErrorCode::CatchingUp, problem)
            .with_hint(hint.unwrap_or("try again in a moment; `spanbook status` shows the lag"))
    }

    /// Waits for the records that are in the inbox now and were listed up to `through_micros`. Returns how many of
    /// them are still there at the deadline.
    async fn wait_for_inbox(&self, reason: Reason, through_micros: u64, deadline: Instant) -> Result<u64> {
        let mut progress = self.progress.subscribe();
        let mut backlog = inbox::backlog(&self.connection, reason, through_micros).await?;
        let through_micros = backlog.newest_micros;
        while backlog.records > 0 && Instant::now() < deadline {
            self.query_is_waiting.notify_one();
            let next_look = Instant::now() + LOOK_EVERY;
            drop(timeout_at(next_look, progress.changed()).await);
            let before = backlog.records;
            backlog = inbox::backlog(&self.connection, reason, through_micros).await?;
            if backlog.records == before {
                // They wait for another node, so more rounds of this one would not help.
                sleep_until(next_look).await;
            }
        }
        Ok(backlog.records)
    }
}
