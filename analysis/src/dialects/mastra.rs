//! Mastra: the conventions, with content under `mastra.TYPE.input` and `mastra.TYPE.output`.

use super::Dialect;
use crate::{
    facts::{Fill, Kind},
    reader::Reader,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "mastra", applies: |reader| reader.attributes.has_namespace("mastra"), kind, read };

fn kind(reader: &Reader) -> Option<Kind> {
    match reader.attributes.text("mastra.span.type")? {
        "model_generation" => Some(Kind::Model),
        "tool_call" | "mcp_tool_call" => Some(Kind::Tool),
        "agent_run" | "workflow_run" => Some(Kind::Agent),
        // A step is a call if it has usage of its own.
        "model_step" => None,
        _ => Some(Kind::Step),
    }
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    reader.facts.conversation_id.fill(attributes.label(&["mastra.metadata.threadId"]));
    // Whatever its operation says, a step without usage has the answer of the call within it.
    if attributes.has("mastra.model_step.output")
        && !reader.facts.usage.is_reported()
        && !reader.facts.is(Kind::Model)
    {
        reader.facts.kind = Some(Kind::Request);
    }
    let span_type = attributes.under("mastra.").find_map(|(key, _)| {
        key.strip_suffix(".input").or(key.strip_suffix(".output")).filter(|name| *name != "metadata")
    });
    if let Some(span_type) = span_type {
        reader.input_and_output(&format!("mastra.{span_type}.input"), &format!("mastra.{span_type}.output"));
    }
}
