//! Logfire and Pydantic AI: the conventions, with an agent's totals and content under keys of their own.

use spanbook_schema::rows::Direction;

use super::Dialect;
use crate::{
    facts::{Fill, Kind},
    reader::Reader,
    usage::{Excludes, UsageKeys},
};

pub(super) const DIALECT: Dialect = Dialect {
    name: "logfire",
    applies: |reader| {
        let attributes = &reader.attributes;
        attributes.has_namespace("logfire")
            || attributes.has_namespace("pydantic_ai")
            || attributes.has(TOTALS.input[0])
    },
    kind,
    read,
};

const TOTALS: UsageKeys = UsageKeys {
    input: &["gen_ai.aggregated_usage.input_tokens"],
    output: &["gen_ai.aggregated_usage.output_tokens"],
    cache_read: &["gen_ai.aggregated_usage.cache_read.input_tokens"],
    cache_write: &[
        "gen_ai.aggregated_usage.cache_write.input_tokens",
        "gen_ai.aggregated_usage.cache_creation.input_tokens",
    ],
    reasoning: &["gen_ai.aggregated_usage.reasoning.output_tokens"],
    total: &[],
};

/// The span of a request has one of these keys, unless it only opens a stream.
const OUTCOMES: [&str; 6] = [
    "response_data",
    "error.type",
    "gen_ai.response.id",
    "gen_ai.response.finish_reasons",
    "gen_ai.output.messages",
    "gen_ai.usage.input_tokens",
];

fn kind(reader: &Reader) -> Option<Kind> {
    let has = |key| reader.attributes.has(key);
    match reader.attributes.text("logfire.span_type") {
        // A copy of a span that is sent when it starts, under an id of its own.
        Some("pending_span") => Some(Kind::Step),
        _ if has("gen_ai.operation.name") => None,
        _ if has("final_result") || has("pydantic_ai.all_messages") || has(TOTALS.input[0]) => {
            Some(Kind::Agent)
        }
        _ if has("request_data") => Some(Kind::Model),
        _ => has("tool_arguments").then_some(Kind::Tool),
    }
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    read_stream(reader);
    match reader.facts.kind {
        Some(Kind::Agent) => {
            reader.facts.agent_name.fill(attributes.text("agent_name"));
            reader.facts.request_model.fill(attributes.text("model_name"));
            reader.usage(&TOTALS, Excludes::Nothing);
            reader.messages(Direction::Input, "pydantic_ai.all_messages");
            reader.text_message(Direction::Output, "final_result");
            // The history ends with the answer, which is output.
            let history = &mut reader.facts.messages[Direction::Input as usize];
            history.pop_if(|last| last.message.role.as_deref() == Some("assistant"));
        }
        Some(Kind::Tool) => reader.input_and_output("tool_arguments", "tool_response"),
        Some(Kind::Model) if !attributes.has("gen_ai.operation.name") => {
            let (request, response) = (attributes.json("request_data"), attributes.json("response_data"));
            reader.facts.request_model.fill(request.unwrap_or_default()["model"].as_str());
            reader.usage_object("response_data", &response.unwrap_or_default()["usage"], Excludes::Nothing);
            reader.input_and_output("request_data", "response_data");
        }
        _ => {}
    }
}

/// A streamed call is two spans that repeat the request: one until the stream is open, and one of no length
/// when it has been read. Outside any other span, each is a trace of its own.
fn read_stream(reader: &mut Reader) {
    let (attributes, facts) = (reader.attributes, &mut reader.facts);
    let Some(request) = attributes.text("request_data").filter(|_| facts.is(Kind::Model)) else { return };
    if attributes.text("logfire.span_type") == Some("log") {
        facts.is_stream_end = true;
        facts.duration_nanos = attributes.number("duration").map_or(0, |seconds| (seconds * 1e9) as u64);
    } else if facts.failed || OUTCOMES.iter().any(|key| attributes.has(key)) {
        return;
    }
    // The span that opens the stream may name only the model.
    let request = [request, attributes.text("gen_ai.input.messages").unwrap_or_default()].concat();
    facts.stream_id = Some(request.as_str().into());
}
