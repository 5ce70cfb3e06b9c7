//! The Vercel AI SDK up to version 6: `ai.*`. Later versions follow the conventions.

use serde_json::json;
use spanbook_schema::rows::Direction;

use super::Dialect;
use crate::{
    Subject,
    content::payloads::unquoted,
    facts::{Fill, Kind},
    reader::Reader,
    usage::{Excludes, UsageKeys},
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "vercel_ai", applies: |reader| reader.attributes.has_namespace("ai"), kind, read };

const METADATA: &str = "ai.response.providerMetadata";

const USAGE: UsageKeys = UsageKeys {
    input: &["ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"],
    output: &["ai.usage.outputTokens", "ai.usage.completionTokens"],
    cache_read: &["ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"],
    cache_write: &["ai.usage.inputTokenDetails.cacheWriteTokens"],
    reasoning: &["ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"],
    total: &["ai.usage.totalTokens"],
};

fn kind(reader: &Reader) -> Option<Kind> {
    let operation = reader.attributes.text("ai.operationId").unwrap_or(reader.name).strip_prefix("ai.")?;
    Some(match operation.rsplit('.').next()? {
        "doGenerate" | "doStream" | "doEmbed" => Kind::Model,
        "toolCall" => Kind::Tool,
        _ => Kind::Agent,
    })
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let facts = &mut reader.facts;
    for (key, _) in attributes.under("ai.telemetry.metadata.") {
        let value = || attributes.label(&[&format!("ai.telemetry.metadata.{key}")]);
        match Subject::of_metadata_name(key) {
            Some(Subject::Conversation) => facts.conversation_id.fill(value()),
            Some(Subject::User) => facts.user_id.fill(value()),
            None => {}
        }
    }
    facts.agent_name.fill(attributes.text("ai.telemetry.functionId"));
    if facts.is(Kind::Tool) {
        facts.tool_name.fill(attributes.text("ai.toolCall.name"));
        facts.call_id.fill(attributes.text("ai.toolCall.id"));
        reader.tool_result(attributes.text("ai.toolCall.result").map(unquoted).as_deref());
        reader.input_and_output("ai.toolCall.args", "ai.toolCall.output");
        return reader.tool_arguments(attributes.text("ai.toolCall.input"));
    }
    facts.provider.fill(attributes.text("ai.model.provider"));
    facts.request_model.fill(attributes.text("ai.model.id"));
    facts.response_model.fill(attributes.text("ai.response.model"));
    facts.response_id.fill(attributes.text("ai.response.id"));
    facts.finish_reason.fill(attributes.text("ai.response.finishReason"));

    // Version 5 passes on Anthropic's input count, which lacks the cache. Its own object is complete.
    let metadata = attributes.json(METADATA).unwrap_or_default();
    reader.usage_object(METADATA, &metadata["anthropic"]["usage"], Excludes::Cache);
    reader.usage(&USAGE, Excludes::Nothing);

    reader.messages(Direction::Input, "ai.prompt.messages");
    reader.messages(Direction::Input, "ai.prompt");
    let reply = json!({
        "reasoning": attributes.text("ai.response.reasoning"),
        "content": attributes.label(&["ai.response.text", "ai.response.object"]),
        "tool_calls": attributes.json("ai.response.toolCalls"),
    });
    reader.message(Direction::Output, &reply);
}
