//! The `gen_ai.*` attributes of the conventions, old and new, and the spellings that borrow the prefix.

use spanbook_otlp::{Value, json_text};
use spanbook_schema::rows::{Direction, Evaluation};

use super::Dialect;
use crate::{
    attributes::{Attributes, payload},
    facts::{Fill, Judged, Kind, StatedEvaluation},
    reader::Reader,
    usage::{Excludes, UsageKeys},
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "gen_ai", applies: |reader| reader.attributes.has_namespace("gen_ai"), kind, read };

pub(super) const USAGE: UsageKeys = UsageKeys {
    input: &["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"],
    output: &["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"],
    cache_read: &[
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.cached_tokens",
        "gen_ai.usage.cached_input_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.details.cache_read_tokens",
    ],
    cache_write: &[
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.cache_creation_tokens",
        "gen_ai.usage.details.cache_write_tokens",
    ],
    reasoning: &[
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.output_tokens.reasoning",
        "gen_ai.usage.details.reasoning_tokens",
    ],
    total: &["gen_ai.usage.total_tokens", "llm.usage.total_tokens"],
};

fn kind(reader: &Reader) -> Option<Kind> {
    if reader.is_log {
        return log_kind(reader);
    }
    match reader.attributes.text("gen_ai.operation.name")? {
        "chat" | "text_completion" | "generate_content" | "embeddings" | "realtime_inference"
        | "llm_call" => Some(Kind::Model),
        "execute_tool" | "tool_call" => Some(Kind::Tool),
        "invoke_agent" | "invoke_workflow" | "invoke_runner" => Some(Kind::Agent),
        "create_agent" | "plan" | "agent_step" | "execute_task" | "execute_event_loop_cycle" => {
            Some(Kind::Step)
        }
        _ => None,
    }
}

/// Any log record may carry the operation of its span, so only an outcome makes it a report.
fn log_kind(reader: &Reader) -> Option<Kind> {
    let has_any = |keys: &[&str]| keys.iter().any(|key| reader.attributes.has(key));
    let is_details = reader.name == "gen_ai.client.inference.operation.details";
    let has_usage = has_any(USAGE.input) || has_any(USAGE.output);
    match reader.attributes.text("gen_ai.operation.name") {
        _ if reader.attributes.has("gen_ai.evaluation.name") => Some(Kind::Step),
        Some("invoke_agent" | "invoke_workflow" | "invoke_runner") => Some(Kind::Agent),
        Some("execute_tool") => {
            has_any(&["gen_ai.tool.call.arguments", "gen_ai.tool.call.result"]).then_some(Kind::Tool)
        }
        _ if has_usage => Some(Kind::Model),
        _ if is_details && has_any(&["gen_ai.output.messages", "gen_ai.response.id", "error.type"]) => {
            Some(Kind::Model)
        }
        _ => has_any(&["gen_ai.input.messages", "gen_ai.output.messages"]).then_some(Kind::Request),
    }
}

/// The kind of a span that no dialect claims, as before the conventions had operations.
pub(super) fn implied_kind(reader: &Reader) -> Option<Kind> {
    let has = |key| reader.attributes.has(key);
    if reader.is_log || has("gen_ai.operation.name") {
        return None;
    }
    if has("gen_ai.request.model") || has("gen_ai.response.model") {
        let has_outcome = reader.facts.failed || has("gen_ai.response.id") || has("gen_ai.response.model");
        let has_content =
            has("gen_ai.prompt") || has("gen_ai.prompt.0.content") || has("gen_ai.input.messages");
        let has_prompt_event = reader.events.iter().any(|event| event.name == "gen_ai.content.prompt");
        return (has_outcome || has_content || has_prompt_event).then_some(Kind::Model);
    }
    let is_execution = has("gen_ai.tool.call.id") || reader.name.starts_with("execute_tool");
    (has("gen_ai.tool.name") && is_execution).then_some(Kind::Tool)
}

