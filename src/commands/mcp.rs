//! `spanbook mcp`

use std::{process::ExitCode, sync::Arc};

use spanbook_mcp_server::Server;
use spanbook_schema::Error;

use super::Outcome;
use crate::{cli::Global, client::Client, config::Reader, data_folder::DataFolder};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(super) async fn run(global: &Global, Args {}: Args) -> Outcome {
    let config = DataFolder::locate(global)?.config(Reader::Command)?;
    let served = Server::new(Arc::new(Client::new(global)?), &config.mcp).serve_stdio().await;
    served.map_err(|error| Error::unavailable(format!("the MCP connection failed: {error}")))?;
    Ok(ExitCode::SUCCESS)
}
