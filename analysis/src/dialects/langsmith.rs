//! LangSmith: `gen_ai.*` on every span, so that only `langsmith.span.kind` tells a call from a chain.

use super::Dialect;
use crate::{
    facts::{Fill, Kind},
    reader::Reader,
    usage::Excludes,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "langsmith", applies: |reader| reader.attributes.has_namespace("langsmith"), kind, read };

const USAGE: &str = "langsmith.metadata.usage_metadata";

fn kind(reader: &Reader) -> Option<Kind> {
    Some(match reader.attributes.text("langsmith.span.kind")?.to_ascii_lowercase().as_str() {
        "llm" | "embedding" => Kind::Model,
        "tool" => Kind::Tool,
        "chain" if reader.is_root => Kind::Agent,
        _ => Kind::Step,
    })
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    // `langsmith.trace.session_name` is a project, not a conversation.
    reader.facts.conversation_id.fill(attributes.label(&[
        "gen_ai.conversation.id",
        "langsmith.metadata.thread_id",
        "langsmith.metadata.session_id",
        "langsmith.metadata.conversation_id",
    ]));
    reader.facts.user_id.fill(attributes.label(&["user.id", "langsmith.metadata.user_id"]));
    if let Some(usage) = attributes.json(USAGE) {
        reader.usage_object(USAGE, &usage, Excludes::Nothing);
    }
}