pub(super) fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let facts = &mut reader.facts;
    facts.conversation_id.fill(attributes.label(&["gen_ai.conversation.id"]));
    facts.agent_name.fill(attributes.text("gen_ai.agent.name"));
    if let Some(name) = attributes.label(&["gen_ai.evaluation.name"]) {
        let row = Evaluation {
            name: Some(name.into()),
            score: attributes.number("gen_ai.evaluation.score.value"),
            label: attributes.label(&["gen_ai.evaluation.score.label"]).map(Into::into),
            explanation: attributes.text("gen_ai.evaluation.explanation").map(Into::into),
            author: attributes.label(&[Evaluation::AUTHOR_KEY]).map(Into::into),
            turn: attributes.number(Evaluation::TURN_KEY).map(|turn| turn as i64),
            ..Evaluation::default()
        };
        let mut evaluation = StatedEvaluation { row, response_id: None, judged: Judged::Span };
        evaluation.response_id.fill(attributes.label(&["gen_ai.response.id"]));
        facts.evaluations.push(evaluation);
    }
    if facts.is(Kind::Tool) {
        facts.tool_name.fill(attributes.text("gen_ai.tool.name"));
        facts.call_id.fill(attributes.label(&["gen_ai.tool.call.id", "gen_ai.tool.call_id"]));
        facts.failed |= attributes.text("gen_ai.tool.status") == Some("error");
        reader.input_and_output("gen_ai.tool.call.arguments", "gen_ai.tool.call.result");
    } else {
        facts.provider.fill(attributes.label(&["gen_ai.provider.name", "gen_ai.system"]));
        facts.request_model.fill(attributes.text("gen_ai.request.model"));
        facts.response_model.fill(attributes.text("gen_ai.response.model"));
        facts.response_id.fill(attributes.label(&["gen_ai.response.id"]));
        read_finish_reason(reader, "gen_ai.response.finish_reasons");
    }
    reader.usage(&USAGE, usual_exclusions(&attributes));
    reader.messages(Direction::System, "gen_ai.system_instructions");
    reader.messages(Direction::Input, "gen_ai.input.messages");
    reader.messages(Direction::Output, "gen_ai.output.messages");
    reader.input_and_output("gen_ai.prompt", "gen_ai.completion");
    if reader.facts.is(Kind::Model) {
        // LiteLLM leaves the reply's tool calls out of its message, and lists them by index.
        let output = &mut reader.facts.messages[Direction::Output as usize];
        if attributes.has("gen_ai.completion.0.function_call.name") {
            output.retain(|parsed| !parsed.is_empty());
        }
        reader.indexed_messages(Direction::Input, "gen_ai.prompt.");
        reader.indexed_messages(Direction::Output, "gen_ai.completion.");
    }
}

/// botocore, OpenLIT and Pipecat pass on the input count of Anthropic or Bedrock, which is without the cache.
fn usual_exclusions(attributes: &Attributes) -> Excludes {
    let is_bedrock = attributes.text("rpc.service") == Some("Bedrock Runtime");
    // OpenLIT's spans for LangChain do include the cache. Unlike its spans for Anthropic, they have no top_k.
    let is_openlit = attributes.has("gen_ai.client.token.usage") && attributes.has("gen_ai.request.top_k");
    let is_pipecat = attributes.has("metrics.ttfb") || attributes.has("param.model");
    let provider = || attributes.label(&["gen_ai.provider.name", "gen_ai.system"]).unwrap_or_default();
    let passes_it_on =
        (is_openlit || is_pipecat) && ["anthropic", "aws", "aws.bedrock"].contains(&&*provider());
    if is_bedrock || passes_it_on { Excludes::Cache } else { Excludes::Nothing }
}

/// Reads the first finish reason of a list, which may also have been sent as JSON or as a lone string.
pub(super) fn read_finish_reason(reader: &mut Reader, key: &str) {
    let reason = &mut reader.facts.finish_reason;
    match reader.attributes.get(key).and_then(|value| value.value.as_ref()) {
        Some(Value::ArrayValue(list)) => {
            reason.fill(list.values.iter().find(|value| value.value.is_some()).map(payload))
        }
        Some(Value::StringValue(text)) if text.starts_with('[') => {
            reason.fill(json_text::parse(text).unwrap_or_default()[0].as_str());
        }
        Some(Value::StringValue(text)) => reason.fill(Some(text)),
        _ => {}
    }
}
