//! Cases as data: records in a short JSON form, and the rows that they must give.
//!
//! A record is a span, or with `log` (its event name) a log record. Ids are small numbers, and times are
//! milliseconds. A span may have `parent`, `error`, `events` and `remote`; both may have `trace`, `scope`,
//! `service` and `resource`. An expected object lists only the fields that matter; a list must be whole.

use std::{fs, path::Path, sync::Arc};

use serde_json::{Value as Json, json};
use spanbook_otlp::{
    Batch, InstrumentationScope, KeyValue, LogRecord, Origin, Record, Resource, Span, plain,
    trace::{Status, span::Event},
};

use super::{analysed, totals};
use crate::Analysis;

pub(super) const EPOCH_NANOS: u64 = 1_750_000_000_000_000_000;

fn attributes(json: &Json) -> Vec<KeyValue> {
    plain::from_object(json.as_object().cloned().unwrap_or_default())
}

/// A time of `false` is one that was not set.
fn nanos(json: &Json, default_ms: i64) -> u64 {
    if *json == false {
        0
    } else {
        EPOCH_NANOS.wrapping_add_signed(json.as_i64().unwrap_or(default_ms) * 1_000_000)
    }
}

fn span_id(json: &Json) -> Vec<u8> {
    json.as_u64().map_or_else(|| json.as_str().unwrap_or_default().into(), |id| id.to_be_bytes().into())
}

pub(super) fn batch(record: &Json) -> Batch {
    let text = |key: &str| record[key].as_str().unwrap_or_default().to_owned();
    let mut resource = record["resource"].clone();
    resource["service.name"] = record["service"].as_str().unwrap_or("app").into();
    let origin = Arc::new(Origin {
        resource: Some(Resource { attributes: attributes(&resource), ..Resource::default() }),
        scope: Some(InstrumentationScope { name: text("scope"), ..InstrumentationScope::default() }),
        ..Origin::default()
    });
    let trace_id = u128::from(record["trace"].as_u64().unwrap_or(1)).to_be_bytes().to_vec();
    if record["log"].is_string() {
        let is_traced = record["span"].is_u64() || record["trace"].is_u64();
        let item = LogRecord {
            event_name: text("log"),
            trace_id: if is_traced { trace_id } else { Vec::new() },
            span_id: span_id(&record["span"]),
            time_unix_nano: nanos(&record["time"], 1000),
            body: record.get("body").cloned().map(plain::from_json),
            attributes: attributes(&record["attributes"]),
            ..LogRecord::default()
        };
        return Batch::Logs(vec![Record { origin, item }]);
    }
    let event = |event: &Json| Event {
        name: event[0].as_str().unwrap().into(),
        attributes: attributes(&event[1]),
        ..Event::default()
    };
    let item = Span {
        trace_id,
        span_id: span_id(&record["id"]),
        parent_span_id: span_id(&record["parent"]),
        name: text("name"),
        flags: if record["remote"] == true { 0x300 } else { 0x100 },
        start_time_unix_nano: nanos(&record["start"], 0),
        end_time_unix_nano: nanos(&record["end"], 1000),
        attributes: attributes(&record["attributes"]),
        dropped_attributes_count: u32::from(record["dropped"] == true),
        events: record["events"].as_array().into_iter().flatten().map(event).collect(),
        status: (record["error"] == true).then(|| Status { code: 2, message: String::new() }),
        ..Span::default()
    };
    Batch::Spans(vec![Record { origin, item }])
}

/// `record` with the fields of `more`, whose attributes are added to its own.
pub(super) fn with(mut record: Json, more: Json) -> Json {
    for (key, value) in more.as_object().unwrap() {
        match (record[key].as_object_mut(), value.as_object()) {
            (Some(own), Some(more)) => own.extend(more.clone()),
            _ => record[key] = value.clone(),
        }
    }
    record
}

/// A span of the conventions. A `parent` of 0 is none.
pub(super) fn operation(name: &str, id: u64, parent: u64, attributes: Json) -> Json {
    let span = json!({ "id": id, "parent": parent, "name": format!("{name} gpt-4o"), "attributes": {
        "gen_ai.operation.name": name, "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o",
    }});
    with(span, json!({ "attributes": attributes }))
}

pub(super) fn chat(id: u64, parent: u64, input: u64) -> Json {
    operation("chat", id, parent, json!({ "gen_ai.usage.input_tokens": input }))
}

pub(super) fn hex(id: u64) -> String {
    format!("{id:016x}")
}

/// The analysis, with `totals`, and with each message as `[direction, role, parts]` or, if it is one
/// text, `[direction, role, text]`.
fn view(analysis: &Analysis) -> Json {
    let mut messages = Vec::new();
    for list in &analysis.messages {
        for message in &list.messages {
            let parts: Json = serde_json::from_str(&message.parts).unwrap();
            let is_one_text = parts[0]["type"] == "text" && parts[1].is_null();
            messages.push(json!([
                list.direction,
                message.role,
                if is_one_text { &parts[0]["content"] } else { &parts }
            ]));
        }
    }
    with(json!(analysis), json!({ "messages": messages, "totals": totals(analysis) }))
}

fn fits(found: &Json, expected: &Json) -> bool {
    match (found, expected) {
        (Json::Object(found), Json::Object(expected)) => {
            expected.iter().all(|(key, value)| found.get(key).is_some_and(|found| fits(found, value)))
        }
        (Json::Array(found), Json::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| fits(a, b))
        }
        _ => found == expected,
    }
}

/// Holds the records, in order and reversed, against `expected`.
#[track_caller]
pub(super) fn check(records: &[Json], expected: Json) {
    let mut batches: Vec<Batch> = records.iter().map(batch).collect();
    for order in ["in order", "reversed"] {
        let view = view(&analysed(&batches));
        for (key, value) in expected.as_object().unwrap() {
            assert!(fits(&view[key], value), "{key}, {order}:\n   found {}\nexpected {value}", view[key]);
        }
        batches.reverse();
    }
}

#[test]
fn every_dialect_fixture_gives_its_rows() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/dialects");
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        println!("{}", path.display());
        let fixture: Json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        check(fixture["records"].as_array().unwrap(), fixture["expected"].clone());
    }
}
