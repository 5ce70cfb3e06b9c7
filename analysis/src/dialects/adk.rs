//! Google ADK: the conventions, with payloads under `gcp.vertex.agent.*`.

use super::Dialect;
use crate::{
    facts::{Fill, Kind},
    reader::Reader,
};

pub(super) const DIALECT: Dialect = Dialect {
    name: "adk",
    applies: |reader| reader.attributes.has_namespace("gcp") || is_merged(reader),
    kind,
    read,
};

/// Parallel tools get one more span, for their joint response.
fn is_merged(reader: &Reader) -> bool {
    reader.attributes.text("gen_ai.tool.name") == Some("(merged tools)")
}

fn kind(reader: &Reader) -> Option<Kind> {
    if is_merged(reader) {
        return Some(Kind::Step);
    }
    // Tool spans have this key too, holding `{}`.
    let request = reader.attributes.text("gcp.vertex.agent.llm_request");
    request.filter(|request| *request != "{}").map(|_| Kind::Model)
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let conversation = attributes.label(&["gen_ai.conversation.id", "gcp.vertex.agent.session_id"]);
    reader.facts.conversation_id.fill(conversation);
    if reader.facts.is(Kind::Tool) {
        reader.input_and_output("gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response");
    } else if attributes.text("gcp.vertex.agent.llm_request").is_some_and(|request| request != "{}") {
        reader.input_and_output("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response");
    }
}
