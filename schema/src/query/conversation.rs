//! One conversation, whether spans or only log records carried it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use spanbook_otlp::{SpanId, TraceId};

use crate::{
    Error,
    display::excerpt,
    rows::{IncompleteReason, LlmCall, Message, Synopsis, Totals},
    time::Timestamp,
};

/// A row of the `conversations` view.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConversationRow {
    pub conversation_id: String,
    pub user_id: Option<String>,
    pub service_name: Option<String>,
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    pub trace_count: i64,
    pub span_count: i64,
    pub error_count: i64,
    #[serde(flatten)]
    pub totals: Totals,
    pub history_complete: bool,
    pub incomplete_reasons: Vec<IncompleteReason>,
    #[serde(flatten)]
    pub synopsis: Synopsis,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conversation {
    #[serde(flatten)]
    pub row: ConversationRow,
    /// Each message once, in order of time.
    pub messages: Vec<TranscriptMessage>,
    /// One for each question, in order. Their totals add up to the conversation's.
    #[serde(default)]
    pub turns: Vec<Turn>,
    /// The rows behind the count `llm_calls`, in no order.
    pub counted_llm_calls: Vec<LlmCall>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Said")]
pub struct TranscriptMessage {
    pub role: Option<String>,
    /// In the conventions' shape, with binary data as type and size. A tool call that no message
    /// mentions is a part of type `tool_execution`.
    pub parts: Vec<Json>,
    /// The start of the call that first carried it.
    pub time: Option<Timestamp>,
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    /// The number of its turn.
    #[serde(default)]
    pub turn: usize,
    /// The message as it was sent, if it has binary data. The web UI takes the images from it.
    #[serde(skip)]
    pub with_binary: Option<Arc<Message>>,
}

/// One question, and all that was done to answer it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    /// Turns are numbered from 1.
    pub number: usize,
    pub start_time: Option<Timestamp>,
    /// The first of its traces.
    pub trace_id: Option<TraceId>,
    /// False when the text of its prompt was not recorded.
    pub has_prompt: bool,
    #[serde(flatten)]
    pub totals: Totals,
    /// How many of its model calls failed.
    pub failed_calls: usize,
    /// What those calls failed with: the last five texts that differ.
    pub errors: Vec<String>,
}

impl TranscriptMessage {
    pub fn has_part(&self, kind: &str) -> bool {
        self.parts.iter().any(|part| part["type"] == kind)
    }

    /// Whether the user asked something. Some providers send a tool's result as the user's message.
    pub fn is_question(&self) -> bool {
        self.role.as_deref() == Some("user") && !self.has_part("tool_call_response")
    }

    pub fn is_answer(&self) -> bool {
        self.role.as_deref() == Some("assistant") && !self.has_part("tool_call")
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.role.as_deref(), Some("system" | "developer"))
    }
}

impl Conversation {
    pub fn not_found(id: &str) -> Error {
        Error::not_found(format!("conversation {:?} was not found", excerpt(id, 200))).with_hint(
            "give a trace's conversation_id whole, or list them: \
             SELECT conversation_id, service_name, last_time FROM conversations ORDER BY last_time DESC",
        )
    }
}
