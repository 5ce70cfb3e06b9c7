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
    error::{Result, StoreError},
    sandbox::Failure,
    select,
    texts::sorted,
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
    let lists = with_messages(connection, select::rows(connection, &from("store.message_lists"), [id])?)?;
    let messages = diagnosis::transcript(&lists, &llm_calls, &tool_calls);
    Ok(Conversation { row, messages, counted_llm_calls: llm_calls })
}

fn with_messages(connection: &Connection, lists: Vec<StoredList>) -> Result<Vec<MessageList>> {
    let ids = sorted(lists.iter().flat_map(|list| &list.content_ids).copied());
    let mut messages: HashMap<u64, Arc<Message>> = HashMap::default();
    let contents = "SELECT id, role, text, has_attachment FROM store.contents";
    select::for_each_among(connection, contents, "id", &ids, |row| {
        let message = Message { role: row.get(1)?, parts: row.get(2)?, has_attachment: row.get(3)? };
        messages.insert(row.get(0)?, Arc::new(message));
        Ok(())
    })?;
    let message = |id| messages.get(&id).cloned().ok_or_else(|| StoreError::damaged("a message is missing"));
    let list = |StoredList { trace_id, span_id, time, direction, content_ids }| {
        let messages = content_ids.into_iter().map(message).collect::<Result<_>>()?;
        Ok(MessageList { trace_id, span_id, conversation_id: None, time, direction, messages })
    };
    lists.into_iter().map(list).collect()
}
