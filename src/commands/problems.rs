//! `spanbook problems`

use std::process::ExitCode;

use clap::Subcommand;
use serde_json::{Value as Json, json};
use spanbook_api::StateChange;
use spanbook_schema::{
    Error,
    display::counted,
    query::{Problem, ProblemOptions, ProblemPage, ProblemState, Query},
};

use super::{Outcome, filters::FilterFlags, one_of};
use crate::{
    cli::Global,
    client::{Client, path_segment},
    terminal::{Output, Table, plain},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    /// Only the problems in this state
    #[arg(long, value_parser = one_of(ProblemState::ALL, ProblemState::name))]
    state: Option<ProblemState>,
    /// How many problems to list [default: 50]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u16).range(1..=ProblemOptions::MAX_LIMIT as i64))]
    limit: Option<u16>,
    /// How many problems to skip
    #[arg(long)]
    offset: Option<u32>,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    filters: FilterFlags,
}

#[derive(Subcommand)]
enum Change {
    /// Mark a problem as mended; if it occurs again, it is regressed
    Resolve { id: String },
    /// List a problem last, however often it occurs
    Ignore { id: String },
    /// Undo resolve or ignore
    Reopen { id: String },
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let client = Client::new(global)?;
    let (id, state) = match args.change {
        Some(Change::Resolve { id }) => (id, ProblemState::Resolved),
        Some(Change::Ignore { id }) => (id, ProblemState::Ignored),
        Some(Change::Reopen { id }) => (id, ProblemState::Open),
        None => {
            let options = ProblemOptions {
                state: args.state,
                limit: args.limit.map(usize::from),
                offset: args.offset,
                only_news: false,
            };
            let request = args.filters.with_options(options)?;
            let has_period = request.filters.value_of("start_time").is_some();
            let page = client.problems(request).await?;
            super::present(&page, args.json, |page, output| write_page(page, has_period, output))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    let path = format!("/api/v1/problems/{}/state", path_segment(&id));
    let change: StateChange = client.post(path, StateChange { state }).await?;
    super::present(&change, args.json, |change, output| {
        output.line(format_args!("The problem {} is {}.", plain(&id), change.state))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write_page(
    ProblemPage { problems, total, outcomes }: &ProblemPage,
    has_period: bool,
    output: &mut Output,
) -> Result<(), Error> {
    let (traces, failed, recovered, stalled) =
        (counted(outcomes.all(), "trace"), outcomes.failed, outcomes.recovered, outcomes.stalled);
    if outcomes.all() == 0 {
        output.line(
            "No trace passes the filters. Sessions that send only logs have problems, but no traces.",
        )?;
    } else {
        output.line(format_args!(
            "Of {traces}, {failed} failed, {recovered} recovered and {stalled} stalled."
        ))?;
    }
    if problems.is_empty() {
        return output.line("No problem passes the filters.");
    }
    output.line("")?;
    write_table(problems, has_period, output)?;
    if problems.len() < *total {
        output.line(format_args!(
            "These are {} of {total} problems; raise --limit for more.",
            problems.len()
        ))?;
    }
    Ok(())
}

/// Without a period, every problem would be marked as new.
pub(super) fn write_table(problems: &[Problem], marks_new: bool, output: &mut Output) -> Result<(), Error> {
    let mut table = Table::new([
        "problem_id",
        "state",
        "times",
        "traces",
        "failed",
        "users",
        "last seen (UTC)",
        "service",
        "versions",
        "title",
    ]);
    for problem in problems {
        let state = if marks_new && problem.is_new && problem.state == ProblemState::Open {
            "new"
        } else {
            problem.state.name()
        };
        let cells: [Json; 10] = [
            json!(problem.problem_id),
            json!(state),
            json!(problem.occurrences),
            json!(problem.traces),
            json!(problem.failed_traces),
            json!(problem.users),
            json!(problem.last_seen.map(|time| time.format("%F %R").to_string())),
            json!(problem.service_name),
            json!(problem.versions.join(", ")),
            json!(problem.title),
        ];
        table.push(&cells);
    }
    table.write(output)
}
