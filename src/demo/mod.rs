//! `serve --demo`: a made-up day of agent runs, in a store of its own that is removed afterwards.
//!
//! The day is the same every time, and ends now. It is sent as OTLP, and so is decoded, redacted and
//! analysed like any other: no number that the pages show was written here.

mod agent;
mod chat;
mod day;
mod dialects;
mod recorder;
mod releases;
mod stories;

use std::{net::SocketAddr, num::NonZeroU64, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::{Request, header},
    routing::post,
};
use chrono::Utc;
use serde_json::json;
use spanbook_alerts::AlertConfig;
use spanbook_api::Api;
use spanbook_audit::Writer;
use spanbook_otlp::Encoding;
use spanbook_schema::Error;
use tempfile::TempDir;
use tower::ServiceExt;

use self::recorder::Recorder;
use crate::{
    cli::Global,
    config::Config,
    data_folder::{Announcement, DataFolder, ServerNote},
};

const WEBHOOK_PATH: &str = "/demo/webhook";

pub(crate) struct Demo {
    temporary: TempDir,
    /// The folder that was named, if one was. It gets `server.json`, and nothing in it is read.
    named: Option<DataFolder>,
}

impl Demo {
    pub(crate) fn new(global: &Global) -> Result<Self, Error> {
        if global.config.is_some() {
            tracing::warn!("the demo does not read --config");
        }
        let named = global.data_dir.as_ref().map(|_| DataFolder::locate(global)).transpose()?;
        if let Some(ServerNote { pid, .. }) = named.as_ref().and_then(DataFolder::running_server) {
            let error = Error::unavailable(format!("a server (pid {pid}) already runs on this data folder"));
            return Err(error.with_hint("give the demo another --data-dir, or none"));
        }
        let temporary = tempfile::Builder::new().prefix("spanbook-demo-").tempdir();
        let temporary = temporary
            .map_err(|error| Error::unavailable(format!("cannot make a temporary folder: {error}")))?;
        Ok(Self { temporary, named })
    }

    pub(crate) fn store_folder(&self) -> DataFolder {
        DataFolder::at(self.temporary.path().join("data"))
    }

    pub(crate) fn announce(&self, note: &ServerNote) -> Result<Announcement, Error> {
        let folder = self.named.clone().unwrap_or_else(|| self.store_folder());
        folder.create()?;
        folder.announce(note)
    }

    /// One day has too few attempts for the usual sample that a gate is judged on.
    pub(crate) fn config() -> Config {
        let mut config = Config::default();
        config.audit.min_sample = NonZeroU64::new(12);
        config
    }

    /// Rules whose messages go to the demo's own [`Self::webhook`], so that nothing leaves the machine.
    pub(crate) fn alerts(address: SocketAddr) -> Vec<AlertConfig> {
        let spend = "SELECT service_name AS key, service_name, round(sum(cost_usd), 2) AS usd FROM llm_calls\n\
            WHERE start_time > now() - INTERVAL 12 HOUR GROUP BY ALL HAVING usd > 5";
        let webhook = format!("http://{address}{WEBHOOK_PATH}");
        let rules = json!([
            { "name": "spend", "sql": spend, "webhook": webhook },
            { "name": "upstream", "on": "upstream_failing", "webhook": webhook },
        ]);
        serde_json::from_value(rules).expect("the rules are well formed")
    }

    pub(crate) fn webhook() -> Router {
        Router::new().route(WEBHOOK_PATH, post(async || ()))
    }

    pub(crate) async fn fill(api: &Arc<Api>) -> Result<(), Error> {
        let mut recorder = Recorder::ending_at(Utc::now());
        day::record(&mut recorder);
        let submissions = releases::record(&mut recorder);
        for batch in recorder.into_batches() {
            let request = Request::post(format!("/api/v1/import/{}", batch.signal()))
                .header(header::CONTENT_TYPE, Encoding::Protobuf.media_type())
                .body(Body::from(batch.encode(Encoding::Protobuf)));
            let Ok(reply) =
                api.in_process_routes().oneshot(request.expect("the request is well formed")).await;
            if !reply.status().is_success() {
                return Err(Error::unavailable(format!(
                    "the demo's data was refused with {}",
                    reply.status()
                )));
            }
        }
        for submission in submissions {
            api.audit().append(submission, Writer::unrestricted()).await?;
        }
        Ok(())
    }
}
