//! Recording a score. It becomes a log record, and so is redacted, forwarded and forgotten like any other.

use std::sync::Arc;

use axum::{Extension, Json};
use chrono::Utc;
use http::{HeaderMap, HeaderValue, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spanbook_otlp::{Batch, Encoding, LogRecord, Origin, Record, Signal, SpanId, TraceId, plain};
use spanbook_schema::{
    Error, ErrorCode,
    query::{Query, Search, ThreadFilter, TraceRef},
    rows::Evaluation,
};

use super::{JsonBody, JsonReply, Parameters, Shared};
use crate::{Api, Caller};

const LONGEST_NAME_CHARS: usize = 200;

/// It needs one of `trace_id`, `conversation_id` and `response_id`, and a `score`, a `label` or an `explanation`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Score {
    /// The id, or a unique start of it.
    pub trace_id: Option<String>,
    pub conversation_id: Option<String>,
    /// The `gen_ai.response.id` of a call.
    pub response_id: Option<String>,
    pub span_id: Option<SpanId>,
    /// The number of a turn of the conversation, for one that has no span to name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    pub name: String,
    pub score: Option<f64>,
    pub label: Option<String>,
    pub explanation: Option<String>,
    /// By default, the name of the token.
    pub author: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScoreParameters {
    /// Refuses a score whose trace, span or conversation is not stored. Otherwise it waits for them.
    #[serde(default)]
    if_stored: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScoreReceipt {
    pub trace_id: Option<TraceId>,
    /// Says that what was judged is not stored, at least not yet.
    pub warning: Option<String>,
}

/// What the store knows of the thing that is judged.
#[derive(Default)]
struct Target {
    trace_id: Option<TraceId>,
    service_name: Option<String>,
    not_found: Option<Error>,
}

pub(super) async fn record(
    api: Shared,
    Extension(caller): Extension<Caller>,
    Parameters(ScoreParameters { if_stored }): Parameters<ScoreParameters>,
    JsonBody(score): JsonBody<Score>,
) -> JsonReply<ScoreReceipt> {
    Ok(Json(api.record_score(&caller, score, if_stored).await?))
}

impl Api {
    pub(crate) async fn record_score(
        &self,
        caller: &Caller,
        mut score: Score,
        if_stored: bool,
    ) -> Result<ScoreReceipt, Error> {
        score.validate()?;
        let target = Target::find(self, &score).await?;
        if let Some(error) = target.not_found.clone().filter(|_| if_stored) {
            return Err(error);
        }
        score.author = score.author.or_else(|| caller.token_name().map(str::to_owned));
        let body = Batch::Logs(vec![score.into_log_record(&target)]).encode(Encoding::Protobuf);
        let media_type = HeaderValue::from_static(Encoding::Protobuf.media_type());
        self.collector
            .import(
                Signal::Logs,
                &HeaderMap::from_iter([(header::CONTENT_TYPE, media_type)]),
                body.into(),
                None,
            )
            .await?;
        let warning =
            target.not_found.map(|error| format!("{}; the score is stored all the same", error.message));
        Ok(ScoreReceipt { trace_id: target.trace_id, warning })
    }
}

impl Score {
    fn validate(&self) -> Result<(), Error> {
        let is_given = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.trim().is_empty());
        let (problem, hint) =
            if ![&self.trace_id, &self.conversation_id, &self.response_id].into_iter().any(is_given) {
                ("the score names nothing to judge", "give a trace_id, a conversation_id or a response_id")
            } else if self.span_id.is_some() && self.trace_id.is_none() {
                ("a span_id is unique only within its trace", "give the trace_id too")
            } else if self.turn.is_some() && self.conversation_id.is_none() {
                ("a turn is numbered only within its conversation", "give the conversation_id too")
            } else if !(1..=LONGEST_NAME_CHARS).contains(&self.name.trim().chars().count()) {
                (
                    "the score's name is empty or longer than 200 characters",
                    "name what is measured, such as helpfulness",
                )
            } else if self.name.contains(['<', '>', '=']) {
                (
                    "no search could name a score that has <, > or = in its name",
                    "give the value apart from the name",
                )
            } else if self.score.is_none() && !is_given(&self.label) && !is_given(&self.explanation) {
                ("the score has no value", "give a score, a label or an explanation")
            } else {
                return Ok(());
            };
        Err(Error::bad_request(problem).with_hint(hint))
    }

    fn into_log_record(self, target: &Target) -> Record<LogRecord> {
        let attributes = plain::attributes(json!({
            "gen_ai.evaluation.name": self.name.trim(),
            "gen_ai.evaluation.score.value": self.score,
            "gen_ai.evaluation.score.label": self.label,
            "gen_ai.evaluation.explanation": self.explanation,
            "gen_ai.response.id": self.response_id,
            // Within a trace, this would move the trace into that conversation.
            "gen_ai.conversation.id": self.conversation_id.filter(|_| target.trace_id.is_none()),
            Evaluation::AUTHOR_KEY: self.author,
            Evaluation::TURN_KEY: self.turn,
        }));
        let now = Utc::now().timestamp_nanos_opt().unwrap_or_default().cast_unsigned();
        let item = LogRecord {
            time_unix_nano: now,
            observed_time_unix_nano: now,
            event_name: "gen_ai.evaluation.result".to_owned(),
            trace_id: target.trace_id.map(|id| id.as_bytes().to_vec()).unwrap_or_default(),
            span_id: self.span_id.map(|id| id.as_bytes().to_vec()).unwrap_or_default(),
            attributes,
            ..LogRecord::default()
        };
        let service_name = target.service_name.as_deref().unwrap_or("spanbook");
        Record { origin: Arc::new(Origin::of_service(service_name)), item }
    }
}

impl Target {
    /// A user's feedback can arrive before the spans, so what is not found is no error here.
    async fn find(api: &Api, score: &Score) -> Result<Self, Error> {
        if let Some(text) = &score.trace_id {
            let reference: TraceRef = text.parse()?;
            return match (api.trace(reference.clone()).await, reference.whole()) {
                (Ok(trace), _) => {
                    let span =
                        score.span_id.map(|id| trace.spans.iter().find(|span| span.span_id == id).ok_or(id));
                    let not_found = span
                        .and_then(Result::err)
                        .map(|id| Error::not_found(format!("trace {reference} has no span {id}")));
                    // A token with `services` sees the score only if it sees what was judged.
                    let service_name = span
                        .and_then(Result::ok)
                        .map_or(trace.row.service_name, |span| span.service_name.clone());
                    Ok(Self { trace_id: Some(trace.row.trace_id), service_name, not_found })
                }
                (Err(error), Some(id)) if error.code == ErrorCode::NotFound => {
                    Ok(Self { trace_id: Some(id), not_found: Some(error), ..Self::default() })
                }
                (Err(error), _) => Err(error),
            };
        }
        if let Some(id) = &score.response_id {
            // With its trace's id, the score is forgotten and expires with that trace.
            let mut search = Search { limit: Some(1), ..Search::default() };
            search.filters.add("tag", &format!("gen_ai.response.id={id}"))?;
            if let Some(conversation_id) = &score.conversation_id {
                search.filters.add("conversation_id", conversation_id)?;
            }
            if let Some(row) = api.search(search).await?.traces.pop() {
                return Ok(Self {
                    trace_id: Some(row.trace_id),
                    service_name: row.service_name,
                    not_found: None,
                });
            }
        }
        let Some(id) = &score.conversation_id else { return Ok(Self::default()) };
        let found = api
            .threads(ThreadFilter { id: Some(id.clone()), ..ThreadFilter::default() })
            .await?
            .threads
            .pop();
        let not_found = found.is_none().then(|| spanbook_schema::query::Conversation::not_found(id));
        Ok(Self { trace_id: None, service_name: found.and_then(|thread| thread.service_name), not_found })
    }
}
