//! `spanbook serve`

use std::{process::ExitCode, sync::Arc, time::Duration};

use spanbook_alerts::Rule;
use spanbook_dashboards::Dashboards;
use spanbook_exporters::{Forwarder, UpstreamConfig};
use spanbook_schema::{Error, outbox::Outbox};
use spanbook_store::{Store, StoreError};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::Outcome;
use crate::{
    call_log::ServerLog,
    cli::Global,
    client::reachable,
    config::{Config, ConfiguredRole, ReadBy},
    data_folder::{self, DataFolder, LOCK_WAIT, ServerNote},
    demo::Demo,
    fleet,
    ports::Ports,
    reload,
    terminal::{self, BOLD},
};

/// How long upstreams get at shutdown. What they have not taken by then waits for the next start.
const UPSTREAM_DRAIN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where OTLP/HTTP, the API, MCP and the web UI listen [default: 127.0.0.1:4318]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Where OTLP/gRPC listens [default: 127.0.0.1:4317]
    #[arg(long, value_name = "ADDR")]
    grpc: Option<String>,
    /// Forward to this OTLP/HTTP base URL, or grpc:// or grpcs:// address; can be repeated
    #[arg(long, value_name = "URL")]
    upstream: Vec<String>,
    /// Listen beyond loopback although there are no tokens
    #[arg(long)]
    allow_unauthenticated: bool,
    /// Show a made-up day of agent runs from a temporary store; your data and settings are not used
    #[arg(long)]
    demo: bool,
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    if global.url.is_some() {
        return Err(
            Error::bad_request("serve takes no --url").with_hint("to forward to that server, use --upstream")
        );
    }
    let demo = args.demo.then(|| Demo::new(global)).transpose()?;
    let folder = demo.as_ref().map_or_else(|| DataFolder::locate(global), |demo| Ok(demo.store_folder()))?;
    let config = Arc::new(configure(&folder, args)?);
    let (stop, hangups) = (stop_on_signal()?, catch(SignalKind::hangup())?);
    // Caught, a limit on the size of files fails the write as a full disk would, and does not end the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
    let ports = Ports::bind(&config).await?;
    let Some(store) = stop.run_until_cancelled(open_store(&folder, &config)).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let store = store?;
    let (role, reader) = fleet::role(&config, store.store_id(), &ports.note())?;
    let api = data_folder::api(store, &config, role)?;
    let store = Arc::clone(api.store());
    let public_url = config.server.public_url.clone().unwrap_or_else(|| fleet::url_for_others(&ports.note()));
    let demo_alerts = demo.is_some().then(|| Demo::alerts(reachable(ports.note().http)));
    let mut rules = Rule::all(demo_alerts.as_deref().unwrap_or(&config.alerts), &public_url)?;
    if config.query.other_audit_node().is_some() {
        // Nodes can share one file of settings, and each alert is still sent once.
        rules.clear();
    }
    store.release_lanes().await?;
    let make_exporter = spanbook_clickhouse::exporter;
    let mut forwarder = Forwarder::start(
        &config.upstreams,
        Arc::clone(&store) as _,
        api.collector().loop_detector(),
        make_exporter,
    )
    .await?;
    api.note_tokens(&config.tokens);
    api.set_upstreams(&config.upstreams, make_exporter);
    let mut analysis: JoinSet<()> = reader.iter().map(|reader| Arc::clone(reader).keep_analysing()).collect();
    let call_log = Arc::new(ServerLog(Arc::clone(api.access_log())));
    let mcp = spanbook_mcp_server::Server::new(call_log, &config.mcp);
    let is_demo = demo.is_some();
    let ui = Dashboards { is_demo };
    if is_demo {
        Demo::fill(&api).await?;
    }
    let mut alerts = JoinSet::from_iter([api.set_alerts(rules).await?.run()]);

    let note = ServerNote { demo: is_demo, ..ports.note() };
    let announcement = demo.as_ref().map_or_else(|| folder.announce(&note), |demo| demo.announce(&note))?;
    terminal::print(banner(&note, &folder, &config))?;
    let withdraw = async {
        stop.cancelled().await;
        drop(announcement);
    };
    let retention = stop.run_until_cancelled(api.enforce_retention(&config.retention));
    let reloads = stop.run_until_cancelled(reload::on_each(hangups, &folder, ports.credentials(), &api));
    let others =
        mcp.router().merge(ui.router()).merge(demo.as_ref().map(|_| Demo::webhook()).unwrap_or_default());
    // A server that went on without one of these would look healthy and do half its job.
    let crash = stop.run_until_cancelled(async {
        let work = tokio::select! {
            () = forwarder.crashed() => "forwarding",
            Some(_) = analysis.join_next() => "the analysis",
            Some(_) = alerts.join_next() => "the alerts",
        };
        stop.cancel();
        work
    });
    let (crashed, ..) = tokio::join!(
        crash,
        ports.serve(&api, others, Arc::new(move |error| ui.error_page(&error)), &config, &stop),
        retention,
        reloads,
        api.keep_extracts(&stop),
        withdraw
    );

    if let Some(reader) = reader {
        reader.leave(analysis.shutdown()).await;
    }
    alerts.shutdown().await;
    forwarder.drain(UPSTREAM_DRAIN).await;
    tokio::task::block_in_place(|| store.close());
    if let Some(work) = crashed {
        let error = Error::unavailable(format!("a bug stopped {work}, so the server stopped too"));
        return Err(error.with_hint("start it again; all that was acknowledged is stored"));
    }
    tracing::info!("stopped; all that was acknowledged is stored");
    Ok(ExitCode::SUCCESS)
}

