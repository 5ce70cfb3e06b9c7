//! Finding traces.

use chrono::Utc;
use spanbook_schema::{
    query::{Order, Position, Search, SearchPage, TraceStatus},
    time::Timestamp,
};

use crate::{Result, connection::Connection, sql};

pub(super) async fn page(connection: &Connection, search: &Search) -> Result<SearchPage> {
    let position = search.position()?;
    let now = position.map_or_else(Utc::now, |position| position.now);
    let key = sort_key(search.order_by.unwrap_or_default());
    let mut filters = filters(search, now)?;
    if let Some(Position { key: last_key, trace_id, .. }) = position {
        filters.push(format!("({key}, trace_id) < ({}, '{trace_id}')", float(last_key)));
    }
    let conditions: String = filters.iter().map(|filter| format!(" AND ({filter})")).collect();
    let sql = format!(
        "SELECT * EXCEPT (key, version, services) FROM trace_rows WHERE true{conditions} \
         ORDER BY {key} DESC, trace_id DESC LIMIT {}",
        search.page_size() + 1
    );
    Ok(search.page_of(connection.rows(&sql).await?, now))
}

/// By its bits, since a cursor must compare equal to the value that it was made from.
fn float(value: f64) -> String {
    format!("reinterpretAsFloat64(toUInt64({}))", value.to_bits())
}

/// The same number as [`Order::key`].
fn sort_key(order: Order) -> &'static str {
    match order {
        Order::StartTime => "coalesce(toFloat64(toUnixTimestamp64Micro(start_time)), -1)",
        Order::Duration => "coalesce(duration_ms, -1)",
        Order::Tokens => {
            "coalesce(toFloat64(input_tokens) + toFloat64(output_tokens), toFloat64(input_tokens), \
             toFloat64(output_tokens), -1)"
        }
        Order::Cost => "coalesce(cost_usd, -1)",
    }
}

fn filters(search: &Search, now: Timestamp) -> Result<Vec<String>> {
    let (start, end) = search.window(now)?;
    // Every `?` stands for the same value.
    let text =
        |condition: &str, value: &Option<String>| Some(condition.replace('?', &sql::text(value.as_ref()?)));
    let among = |rows: &str, value| text(&format!("trace_id GLOBAL IN (SELECT trace_id FROM {rows})"), value);
    let filters = [
        start.map(|start| format!("start_time >= {}", sql::time(start))),
        end.map(|end| format!("start_time <= {}", sql::time(end))),
        text("service_name = ? OR has(services, ?)", &search.service_name),
        search.min_duration_ms.map(|least| format!("duration_ms >= {}", float(least))),
        search.status.map(|status| format!("(error_count > 0) = {}", status == TraceStatus::Error)),
        search.has_attachment.map(|wanted| format!("has_attachment = {wanted}")),
        search.history_complete.map(|wanted| format!("history_complete = {wanted}")),
        among("share_rows WHERE kind = 'conversation' AND id = ?", &search.conversation_id),
        among("share_rows WHERE kind = 'run' AND id = ?", &search.run_id),
        text("user_id = ?", &search.user_id),
        among(&model(), &search.model),
        among("llm_calls WHERE coalesce(agent_name, service_name) = ?", &search.agent),
        among("tool_calls WHERE tool_name = ?", &search.tool),
        among("raw_spans WHERE name = ? OR operation = ?", &search.operation_name),
        among(TEXT, search.checked_text()?),
    ];
    Ok(filters.into_iter().flatten().chain(search.tags.iter().map(|(key, value)| tag(key, value))).collect())
}

fn model() -> String {
    format!("llm_calls WHERE model = ? OR replaceRegexpOne(model, '{}', '') = ?", Search::MODEL_DATE_PATTERN)
}

const TEXT: &str = r#"(
    SELECT arrayJoin(trace_ids) AS trace_id FROM message_rows WHERE positionCaseInsensitiveUTF8(words, ?) > 0
    UNION ALL SELECT tool.trace_id FROM units FINAL ARRAY JOIN tool WHERE positionCaseInsensitiveUTF8(tool.words, ?) > 0
    UNION ALL SELECT trace_id FROM raw_spans
    WHERE positionCaseInsensitiveUTF8(status_message, ?) > 0 OR position(events, '"exception.') > 0 AND arrayExists(
        value -> positionCaseInsensitiveUTF8(value, ?) > 0,
        arrayFlatten(arrayMap(
            event -> arrayPushBack(mapValues(event.2), event.1),
            JSONExtract(events, 'Array(Tuple(name String, attributes Map(String, String)))')))))"#;

/// The attribute has this value, or is a list that holds it.
fn tag(key: &str, value: &str) -> String {
    let (key, value) = (sql::text(key), sql::text(value));
    let has_value = |json: &str| {
        format!(
            "multiIf(
                JSONType({json}, {key}) = 'Array', has(JSONExtract({json}, {key}, 'Array(String)'), {value}),
                JSONType({json}, {key}) = 'Double', JSONExtractFloat({json}, {key}) = toFloat64OrNull({value}),
                JSONExtract({json}, {key}, 'Nullable(String)') = {value})"
        )
    };
    let (on_span, on_resource) = (has_value("attributes"), has_value("toString(resource)"));
    format!("trace_id GLOBAL IN (SELECT trace_id FROM raw_spans WHERE {on_span} OR {on_resource})")
}
