//! Finding traces. Values reach SQL only as parameters.

use chrono::Utc;
use duckdb::{Connection, params_from_iter, types::Value};
use spanbook_otlp::{json_text, plain};
use spanbook_schema::{
    Error,
    query::{Order, Position, Search, SearchPage, TraceStatus},
    time::Timestamp,
};

use crate::{raw::pieces, sandbox::Failure, select};

/// A condition on `store.traces`, with a value for each `?` in it.
struct Filter {
    condition: String,
    values: Vec<Value>,
}

impl Filter {
    /// Every `?` stands for the same value.
    fn new(condition: &str, value: impl Into<Value>) -> Self {
        Self { condition: condition.to_owned(), values: vec![value.into(); condition.matches('?').count()] }
    }
}

pub(super) fn page(connection: &Connection, search: &Search) -> Result<SearchPage, Failure> {
    let (order, position) = (search.order_by.unwrap_or_default(), search.position()?);
    let now = position.map_or_else(Utc::now, |position| position.now);
    let key = sort_key(order);
    let mut filters = filters(search, now)?;
    if let Some(Position { key: last_key, trace_id, .. }) = position {
        filters.push(Filter {
            condition: format!("{key} < ? OR ({key} = ? AND trace_id < ?)"),
            values: vec![last_key.into(), last_key.into(), trace_id.to_string().into()],
        });
    }
    let conditions: String = filters.iter().map(|filter| format!(" AND ({})", filter.condition)).collect();
    let sql = format!(
        "SELECT * EXCLUDE (group_no, other_services) FROM store.traces WHERE true{conditions} \
         ORDER BY {key} DESC, trace_id DESC LIMIT {}",
        search.page_size() + 1
    );
    let values = filters.into_iter().flat_map(|filter| filter.values);
    Ok(search.page_of(select::rows(connection, &sql, params_from_iter(values))?, now))
}

/// The same number as [`Order::key`].
fn sort_key(order: Order) -> &'static str {
    match order {
        Order::StartTime => "coalesce(epoch_us(start_time)::DOUBLE, -1)",
        Order::Duration => "coalesce(duration_ms, -1)",
        Order::Tokens => {
            "coalesce(input_tokens::DOUBLE + output_tokens::DOUBLE, input_tokens, output_tokens, -1)"
        }
        Order::Cost => "coalesce(cost_usd, -1)",
    }
}

fn filters(search: &Search, now: Timestamp) -> Result<Vec<Filter>, Error> {
    let (start, end) = search.window(now)?;
    let when = |condition, time: Option<Timestamp>| Some(Filter::new(condition, time?.timestamp_micros()));
    let text = |condition, value: &Option<String>| Some(Filter::new(condition, value.clone()?));
    let filters = [
        when("start_time >= make_timestamptz(?::BIGINT)", start),
        when("start_time <= make_timestamptz(?::BIGINT)", end),
        text("service_name = ? OR list_contains(other_services, ?)", &search.service_name),
        search.min_duration_ms.map(|least| Filter::new("duration_ms >= ?", least)),
        search.status.map(|status| Filter::new("(error_count > 0) = ?", status == TraceStatus::Error)),
        search.has_attachment.map(|wanted| Filter::new("has_attachment = ?", wanted)),
        search.history_complete.map(|wanted| Filter::new("history_complete = ?", wanted)),
        text(
            "trace_id IN (SELECT trace_id FROM store.conversation_shares WHERE conversation_id = ?)",
            &search.conversation_id,
        ),
        text("trace_id IN (SELECT trace_id FROM store.run_shares WHERE run_id = ?)", &search.run_id),
        text("user_id = ?", &search.user_id),
        text(&model(), &search.model),
        text(
            "trace_id IN (SELECT trace_id FROM store.llm_calls WHERE coalesce(agent_name, service_name) = ?)",
            &search.agent,
        ),
        text("trace_id IN (SELECT trace_id FROM store.tool_calls WHERE tool_name = ?)", &search.tool),
        text(
            "trace_id IN (SELECT trace_id FROM store.raw_spans WHERE name = ? OR operation = ?)",
            &search.operation_name,
        ),
        text(TEXT, search.checked_text()?),
    ];
    Ok(filters.into_iter().flatten().chain(search.tags.iter().map(|(key, value)| tag(key, value))).collect())
}

