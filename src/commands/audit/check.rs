//! `spanbook audit check`

use spanbook_audit::{AuditLog, ChainCheck};
use spanbook_schema::Error;

use super::{Outcome, present, yes_or_no};
use crate::{
    cli::Global,
    client::Client,
    terminal::{BOLD, Output, RED, plain},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A head that an earlier check printed; the log must still lead through it
    #[arg(long, alias = "pin", value_name = "HASH")]
    head: Option<String>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(global: &Global, args: Args) -> Outcome {
    let check = Client::new(global)?.check(args.head).await?;
    present(&check, args.json, write)?;
    Ok(yes_or_no(check.intact))
}

fn write(check: &ChainCheck, output: &mut Output) -> Result<(), Error> {
    match (check.intact, check.entries) {
        (true, 0) => output.line("the audit log is empty")?,
        (true, entries) => {
            output.line(format_args!("{BOLD}the chain is intact{BOLD:#}: {entries} entries"))?
        }
        (false, entries) => {
            output.line(format_args!("{RED}the chain is broken{RED:#}: {entries} entries"))?
        }
    }
    for fault in &check.faults {
        let whose = fault.decision_id.as_ref().map(|id| format!(" (decision {id})")).unwrap_or_default();
        output.line(format_args!("  {}{}", plain(&fault.explanation), plain(&whose)))?;
    }
    if let unlisted @ 1.. = check.fault_count.saturating_sub(check.faults.len() as u64) {
        output.line(format_args!(
            "  and {unlisted} more; the view `decisions` shows all that are chain_broken"
        ))?;
    }
    if let Some(seq) = check.pinned_seq {
        output.line(format_args!("the pinned head is entry {seq}"))?;
    }
    check.head.iter().try_for_each(|head| output.line(format_args!("head {}", plain(head))))
}
