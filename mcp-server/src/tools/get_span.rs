//! GetSpan: all of one span at a glance, or one of its fields in slices.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use spanbook_analysis::diagnosis::{Node, SpanTree};
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::{Error, display::hide_binary, query::Trace, rows::Direction};

use super::{Sources, Tool, cursor};
use crate::{
    answer::Answer,
    budget::{self, NAME_BYTES, Room, clip},
};

pub(super) struct GetSpan;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// The trace id, or a unique start of it.
    trace_id: String,
    /// The span id, or a unique start of it.
    span_id: String,
    /// Read just this, whole: messages, system, input, output, arguments, result, status_message, attributes,
    /// events, links, logs, findings, resource, or the key of an attribute.
    field: Option<String>,
    /// How many characters of the field to skip: the next_offset of the slice before.
    offset: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Output {
    trace_id: TraceId,
    span_id: SpanId,
    /// The span's columns and fields, or for one field: field, text, offset, total_chars and next_offset.
    #[serde(flatten)]
    content: Map<String, Json>,
}

impl Tool for GetSpan {
    const NAME: &str = "GetSpan";
    const DESCRIPTION: &str = "Read one span: its attributes, the messages of a model call (system, input, output), \
        a tool's arguments and result, its events, logs and convention findings. Long values are shortened and their \
        fields listed in cut_fields; call again with field to read one whole, in slices that next_offset continues. \
        Binary data appears as its type and size.";
    type Input = Input;
    type Output = Output;

    async fn call(Sources { query, .. }: Sources<'_>, input: Input) -> Result<Answer<Output>, Error> {
        let trace = query.trace(input.trace_id.parse()?).await?;
        let tree = SpanTree::new(&trace);
        let node = find(&tree, &input.span_id)?;
        let input = Input {
            trace_id: trace.row.trace_id.to_string(),
            span_id: node.span.span_id.to_string(),
            ..input
        };
        match input.field.clone().filter(|field| !field.is_empty()) {
            Some(field) => slice(&trace, node, &field, input),
            None if input.offset > Some(0) => Err(Error::bad_request("offset needs a field")
                .with_hint("name one of cut_fields as field, or leave offset out")),
            None => Ok(overview(&trace, node, input)),
        }
    }
}

fn find<'t, 'a>(tree: &'t SpanTree<'a>, id: &str) -> Result<&'t Node<'a>, Error> {
    let digits = id.trim().trim_start_matches("0x").to_ascii_lowercase();
    let mut found = tree.nodes.iter().filter(|node| node.span.span_id.hex().as_str().starts_with(&digits));
    let is_lost =
        || tree.trace.gaps.iter().any(|gap| gap.span_id.is_some_and(|lost| lost.hex().as_str() == digits));
    let id = clip(id, 64);
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => {
            Err(Error::bad_request(format!("several span ids start with {id:?}"))
                .with_hint("give all 16 digits"))
        }
        (None, _) if is_lost() => {
            Err(Error::not_found(format!("span {id} has children here, but never arrived itself"))
                .with_hint("it may still be running, or its process may have ended before it was exported"))
        }
        (None, _) => {
            Err(Error::not_found(format!("the trace has no span {id:?}"))
                .with_hint("GetTrace lists its spans"))
        }
    }
}

/// The parts of a span that may be large, in the order in which they are shown.
fn fields(trace: &Trace, node: &Node<'_>) -> Vec<(&'static str, Json)> {
    let (span, id) = (node.span, Some(node.span.span_id));
    let messages = |direction: Direction| -> Json {
        let lists = trace.messages.iter().filter(|list| list.span_id == id && list.direction == direction);
        let parts = |parts: &str| serde_json::from_str(parts).unwrap_or_else(|_| json!(parts));
        let messages = lists.flat_map(|list| &list.messages);
        messages.map(|message| json!({ "role": message.role, "parts": parts(&message.parts) })).collect()
    };
    let logs = trace.logs.iter().filter(|log| log.span_id == id).map(|log| {
        json!({
            "time": log.time, "severity": log.severity, "event_name": log.event_name,
            "body": log.body, "attributes": log.attributes,
        })
    });
    let findings = trace.findings.iter().filter(|finding| finding.span_id == id).map(|finding| {
        json!({
            "rule": finding.rule, "level": finding.level, "attribute": finding.attribute,
            "message": finding.message, "fix": finding.fix,
        })
    });
    vec![
        ("status_message", json!(span.status_message)),
        ("arguments", json!(node.tool_call.map(|call| &call.arguments))),
        ("result", json!(node.tool_call.map(|call| &call.result))),
        ("system", messages(Direction::System)),
        ("input", messages(Direction::Input)),
        ("output", messages(Direction::Output)),
        ("attributes", json!(span.attributes)),
        ("events", json!(span.events)),
        ("links", json!(span.links)),
        ("logs", logs.collect()),
        ("findings", findings.collect()),
        ("resource", json!(span.resource)),
    ]
}

