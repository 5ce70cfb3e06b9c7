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
mod search_traces;
mod verify_decision;

use std::sync::Arc;

use rmcp::model::{self, JsonObject, ToolAnnotations};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value as Json, json};
use spanbook_schema::{Error, Reply, audit::AuditLog, query::Query};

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
    // Not every client follows references in an input schema.
    let input = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let output = SchemaSettings::draft2020_12().for_serialize();
    let reads_only =
        ToolAnnotations::new().read_only(true).destructive(false).idempotent(true).open_world(false);
    model::Tool::new(T::NAME, T::DESCRIPTION, schema::<T::Input>(input))
        .with_raw_output_schema(schema::<Answer<T::Output>>(output))
        .with_annotations(reads_only)
}

fn schema<T: JsonSchema>(settings: SchemaSettings) -> Arc<JsonObject> {
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    let fields = schema.ensure_object();
    fields.retain(|key, _| !["$schema", "title", "description"].contains(&key.as_str()));
    fields.entry("properties").or_insert(json!({}));
    Arc::new(std::mem::take(fields))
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
