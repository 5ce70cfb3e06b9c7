//! Finding traces: the filters, their spelling in URLs, and paging.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value as Json};
use spanbook_otlp::TraceId;

use crate::{
    Error, named_enum,
    rows::TraceRow,
    time::{self, Timestamp},
};

named_enum! {
    TraceStatus {
        Ok = "ok",
        Error = "error",
    }
}

named_enum! {
    #[derive(Default)]
    Order {
        #[default]
        StartTime = "start_time",
        Duration = "duration",
        Tokens = "tokens",
        Cost = "cost",
    }
}

/// Pairs of a key and a value. A key may come with several values.
type Tags = BTreeSet<(String, String)>;

/// A trace must pass every filter that is given. There is no hidden time window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Traces that started at or after this: RFC 3339, epoch ms, or an age such as "24h".
    #[serde(deserialize_with = "optional_scalar", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub start_time: Option<String>,
    /// Traces that started at or before this; same forms as start_time.
    #[serde(deserialize_with = "optional_scalar", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub end_time: Option<String>,
    /// The service of any span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_name: Option<String>,
    /// The name or gen_ai.operation.name of any span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_name: Option<String>,
    /// The whole trace took at least this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_duration_ms: Option<f64>,
    /// Attributes that any span or its resource has, as key: value. With a list of values, each must be found.
    #[serde(
        deserialize_with = "read_tags",
        serialize_with = "write_tags",
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    #[schemars(with = "BTreeMap<String, String>", extend("additionalProperties" = {
        "type": ["string", "number", "boolean", "array"],
        "items": { "type": ["string", "number", "boolean"] }
    }))]
    pub tags: Tags,
    /// "error": some span failed. "ok": none did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TraceStatus>,
    /// A substring, in any letter case, of a message, a tool's arguments or result, or an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A model that was called, with or without the date in its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// An agent that called a model, by its name, or by its service if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// A tool that was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// An image, document or other file went with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_attachment: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_complete: Option<bool>,
    /// Always descending; start_time by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_by: Option<Order>,
    /// 20 by default, 1000 at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// The next_cursor of the page before, with the same filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchPage {
    pub traces: Vec<TraceRow>,
    pub next_cursor: Option<String>,
    /// Set by [`explained_search`](super::explained_search); a store need not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_empty: Option<super::WhyEmpty>,
}

/// Where a page ended. Paging goes by value, not by offset, so arriving traces shift nothing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub order: Order,
    /// [`Order::key`] of the last trace.
    pub key: f64,
    pub trace_id: TraceId,
    /// What ages counted back from on the first page.
    pub now: Timestamp,
}