fn columns(node: &Node<'_>) -> Map<String, Json> {
    let span = node.span;
    let mut columns = json!({
        "parent_span_id": span.parent_span_id, "name": span.name, "kind": span.kind,
        "service_name": span.service_name, "scope_name": span.scope_name, "operation": span.operation,
        "start_time": span.start_time, "duration_ms": span.duration_ms, "self_ms": node.self_ms, "status": span.status,
    });
    if let Some(call) = node.llm_call {
        columns["llm_call"] = json!({
            "provider": call.provider, "model": call.model, "finish_reason": call.finish_reason,
            "input_tokens": call.input_tokens, "output_tokens": call.output_tokens,
            "cache_read_tokens": call.cache_read_tokens, "cost_usd": call.cost_usd, "is_error": call.is_error,
        });
    }
    if let Some(call) = node.tool_call {
        columns["tool_call"] =
            json!({ "tool_name": call.tool_name, "call_id": call.call_id, "is_error": call.is_error });
    }
    budget::clip_strings(&mut columns, NAME_BYTES);
    serde_json::from_value(columns).unwrap_or_default()
}

fn overview(trace: &Trace, node: &Node<'_>, input: Input) -> Answer<Output> {
    let (mut content, mut room) = (columns(node), Room::new());
    room.spend(&content);
    let mut fields = fields(trace, node);
    fields.iter_mut().for_each(|(_, value)| hide_binary(value));

    // The small fields go first, and leave what they do not need of their share to the large ones.
    let mut by_size: Vec<_> = fields.iter_mut().collect();
    by_size.sort_by_cached_key(|(_, value)| budget::size(value));
    let (count, mut cut) = (by_size.len(), Vec::new());
    for (done, (name, value)) in by_size.into_iter().enumerate() {
        // The last input messages matter most, so that list is reversed while its end is cut off.
        let reverse_if_input = |value: &mut Json| {
            if let ("input", Json::Array(messages)) = (*name, value) {
                messages.reverse();
            }
        };
        reverse_if_input(value);
        if budget::shrink(value, room.left() / (count - done)) {
            cut.push(*name);
        }
        reverse_if_input(value);
        room.spend(value);
    }
    let cut: Vec<&str> = fields.iter().map(|(name, _)| *name).filter(|name| cut.contains(name)).collect();
    content.extend(fields.into_iter().map(|(name, value)| (name.to_owned(), value)));
    content.insert("cut_fields".to_owned(), json!(cut));

    let mut answer =
        Answer::new(Output { trace_id: node.span.trace_id, span_id: node.span.span_id, content });
    if let Some(first) = cut.first() {
        answer.note(
            "The fields in cut_fields lost the ends of long strings, and perhaps whole items: input its earliest, the \
             others their last. Pass one, or the key of an attribute, as field to read all of it.",
        );
        answer.continue_with(
            GetSpan::NAME,
            Input { field: Some((*first).to_owned()), offset: Some(0), ..input },
        );
    }
    answer
}

fn slice(trace: &Trace, node: &Node<'_>, field: &str, input: Input) -> Result<Answer<Output>, Error> {
    let mut value = value_of(trace, node, field)?;
    hide_binary(&mut value);
    let whole = if let Json::String(text) = value { text } else { value.to_string() };
    let (offset, total_chars) = (input.offset.unwrap_or(0), whole.chars().count());
    if offset > total_chars {
        return Err(Error::bad_request(format!(
            "offset is {offset}, but the field has {total_chars} characters"
        ))
        .with_hint("start at 0, and go on with next_offset"));
    }
    let mut room = Room::new();
    room.spend(&[field, field]);
    let text = budget::prefix(cursor::rest(&whole, offset), room.left().max(NAME_BYTES));
    let next_offset = Some(offset + text.chars().count()).filter(|next| *next < total_chars);
    let content = [
        ("field", json!(field)),
        ("offset", json!(offset)),
        ("total_chars", json!(total_chars)),
        ("text", json!(text)),
        ("next_offset", json!(next_offset)),
    ];
    let content = content.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let mut answer =
        Answer::new(Output { trace_id: node.span.trace_id, span_id: node.span.span_id, content });
    if let Some(next) = next_offset {
        answer.note(format!("{} more characters follow; next_call continues.", total_chars - next));
        answer.continue_with(GetSpan::NAME, Input { offset: next_offset, ..input });
    }
    Ok(answer)
}

/// An attribute whose key is the name of a field is reached as `attributes.KEY`.
fn value_of(trace: &Trace, node: &Node<'_>, field: &str) -> Result<Json, Error> {
    let (mut fields, span) = (fields(trace, node), node.span);
    if field == "messages" {
        return Ok(fields.into_iter().filter(|(name, _)| Direction::from_name(name).is_some()).collect());
    }
    let attribute = (span.attributes.get(field))
        .or_else(|| span.attributes.get(field.strip_prefix("attributes.")?))
        .or_else(|| span.resource.get(field.strip_prefix("resource.").unwrap_or(field)));
    let is_empty = |value: &Json| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    match (fields.iter().position(|(name, _)| *name == field), attribute) {
        (Some(place), Some(attribute)) if is_empty(&fields[place].1) => Ok(attribute.clone()),
        (Some(place), _) => Ok(fields.swap_remove(place).1),
        (None, Some(attribute)) => Ok(attribute.clone()),
        (None, None) => {
            let names: Vec<&str> = fields.iter().map(|(name, _)| *name).collect();
            let keys = json!(span.attributes.keys().collect::<Vec<_>>());
            Err(Error::bad_request(format!("the span has no field {:?}", clip(field, NAME_BYTES)))
                .with_hint(format!("there are messages, {}, and the attributes {keys}", names.join(", "))))
        }
    }
}
