//! The filters of one search with their values, and how URLs and JSON spell those.

use std::{collections::BTreeMap, fmt};

use chrono::Utc;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess},
};
use serde_json::{Map, Value as Json};

use super::{
    declaration::{Condition, Filter, ValueKind},
    score::ScoreCondition,
    table::FILTERS,
};
use crate::{
    Error,
    query::search::{TimeWindow, time_window},
    time::Timestamp,
};

const LONGEST_TEXT_CHARS: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub enum FilterValue {
    /// A text, or one of a choice's words.
    Text(String),
    Number(f64),
    /// A time as it was typed, since what an age means depends on when the search began.
    Time(String),
    Boolean(bool),
    Tag {
        key: String,
        value: String,
    },
}

impl fmt::Display for FilterValue {
    /// Writes the value as a URL's parameter has it.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Time(text) => formatter.write_str(text),
            Self::Number(number) => write!(formatter, "{}", Json::from(*number)),
            Self::Boolean(boolean) => write!(formatter, "{boolean}"),
            Self::Tag { key, value } => write!(formatter, "{key}={value}"),
        }
    }
}

/// A filter with a value of its kind.
#[derive(Clone, PartialEq)]
pub struct GivenFilter {
    pub filter: &'static Filter,
    pub value: FilterValue,
}

impl fmt::Debug for GivenFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {:?}", self.filter.name, self.value)
    }
}

impl GivenFilter {
    /// Reads the value as a URL or the command line spells it.
    fn parse(filter: &'static Filter, text: &str) -> Result<Self, Error> {
        let invalid = |expected: &str| {
            Error::bad_request(format!("{} is {text:?}, not {expected}", filter.parameter_name()))
        };
        if filter.condition == Condition::HasScore {
            ScoreCondition::parse(text)?;
        }
        let value = match filter.kind {
            ValueKind::Text => FilterValue::Text(text.to_owned()),
            ValueKind::Time => FilterValue::Time(text.to_owned()),
            ValueKind::Number => {
                let number = text.parse().ok().filter(|number: &f64| number.is_finite());
                FilterValue::Number(number.ok_or_else(|| invalid("a number"))?)
            }
            ValueKind::Boolean { .. } => {
                FilterValue::Boolean(text.parse().map_err(|_| invalid("true or false"))?)
            }
            ValueKind::Choice { .. } => {
                let options = filter.kind.options();
                if !options.contains(&text) {
                    return Err(invalid(&options.join(" or ")));
                }
                FilterValue::Text(text.to_owned())
            }
            ValueKind::Tag => {
                let (key, value) = text.split_once('=').ok_or_else(|| invalid("key=value"))?;
                FilterValue::Tag { key: key.to_owned(), value: value.to_owned() }
            }
        };
        Ok(Self { filter, value })
    }

    pub(in crate::query) fn check_length(&self) -> Result<(), Error> {
        if self.filter.condition == Condition::HasText
            && self.value.to_string().chars().count() > LONGEST_TEXT_CHARS
        {
            let problem = format!("{} is longer than {LONGEST_TEXT_CHARS} characters", self.filter.name);
            return Err(Error::bad_request(problem).with_hint("search for a distinctive part of it"));
        }
        Ok(())
    }

    /// Tags come last, by key and value. The other filters come as [`FILTERS`] lists them.
    fn sort_key(&self) -> (Option<(&str, &str)>, Option<usize>) {
        let tag = match &self.value {
            FilterValue::Tag { key, value } => Some((key.as_str(), value.as_str())),
            _ => None,
        };
        (tag, FILTERS.iter().position(|filter| filter.name == self.filter.name))
    }
}

/// The filters that a trace must all pass. They are kept sorted, so that equal searches compare equal.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GivenFilters(Vec<GivenFilter>);

impl GivenFilters {
    /// The one filter `name`, with `value` as a URL spells it.
    pub fn only(name: &str, value: &str) -> Result<Self, Error> {
        let mut filters = Self::default();
        filters.add(name, value)?;
        Ok(filters)
    }

