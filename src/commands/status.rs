//! `spanbook status`

use std::process::ExitCode;

use bytesize::ByteSize;
use chrono::SecondsFormat;
use serde_json::{Value as Json, json};
use spanbook_schema::{
    Error,
    query::{Query, Status},
    time::Timestamp,
};

use super::{Outcome, present};
use crate::{
    cli::Global,
    client::Client,
    terminal::{self, BOLD, Output, Table, YELLOW},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let status = Client::new(global)?.status().await?;
    present(&status, args.json, write)?;
    Ok(ExitCode::SUCCESS)
}

fn when(time: Option<Timestamp>) -> String {
    time.map_or("never".to_owned(), |time| time.to_rfc3339_opts(SecondsFormat::Secs, true))
}

fn write(status: &Status, output: &mut Output) -> Result<(), Error> {
    let state = status.server.as_ref().map(|server| format!("running since {}", when(Some(server.started))));
    let (state, size) = (state.as_deref().unwrap_or("no server is running"), ByteSize(status.size_bytes));
    output
        .line(format_args!("{BOLD}spanbook {}{BOLD:#}: {state}; the store takes {size}\n", status.version))?;
    signals(status).write(output)?;
    if let Some(lag_ms) = status.analysis.lag_ms {
        let (dialect, pending, lag) = (&status.sql_dialect, status.analysis.pending, lag_ms as f64 / 1000.0);
        output.line(format_args!(
            "\nReading from {dialect}: {pending} records wait for analysis, a lag of {lag:.1} s"
        ))?;
        output.line(format_args!(
            "This node analyses {} of the 32 slices.",
            status.analysis.slices.unwrap_or(0)
        ))?;
    }
    if let Some(url) = &status.audit_node {
        output.line(format_args!("The audit log and the alerts are at {url}."))?;
    }
    if !status.upstreams.is_empty() {
        let mut table =
            Table::new(["upstream", "pending", "delivered", "skipped", "rejected", "last success"]);
        for it in &status.upstreams {
            table.push(&[
                json!(it.name),
                json!(it.pending),
                json!(it.delivered),
                json!(it.skipped),
                json!(it.rejected),
                json!(when(it.last_success)),
            ]);
        }
        output.line("")?;
        table.write(output)?;
    }
    if status.firing_alerts.total > 0 {
        let mut table = Table::new(["firing alert", "key", "since"]);
        for it in &status.firing_alerts.shown {
            table.push(&[json!(it.name), json!(it.key), json!(when(Some(it.started_at)))]);
        }
        output.line("")?;
        table.write(output)?;
        if status.firing_alerts.total > status.firing_alerts.shown.len() {
            output.line(format_args!(
                "{} fire in all; the view `alerts` lists them.",
                status.firing_alerts.total
            ))?;
        }
    }
    for (index, warning) in status.warnings().iter().enumerate() {
        let gap = if index == 0 { "\n" } else { "" };
        output.line(format_args!("{gap}{YELLOW}!{YELLOW:#} {}", terminal::plain(warning)))?;
    }
    Ok(())
}

fn signals(status: &Status) -> Table {
    let since_start = ["accepted", "resent", "rejected", "refused requests", "redacted"];
    let since_start = since_start.into_iter().filter(|_| status.server.is_some());
    let mut table = Table::new(["signal", "stored", "last received"].into_iter().chain(since_start));
    for signal in &status.signals {
        let counts =
            status.server.iter().flat_map(|server| &server.ingest).filter(|it| it.signal == signal.signal);
        let counts =
            counts.flat_map(|it| [it.accepted, it.duplicates, it.rejected, it.refused_requests, it.redacted]);
        let stored = [json!(signal.signal), json!(signal.stored), json!(when(signal.last_received))];
        table.push(&stored.into_iter().chain(counts.map(Json::from)).collect::<Vec<_>>());
    }
    table
}
