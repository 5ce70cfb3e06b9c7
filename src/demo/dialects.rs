//! How four kinds of instrumentation report the same things. Each gives a span's name and attributes.

use serde_json::{Value as Json, json};

use super::agent::{Agent, Dialect, Exchange, Tool, text};

impl Dialect {
    pub(super) fn agent(self, Agent { name, provider, .. }: &Agent) -> (String, Json) {
        match self {
            Self::GenAi => (
                format!("invoke_agent {name}"),
                json!({ "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "gen_ai.provider.name": provider }),
            ),
            Self::OpenInference => {
                (name.to_string(), json!({ "openinference.span.kind": "AGENT", "agent.name": name }))
            }
            Self::VercelAi => (
                "ai.streamText".into(),
                json!({ "ai.operationId": "ai.streamText", "ai.telemetry.functionId": name }),
            ),
            Self::Careless => ("agent.run".into(), json!({})),
        }
    }

    pub(super) fn request(self, Agent { provider, model, .. }: &Agent) -> (String, Json) {
        match self {
            Self::GenAi => (
                format!("chat {model}"),
                json!({ "gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": model }),
            ),
            Self::OpenInference => (
                "ChatCompletion".into(),
                json!({ "openinference.span.kind": "LLM", "llm.provider": provider, "llm.model_name": model }),
            ),
            Self::VercelAi => (
                "ai.streamText.doStream".into(),
                json!({ "ai.operationId": "ai.streamText.doStream", "ai.model.provider": provider, "ai.model.id": model }),
            ),
            Self::Careless => (
                "llm".into(),
                json!({
                    "gen_ai.operation.name": "chat",
                    "gen_ai.system": provider,
                    "gen_ai.request.model": model,
                    "gen_ai.request.temprature": 0.0,
                }),
            ),
        }
    }

    pub(super) fn exchange(self, exchange: &Exchange<'_>) -> Json {
        let Exchange {
            instructions,
            input,
            output,
            input_tokens,
            cached_tokens,
            written_tokens,
            output_tokens,
            finish_reason,
        } = exchange;
        let system = json!({ "role": "system", "parts": [text(instructions)] });
        let prompt: Vec<&Json> = [&system].into_iter().chain(*input).collect();
        match self {
            Self::GenAi => json!({
                "gen_ai.system_instructions": system["parts"].to_string(),
                "gen_ai.input.messages": json!(input).to_string(),
                "gen_ai.output.messages": json!([output]).to_string(),
                "gen_ai.response.finish_reasons": [finish_reason],
                "gen_ai.usage.input_tokens": input_tokens,
                "gen_ai.usage.cache_read.input_tokens": cached_tokens,
                "gen_ai.usage.cache_write.input_tokens": written_tokens,
                "gen_ai.usage.output_tokens": output_tokens,
            }),
            Self::OpenInference => {
                let mut attributes = json!({
                    "llm.token_count.prompt": input_tokens,
                    "llm.token_count.prompt_details.cache_read": cached_tokens,
                    "llm.token_count.completion": output_tokens,
                });
                flatten("llm.input_messages", &prompt, &mut attributes);
                flatten("llm.output_messages", &[*output], &mut attributes);
                attributes
            }
            Self::VercelAi => {
                let part = &output["parts"][0];
                let call = json!([{ "toolCallId": part["id"], "toolName": part["name"], "input": part["arguments"] }]);
                json!({
                    "ai.prompt.messages": json!(prompt).to_string(),
                    "ai.response.text": part["content"],
                    "ai.response.toolCalls": (part["type"] == "tool_call").then(|| call.to_string()),
                    "ai.response.finishReason": finish_reason,
                    "ai.usage.inputTokens": input_tokens,
                    "ai.usage.outputTokens": output_tokens,
                })
            }
            Self::Careless => json!({
                "gen_ai.input.messages": json!(prompt).to_string(),
                "gen_ai.output.messages": json!([output]).to_string(),
                "gen_ai.usage.prompt_tokens": input_tokens,
                "gen_ai.usage.output_tokens": output_tokens.to_string(),
            }),
        }
    }

    pub(super) fn tool(self, Tool { name, arguments, result, .. }: &Tool, id: &str) -> (String, Json) {
        let (span_name, mut attributes, keys) = match self {
            Self::GenAi => (
                format!("execute_tool {name}"),
                json!({ "gen_ai.operation.name": "execute_tool" }),
                [
                    "gen_ai.tool.name",
                    "gen_ai.tool.call.id",
                    "gen_ai.tool.call.arguments",
                    "gen_ai.tool.call.result",
                ],
            ),
            Self::OpenInference => (
                name.to_string(),
                json!({ "openinference.span.kind": "TOOL" }),
                ["tool.name", "tool.id", "input.value", "output.value"],
            ),
            Self::VercelAi => (
                "ai.toolCall".into(),
                json!({ "ai.operationId": "ai.toolCall" }),
                ["ai.toolCall.name", "ai.toolCall.id", "ai.toolCall.args", "ai.toolCall.result"],
            ),
            Self::Careless => (
                format!("tool.{name}"),
                json!({}),
                ["tool.name", "tool.call.id", "tool.arguments", "tool.result"],
            ),
        };
        let result = result.as_ref().ok().map(Json::to_string);
        for (key, value) in
            keys.into_iter().zip([json!(name), json!(id), json!(arguments.to_string()), json!(result)])
        {
            attributes[key] = value;
        }
        (span_name, attributes)
    }
}

/// OpenInference gives each field of each message an attribute of its own.
fn flatten(prefix: &str, messages: &[&Json], attributes: &mut Json) {
    for (index, message) in messages.iter().enumerate() {
        let mut set = |key: &str, value: Json| attributes[format!("{prefix}.{index}.message.{key}")] = value;
        set("role", message["role"].clone());
        for (place, part) in message["parts"].as_array().into_iter().flatten().enumerate() {
            let call = format!("tool_calls.{place}.tool_call");
            match part["type"].as_str() {
                Some("tool_call") => {
                    set(&format!("{call}.id"), part["id"].clone());
                    set(&format!("{call}.function.name"), part["name"].clone());
                    set(&format!("{call}.function.arguments"), part["arguments"].to_string().into());
                }
                Some("tool_call_response") => {
                    set("tool_call_id", part["id"].clone());
                    set("content", part["response"].to_string().into());
                }
                _ => set("content", part["content"].clone()),
            }
        }
    }
}
