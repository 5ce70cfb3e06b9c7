//! Starts a task for each upstream and signal, and stops those tasks at shutdown.

use std::{sync::Arc, time::Duration};

use spanbook_schema::{
    Error,
    outbox::{Lane, Outbox, Start},
};
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Exporter, LoopDetector, Protocol, UpstreamConfig,
    file::FileExporter,
    follow::{RetryingSender, Shutdown, run_lane},
    otlp::OtlpExporter,
    validate,
};

/// How long the store gets to save the last progress, after the time for sending is up.
const SAVE_LIMIT: Duration = Duration::from_secs(2);

/// Forwards until it is drained or dropped. Neither loses anything: what was not delivered stays stored.
pub struct Forwarder {
    lanes: JoinSet<()>,
    shutdown: Shutdown,
}

impl Forwarder {
    /// Once this returns, every lane is open, so whatever is committed from now on will be forwarded.
    /// `factory` is an [`ExporterFactory`](crate::ExporterFactory), and is asked first for each upstream's
    /// exporter.
    pub async fn start(
        upstreams: &[UpstreamConfig],
        outbox: Arc<dyn Outbox>,
        loops: LoopDetector,
        factory: impl Fn(&UpstreamConfig) -> Result<Option<Arc<dyn Exporter>>, Error>,
    ) -> Result<Self, Error> {
        let problems = validate(upstreams);
        if !problems.is_empty() {
            return Err(Error::bad_request(problems.join("\n")));
        }
        // All exporters are made before any lane is opened. If one failed later, the open lanes would keep
        // the store from deleting records.
        let mut exporters = Vec::new();
        for config in upstreams {
            exporters.push(factory(config)?.map_or_else(|| built_in_exporter(config, &loops), Ok)?);
        }
        let mut forwarder = Self { lanes: JoinSet::new(), shutdown: Shutdown::default() };
        for (config, exporter) in upstreams.iter().zip(exporters) {
            if let Some(signal) = config.doubled_path() {
                tracing::warn!(
                    "upstream {}: `endpoint` ends in /{signal}, and /v1/{signal} is added to it. To use it \
                     as it is, call it `{signal}_endpoint`",
                    config.name()
                );
            }
            let start = if config.backfill { Start::Backfill } else { Start::Now };
            for signal in config.signals() {
                let lane = Lane { upstream: config.name(), signal };
                let cursor = outbox.open(&lane, start).await?;
                let shutdown = forwarder.shutdown.clone();
                let sender =
                    RetryingSender::new(config, lane, Arc::clone(&exporter), Arc::clone(&outbox), shutdown);
                forwarder.lanes.spawn(run_lane(sender, cursor));
            }
        }
        Ok(forwarder)
    }

    /// Returns if a bug has stopped the forwarding to an upstream, which otherwise never ends by itself.
    pub async fn crashed(&mut self) {
        if self.lanes.join_next().await.is_none() {
            std::future::pending().await
        }
    }

    /// Delivers what healthy upstreams accept within `limit`. It does not wait for an upstream that is
    /// failing.
    pub async fn drain(mut self, limit: Duration) {
        self.shutdown.draining.cancel();
        if timeout(limit, self.all_ended()).await.is_err() {
            self.shutdown.stopped.cancel();
            let _ = timeout(SAVE_LIMIT, self.all_ended()).await;
        }
        self.lanes.shutdown().await;
    }

    async fn all_ended(&mut self) {
        while self.lanes.join_next().await.is_some() {}
    }
}

fn built_in_exporter(config: &UpstreamConfig, loops: &LoopDetector) -> Result<Arc<dyn Exporter>, Error> {
    let exporter: Result<Arc<dyn Exporter>, String> = match config.protocol() {
        Protocol::HttpProtobuf | Protocol::HttpJson | Protocol::Grpc => {
            OtlpExporter::new(config, Some(loops.clone())).map(|exporter| Arc::new(exporter) as _)
        }
        Protocol::File => FileExporter::new(config).map(|exporter| Arc::new(exporter) as _),
        Protocol::ClickHouse => Err("no exporter was supplied for the protocol clickhouse".into()),
    };
    exporter.map_err(|problem| Error::bad_request(format!("upstream {}: {problem}", config.name())))
}
