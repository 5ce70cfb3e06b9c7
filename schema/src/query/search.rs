//! A search for traces: its spelling in URLs and in JSON, its pages, and what it says when it finds nothing.

use std::{borrow::Cow, fmt};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, json};
use spanbook_otlp::TraceId;

use super::{
    ConversationRow,
    filters::{FILTERS, GivenFilters},
};
use crate::{
    Error, named_enum,
    rows::TraceRow,
    time::{self, Timestamp},
};

named_enum! {
    #[derive(Default)]
    Order {
        #[default]
        StartTime = "start_time",
        Duration = "duration",
        Tokens = "tokens",
        Cost = "cost",
        LastTime = "last_time",
    }
}

/// In JSON and in URLs, each filter is a field of its own beside `order_by`, `limit` and `cursor`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Search {
    pub filters: GivenFilters,
    pub order_by: Option<Order>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchPage {
    pub traces: Vec<TraceRow>,
    pub next_cursor: Option<String>,
    /// Set by [`explained_search`](super::explained_search); a store need not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_empty: Option<WhyEmpty>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WhyEmpty {
    /// Names filters, and never quotes telemetry.
    pub explanation: String,
    pub emptied_by: Vec<UnmatchedFilter>,
    /// Conversations of agents that sent only log records, and so have no traces. They pass the filters
    /// on time, service, model, tool, text, user and conversation.
    pub logs_only_conversations: Vec<ConversationRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Culprit")]
pub struct UnmatchedFilter {
    pub filter: String,
    pub value: String,
    /// Some trace passes this filter, though none passes it together with the others.
    pub matches_alone: bool,
    /// Some of the values that exist, the nearest to the given one first.
    pub existing: Vec<String>,
}

/// Where a page ended. Paging goes by value, not by offset, so arriving traces shift nothing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub order: Order,
    /// The [`Order::key`] of the page's last trace.
    pub key: f64,
    pub trace_id: TraceId,
    /// The time of the first page. On every page, an age such as `24h` counts back from it.
    pub now: Timestamp,
}

impl Order {
    /// The number that a trace is sorted by. An unknown value is -1, and so comes last.
    pub fn key(self, trace: &TraceRow) -> f64 {
        let totals = &trace.totals;
        let key = match self {
            Self::StartTime => trace.start_time.map(|time| time.timestamp_micros() as f64),
            Self::Duration => trace.duration_ms,
            Self::Tokens => [totals.input_tokens, totals.output_tokens]
                .into_iter()
                .flatten()
                .map(|tokens| tokens as f64)
                .reduce(|input, output| input + output),
            Self::Cost => totals.cost_usd,
            Self::LastTime => trace.last_time.map(|time| time.timestamp_micros() as f64),
        };
        key.unwrap_or(-1.0)
    }
}

impl Position {
    pub fn to_cursor(self) -> String {
        let fields = (self.order, self.key, self.trace_id, self.now.timestamp_micros());
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(fields).to_string())
    }

    fn from_cursor(cursor: &str) -> Option<Self> {
        let (order, key, trace_id, now) =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
        Some(Self { order, key, trace_id, now: Timestamp::from_timestamp_micros(now)? })
    }
}

impl Search {
    pub(super) const DEFAULT_LIMIT: usize = 20;
    pub const MAX_LIMIT: usize = 1000;

    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(Self::DEFAULT_LIMIT).clamp(1, Self::MAX_LIMIT)
    }

    /// Where the page before ended, or `None` on the first page.
    pub fn position(&self) -> Result<Option<Position>, Error> {
        let Some(cursor) = self.cursor.as_deref().filter(|cursor| !cursor.is_empty()) else {
            return Ok(None);
        };
        match Position::from_cursor(cursor) {
            Some(position) if position.order == self.order_by.unwrap_or_default() => Ok(Some(position)),
            _ => Err(Error::bad_request("the cursor does not belong to this search").with_hint(
                "pass next_cursor unchanged, with the same filters and order_by, or leave it out",
            )),
        }
    }

    /// Reads a URL's parameters, where a tag is `tag=key=value`. An empty parameter, as forms send, is unset.
    pub fn from_parameters(parameters: impl IntoIterator<Item = (String, String)>) -> Result<Self, Error> {
        let mut search = Self::default();
        for (name, value) in parameters.into_iter().filter(|(_, value)| !value.is_empty()) {
            let invalid = |expected: &str| Error::bad_request(format!("{name} is {value:?}, not {expected}"));
            match name.as_str() {
                "order_by" => {
                    let orders: Vec<&str> = Order::ALL.iter().map(|order| order.name()).collect();
                    search.order_by =
                        Some(Order::from_name(&value).ok_or_else(|| invalid(&orders.join(" or ")))?);
                }
                "limit" => search.limit = Some(value.parse().map_err(|_| invalid("a whole number"))?),
                "cursor" => search.cursor = Some(value),
                _ => search.filters.add(&name, &value)?,
            }
        }
        Ok(search)
    }

    pub fn to_parameters(&self) -> Vec<(String, String)> {
        let mut parameters = self.filters.to_parameters();
        parameters.extend(self.order_by.map(|order| ("order_by".to_owned(), order.to_string())));
        parameters.extend(self.limit.map(|limit| ("limit".to_owned(), limit.to_string())));
        parameters.extend(self.cursor.clone().map(|cursor| ("cursor".to_owned(), cursor)));
        parameters
    }
}

