//! Genkit: `genkit:*`, with usage inside the JSON of the output.

use super::Dialect;
use crate::{
    content::payloads::unquoted,
    facts::{Fill, Kind},
    reader::Reader,
    usage::Excludes,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "genkit", applies: |reader| reader.attributes.has_namespace("genkit"), kind, read };

const OUTPUT: &str = "genkit:output";

fn kind(reader: &Reader) -> Option<Kind> {
    Some(match reader.attributes.text("genkit:metadata:subtype") {
        Some("model") => Kind::Model,
        Some("tool") => Kind::Tool,
        Some("flow" | "agent") => Kind::Agent,
        _ => Kind::Step,
    })
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let name = attributes.text("genkit:name");
    let facts = &mut reader.facts;
    facts.conversation_id.fill(attributes.text("genkit:sessionId"));
    facts.failed |= attributes.text("genkit:state") == Some("error");
    if facts.is(Kind::Tool) {
        facts.tool_name.fill(name);
        reader.tool_result(attributes.text(OUTPUT).map(unquoted).as_deref());
    } else if facts.is(Kind::Model) || name == Some("generate") {
        let output = attributes.json(OUTPUT).unwrap_or_default();
        if let Some(name) = name.filter(|_| facts.is(Kind::Model)) {
            let (provider, model) = name.split_once('/').unwrap_or(("", name));
            facts.provider.fill(Some(provider));
            facts.request_model.fill(Some(model));
        }
        facts.response_model.fill(output["custom"]["modelVersion"].as_str());
        facts.response_id.fill(output["custom"]["responseId"].as_str());
        // The OpenAI plug-in keeps the provider's reply, which says more than Genkit's summary of it.
        let reply = &output["raw"];
        facts.finish_reason.fill(reply["choices"][0]["finish_reason"].as_str());
        if reply["usage"]["prompt_tokens"].is_number() {
            reader.usage_object(OUTPUT, &reply["usage"], Excludes::Nothing);
        }
        reader.usage_object(OUTPUT, &output["usage"], Excludes::Reasoning);
    }
    reader.input_and_output("genkit:input", OUTPUT);
}
