//! What describes a scripted agent, its tools and its requests to a model.

use serde_json::{Value as Json, json};

/// The kind of instrumentation that reports an agent's work.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    GenAi,
    OpenInference,
    VercelAi,
    /// Written by hand against old conventions, with the usual mistakes.
    Careless,
}

pub(super) struct Agent {
    pub(super) name: &'static str,
    pub(super) dialect: Dialect,
    pub(super) provider: &'static str,
    pub(super) model: &'static str,
    pub(super) instructions: &'static str,
    /// The tokens of tool definitions and documents, which the messages do not show.
    pub(super) context_tokens: usize,
    pub(super) ms_per_token: f64,
}

pub(super) struct Tool {
    pub(super) name: &'static str,
    pub(super) arguments: Json,
    /// An error is its type and its message.
    pub(super) result: Result<Json, (&'static str, &'static str)>,
    pub(super) ms: f64,
}

/// One request to a model, with messages in the conventions' shape.
pub(super) struct Exchange<'a> {
    pub(super) instructions: &'a str,
    pub(super) input: &'a [Json],
    pub(super) output: &'a Json,
    pub(super) input_tokens: usize,
    pub(super) cached_tokens: usize,
    /// Only Anthropic charges for writing to the cache.
    pub(super) written_tokens: Option<usize>,
    pub(super) output_tokens: usize,
    pub(super) finish_reason: &'a str,
}

pub(super) fn text(content: &str) -> Json {
    json!({ "type": "text", "content": content })
}
