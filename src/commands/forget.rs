//! `spanbook forget`

use std::process::ExitCode;

use spanbook_otlp::TraceId;
use spanbook_schema::{
    display::counted,
    removal::{Forget, Forgotten, Removed},
};

use super::Outcome;
use crate::{cli::Global, client::Client, terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(crate) struct Args {
    /// A trace, by its whole id; can be repeated
    #[arg(long, value_name = "ID", group = "what")]
    trace: Vec<TraceId>,
    /// Every trace, log record and data point that names this conversation; can be repeated
    #[arg(long, value_name = "ID", group = "what")]
    conversation: Vec<String>,
    /// All that names this user, and the conversations that are theirs alone; can be repeated
    #[arg(long, value_name = "ID", group = "what")]
    user: Vec<String>,
    /// Only count what would go
    #[arg(long)]
    dry_run: bool,
    /// Delete the rows but leave their bytes in the store's file, which is slow to rewrite when large
    #[arg(long, conflicts_with = "dry_run")]
    quick: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let Args { trace, conversation, user, dry_run, quick, json } = args;
    let request = Forget { trace_ids: trace, conversation_ids: conversation, user_ids: user, dry_run, quick };
    let forgotten: Forgotten = Client::new(global)?.post("/api/v1/forget".to_owned(), request).await?;
    terminal::print(if json { terminal::json(&forgotten) } else { describe(&forgotten, dry_run) })?;
    Ok(ExitCode::from(if !(forgotten.is_erased || quick || dry_run) {
        crate::FAILED
    } else if forgotten.removed.records() == 0 {
        crate::NO
    } else {
        0
    }))
}

fn describe(forgotten: &Forgotten, is_dry_run: bool) -> String {
    let Removed { traces, spans, log_records, data_points, undelivered } = forgotten.removed;
    let verb = if is_dry_run { "Would remove" } else { "Removed" };
    let mut lines = vec![match forgotten.removed.records() {
        0 => "Nothing stored matches.".to_owned(),
        _ => format!(
            "{verb} {}: {}, {}, {}.",
            counted(traces, "trace"),
            counted(spans, "span"),
            counted(log_records, "log record"),
            counted(data_points, "data point"),
        ),
    }];
    if undelivered > 0 {
        lines.push(format!(
            "{undelivered} of the records had not reached every upstream, and never will once removed."
        ));
    }
    if forgotten.is_erased {
        lines.push("The store's files hold no byte of any deleted record.".to_owned());
    }
    lines.extend(forgotten.remains.iter().cloned());
    lines.extend(forgotten.remaining_conversations.iter().map(|id| {
        format!("The conversation {id} has other records, which may repeat the messages: --conversation removes them.")
    }));
    if !forgotten.audit_references.is_empty() {
        lines.push("The audit log is never changed. These entries of it name what was asked for:".to_owned());
    }
    lines.extend(forgotten.audit_references.iter().map(|it| {
        let decision = it.decision_id.as_ref().map(|id| format!(" of decision {id}")).unwrap_or_default();
        format!("  {} {}{decision} names {}", it.kind, it.key, it.refers_to)
    }));
    lines.iter().map(|line| terminal::plain(line)).collect::<Vec<_>>().join("\n")
}
