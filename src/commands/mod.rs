//! One module for each command.

pub(crate) mod audit;
pub(crate) mod backup;
pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod export;
mod filters;
pub(crate) mod forget;
pub(crate) mod import;
pub(crate) mod mcp;
pub(crate) mod search;
pub(crate) mod serve;
pub(crate) mod sql;
pub(crate) mod status;
pub(crate) mod trace;
pub(crate) mod upstream;
pub(crate) mod validate;

use std::process::ExitCode;

use spanbook_schema::Error;

use crate::cli::{Cli, Command};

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
        Command::Forget(args) => forget::run(&global, args).await,
        Command::Upstream(args) => upstream::run(&global, args).await,
        Command::Completions(args) => completions::run(&args),
    }
}
