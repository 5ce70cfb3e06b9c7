//! MLflow Tracing: `mlflow.*`, where every value is JSON, a string's quotes included.

use super::Dialect;
use crate::{
    content::payloads::unquoted,
    facts::{Fill, Kind},
    reader::Reader,
    usage::Excludes,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "mlflow", applies: |reader| reader.attributes.has_namespace("mlflow"), kind, read };

const USAGE: &str = "mlflow.chat.tokenUsage";
const OUTPUTS: &str = "mlflow.spanOutputs";

fn kind(reader: &Reader) -> Option<Kind> {
    Some(match &*unquoted(reader.attributes.text("mlflow.spanType")?) {
        "CHAT_MODEL" | "LLM" | "EMBEDDING" => Kind::Model,
        "TOOL" => Kind::Tool,
        "AGENT" => Kind::Agent,
        _ => Kind::Step,
    })
}

fn read(reader: &mut Reader) {
    let attributes = reader.attributes;
    let text = |key| attributes.text(key).map(unquoted);
    reader.facts.conversation_id.fill(text("mlflow.trace.session").or_else(|| text("session.id")));
    reader.facts.user_id.fill(text("mlflow.trace.user").or_else(|| text("user.id")));
    reader.facts.provider.fill(text("mlflow.llm.provider"));
    reader.facts.response_model.fill(text("mlflow.llm.model"));
    reader.facts.request_model.fill(text("model"));
    if let Some(usage) = attributes.json(USAGE) {
        reader.usage_object(USAGE, &usage, Excludes::Nothing);
    }
    if reader.facts.is(Kind::Tool) {
        reader.tool_result(text(OUTPUTS).as_deref());
    } else if let Some(response) = reader.facts.is(Kind::Model).then(|| attributes.json(OUTPUTS)).flatten() {
        reader.facts.response_id.fill(response["id"].as_str());
        reader.usage_object(OUTPUTS, &response["usage"], Excludes::Nothing);
    }
    reader.input_and_output("mlflow.spanInputs", OUTPUTS);
}
