//! `spanbook import`

use std::{ops::Range, path::PathBuf, process::ExitCode, time::Duration};

use axum::{body::Bytes, http::Method};
use serde::Serialize;
use spanbook_collector::Receipt;
use spanbook_otlp::{Batch, Encoding, Signal};
use spanbook_schema::{Error, ErrorCode, display::counted};

use super::{Outcome, first_few};
use crate::{
    cli::Global,
    client::{Client, Session},
    files::{self, FileRequest},
    terminal::{self, Progress},
};

/// A request that is larger than this is sent in halves. So is one that the server finds too large.
const MAX_REQUEST_BYTES: usize = 16 << 20;
const MAX_ATTEMPTS: u32 = 30;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct ImportReport {
    spans: u64,
    log_records: u64,
    data_points: u64,
    /// The number of records that were stored already.
    duplicates: u64,
    /// The number of spans that were rejected for invalid ids.
    rejected: u64,
    problems: Vec<String>,
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let session = Client::new(global)?.connect().await?;
    let mut report = ImportReport::default();
    let outcome = import(&session, &args.files, &mut report).await;
    drop(session);

    // The report is printed even after a failure, since what was imported before it stays stored.
    terminal::print(if args.json { terminal::json(&report) } else { report.summary() })?;
    outcome?;
    let has_read_any = report.spans + report.log_records + report.data_points + report.duplicates > 0;
    if report.problems.is_empty() {
        if !has_read_any {
            terminal::warn("the files hold no span, log record or data point");
        }
        return Ok(ExitCode::SUCCESS);
    }
    let problems = first_few(&report.problems);
    if !has_read_any {
        return Err(Error::bad_request(format!("nothing was imported:\n  {problems}")));
    }
    Err(Error::bad_request(format!("not everything was imported:\n  {problems}"))
        .with_hint("all the rest was imported; importing a repaired file again adds only what is missing"))
}

async fn import(session: &Session, paths: &[PathBuf], report: &mut ImportReport) -> Result<(), Error> {
    let (mut progress, mut records) = (Progress::start(), 0);
    for (path, number) in paths.iter().zip(1..) {
        let activity = format!("importing file {number} of {}, {}", paths.len(), path.display());
        for request in files::read_otlp(path) {
            match request {
                FileRequest::Damaged(problem) => report.problems.push(problem),
                FileRequest::Records(batch, rejected) => {
                    if let Some(rejected) = rejected {
                        report.rejected += rejected.count;
                        report.problems.push(format!(
                            "{}: {} spans: {}",
                            path.display(),
                            rejected.count,
                            rejected.reason
                        ));
                    }
                    send(session, &batch, report).await?;
                    records += batch.len() as u64;
                    progress.report(records, &activity);
                }
            }
        }
    }
    Ok(())
}

async fn send(session: &Session, batch: &Batch, report: &mut ImportReport) -> Result<(), Error> {
    let mut unsent: Vec<Range<usize>> = Vec::new();
    if !batch.is_empty() {
        unsent.push(0..batch.len());
    }
    while let Some(records) = unsent.pop() {
        let body = batch.encode_range(records.clone(), Encoding::Protobuf);
        let can_be_halved = records.len() > 1;
        let receipt = if body.len() > MAX_REQUEST_BYTES && can_be_halved {
            None
        } else {
            match post(session, batch.signal(), body.into()).await {
                Err(Error { code: ErrorCode::TooLarge, .. }) if can_be_halved => None,
                outcome => Some(outcome?),
            }
        };
        let Some(receipt) = receipt else {
            let middle = records.start.midpoint(records.end);
            unsent.extend([middle..records.end, records.start..middle]);
            continue;
        };
        report.duplicates += receipt.duplicates;
        match batch.signal() {
            Signal::Traces => report.spans += receipt.stored,
            Signal::Logs => report.log_records += receipt.stored,
            Signal::Metrics => report.data_points += receipt.stored,
        }
    }
    Ok(())
}

/// Posts one request, and tries again while the server is busy.
async fn post(session: &Session, signal: Signal, body: Bytes) -> Result<Receipt, Error> {
    let path = format!("/api/v1/import/{signal}");
    let mut attempt = 1;
    loop {
        match session.call(Method::POST, &path, Encoding::Protobuf.media_type(), body.clone()).await {
            Err(Error { code: ErrorCode::Unavailable | ErrorCode::RateLimited, .. })
                if attempt < MAX_ATTEMPTS => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(10) * attempt).await;
        attempt += 1;
    }
}

impl ImportReport {
    fn summary(&self) -> String {
        let Self { spans, log_records, data_points, duplicates, .. } = self;
        let repeats =
            if *duplicates > 0 { format!("; {duplicates} more were stored already") } else { String::new() };
        let (spans, logs, points) =
            (counted(spans, "span"), counted(log_records, "log record"), counted(data_points, "data point"));
        format!("Imported {spans}, {logs} and {points}{repeats}.")
    }
}
