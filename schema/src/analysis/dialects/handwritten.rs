//! Spans that an application writes itself: `agent.run`, `tool.*` and `agent.attach_document`.

use super::Dialect;
use crate::{
    analysis::reader::{Fill, Kind, Reader},
    rows::RunStatus,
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
        let status = attributes.label(&["run.status", "agent.run.status", "run_status"]);
        let error = attributes.text("error.type").and_then(stopped_by);
        facts.run_status = status.as_deref().and_then(run_status).or(error);
    } else {
        facts.run_status = attributes.text("run.status").and_then(run_status);
    }
}

fn run_status(word: &str) -> Option<RunStatus> {
    Some(match word.to_ascii_lowercase().as_str() {
        "running" | "started" | "in_progress" | "pending" => RunStatus::Running,
        "succeeded" | "success" | "completed" | "ok" | "done" => RunStatus::Succeeded,
        "failed" | "failure" | "error" | "timeout" | "timed_out" => RunStatus::Failed,
        "cancelled" | "canceled" | "aborted" => RunStatus::Cancelled,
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