fn configure(folder: &DataFolder, args: Args) -> Result<Config, Error> {
    let mut config = if args.demo { Demo::config() } else { folder.config(ReadBy::Server)? };
    config.server.http = args.http.unwrap_or(config.server.http);
    config.server.grpc = args.grpc.unwrap_or(config.server.grpc);
    config.server.allow_unauthenticated |= args.allow_unauthenticated;
    for url in &args.upstream {
        if args.demo {
            tracing::warn!("the demo forwards nothing, so --upstream is not used");
            break;
        }
        config.upstreams.push(UpstreamConfig::from_url(url)?);
    }
    match spanbook_exporters::validate(&config.upstreams).as_slice() {
        [] => Ok(config),
        problems => Err(Error::bad_request(problems.join("\n"))),
    }
}

async fn open_store(folder: &DataFolder, config: &Arc<Config>) -> Result<Store, Error> {
    let (folder, config) = (folder.clone(), Arc::clone(config));
    let opening = tokio::task::spawn_blocking(move || match folder.open_store(&config, Duration::ZERO) {
        Err(StoreError::Locked { holder, .. }) => {
            tracing::info!("waiting up to {LOCK_WAIT:?} for {holder} to release the store");
            folder.open_store(&config, LOCK_WAIT)
        }
        outcome => outcome,
    });
    Ok(opening.await.map_err(|error| Error::unavailable(error.to_string()))??)
}

fn catch(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind).map_err(|error| Error::unavailable(format!("cannot catch signals: {error}")))
}

fn stop_on_signal() -> Result<CancellationToken, Error> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = catch(kind)?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

fn banner(note: &ServerNote, folder: &DataFolder, config: &Config) -> String {
    let url = format!("{}://{}", if note.tls { "https" } else { "http" }, reachable(note.http));
    let mut lines = vec![
        format!("{BOLD}spanbook {} is ready{BOLD:#}", note.version),
        format!("  Web UI     {url}"),
        format!("  OTLP       {url} (HTTP), {} (gRPC)", note.grpc),
        format!("  MCP        {url}/mcp"),
        format!("  Data       {}", folder.path().display()),
    ];
    if !config.upstreams.is_empty() {
        let names: Vec<String> = config.upstreams.iter().map(UpstreamConfig::name).collect();
        lines.push(format!("  Upstreams  {}", names.join(", ")));
    }
    if matches!(config.role, ConfiguredRole::ReadingNode(_)) {
        let place = config.query.other_audit_node().map_or("here".to_owned(), |url| format!("at {url}"));
        lines.push(format!("  Answers    from ClickHouse; the audit log and the alerts are {place}"));
    }
    lines.push(if note.demo {
        "This is a demo: its data is made up, and all of it is removed when the server stops.".to_owned()
    } else {
        format!("To send from an agent: export OTEL_EXPORTER_OTLP_ENDPOINT={url}")
    });
    lines.join("\n")
}
