//! Spans that an application writes itself: `agent.run`, `tool.*` and `agent.attach_document`.

use spanbook_schema::rows::RunStatus;

use super::Dialect;
use crate::{
    facts::{Facts, Fill, Kind},
    reader::Reader,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "handwritten", applies: |reader| !reader.is_log, kind, read };

fn kind(reader: &Reader) -> Option<Kind> {
    let attributes = &reader.attributes;
    match reader.name.split(' ').next()? {
        "agent.run" => Some(Kind::Agent),
        "agent.attach_document" => Some(Kind::Step),
        name if name.starts_with("tool.") || name == "execute_tool" => {
            attributes.has("tool.name").then_some(Kind::Tool)
        }
        _ => (attributes.text("mcp.method.name") == Some("tools/call")).then_some(Kind::Tool),
    }
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let facts = &mut reader.facts;
    facts.has_attachment |= reader.name.starts_with("agent.attach_document");
    if facts.is(Kind::Tool) {
        let called = reader.name.split_once("tools/call ").map(|(_, name)| name);
        facts.tool_name.fill(attributes.text("tool.name").or(called));
        facts.call_id.fill(attributes.label(&["tool.call.id", "tool.call_id"]));
        reader.input_and_output("tool.arguments", "tool.result");
        reader.input_and_output("tool.input", "tool.output");
    } else if facts.is(Kind::Agent) {
        facts.agent_name.fill(attributes.text("agent.name"));
        read_status(facts, attributes.label(&["run.status", "agent.run.status", "run_status"]).as_deref());
        facts.run_status = facts.run_status.or(attributes.text("error.type").and_then(stopped_by));
    } else {
        read_status(facts, attributes.text("run.status"));
    }
}

fn read_status(facts: &mut Facts, status: Option<&str>) {
    let Some(status) = status else { return };
    let status = status.trim().to_ascii_lowercase().replace(['-', ' '], "_");
    facts.run_status = run_status(&status);
    facts.is_run_waiting = is_waiting(&status);
}

/// Whether the status says that more is to come, such as `waiting_approval`, `queued` or `input_required`.
fn is_waiting(status: &str) -> bool {
    let first_word = status.split('_').next().unwrap_or_default();
    ["waiting", "awaiting", "pending", "requires", "needs"].iter().any(|start| status.starts_with(start))
        || ["_pending", "_required", "_requested", "_scheduled"].iter().any(|end| status.ends_with(end))
        || matches!(first_word, "queued" | "scheduled" | "submitted" | "deferred" | "retrying")
        || matches!(status, "cancelling" | "canceling" | "stopping")
}

fn run_status(word: &str) -> Option<RunStatus> {
    Some(match word {
        "running" | "started" | "in_progress" => RunStatus::Running,
        "succeeded" | "success" | "completed" | "ok" | "done" => RunStatus::Succeeded,
        "failed" | "failure" | "error" | "errored" | "crashed" | "timeout" | "timed_out" | "expired" => {
            RunStatus::Failed
        }
        "cancelled" | "canceled" | "aborted" | "killed" | "terminated" => RunStatus::Cancelled,
        "interrupted" | "paused" | "suspended" => RunStatus::Interrupted,
        _ => return None,
    })
}

/// The errors by which runtimes stop a run on purpose.
fn stopped_by(error_type: &str) -> Option<RunStatus> {
    match error_type.rsplit('.').next()? {
        "CancelledError" | "AbortError" | "cancelled" | "canceled" => Some(RunStatus::Cancelled),
        "KeyboardInterrupt" | "GraphInterrupt" | "interrupted" => Some(RunStatus::Interrupted),
        _ => None,
    }
}
