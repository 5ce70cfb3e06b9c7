//! Events that arrive as OTLP log records, so that any OpenTelemetry SDK can write them.
//!
//! The fields are in the body, as a map or as JSON text, or in attributes of the same names. SDKs differ
//! in which of those they can send.

use serde_json::{Map, Value as Json};
use spanbook_otlp::{LogRecord, Record, plain};
use spanbook_schema::{Error, time};

use super::{Event, SubmissionKind, fields::invalid, submission};

/// The event name of a log record that is an audit event.
pub const EVENT_NAME: &str = "spanbook.decision";

const FIELDS: [&str; 13] = [
    "decision_id",
    "event_type",
    "actor",
    "detail",
    "run_id",
    "attempt_id",
    "source_revision",
    "policy_version",
    "trace_id",
    "occurred_at",
    "seq",
    "key_suffix",
    "event_id",
];

type Object = Map<String, Json>;

/// Returns `None` for a record that does not claim to be an audit event.
pub fn event_of_log_record(record: &Record<LogRecord>) -> Option<Result<Event, Error>> {
    (record.event_name() == Some(EVENT_NAME)).then(|| read(record))
}

fn read(record: &Record<LogRecord>) -> Result<Event, Error> {
    if record.item.dropped_attributes_count > 0 {
        return Err(invalid("the SDK dropped attributes of the record, so the event may not be whole")
            .with_hint("put the event in the record's body"));
    }
    let (mut fields, mut detail) = (Object::new(), Object::new());
    let body = match plain::to_json(record.item.body.as_ref()) {
        Json::String(text) if !text.trim_start().starts_with('{') => Object::new(),
        body => object("the body", body)?,
    };
    let is_whole_event =
        ["decision_id", "event_type", "actor", "detail"].iter().any(|key| body.contains_key(*key));
    let body = if is_whole_event { body } else { Object::from_iter([("detail".to_owned(), body.into())]) };
    let attributes = record.item.attributes.iter().filter_map(|pair| {
        let key = pair.key.strip_prefix("spanbook.").unwrap_or(&pair.key);
        let is_ours = FIELDS.contains(&key) || key.starts_with("detail.");
        is_ours.then(|| (key.to_owned(), plain::to_json(pair.value.as_ref())))
    });
    for (key, value) in body.into_iter().chain(attributes) {
        match key.strip_prefix("detail.") {
            Some(inner) => set(&mut detail, inner.to_owned(), value)?,
            None if key == "detail" => {
                object("detail", value)?
                    .into_iter()
                    .try_for_each(|(key, value)| set(&mut detail, key, value))?;
            }
            None => set(&mut fields, key, value)?,
        }
    }
    // Many SDKs cannot put a list of maps in an attribute.
    if let Some(checks) = detail.get_mut("checks")
        && let Some(parsed) = checks.as_str().and_then(|text| serde_json::from_str(text).ok())
    {
        *checks = parsed;
    }
    fields.insert("detail".to_owned(), detail.into());
    let mut event: Event = submission::read(SubmissionKind::Events, fields.into())?;
    event.trace_id = event.trace_id.or(record.trace_id());
    event.occurred_at = event.occurred_at.or(time::from_nanos(record.time_unix_nano()));
    Ok(event)
}

fn object(what: &str, value: Json) -> Result<Object, Error> {
    match value {
        Json::Null => Ok(Object::new()),
        Json::Object(object) => Ok(object),
        Json::String(text) => serde_json::from_str(&text).map_err(|error| {
            invalid(format!("{what} is not a JSON object: {error}"))
                .with_hint("did the SDK cut it at a length limit?")
        }),
        _ => Err(invalid(format!("{what} must be a map or JSON text"))),
    }
}

fn set(object: &mut Object, key: String, value: Json) -> Result<(), Error> {
    if object.get(&key).is_some_and(|earlier| *earlier != value) {
        return Err(invalid(format!("the record gives {key:?} twice, with different values"))
            .with_hint("give it once"));
    }
    object.insert(key, value);
    Ok(())
}
