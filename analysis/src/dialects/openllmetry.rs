//! OpenLLMetry: `traceloop.*` for agents and tools. Its calls use the conventions, old or new.

use super::Dialect;
use crate::{
    content::payloads::unquoted,
    facts::{Fill, Kind},
    reader::Reader,
};

pub(super) const DIALECT: Dialect = Dialect {
    name: "openllmetry",
    applies: |reader| {
        reader.attributes.has_namespace("traceloop") || reader.attributes.has("llm.request.type")
    },
    kind,
    read,
};

fn kind(reader: &Reader) -> Option<Kind> {
    match reader.attributes.text("traceloop.span.kind") {
        Some("tool") => Some(Kind::Tool),
        Some("agent" | "workflow") => Some(Kind::Agent),
        _ if reader.attributes.has("llm.request.type") => Some(Kind::Model),
        other => other.map(|_| Kind::Step),
    }
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let facts = &mut reader.facts;
    facts.conversation_id.fill(attributes.label(&[
        "traceloop.association.properties.conversation_id",
        "traceloop.association.properties.session_id",
        "traceloop.association.properties.thread_id",
        "traceloop.association.properties.chat_id",
    ]));
    facts.user_id.fill(attributes.label(&["user.id", "traceloop.association.properties.user_id"]));
    match facts.kind {
        Some(Kind::Agent) => facts.agent_name.fill(attributes.text("traceloop.entity.name")),
        Some(Kind::Tool) => {
            facts.tool_name.fill(attributes.text("traceloop.entity.name"));
            facts.call_id.fill(attributes.text("traceloop.association.properties.lc_tool_call_id"));
            reader.tool_result(attributes.text("traceloop.entity.output").map(unquoted).as_deref());
        }
        _ => {}
    }
    reader.input_and_output("traceloop.entity.input", "traceloop.entity.output");
}