/// A start and an end, each of which may be open.
pub(super) type TimeWindow = (Option<Timestamp>, Option<Timestamp>);

/// Reads the arguments `start_time` and `end_time`.
pub(super) fn time_window(
    start: Option<&str>,
    end: Option<&str>,
    now: Timestamp,
) -> Result<TimeWindow, Error> {
    let start = start.map(|text| parse_time_argument("start_time", text, now)).transpose()?;
    let end = end.map(|text| parse_time_argument("end_time", text, now)).transpose()?;
    match (start, end) {
        (Some(start), Some(end)) if start > end => {
            Err(Error::bad_request(format!("start_time ({start}) is after end_time ({end})"))
                .with_hint("swap them; an age counts back from now, so the larger age is the start"))
        }
        window => Ok(window),
    }
}

/// [`time::parse`], with the argument's name in the error.
pub(super) fn parse_time_argument(name: &str, text: &str, now: Timestamp) -> Result<Timestamp, Error> {
    time::parse(text, now).map_err(|error| Error { message: format!("{name}: {}", error.message), ..error })
}

impl Serialize for Search {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = self.filters.to_json();
        fields.extend(self.order_by.map(|order| ("order_by".to_owned(), json!(order))));
        fields.extend(self.limit.map(|limit| ("limit".to_owned(), json!(limit))));
        fields.extend(self.cursor.as_ref().map(|cursor| ("cursor".to_owned(), json!(cursor))));
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Search {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(SearchVisitor)
    }
}

/// Reads a search field by field. With `#[serde(flatten)]`, an error would not name its field.
struct SearchVisitor;

impl<'de> Visitor<'de> for SearchVisitor {
    type Value = Search;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of search filters")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Search, A::Error> {
        let mut search = Search::default();
        while let Some(name) = object.next_key::<String>()? {
            match name.as_str() {
                "order_by" => search.order_by = object.next_value()?,
                "limit" => search.limit = object.next_value()?,
                "cursor" => search.cursor = object.next_value()?,
                _ => search.filters.add_from_json(&name, &mut object)?,
            }
        }
        Ok(search)
    }
}

impl JsonSchema for Search {
    fn schema_name() -> Cow<'static, str> {
        "Search".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        for filter in FILTERS {
            properties.insert(filter.name.to_owned(), filter.json_schema(generator).into());
        }
        for (name, mut schema, description) in [
            (
                "order_by",
                generator.subschema_for::<Option<Order>>(),
                "Always descending; start_time by default.",
            ),
            ("limit", generator.subschema_for::<Option<usize>>(), "20 by default, 1000 at most."),
            (
                "cursor",
                generator.subschema_for::<Option<String>>(),
                "The next_cursor of the page before, with the same filters.",
            ),
        ] {
            schema.insert("description".to_owned(), description.into());
            properties.insert(name.to_owned(), schema.into());
        }
        json_schema!({
            "type": "object",
            "additionalProperties": false,
            "properties": properties,
            "description": "A trace must pass every filter that is given. There is no hidden time window.",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::filters::ValueKind;

    #[test]
    fn every_filter_survives_a_url_and_json() {
        let mut search = Search { order_by: Some(Order::Cost), limit: Some(3), ..Search::default() };
        for filter in FILTERS {
            let values = match filter.kind {
                ValueKind::Text => vec!["a 'b' & c=d"],
                ValueKind::Number => vec!["0.1"],
                ValueKind::Time => vec!["24h"],
                ValueKind::Boolean { .. } | ValueKind::Choice { .. } => vec![filter.kind.options()[1]],
                ValueKind::Tag => vec!["size=2", "colour=red", "size=a=b"],
            };
            for value in values {
                search.filters.add(filter.name, value).unwrap();
            }
        }
        assert_eq!(search.filters.as_slice().len(), FILTERS.len() + 2);
        assert_eq!(Search::from_parameters(search.to_parameters()).unwrap(), search);
        assert_eq!(serde_json::from_value::<Search>(json!(search)).unwrap(), search);
        assert_eq!(json!(search)["tags"], json!({ "colour": "red", "size": ["2", "a=b"] }));
    }

    #[test]
    fn a_field_that_cannot_be_applied_is_refused_by_name() {
        for (name, value) in [("modle", "x"), ("status", "bad"), ("order_by", "size"), ("tag", "no value")] {
            let error = Search::from_parameters([(name.to_owned(), value.to_owned())]).unwrap_err();
            assert!(error.message.contains(name), "{error}");
        }
        for (name, value) in [("modle", json!(null)), ("status", json!("bad")), ("end_time", json!([1]))] {
            let error = serde_json::from_value::<Search>(json!({ name: value })).unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
        assert!(serde_json::from_str::<Search>(r#"{"tool": "a", "tool": "b"}"#).is_err());
    }
}
