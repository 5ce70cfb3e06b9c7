//! Gemini CLI: `gemini_cli.*` log records, and spans whose message attributes hold a tool's payloads.

use super::Dialect;
use crate::{
    analysis::{
        reader::{Fill, Kind, Reader},
        usage::{Excludes, UsageKeys},
    },
    rows::Direction,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "gemini_cli", applies: |reader| kind(reader).is_some(), kind, read };

const USAGE: UsageKeys = UsageKeys {
    input: &["input_token_count"],
    output: &["output_token_count"],
    cache_read: &["cached_content_token_count"],
    cache_write: &[],
    reasoning: &["thoughts_token_count"],
    total: &["total_token_count"],
};

fn kind(reader: &Reader) -> Option<Kind> {
    if !reader.is_log {
        return match reader.attributes.text("gen_ai.operation.name")? {
            "tool_call" => Some(Kind::Tool),
            "schedule_tool_calls" => Some(Kind::ToolStage),
            _ => None,
        };
    }
    // Forks keep the events and change the prefix.
    let has = |key| reader.attributes.has(key);
    Some(match reader.name.split_once('.')? {
        (_, "api_response") if has("input_token_count") || has("response_text") => Kind::Model,
        (_, "api_request") if has("request_text") => Kind::Request,
        (_, "tool_call") if has("function_name") => Kind::Tool,
        (prefix, "api_error") if prefix == "gemini_cli" || has("prompt_id") => Kind::Model,
        (prefix, "user_prompt") if prefix == "gemini_cli" || has("prompt_id") => Kind::Agent,
        _ => return None,
    })
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    reader.outcome();
    let facts = &mut reader.facts;
    match facts.kind {
        Some(Kind::Model) => {
            facts.failed |= reader.name.ends_with("api_error");
            facts.request_model.fill(attributes.label(&["model", "model_name"]));
            super::gen_ai::read_finish_reason(reader, "finish_reasons");
            reader.usage(&USAGE, Excludes::Reasoning);
            reader.messages(Direction::Output, "response_text");
        }
        Some(Kind::Tool) if reader.is_log => {
            facts.tool_name.fill(attributes.text("function_name"));
            reader.tool_arguments(attributes.payload("function_args").as_deref());
        }
        Some(Kind::Tool) => {
            let request = attributes.json("gen_ai.input.messages").unwrap_or_default();
            let outcome = attributes.json("gen_ai.output.messages").unwrap_or_default();
            let response = outcome.pointer("/response/responseParts/0/functionResponse/response");
            facts.failed |= outcome["status"] == "error";
            facts.arguments.fill(request.get("args").map(ToString::to_string));
            facts.result.fill(response.map(ToString::to_string));
        }
        Some(Kind::Request) => reader.messages(Direction::Input, "request_text"),
        Some(Kind::Agent) => reader.text_message(Direction::Input, "prompt"),
        _ => {}
    }
}
