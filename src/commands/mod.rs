//! One module for each command, and how they all report.

pub(crate) mod audit;
pub(crate) mod backup;
pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod export;
mod filters;
pub(crate) mod forget;
pub(crate) mod import;
pub(crate) mod mcp;
pub(crate) mod repair;
pub(crate) mod search;
pub(crate) mod serve;
pub(crate) mod sql;
pub(crate) mod status;
pub(crate) mod trace;
pub(crate) mod upstream;
pub(crate) mod validate;

use std::process::ExitCode;

use serde::Serialize;
use spanbook_schema::Error;

use crate::{
    cli::{Cli, Command},
    terminal::{self, Output},
};

type Outcome = Result<ExitCode, Error>;

pub(crate) async fn run(Cli { command, global }: Cli) -> Outcome {
    match command {
        Command::Serve(args) => serve::run(&global, args).await,
        Command::Search(args) => search::run(&global, *args).await,
        Command::Trace(args) => trace::run(&global, args).await,
        Command::Sql(args) => sql::run(&global, args).await,
        Command::Validate(args) => validate::run(&args),
        Command::Import(args) => import::run(&global, args).await,
        Command::Export(args) => export::run(&global, *args).await,
        Command::Audit(args) => audit::run(&global, args).await,
        Command::Mcp(args) => mcp::run(&global, args).await,
        Command::Status(args) => status::run(&global, args).await,
        Command::Doctor(args) => doctor::run(&global, args).await,
        Command::Backup(args) => backup::run(&global, args).await,
        Command::Repair(args) => repair::run(&global, &args).await,
        Command::Forget(args) => forget::run(&global, args).await,
        Command::Upstream(args) => upstream::run(&global, args).await,
        Command::Completions(args) => completions::run(&args),
    }
}

/// Prints an answer as JSON, or for people.
fn present<T: Serialize>(
    answer: &T,
    as_json: bool,
    write: impl FnOnce(&T, &mut Output) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut output = Output::stdout();
    if as_json {
        output.line(terminal::json(answer))?;
    } else {
        write(answer, &mut output)?;
    }
    output.finish()
}

fn yes_or_no(is_yes: bool) -> ExitCode {
    if is_yes { ExitCode::SUCCESS } else { ExitCode::from(crate::NO) }
}

fn first_few(problems: &[String]) -> String {
    const SHOWN: usize = 20;
    let more =
        problems.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more; --json lists all", more + 1));
    problems.iter().take(SHOWN).cloned().chain(more).collect::<Vec<_>>().join("\n  ")
}