fn model() -> String {
    let undated = format!("regexp_replace(model, '{}', '')", Search::MODEL_DATE_PATTERN);
    format!("trace_id IN (SELECT trace_id FROM store.llm_calls WHERE model = ? OR {undated} = ?)")
}

const TEXT: &str = "trace_id IN (
    WITH found AS MATERIALIZED (
        SELECT id FROM store.contents WHERE text IS NOT NULL AND spanbook_matches(text, is_message, ?)
        UNION ALL SELECT id FROM store.contents WHERE piece_id IN (
            SELECT id FROM store.pieces WHERE spanbook_matches(text, starts_with(text, '[{'), ?)))
    SELECT trace_id FROM (SELECT trace_id, unnest(content_ids) AS id FROM store.message_lists) SEMI JOIN found USING (id)
    UNION ALL SELECT trace_id FROM store.tool_calls SEMI JOIN found ON id = arguments_id
    UNION ALL SELECT trace_id FROM store.tool_calls SEMI JOIN found ON id = result_id
    UNION ALL SELECT trace_id FROM store.raw_spans
        WHERE status_message IS NOT NULL AND spanbook_matches(status_message, false, ?)
    UNION ALL SELECT trace_id FROM store.raw_spans
        WHERE contains(events, '\"exception.') AND spanbook_matches(
            json_array(json_extract(spanbook_restore(events), '$[*].name'),
                json_extract(spanbook_restore(events), '$[*].attributes'))::VARCHAR, true, ?))";

/// The attribute has this value, or is a list that holds it.
fn tag(key: &str, value: &str) -> Filter {
    let is_value = |json: &str| {
        format!(
            "CASE WHEN starts_with({json}, '[') THEN list_contains({json}::JSON::VARCHAR[], ?) ELSE ({json} ->> '$') = ? OR {json} = ? END"
        )
    };
    // Senders write 1 and 1.0 for the same number. No stored value is empty.
    let mut as_double = String::new();
    if let Some(number) = value.parse().ok().filter(|number: &f64| number.abs() < 2_f64.powi(53)) {
        plain::write_double(number, &mut as_double);
    }
    let (mut key_line, mut must_contain) = (String::new(), String::new());
    json_text::write_text(key, &mut key_line);
    // A plain search of the stored text spares looking into most rows. But a long value is not in its row.
    let line = "split_part(attribute_values, chr(10), line)";
    let of_span = if pieces::is_always_in_row(value) {
        json_text::write_escaped(value, &mut must_contain);
        line.to_owned()
    } else {
        format!("spanbook_restore({line})::VARCHAR")
    };
    let condition = format!(
        "trace_id IN (
            SELECT trace_id FROM store.raw_spans
            JOIN (SELECT id AS shape_id, list_position(string_split(text, chr(10)), ?) AS line FROM store.shapes)
                USING (shape_id)
            WHERE line IS NOT NULL AND (contains(attribute_values, ?) OR contains(attribute_values, ?)) AND {}
            UNION ALL
            SELECT trace_id FROM store.raw_spans WHERE origin_id IN (
                SELECT id FROM (SELECT id, (text -> ?)::VARCHAR AS found FROM store.origins) WHERE {}))",
        is_value(&of_span),
        is_value("found"),
    );
    let pointer = format!("/{}", key.replace('~', "~0").replace('/', "~1"));
    let or_contain = if as_double.is_empty() { &must_contain } else { &as_double };
    let values =
        [&key_line, &must_contain, or_contain, value, value, &as_double, &pointer, value, value, &as_double];
    Filter { condition, values: values.map(|text| Value::from(text.to_owned())).into() }
}
