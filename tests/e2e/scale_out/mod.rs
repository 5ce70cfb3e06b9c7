//! Many collectors, one real ClickHouse. Those that need it are ignored unless asked for.

mod alerts;
mod faults;
mod grants;
mod migration;
mod nodes;
mod partitions;
mod removal;
mod replicas;
mod roles;
mod same_answers;
mod views;

use serde_json::{Value, json};

use crate::support::TestServer;

const BUFFER: &str = "[retention]\nkeep = 'undelivered'\n";

/// The status and the error, as one text.
async fn refusal(server: &TestServer, query: &str) -> String {
    let (status, reply): (u16, Value) = server.post_json("/api/v1/sql", &json!({ "query": query })).await;
    format!("{status} {}", reply["error"])
}

#[track_caller]
fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in {text}"));
}
