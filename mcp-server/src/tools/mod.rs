//! The tools, one to a file.

mod check_history_complete;
mod compare_traces;
mod cursor;
mod describe_schema;
mod get_conversation;
mod get_span;
mod get_status;
mod get_trace;
mod query_sql;
mod schemas;
mod search_traces;
mod verify_decision;

use std::sync::Arc;

use rmcp::model::{self, JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value as Json, json};
use spanbook_audit::AuditLog;
use spanbook_schema::{Error, Reply, query::Query};

use crate::answer::Answer;

/// In the order in which clients list them.
pub(crate) static ALL: &[Entry] = &[
    Entry::of::<search_traces::SearchTraces>(),
    Entry::of::<get_trace::GetTrace>(),
    Entry::of::<get_span::GetSpan>(),
    Entry::of::<get_conversation::GetConversation>(),
    Entry::of::<compare_traces::CompareTraces>(),
    Entry::of::<query_sql::QuerySql>(),
    Entry::of::<describe_schema::DescribeSchema>(),
    Entry::of::<check_history_complete::CheckHistoryComplete>(),
    Entry::of::<verify_decision::VerifyDecision>(),
    Entry::of::<get_status::GetStatus>(),
];

trait Tool {
    const NAME: &str;
    /// Written for a model: what it answers, and when another tool is the better one.
    const DESCRIPTION: &str;
    type Input: DeserializeOwned + JsonSchema + Send;
    type Output: Serialize + JsonSchema;

    fn call(
        sources: Sources<'_>,
        input: Self::Input,
    ) -> impl Future<Output = Result<Answer<Self::Output>, Error>> + Send;
}

/// What tools read from.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) query: &'a dyn Query,
    pub(crate) audit: &'a dyn AuditLog,
}

/// A tool without its types.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    pub(crate) describe: fn() -> model::Tool,
    pub(crate) call: fn(Sources<'_>, JsonObject) -> Reply<'_, Json>,
}

impl Entry {
    const fn of<T: Tool + 'static>() -> Self {
        Self { name: T::NAME, describe: describe::<T>, call: call::<T> }
    }
}

fn describe<T: Tool>() -> model::Tool {
    let reads_only =
        ToolAnnotations::new().read_only(true).destructive(false).idempotent(true).open_world(false);
    model::Tool::new(T::NAME, T::DESCRIPTION, schemas::input::<T::Input>())
        .with_raw_output_schema(Arc::new(schemas::output::<T::Output>()))
        .with_annotations(reads_only)
}

fn call<T: Tool + 'static>(sources: Sources<'_>, arguments: JsonObject) -> Reply<'_, Json> {
    Box::pin(async move {
        let input = serde_path_to_error::deserialize(Json::Object(arguments)).map_err(|error| {
            Error::bad_request(format!("bad arguments: {}", error.to_string().trim_start_matches(".: ")))
                .with_hint(format!("correct them as the input schema of {} says, and call again", T::NAME))
        })?;
        Ok(json!(T::call(sources, input).await?))
    })
}
