//! One module for each way of describing an agent. A dialect is known by its attributes, never by the
//! name of a service or a library, and a record may speak several at once.

mod adk;
mod claude_code;
mod codex;
mod gemini_cli;
mod gen_ai;
mod gen_ai_events;
mod genkit;
mod handwritten;
mod langchain;
mod langfuse;
mod langsmith;
mod logfire;
mod mastra;
mod mlflow;
mod openinference;
mod openllmetry;
mod vercel;

use spanbook_schema::{conventions::Rule, rows::Direction};

use super::{
    attributes::Attributes,
    facts::{Facts, Fill, Kind},
    reader::Reader,
};

struct Dialect {
    name: &'static str,
    /// A cheap test, which every record goes through.
    applies: fn(&Reader) -> bool,
    kind: fn(&Reader) -> Option<Kind>,
    /// Runs once the kind is settled, by this dialect or another.
    read: fn(&mut Reader),
}

/// Earlier dialects win, so those that correct the conventions' keys come before the conventions.
const DIALECTS: &[Dialect] = &[
    codex::DIALECT,
    gemini_cli::DIALECT,
    claude_code::DIALECT,
    adk::DIALECT,
    logfire::DIALECT,
    langsmith::DIALECT,
    vercel::DIALECT,
    openinference::DIALECT,
    gen_ai::DIALECT,
    gen_ai_events::DIALECT,
    openllmetry::DIALECT,
    langfuse::DIALECT,
    mlflow::DIALECT,
    genkit::DIALECT,
    mastra::DIALECT,
    handwritten::DIALECT,
    langchain::DIALECT,
];

pub(super) fn read(reader: &mut Reader) {
    let applies: [bool; DIALECTS.len()] = std::array::from_fn(|index| (DIALECTS[index].applies)(reader));
    let spoken = || DIALECTS.iter().zip(applies).filter(|(_, applies)| *applies).map(|(dialect, _)| dialect);
    let claim = spoken().find_map(|dialect| Some(((dialect.kind)(reader)?, dialect.name)));
    reader.facts.kind = claim.map(|(kind, _)| kind).or_else(|| gen_ai::implied_kind(reader));
    reader.facts.dialect =
        claim.map(|(_, name)| name).or(spoken().next().map(|first| first.name)).unwrap_or_default();
    for dialect in spoken() {
        (dialect.read)(reader);
    }
    finish(reader);
}

/// The rules that hold in every dialect.
fn finish(reader: &mut Reader) {
    let facts = &mut reader.facts;
    if facts.is(Kind::Tool) && facts.tool_name.is_none() && !reader.is_log {
        let name = reader.name.trim_start_matches("execute_tool").trim_start_matches("tool.").trim();
        facts.tool_name = Some(name.to_owned()).filter(|name| !name.is_empty());
    }
    if facts.finish_reason.is_none() {
        facts.finish_reason =
            facts.messages(Direction::Output).iter().find_map(|answer| answer.finish_reason.clone());
    }
    if facts.is(Kind::Model)
        && !facts.messages(Direction::Output).is_empty()
        && is_embedding(&reader.attributes)
    {
        facts.messages[Direction::Output as usize].clear();
    }
    facts.provider = facts.provider.take().and_then(standard_provider);
    facts.has_attachment |= facts.messages.iter().flatten().any(|parsed| parsed.message.has_attachment);
    facts.failed |= reader.attributes.has("error.type");

    let (input_was_raised, output_was_raised) = facts.usage.repair();
    for (was_raised, key, part, total) in [
        (input_was_raised, "gen_ai.usage.input_tokens", "cached", "input"),
        (output_was_raised, "gen_ai.usage.output_tokens", "reasoning", "output"),
    ] {
        if was_raised {
            let message =
                format!("there are more {part} tokens than {total} tokens, so they were added to them");
            let fix = format!("include {part} tokens in the {total} count");
            reader.report(Rule::InconsistentUsage, key, message, &fix);
        }
    }
}

/// Whether the call is for embeddings. Its output is then vectors, which are not stored as messages.
fn is_embedding(attributes: &Attributes) -> bool {
    let keys =
        ["gen_ai.operation.name", "openinference.span.kind", "mlflow.spanType", "langfuse.observation.type"];
    let mut kinds =
        keys.into_iter().filter_map(|key| attributes.text(key)?.trim_matches('"').get(.."embedding".len()));
    kinds.any(|kind| kind.eq_ignore_ascii_case("embedding"))
}

/// The ids that any record or resource may carry, whatever its dialect.
pub(super) fn read_ids(attributes: &Attributes, facts: &mut Facts) {
    // Some frameworks give the id of the previous response, which changes with every call.
    let is_lasting = |id: &str| !id.starts_with("resp_");
    facts.conversation_id.take_if(|id| !is_lasting(id));
    facts.conversation_id.fill(attributes.label(&["gen_ai.conversation.id"]).filter(|id| is_lasting(id)));
    facts.conversation_id.fill(attributes.label(&["session.id", "conversation.id", "session_id"]));
    facts.user_id.fill(attributes.label(&["user.id", "enduser.id", "user_id"]));
    facts.run_id.fill(attributes.label(&["run.id", "agent.run.id", "run_id"]));
    facts.parent_run_id.fill(attributes.label(&[
        "parent_run_id",
        "run.parent_id",
        "parent_run.id",
        "run.parent_run_id",
    ]));
}

/// The conventions' name for a provider. `None` for a framework, which some senders put there.
fn standard_provider(mut name: String) -> Option<String> {
    name.make_ascii_lowercase();
    let api_suffixes = [".chat", ".messages", ".responses", ".completion", ".embedding", ".generative-ai"];
    let vendor = api_suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    let standard = match vendor {
        "strands-agents" | "langchain" | "langgraph" | "crewai" | "gcp.vertex.agent" | "unknown" => {
            return None;
        }
        "gemini" | "google" | "googleai" | "google_genai" => "gcp.gemini",
        "vertex_ai" | "vertexai" | "google.vertex" => "gcp.vertex_ai",
        "az.ai.inference" => "azure.ai.inference",
        "az.ai.openai" | "azure" | "azure-openai" => "azure.ai.openai",
        "aws" | "bedrock" | "amazon-bedrock" | "aws_bedrock" => "aws.bedrock",
        "mistral" | "mistralai" => "mistral_ai",
        "xai" => "x_ai",
        vendor if vendor.len() == name.len() => return Some(name),
        vendor => vendor,
    };
    Some(standard.to_owned())
}
