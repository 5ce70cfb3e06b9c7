//! Corrects messages that a sender reports otherwise than they were said.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use spanbook_schema::rows::Direction;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{MessageCache, Messages, ParsedMessage, message};

/// This seed differs from the seeds of the directions, under which messages are cached as they were sent.
const AS_ANSWER_SEED: u64 = u64::MAX;

impl MessageCache {
    /// Gives the message the role `assistant`.
    pub(crate) fn make_answer(&mut self, parsed: &mut Arc<ParsedMessage>) {
        let key = xxh3_128_with_seed(parsed.message.parts.as_bytes(), AS_ANSWER_SEED);
        let parse =
            || message::parse(&json!({ "parts": parts_of(parsed), "role": "assistant" }), Direction::Input);
        if let Some(answer) = self.intern(key, parse) {
            *parsed = answer;
        }
    }

    /// Makes one message of the chunks in which an answer was streamed.
    pub(crate) fn join_chunks(&mut self, chunks: &mut Messages) {
        if chunks.len() < 2 {
            return;
        }
        let mut parts: Vec<Json> = Vec::new();
        for part in chunks.iter().flat_map(|chunk| parts_of(chunk)) {
            let is_text = part["type"] == "text" || part["type"] == "reasoning";
            let open = parts.last_mut().filter(|last| is_text && last["type"] == part["type"]);
            match (open.and_then(|last| last.get_mut("content")), part["content"].as_str()) {
                (Some(Json::String(text)), Some(more)) => text.push_str(more),
                _ => parts.push(part),
            }
        }
        let finish_reason = chunks.iter().rev().find_map(|chunk| chunk.finish_reason.as_deref());
        let answer = json!({ "role": "assistant", "parts": parts, "finish_reason": finish_reason });
        *chunks = Vec::from_iter(self.read_one(&answer, Direction::Output));
    }
}

fn parts_of(parsed: &ParsedMessage) -> Vec<Json> {
    serde_json::from_str(&parsed.message.parts).unwrap_or_default()
}
