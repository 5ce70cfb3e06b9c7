//! The command line.

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, CommandFactory, Parser, Subcommand, error::ErrorKind};

use crate::commands;

/// An OpenTelemetry collector for AI agents: OTLP in; DuckDB, SQL, MCP and a web UI out.
#[derive(Parser)]
#[command(name = "spanbook", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 yes, 1 the check said no, 2 an error.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Where the data is")]
pub(crate) struct Global {
    /// The data folder [default: spanbook, in the platform's data directory]
    #[arg(long, global = true, env = "SPANBOOK_DATA_DIR", hide_env_values = true, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// The configuration file [default: spanbook.toml in the data folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// A remote server to use in place of the data folder; its token is read from SPANBOOK_TOKEN
    #[arg(long, global = true)]
    pub(crate) url: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the collector
    Serve(commands::serve::Args),
    /// Find traces
    Search(Box<commands::search::Args>),
    /// Explain one trace, and draw its waterfall
    Trace(commands::trace::Args),
    /// Run one read-only SQL statement
    Sql(commands::sql::Args),
    /// Check OTLP files against the GenAI conventions, with no server and no store
    Validate(commands::validate::Args),
    /// Store OTLP files: protobuf, JSON or JSON Lines, also gzip or zstd
    Import(commands::import::Args),
    /// Write stored records as OTLP JSON Lines or Parquet
    Export(Box<commands::export::Args>),
    /// Record what was planned, run and judged, and gate a release on it
    Audit(commands::audit::Args),
    /// Run the MCP server on standard input and output
    Mcp(commands::mcp::Args),
    /// Show what arrived, and what each upstream has taken
    Status(commands::status::Args),
    /// Find out why data does not arrive, here or at an upstream
    Doctor(commands::doctor::Args),
    /// Copy the store and its evidence files into a new folder, and verify the copy
    Backup(commands::backup::Args),
    /// Copy all that is readable from a damaged store into a new one, and keep the old files
    Repair(commands::repair::Args),
    /// Remove a trace, a conversation or a user from everything but the audit log
    Forget(commands::forget::Args),
    /// Send again what an upstream refused, or drop a removed upstream's backlog
    Upstream(commands::upstream::Args),
    /// Print a shell's completion script
    Completions(commands::completions::Args),
}

pub(crate) fn parse() -> Result<Cli, ExitCode> {
    Cli::try_parse().map_err(|error| {
        let _ = error.print();
        if matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand) {
            eprintln!("\nValid here: {}", valid_words().join(", "));
        }
        ExitCode::from(if error.use_stderr() { crate::FAILED } else { 0 })
    })
}

/// The subcommands and flags of the innermost command that was named.
fn valid_words() -> Vec<String> {
    let mut root = Cli::command();
    root.build();
    let command = std::env::args_os()
        .skip(1)
        .fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let subcommands = command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned());
    let flags =
        command.get_arguments().filter_map(|argument| argument.get_long()).map(|name| format!("--{name}"));
    subcommands.chain(flags).collect()
}
