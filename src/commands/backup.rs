//! `spanbook backup`. A backup is a data folder: restoring is serving it.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use axum::{body::Bytes, http::Method};
use bytesize::ByteSize;
use futures_util::StreamExt;
use serde::Serialize;
use spanbook_api::ROW_COUNTS_HEADER;
use spanbook_schema::{Error, ErrorCode};
use spanbook_store::{FILE_NAME, RowCounts};

use super::Outcome;
use crate::{
    cli::Global,
    client::{Client, JSON},
    data_folder::{DataFolder, EVIDENCE_FOLDER},
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder on this machine that is empty or does not exist yet
    dir: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct BackupReport {
    path: PathBuf,
    size_bytes: u64,
    /// The counts are read back from the copy, and equal the store's.
    rows: RowCounts,
    /// Unknown for a remote server: evidence lies on the machines that ran the checks.
    evidence_files: Option<u64>,
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let source = if global.url.is_some() { None } else { Some(DataFolder::locate(global)?) };
    if let Some(source) = source.as_ref().filter(|source| !source.has_store()) {
        let error = Error::bad_request(format!("there is no store in {}", source.path().display()));
        return Err(error.with_hint("name the data folder with --data-dir"));
    }
    let (client, failed) = (Client::new(global)?, unwritable(&args.dir));
    DirBuilder::new().recursive(true).mode(0o700).create(&args.dir).map_err(&failed)?;
    if fs::read_dir(&args.dir).map_err(&failed)?.next().is_some() {
        let error = Error::new(ErrorCode::Conflict, format!("{} is not empty", args.dir.display()));
        return Err(error.with_hint("a backup overwrites nothing: name a new folder"));
    }
    // The file gets its name last, so a folder that has it is a whole backup.
    let mut file = tempfile::Builder::new().prefix("unfinished-").tempfile_in(&args.dir).map_err(&failed)?;
    let expected = download(&client, file.as_file_mut(), &failed).await?;
    let rows = tokio::task::block_in_place(|| spanbook_store::read_through(file.path()))?;
    if rows != expected {
        let message = format!("the copy has the rows {rows:?}, but the store had {expected:?}");
        return Err(Error::unavailable(message).with_hint("it was deleted; check the disk and try again"));
    }
    let target = args.dir.canonicalize().map_err(&failed)?;
    let evidence = source.map(|source| {
        copy_files(&source.path().join(EVIDENCE_FOLDER), &target.join(EVIDENCE_FOLDER), &target)
    });
    let evidence_files = evidence.transpose().map_err(&failed)?;
    let file = file.persist_noclobber(target.join(FILE_NAME)).map_err(|refusal| failed(refusal.error))?;
    File::open(&target).and_then(|folder| folder.sync_all()).map_err(&failed)?;

    let report = BackupReport {
        size_bytes: file.metadata().map_err(&failed)?.len(),
        path: target,
        rows,
        evidence_files,
    };
    terminal::print(if args.json { terminal::json(&report) } else { describe(&report) })?;
    Ok(ExitCode::SUCCESS)
}

fn unwritable(dir: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        Error::unavailable(format!("cannot write the backup to {}: {error}", dir.display()))
            .with_hint("check the folder's permissions and the free disk space")
    }
}

/// Returns the counts that the store gave.
async fn download(
    client: &Client,
    file: &mut File,
    failed: impl Fn(io::Error) -> Error,
) -> Result<RowCounts, Error> {
    let session = client.connect().await?;
    let response = session.respond(Method::POST, "/api/v1/backup", JSON, Bytes::new()).await?;
    let counts = response
        .headers()
        .get(ROW_COUNTS_HEADER)
        .and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
    let counts = counts.ok_or_else(|| {
        Error::unavailable("the server's reply is not a backup")
            .with_hint("check that it is a spanbook of the same version")
    })?;
    let mut chunks = response.into_body().into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| Error::unavailable(format!("the backup broke off: {error}")))?;
        file.write_all(&chunk).map_err(&failed)?;
    }
    file.sync_all().map_err(&failed)?;
    Ok(counts)
}

/// Copies a folder's files, if it exists, and returns how many there were. `backup` may lie within it.
fn copy_files(from: &Path, to: &Path, backup: &Path) -> io::Result<u64> {
    if !from.is_dir() || from.canonicalize()? == backup {
        return Ok(0);
    }
    fs::create_dir(to)?;
    let mut files = 0;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files += copy_files(&entry.path(), &target, backup)?;
            continue;
        }
        match fs::copy(entry.path(), &target) {
            // The file of a check whose command cannot start is removed again.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            copied => copied?,
        };
        File::open(&target)?.sync_all()?;
        files += 1;
    }
    File::open(to)?.sync_all()?;
    Ok(files)
}

fn describe(BackupReport { path, size_bytes, rows, evidence_files }: &BackupReport) -> String {
    let count = |table: &str| rows.get(table).copied().unwrap_or(0);
    let evidence = evidence_files
        .map_or("Evidence files stay on the machines that ran the checks".to_owned(), |files| {
            format!("{files} evidence files were copied")
        });
    format!(
        "Backed up {} spans, {} log records, {} data points and {} audit entries ({}), and verified the copy.\n\
         {evidence}; the configuration is not part of a backup.\n\
         To restore: spanbook serve --data-dir {}",
        count("raw_spans"),
        count("raw_logs"),
        count("raw_points"),
        count("audit_log"),
        ByteSize(*size_bytes),
        path.display()
    )
}
