//! One conversation, read from the derived tables, where each distinct message is stored once.

use std::sync::Arc;

use duckdb::Connection;
use foldhash::HashMap;
use serde::Deserialize;
use spanbook_schema::{
    SpanId, TraceId, diagnosis,
    query::Conversation,
    rows::{Direction, LlmCall, Message, MessageList, ToolCall},
    time::Timestamp,
};

use crate::{
    derived::contents,
    error::{Result, StoreError},
    sandbox::Failure,
    select,
};

#[derive(Deserialize)]
struct StoredList {
    trace_id: Option<TraceId>,
    span_id: Option<SpanId>,
    time: Option<Timestamp>,
    direction: Direction,
    content_ids: Vec<u64>,
}

pub(super) fn read(connection: &Connection, id: &str) -> Result<Conversation, Failure> {
    let from = |view: &str| format!("FROM {view} WHERE conversation_id = ?");
    let row = select::rows(connection, &from("conversations"), [id])?.pop();
    let row = row.ok_or_else(|| Conversation::not_found(id))?;
    let llm_calls: Vec<LlmCall> = select::rows(connection, &from("llm_calls"), [id])?;
    let tool_calls: Vec<ToolCall> = select::rows(connection, &from("tool_calls"), [id])?;
    let lists =
        format!("SELECT * REPLACE (spanbook_hex(span_id) AS span_id) {}", from("store.message_lists"));
    let lists = with_messages(connection, select::rows(connection, &lists, [id])?)?;
    let messages = diagnosis::transcript(&lists, &llm_calls, &tool_calls);
    Ok(Conversation { row, messages, counted_llm_calls: llm_calls })
}

fn with_messages(connection: &Connection, lists: Vec<StoredList>) -> Result<Vec<MessageList>> {
    let contents = contents::fetch(connection, lists.iter().flat_map(|list| &list.content_ids).copied())?;
    let messages: HashMap<u64, Arc<Message>> =
        contents.into_iter().map(|(id, message)| (id, Arc::new(message))).collect();
    let message = |id| messages.get(&id).cloned().ok_or_else(|| StoreError::damaged("a message is missing"));
    let list = |StoredList { trace_id, span_id, time, direction, content_ids }| {
        let messages = content_ids.into_iter().map(message).collect::<Result<_>>()?;
        Ok(MessageList { trace_id, span_id, conversation_id: None, time, direction, messages })
    };
    lists.into_iter().map(list).collect()
}
