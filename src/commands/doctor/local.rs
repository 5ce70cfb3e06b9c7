//! The checks of this machine. None of them changes anything.

use std::{path::Path, time::Duration};

use bytesize::ByteSize;
use spanbook_collector::Listener;
use spanbook_exporters::probe::{Check, CheckOutcome};
use spanbook_schema::{
    Error, ErrorCode,
    query::{Query, Status},
};
use tokio::{net::TcpStream, time::timeout};

use super::failure;
use crate::{
    cli::Global,
    client::{Client, reachable},
    config::{Config, ReadBy},
    data_folder::DataFolder,
    ports,
};

const LOW_DISK: ByteSize = ByteSize::gib(1);
/// Less free space than this is too little for a checkpoint.
const FULL_DISK: ByteSize = ByteSize::mib(64);

pub(super) fn config(folder: &DataFolder) -> (Check, Option<Config>) {
    match folder.config(ReadBy::Server) {
        Ok(config) => (Check::new("config", CheckOutcome::Passed, "nothing is wrong with it"), Some(config)),
        Err(error) => (failure("config", "", &error), None),
    }
}

/// A running server's ports must answer. Without one, the configured ports must be free for it.
pub(super) async fn ports(folder: &DataFolder, config: Option<&Config>) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Some(server) = folder.running_server() {
        checks.push(Check::new("server", CheckOutcome::Passed, format!("running as process {}", server.pid)));
        for (name, address) in [("http_port", server.http), ("grpc_port", server.grpc)] {
            checks.push(
                match timeout(Duration::from_secs(5), TcpStream::connect(reachable(address))).await {
                    Ok(Ok(_)) => {
                        Check::new(name, CheckOutcome::Passed, format!("{address} takes connections"))
                    }
                    _ => Check::new(name, CheckOutcome::Failed, format!("{address} takes no connections"))
                        .with_fix("read the server's log, and restart it"),
                },
            );
        }
        return checks;
    }
    let check =
        Check::new("server", CheckOutcome::Warning, "none is running, so nothing is received or forwarded");
    checks.push(check.with_fix("start it with `spanbook serve`"));
    let Some(config @ Config { server, .. }) = config else { return checks };
    checks.extend(server.load_tls().err().map(|error| failure("tls", "", &error)));
    for (name, address, flag) in
        [("http_port", &server.http, "--http"), ("grpc_port", &server.grpc, "--grpc")]
    {
        checks.push(match Listener::bind(address, flag, ports::reach(config), None).await {
            Ok(_) => Check::new(name, CheckOutcome::Passed, format!("{address} is free")),
            Err(error) => failure(name, "", &error),
        });
    }
    checks
}

/// The status, after the store's whole file has been read for damage.
pub(super) async fn status_after_scan(global: &Global) -> Result<Status, Error> {
    let client = Client::new(global)?;
    let scanned = async { client.connect().await?.post::<Status>("/api/v1/scan", &()).await }.await;
    match scanned {
        // A token that only reads, or an older server, still gives what the server knows.
        Err(error) if !matches!(error.code, ErrorCode::Forbidden | ErrorCode::NotFound) => Err(error),
        _ => client.status().await,
    }
}

pub(super) fn disk(folder: &Path) -> Check {
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let space = tempfile::tempfile_in(existing).and_then(|file| Ok(rustix::fs::fstatvfs(file)?));
    let free = match space {
        Ok(space) => ByteSize(space.f_bavail.saturating_mul(space.f_frsize)),
        Err(error) => {
            return Check::new(
                "disk",
                CheckOutcome::Failed,
                format!("cannot write in {}: {error}", existing.display()),
            )
            .with_fix("check the folder's permissions and free space, or choose another with --data-dir");
        }
    };
    let detail = format!("{free} free for {}", folder.display());
    if free >= LOW_DISK {
        return Check::new("disk", CheckOutcome::Passed, detail);
    }
    Check::new("disk", if free < FULL_DISK { CheckOutcome::Failed } else { CheckOutcome::Warning }, detail)
        .with_fix("free some space; on a full disk senders are refused")
}
