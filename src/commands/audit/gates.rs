//! `spanbook audit gates`

use std::{num::NonZeroU64, process::ExitCode};

use serde_json::json;
use spanbook_audit::{AuditLog, GateReport, Thresholds};
use spanbook_schema::Error;

use super::{Outcome, present};
use crate::{
    cli::Global,
    client::Client,
    terminal::{BOLD, Output, RED, Table, YELLOW, plain},
};

const MOST_ATTEMPTS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The audited attempts that a round needs [default: audit.min_sample, else by the gate's block rate]
    #[arg(long, value_name = "N")]
    min_sample: Option<NonZeroU64>,
    /// The rounds in a row in which all conditions must hold [default: audit.rounds, else 3]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroU64>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(global: &Global, Args { min_sample, rounds, json }: Args) -> Outcome {
    let gates = Client::new(global)?.gates(Thresholds { min_sample, rounds }).await?;
    present(&gates, json, |gates, output| {
        if gates.is_empty() {
            return output.line("no gate outcome is recorded; write them with `spanbook audit append`");
        }
        quadrants(gates).write(output)?;
        gates.iter().try_for_each(|gate| advice(gate, output))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn quadrants(gates: &[GateReport]) -> Table {
    let mut table = Table::new([
        "gate",
        "attempts",
        "both passed",
        "both blocked",
        "audit missed",
        "audit false block",
        "audit absent",
    ]);
    for GateReport { gate_name, quadrants: counts, absent_rate, .. } in gates {
        table.push(&[
            json!(gate_name),
            json!(counts.attempts),
            json!(counts.both_passed),
            json!(counts.both_blocked),
            json!(counts.audit_missed),
            json!(counts.audit_false_block),
            json!(format!("{} ({:.1}%)", counts.audit_absent, absent_rate * 100.0)),
        ]);
    }
    table
}

fn advice(gate: &GateReport, output: &mut Output) -> Result<(), Error> {
    let advice = if gate.may_retire { "may go from blocking to advisory" } else { "keep it blocking" };
    let latest = gate.rounds.last().and_then(|report| report.round.as_ref());
    let latest = latest.map(|round| format!(" (latest round: {round})")).unwrap_or_default();
    output.line(format_args!("\n{BOLD}{}{BOLD:#}: {advice}{}", plain(&gate.gate_name), plain(&latest)))?;
    for condition in &gate.conditions {
        let state = if condition.holds { "holds".to_owned() } else { format!("{RED}fails{RED:#}") };
        output.line(format_args!(
            "  {state}  {}: {}",
            condition.condition.name(),
            plain(&condition.explanation)
        ))?;
    }
    for attempt in gate.awaiting_review.iter().take(MOST_ATTEMPTS_SHOWN) {
        let run = attempt.run_id.as_ref().map(|id| format!(" of run {id}")).unwrap_or_default();
        let who = if attempt.gate_blocked { "gate" } else { "audit" };
        let line = format!("attempt {}{run}, which only the {who} blocked", attempt.attempt_id);
        output.line(format_args!("  {YELLOW}awaiting review{YELLOW:#}: {}", plain(&line)))?;
    }
    if let unlisted @ 1.. = gate.awaiting_review.len().saturating_sub(MOST_ATTEMPTS_SHOWN) {
        output.line(format_args!("  and {unlisted} more; --json lists all"))?;
    }
    Ok(())
}
