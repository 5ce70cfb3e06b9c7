//! The rows of a rule's query, each with its key and the page that shows its cause.

use serde_json::{Map, Value as Json};
use spanbook_otlp::{SpanId, TraceId, json_text};
use spanbook_schema::{display::excerpt, links, query::SqlResult};
use xxhash_rust::xxh3::xxh3_64;

const KEY_COLUMN: &str = "key";
const LONGEST_KEY_CHARS: usize = 200;
const LONGEST_VALUE_CHARS: usize = 1000;
const MOST_COLUMNS: usize = 30;
/// Each search filter that a link may have, with the column that gives its value.
const FILTER_COLUMNS: [(&str, &str); 6] = [
    ("user_id", "user_id"),
    ("tool", "tool_name"),
    ("model", "model"),
    ("service_name", "service_name"),
    ("version", "version"),
    ("environment", "environment"),
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Row {
    /// `None` if the query has no such column, or the value is NULL.
    pub(crate) key: Option<String>,
    values: Map<String, Json>,
}

impl Row {
    pub(crate) fn all_in(SqlResult { columns, rows, .. }: SqlResult) -> Vec<Self> {
        let names = || columns.iter().map(|column| column.name.clone());
        rows.into_iter().map(|row| Self::of(names().zip(row).collect())).collect()
    }

    /// Takes an object. Long values are cut, so that every message is small.
    pub(crate) fn of(object: Json) -> Self {
        let Json::Object(values) = object else { return Self { key: None, values: Map::new() } };
        let key =
            values.iter().find(|(name, value)| name.eq_ignore_ascii_case(KEY_COLUMN) && !value.is_null());
        let key = key.map(|(_, value)| as_key(&json_text::of(value)));
        let cut = |(name, value): (String, Json)| {
            let text = json_text::of(&value);
            let cut = text.chars().nth(LONGEST_VALUE_CHARS).map(|_| start_of(&text, LONGEST_VALUE_CHARS));
            (excerpt(&name, LONGEST_KEY_CHARS), cut.map_or(value, Json::from))
        };
        Self { key, values: values.into_iter().take(MOST_COLUMNS).map(cut).collect() }
    }

    pub(crate) fn value(&self, column: &str) -> &Json {
        self.values.get(column).unwrap_or(&Json::Null)
    }

    pub(crate) fn to_json(&self) -> Json {
        self.values.clone().into()
    }

    /// The most exact page that one of its columns leads to.
    pub(crate) fn page(&self) -> Option<String> {
        let text = |column: &str| {
            self.value(column).as_str().filter(|text| !text.is_empty() && text.len() <= LONGEST_KEY_CHARS)
        };
        let trace = |column: &str| text(column)?.parse::<TraceId>().ok();
        let filters: Vec<(&str, &str)> =
            FILTER_COLUMNS.iter().filter_map(|(filter, column)| Some((*filter, text(column)?))).collect();
        let has = |filter: &str| filters.iter().any(|(name, _)| *name == filter);
        let is_about_cost = self.values.keys().any(|name| name.contains("usd") || name.contains("cost"));
        let lists = [
            (has("tool"), links::TOOL_CALLS),
            (is_about_cost, "/cost"),
            (has("model"), links::MODEL_CALLS),
            (!filters.is_empty(), "/traces"),
        ];
        let list = lists.into_iter().find_map(|(fits, path)| fits.then_some(path));
        let span_id = text("span_id").and_then(|id| id.parse::<SpanId>().ok());
        (trace("trace_id").map(|id| links::span(id, span_id)))
            .or_else(|| text("problem_id").map(links::problem))
            .or_else(|| trace("example_trace_id").map(links::trace))
            .or_else(|| text("conversation_id").map(links::conversation))
            .or_else(|| text("decision_id").map(|id| links::decision_at(id, text("revision"))))
            .or_else(|| text("run_id").map(links::run))
            .or_else(|| list.map(|path| links::with(path, filters)))
    }
}

/// A long key is cut, and ends in a hash that keeps it apart from others with the same start.
fn as_key(text: &str) -> String {
    match text.chars().count() {
        ..=LONGEST_KEY_CHARS => text.to_owned(),
        _ => format!("{} {:016x}", start_of(text, LONGEST_KEY_CHARS), xxh3_64(text.as_bytes())),
    }
}

/// [`excerpt`] reads the whole text, which may be megabytes.
fn start_of(text: &str, chars: usize) -> String {
    excerpt(&text[..text.floor_char_boundary(8 * chars)], chars)
}
