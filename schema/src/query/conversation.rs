//! One conversation, whether spans or only log records carried it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    diagnosis::{Said, Turn},
    display::excerpt,
    rows::{IncompleteReason, LlmCall, Totals},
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conversation {
    #[serde(flatten)]
    pub row: ConversationRow,
    /// Each once, in order of time.
    pub messages: Vec<Said>,
    /// One for each question, in order. Their totals add up to the conversation's.
    #[serde(default)]
    pub turns: Vec<Turn>,
    /// The rows behind the count `llm_calls`, in no order.
    pub counted_llm_calls: Vec<LlmCall>,
}

impl Conversation {
    pub fn not_found(id: &str) -> Error {
        Error::not_found(format!("conversation {:?} was not found", excerpt(id, 200))).with_hint(
            "give a trace's conversation_id whole, or list them: \
             SELECT conversation_id, service_name, last_time FROM conversations ORDER BY last_time DESC",
        )
    }
}