    /// Adds the filter `name`, with `value` as a URL spells it.
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let filter = Filter::named(name);
        self.insert(GivenFilter::parse(filter.ok_or_else(|| unknown_filter(name))?, value)?)
    }

    fn insert(&mut self, given: GivenFilter) -> Result<(), Error> {
        match self.0.binary_search_by(|other| other.sort_key().cmp(&given.sort_key())) {
            Err(index) => self.0.insert(index, given),
            Ok(index) if self.0[index].value == given.value => {}
            Ok(index) => {
                let (name, first, second) =
                    (given.filter.name, self.0[index].value.to_json(), given.value.to_json());
                return Err(Error::bad_request(format!("{name} is given twice, as {first} and as {second}"))
                    .with_hint("give it once; only tag can be repeated"));
            }
        }
        Ok(())
    }

    pub fn as_slice(&self) -> &[GivenFilter] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn value_of(&self, name: &str) -> Option<&FilterValue> {
        self.0.iter().find(|given| given.filter.name == name).map(|given| &given.value)
    }

    /// Finds the faults that would otherwise show only when the filters are applied.
    pub fn check(&self) -> Result<(), Error> {
        self.window(Utc::now())?;
        self.0.iter().try_for_each(GivenFilter::check_length)
    }

    /// The earliest and the latest time that pass. Ages count back from `now`.
    pub(in crate::query) fn window(&self, now: Timestamp) -> Result<TimeWindow, Error> {
        let [start, end] =
            ["start_time", "end_time"].map(|name| self.value_of(name).map(ToString::to_string));
        time_window(start.as_deref(), end.as_deref(), now)
    }

    pub(in crate::query) fn to_parameters(&self) -> Vec<(String, String)> {
        self.0
            .iter()
            .map(|given| (given.filter.parameter_name().to_owned(), given.value.to_string()))
            .collect()
    }

    /// Only the filters that `is_kept` holds for.
    pub(in crate::query) fn filtered(&self, is_kept: impl Fn(&Filter) -> bool) -> Self {
        Self(self.0.iter().filter(|given| is_kept(given.filter)).cloned().collect())
    }

    /// Only the filter at `index`.
    pub(in crate::query) fn alone(&self, index: usize) -> Self {
        Self(vec![self.0[index].clone()])
    }

    /// All filters but the one at `index`.
    pub(in crate::query) fn without(&self, index: usize) -> Self {
        let mut others = self.clone();
        others.0.remove(index);
        others
    }

    /// Adds the filter `name`, whose value comes next in a JSON object. The value `null` adds nothing.
    pub(in crate::query) fn add_from_json<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        object: &mut A,
    ) -> Result<(), A::Error> {
        let Some(filter) = FILTERS.iter().find(|filter| filter.name == name) else {
            return Err(de::Error::custom(unknown_filter(name)));
        };
        let added = match filter.kind {
            ValueKind::Text | ValueKind::Choice { .. } => {
                object.next_value::<Option<String>>()?.map(|text| self.add(name, &text))
            }
            ValueKind::Number => {
                object.next_value::<Option<f64>>()?.map(|number| self.add(name, &number.to_string()))
            }
            ValueKind::Boolean { .. } => {
                object.next_value::<Option<bool>>()?.map(|boolean| self.add(name, &boolean.to_string()))
            }
            ValueKind::Time => object.next_value::<Option<Json>>()?.map(|time| match scalar_text(time) {
                Some(text) => self.add(name, &text),
                None => Err(Error::bad_request(format!("{name} must be a string or a number"))),
            }),
            ValueKind::Tag => object.next_value::<Option<_>>()?.map(|tags| self.add_tags(filter, tags)),
        };
        added.unwrap_or(Ok(())).map_err(de::Error::custom)
    }

    /// In `tags`, each key has one value or a list of values.
    fn add_tags(&mut self, filter: &'static Filter, tags: Map<String, Json>) -> Result<(), Error> {
        for (key, json) in tags {
            let values = match json {
                Json::Array(values) if !values.is_empty() => values,
                single => vec![single],
            };
            for value in values {
                let Some(value) = scalar_text(value) else {
                    return Err(Error::bad_request(format!(
                        "the tag {key:?} must be a string, a number, a boolean, or a list of at least one of these"
                    )));
                };
                self.insert(GivenFilter { filter, value: FilterValue::Tag { key: key.clone(), value } })?;
            }
        }
        Ok(())
    }

    pub(in crate::query) fn to_json(&self) -> Map<String, Json> {
        let mut fields = Map::new();
        let mut tags = BTreeMap::<(&str, &str), Vec<&str>>::new();
        for GivenFilter { filter, value } in &self.0 {
            if let FilterValue::Tag { key, value } = value {
                tags.entry((filter.name, key)).or_default().push(value);
            } else {
                fields.insert(filter.name.to_owned(), value.to_json());
            }
        }
        for ((name, key), values) in tags {
            // A key's only value is written without a list, which servers of every release understand.
            fields.entry(name).or_insert(Json::Null)[key] = match values[..] {
                [only] => Json::from(only),
                _ => Json::from(values),
            };
        }
        fields
    }
}

impl fmt::Display for GivenFilters {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<String> =
            self.0.iter().map(|given| format!("{} = {}", given.filter.name, given.value)).collect();
        formatter.write_str(&shown.join(", "))
    }
}

impl Serialize for GivenFilters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

/// An object that has nothing but filters.
impl<'de> Deserialize<'de> for GivenFilters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FiltersVisitor)
    }
}

struct FiltersVisitor;

impl<'de> de::Visitor<'de> for FiltersVisitor {
    type Value = GivenFilters;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a table of search filters, which are {}", filter_names())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<GivenFilters, A::Error> {
        let mut filters = GivenFilters::default();
        while let Some(name) = object.next_key::<String>()? {
            if !FILTERS.iter().any(|filter| filter.name == name) {
                return Err(de::Error::custom(format!(
                    "unknown filter `{name}` (the filters are {})",
                    filter_names()
                )));
            }
            filters.add_from_json(&name, &mut object)?;
        }
        Ok(filters)
    }
}

impl FilterValue {
    fn to_json(&self) -> Json {
        match self {
            Self::Number(number) => Json::from(*number),
            Self::Boolean(boolean) => Json::from(*boolean),
            Self::Text(_) | Self::Time(_) | Self::Tag { .. } => Json::from(self.to_string()),
        }
    }
}

pub(super) fn filter_names() -> String {
    FILTERS.iter().map(|filter| filter.name).collect::<Vec<_>>().join(", ")
}

fn unknown_filter(name: &str) -> Error {
    let names = filter_names();
    Error::bad_request(format!(
        "unknown field `{name}`: a search takes order_by, limit, cursor and the filters {names}"
    ))
}

fn scalar_text(json: Json) -> Option<String> {
    match json {
        Json::String(text) => Some(text),
        Json::Number(_) | Json::Bool(_) => Some(json.to_string()),
        Json::Null | Json::Array(_) | Json::Object(_) => None,
    }
}
