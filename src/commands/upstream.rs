//! `spanbook upstream`

use std::process::ExitCode;

use axum::{body::Bytes, http::Method};
use spanbook_api::RecordCount;

use super::Outcome;
use crate::{
    cli::Global,
    client::{Client, JSON, path_segment},
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Send again the records that an upstream refused
    Replay { name: String },
    /// Give up the backlog of an upstream that is no longer configured
    Drop { name: String },
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let (method, path, outcome) = match &args.action {
        Action::Replay { name } => {
            (Method::POST, format!("{}/replay", path_segment(name)), "will be sent again")
        }
        Action::Drop { name } => (Method::DELETE, path_segment(name), "will never be sent to it"),
    };
    let session = Client::new(global)?.connect().await?;
    let count: RecordCount =
        session.call(method, &format!("/api/v1/upstreams/{path}"), JSON, Bytes::new()).await?;
    terminal::print(if args.json {
        terminal::json(&count)
    } else {
        format!("{} records {outcome}.", count.records)
    })?;
    Ok(ExitCode::SUCCESS)
}