impl Order {
    /// What a trace is sorted by. An unknown value is -1, and so comes last.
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
    /// Providers answer with a dated name. Without this part of it, `gpt-4o` finds `gpt-4o-2024-08-06`, but
    /// not `gpt-4o-mini`.
    pub const MODEL_DATE_PATTERN: &str = "[-@]([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8}|latest)$";
    pub(super) const DEFAULT_LIMIT: usize = 20;
    const LONGEST_TEXT_CHARS: usize = 2000;
    pub const MAX_LIMIT: usize = 1000;

    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(Self::DEFAULT_LIMIT).clamp(1, Self::MAX_LIMIT)
    }

    /// Makes the page from the traces in order, of which a store gives one more than fits if it has more.
    pub fn page_of(&self, mut traces: Vec<TraceRow>, now: Timestamp) -> SearchPage {
        let (order, has_more) = (self.order_by.unwrap_or_default(), traces.len() > self.page_size());
        traces.truncate(self.page_size());
        let position =
            |last: &TraceRow| Position { order, key: order.key(last), trace_id: last.trace_id, now };
        let next_cursor = traces.last().filter(|_| has_more).map(|last| position(last).to_cursor());
        SearchPage { traces, next_cursor, why_empty: None }
    }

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

    /// The text to search for, if it is of a length that a store can search for.
    pub fn checked_text(&self) -> Result<&Option<String>, Error> {
        if self.text.as_ref().is_some_and(|text| text.chars().count() > Self::LONGEST_TEXT_CHARS) {
            let problem = format!("text is longer than {} characters", Self::LONGEST_TEXT_CHARS);
            return Err(Error::bad_request(problem).with_hint("search for a telling part of it"));
        }
        Ok(&self.text)
    }

    /// The earliest and the latest start that a trace may have.
    pub fn window(&self, now: Timestamp) -> Result<(Option<Timestamp>, Option<Timestamp>), Error> {
        let parse = |name: &str, text: &Option<String>| {
            let named = |error: Error| Error { message: format!("{name}: {}", error.message), ..error };
            text.as_deref().map(|text| time::parse(text, now).map_err(named)).transpose()
        };
        match (parse("start_time", &self.start_time)?, parse("end_time", &self.end_time)?) {
            (Some(start), Some(end)) if start > end => {
                Err(Error::bad_request(format!("start_time ({start}) is after end_time ({end})"))
                    .with_hint("swap them; an age counts back from now, so the larger age is the start"))
            }
            window => Ok(window),
        }
    }

    /// Reads a URL's parameters, where a tag is `tag=key=value`. An empty one, as forms send, is unset.
    pub fn from_parameters(parameters: impl IntoIterator<Item = (String, String)>) -> Result<Self, Error> {
        let (mut fields, mut tags) = (Map::new(), Tags::new());
        for (name, value) in parameters.into_iter().filter(|(_, value)| !value.is_empty()) {
            let invalid = |expected: &str| Error::bad_request(format!("{name} is {value:?}, not {expected}"));
            let json = match name.as_str() {
                "tag" | "tags" => {
                    let (key, value) = value.split_once('=').ok_or_else(|| invalid("key=value"))?;
                    tags.insert((key.to_owned(), value.to_owned()));
                    continue;
                }
                "limit" => value.parse::<usize>().map_err(|_| invalid("a whole number"))?.into(),
                "min_duration_ms" => {
                    let number = value.parse::<f64>().ok().filter(|number| number.is_finite());
                    number.ok_or_else(|| invalid("a number"))?.into()
                }
                "has_attachment" | "history_complete" => {
                    value.parse::<bool>().map_err(|_| invalid("true or false"))?.into()
                }
                _ => value.into(),
            };
            let is_filter = !matches!(name.as_str(), "order_by" | "limit" | "cursor");
            if let Some(earlier) = fields.get(&name).filter(|earlier| is_filter && **earlier != json) {
                return Err(Error::bad_request(format!("{name} is given twice, as {earlier} and as {json}"))
                    .with_hint("give it once; only tag can be repeated"));
            }
            fields.insert(name, json);
        }
        let search = serde_json::from_value(fields.into());
        Ok(Self { tags, ..search.map_err(|error| Error::bad_request(error.to_string()))? })
    }

    pub fn to_parameters(&self) -> Vec<(String, String)> {
        let tags = self.tags.iter().map(|(key, value)| ("tag".to_owned(), format!("{key}={value}")));
        let Json::Object(fields) = serde_json::json!(self) else { return Vec::new() };
        let scalars = fields.into_iter().filter_map(|(name, value)| Some((name, scalar_text(value)?)));
        scalars.chain(tags).collect()
    }
}

fn scalar_text(json: Json) -> Option<String> {
    match json {
        Json::String(text) => Some(text),
        Json::Number(_) | Json::Bool(_) => Some(json.to_string()),
        Json::Null | Json::Array(_) | Json::Object(_) => None,
    }
}

fn scalar<E: de::Error>(json: Json) -> Result<String, E> {
    scalar_text(json).ok_or_else(|| E::custom("expected a string, a number or a boolean"))
}

fn optional_scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(deserializer)?.map(scalar).transpose()
}

fn read_tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tags, D::Error> {
    let mut tags = Tags::new();
    for (key, json) in Option::<Map<String, Json>>::deserialize(deserializer)?.unwrap_or_default() {
        let values = match json {
            Json::Array(values) if !values.is_empty() => values,
            single => vec![single],
        };
        for value in values {
            let Some(text) = scalar_text(value) else {
                return Err(de::Error::custom(format!(
                    "the tag {key:?} must be a string, a number, a boolean, or a list of at least one of these"
                )));
            };
            tags.insert((key.clone(), text));
        }
    }
    Ok(tags)
}

/// A key's only value is written without a list, which servers of every release understand.
fn write_tags<S: Serializer>(tags: &Tags, serializer: S) -> Result<S::Ok, S::Error> {
    let mut by_key = BTreeMap::<&str, Vec<&str>>::new();
    for (key, value) in tags {
        by_key.entry(key).or_default().push(value);
    }
    serializer.collect_map(by_key.into_iter().map(|(key, values)| match values[..] {
        [only] => (key, Json::from(only)),
        _ => (key, Json::from(values)),
    }))
}
