//! The arguments of a query that takes the search filters beside options of its own.

use std::{borrow::Cow, fmt, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, MapAccess, Visitor},
};
use serde_json::{Map, Value as Json, json};

use super::{FILTERS, Filter, GivenFilters, given::filter_names};
use crate::{
    Error,
    query::route::{read_query_string, write_query_string},
};

/// In JSON and in URLs, each filter and each option is a field of its own.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filtered<Options> {
    pub options: Options,
    pub filters: GivenFilters,
}

/// An option that a URL gives several times reaches its type as one text, with a line for each.
const LIST_OPTIONS: [&str; 1] = ["fail_if"];

fn is_filter(name: &str) -> bool {
    Filter::named(name).is_some()
}

/// The error of a misspelt name lists only the options.
fn with_filter_names(error: impl fmt::Display) -> String {
    let text = error.to_string();
    if !text.contains("unknown field") {
        return text;
    }
    format!("{text}; the filters are {}", filter_names())
}

impl<Options: Serialize + DeserializeOwned> Filtered<Options> {
    /// An empty parameter, as forms send, is unset.
    pub(in crate::query) fn from_query_string(text: &[u8]) -> Result<Self, Error> {
        let (mut filters, mut options) = (GivenFilters::default(), Vec::<(String, String)>::new());
        for (name, value) in read_query_string::<Vec<(String, String)>>(text)? {
            let list = options.iter_mut().find(|(known, _)| *known == name && LIST_OPTIONS.contains(&&*name));
            match list {
                // An empty condition or side is refused later. Dropping it would let a gate pass.
                None if value.is_empty() && is_filter(&name) => {}
                None if is_filter(&name) => filters.add(&name, &value)?,
                None => options.push((name, value)),
                Some((_, lines)) => *lines += &format!("\n{value}"),
            }
        }
        let options = read_query_string(write_query_string(&options).as_bytes())
            .map_err(|error| Error::bad_request(with_filter_names(error)))?;
        Ok(Self { options, filters })
    }

    pub(in crate::query) fn to_query_string(&self) -> String {
        let mut parameters = self.filters.to_parameters();
        for (name, value) in self.options_as_json() {
            let values = if let Json::Array(values) = value { values } else { vec![value] };
            parameters
                .extend(values.iter().map(|it| (name.clone(), spanbook_otlp::json_text::of(it).into())));
        }
        write_query_string(&parameters)
    }
}

impl<Options: Serialize> Filtered<Options> {
    fn options_as_json(&self) -> impl Iterator<Item = (String, Json)> {
        let fields = if let Json::Object(fields) = json!(self.options) { fields } else { Map::new() };
        fields.into_iter().filter(|(_, value)| !value.is_null())
    }
}

impl<Options: Serialize> Serialize for Filtered<Options> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.options_as_json().chain(self.filters.to_json()))
    }
}

impl<'de, Options: DeserializeOwned> Deserialize<'de> for Filtered<Options> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FilteredVisitor(PhantomData))
    }
}

struct FilteredVisitor<Options>(PhantomData<Options>);

impl<'de, Options: DeserializeOwned> Visitor<'de> for FilteredVisitor<Options> {
    type Value = Filtered<Options>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of options and search filters")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let (mut filters, mut options) = (GivenFilters::default(), Map::new());
        while let Some(name) = object.next_key::<String>()? {
            if is_filter(&name) {
                filters.add_from_json(&name, &mut object)?;
            } else {
                options.insert(name, object.next_value()?);
            }
        }
        let options = serde_path_to_error::deserialize(Json::Object(options))
            .map_err(|error| de::Error::custom(with_filter_names(error)))?;
        Ok(Filtered { options, filters })
    }
}

impl<Options: JsonSchema> JsonSchema for Filtered<Options> {
    fn schema_name() -> Cow<'static, str> {
        format!("Filtered{}", Options::schema_name()).into()
    }

    /// The filters are described once, with the search.
    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Options::json_schema(generator);
        let properties = schema.ensure_object().entry("properties").or_insert(json!({}));
        for filter in FILTERS {
            let mut property = filter.json_schema(generator);
            property.remove("description");
            properties[filter.name] = property.into();
        }
        schema
    }
}
