//! Messages that were flattened into attributes such as `12.message.tool_calls.0.tool_call.id`.

use serde_json::{Map, Value as Json};
use spanbook_otlp::{AnyValue, plain};
use spanbook_schema::rows::Direction;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{MessageCache, Messages, hash, message};
use crate::attributes::payload;

const MAX_KEY_DEPTH: usize = 12;

type Field<'a> = (u64, &'a str, &'a AnyValue);

impl MessageCache {
    /// Each key of `fields` starts with the index of its message.
    pub(crate) fn read_indexed<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a str, &'a AnyValue)>,
        direction: Direction,
    ) -> Messages {
        let split = |(key, value): (&'a str, &'a AnyValue)| {
            let (index, path) = key.split_once('.')?;
            Some((index.parse().ok()?, path, value))
        };
        let mut fields: Vec<Field> = fields.filter_map(split).collect();
        fields.sort_by_key(|(index, ..)| *index);
        let read = |fields: &[Field]| {
            let key = fields.iter().fold(0, |key, (_, path, value)| {
                xxh3_128_with_seed(payload(value).as_bytes(), (key ^ hash(path, direction)) as u64)
            });
            self.intern(key, || message::parse(&unflatten(fields), direction))
        };
        fields.chunk_by(|a, b| a.0 == b.0).filter_map(read).collect()
    }
}

fn unflatten(fields: &[Field]) -> Json {
    let mut root = Json::Null;
    for (_, path, value) in fields {
        let leaf = path.splitn(MAX_KEY_DEPTH, '.').fold(&mut root, |node, name| {
            if !node.is_object() {
                *node = Map::new().into();
            }
            &mut node[name]
        });
        *leaf = plain::to_json(Some(value));
    }
    with_arrays(root)
}

/// Turns objects whose keys are all numbers into arrays, in numeric order.
fn with_arrays(json: Json) -> Json {
    let Json::Object(object) = json else { return json };
    let index = |key: &str| key.parse::<u64>().ok();
    let mut fields: Vec<_> = object.into_iter().map(|(key, value)| (key, with_arrays(value))).collect();
    if fields.is_empty() || fields.iter().any(|(key, _)| index(key).is_none()) {
        return Json::Object(fields.into_iter().collect());
    }
    fields.sort_by_key(|(key, _)| index(key));
    fields.into_iter().map(|(_, value)| value).collect()
}
