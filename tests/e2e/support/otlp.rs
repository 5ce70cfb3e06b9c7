//! OTLP requests, written as the JSON that they are.

use prost::Message;
use serde_json::{Value, json};
use spanbook_otlp::{Batch, Encoding, Record, Request, Signal};

pub(crate) const START: u64 = 1_750_000_000_000_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;

pub(crate) fn trace_id(trace: u64) -> String {
    format!("{trace:032x}")
}

pub(crate) fn span_id(span: u64) -> String {
    format!("{span:016x}")
}

/// A span of one second. A `parent` of 0 means none.
pub(crate) fn span(trace: u64, id: u64, parent: u64, name: &str, pairs: Value) -> Value {
    json!({
        "traceId": trace_id(trace),
        "spanId": span_id(id),
        "parentSpanId": if parent == 0 { String::new() } else { span_id(parent) },
        "name": name,
        "startTimeUnixNano": START.to_string(),
        "endTimeUnixNano": (START + SECOND).to_string(),
        "attributes": attributes(pairs),
    })
}

/// A call to a model, by the book, with `pairs` on top.
pub(crate) fn chat(trace: u64, id: u64, parent: u64, pairs: Value) -> Value {
    let base = json!({
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o",
    });
    with(span(trace, id, parent, "chat gpt-4o", with(base, pairs)), json!({ "kind": 3 }))
}

/// `object` with the fields of `changes` set.
pub(crate) fn with(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

/// Plain JSON as OTLP attributes.
pub(crate) fn attributes(pairs: Value) -> Value {
    let pair = |(key, value): (&String, &Value)| json!({ "key": key, "value": any_value(value) });
    pairs.as_object().unwrap().iter().map(pair).collect()
}

pub(crate) fn any_value(value: &Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(flag) => json!({ "boolValue": flag }),
        Value::Number(number) if number.is_f64() => json!({ "doubleValue": number }),
        Value::Number(number) => json!({ "intValue": number.to_string() }),
        Value::String(text) => json!({ "stringValue": text }),
        Value::Array(items) => {
            json!({ "arrayValue": { "values": items.iter().map(any_value).collect::<Value>() } })
        }
        Value::Object(_) => json!({ "kvlistValue": { "values": attributes(value.clone()) } }),
    }
}

fn resource(service: &str) -> Value {
    json!({ "attributes": attributes(json!({ "service.name": service })) })
}

pub(crate) fn traces_of(service: &str, spans: impl IntoIterator<Item = Value>) -> Value {
    let spans: Value = spans.into_iter().collect();
    json!({ "resourceSpans": [{ "resource": resource(service), "scopeSpans": [{ "spans": spans }] }] })
}

pub(crate) fn traces(spans: impl IntoIterator<Item = Value>) -> Value {
    traces_of("test", spans)
}

pub(crate) fn logs(records: impl IntoIterator<Item = Value>) -> Value {
    let records: Value = records.into_iter().collect();
    json!({ "resourceLogs": [{ "resource": resource("test"), "scopeLogs": [{ "logRecords": records }] }] })
}

pub(crate) fn metrics(metrics: impl IntoIterator<Item = Value>) -> Value {
    let metrics: Value = metrics.into_iter().collect();
    json!({ "resourceMetrics": [{ "resource": resource("test"), "scopeMetrics": [{ "metrics": metrics }] }] })
}

pub(crate) fn signal_of(request: &Value) -> Signal {
    let keys = ["resourceSpans", "resourceLogs", "resourceMetrics"];
    Signal::ALL[keys.iter().position(|key| request.get(key).is_some()).unwrap()]
}

pub(crate) fn decode(request: &Value) -> Request {
    Request::decode(signal_of(request), Encoding::Json, request.to_string().as_bytes()).unwrap()
}

pub(crate) fn protobuf(request: &Value) -> Vec<u8> {
    decode(request).encode(Encoding::Protobuf)
}

pub(crate) fn from_json_lines(text: &str) -> Vec<Request> {
    text.lines().flat_map(|line| Request::decode_any_json(line.as_bytes()).unwrap()).collect()
}

/// Each record with its resource and scope, sorted. As bytes, NaN equals itself and 0 differs from -0.
pub(crate) fn records(requests: impl IntoIterator<Item = Request>) -> Vec<(Signal, Vec<u8>, Vec<u8>)> {
    fn each<T>(records: &[Record<T>], encode: impl Fn(&T) -> Vec<u8>) -> Vec<(Vec<u8>, Vec<u8>)> {
        records.iter().map(|record| (record.origin.encode_to_vec(), encode(&record.item))).collect()
    }
    let mut all = Vec::new();
    for (batch, _) in requests.into_iter().map(Batch::from_request) {
        let encoded = match &batch {
            Batch::Spans(records) => each(records, Message::encode_to_vec),
            Batch::Logs(records) => each(records, Message::encode_to_vec),
            Batch::Points(records) => each(records, |point| point.metric().encode_to_vec()),
        };
        all.extend(encoded.into_iter().map(|(origin, item)| (batch.signal(), origin, item)));
    }
    all.sort();
    all
}
