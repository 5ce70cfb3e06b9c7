//! Parsing the command line, and the flags that every command takes.

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Command, Parser, error::ErrorKind};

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

/// On failure, and for `--help`, this prints the message and returns the status to exit with.
pub(crate) fn parse<T: Parser>() -> Result<T, ExitCode> {
    T::try_parse().map_err(|error| {
        let _ = error.print();
        if matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand) {
            eprintln!("\nValid here: {}", valid_words(T::command()).join(", "));
        }
        ExitCode::from(if error.use_stderr() { crate::FAILED } else { 0 })
    })
}

/// The subcommands and flags of the innermost command that was named.
fn valid_words(mut root: Command) -> Vec<String> {
    root.build();
    let command = std::env::args_os()
        .skip(1)
        .fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let subcommands = command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned());
    let flags =
        command.get_arguments().filter_map(|argument| argument.get_long()).map(|name| format!("--{name}"));
    subcommands.chain(flags).collect()
}
