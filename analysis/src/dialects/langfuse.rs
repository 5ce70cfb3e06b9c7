//! Langfuse: `langfuse.observation.*`, with usage inside a JSON string.

use super::Dialect;
use crate::{
    facts::{Fill, Kind},
    reader::Reader,
    usage::Excludes,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "langfuse", applies: |reader| reader.attributes.has_namespace("langfuse"), kind, read };

const USAGE: &str = "langfuse.observation.usage_details";

fn kind(reader: &Reader) -> Option<Kind> {
    match reader.attributes.text("langfuse.observation.type")?.to_ascii_lowercase().as_str() {
        "generation" | "embedding" => Some(Kind::Model),
        "tool" => Some(Kind::Tool),
        "agent" => Some(Kind::Agent),
        "span" => None,
        _ => Some(Kind::Step),
    }
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let facts = &mut reader.facts;
    facts.conversation_id.fill(attributes.label(&["langfuse.session.id"]));
    facts.user_id.fill(attributes.label(&["langfuse.user.id"]));
    facts
        .request_model
        .fill(attributes.label(&["langfuse.observation.model.name", "langfuse.observation.model"]));
    facts.failed |= attributes.text("langfuse.observation.level") == Some("ERROR");
    if let Some(usage) = attributes.json(USAGE) {
        // Langfuse's own buckets do not overlap. OpenAI's, which it also takes, do.
        let is_openai = usage.get("prompt_tokens").or(usage.get("input_tokens_details")).is_some();
        reader.usage_object(
            USAGE,
            &usage,
            if is_openai { Excludes::Nothing } else { Excludes::CacheAndReasoning },
        );
    }
    reader.input_and_output("langfuse.observation.input", "langfuse.observation.output");
    reader.input_and_output("langfuse.trace.input", "langfuse.trace.output");
}
