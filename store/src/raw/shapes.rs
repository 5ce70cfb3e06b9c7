//! A record's attributes, stored as a shape and values.
//!
//! Keys are two thirds of the text of most spans, and one piece of code always sends the same ones. So
//! each list of keys is stored once, and a row has its id and the values alone. Both are JSON, one a line.

use duckdb::Connection;
use spanbook_otlp::{KeyValue, json_text};
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    columns::Columns,
    error::Result,
    texts::{Interned, Interner},
};

/// Collects the new shapes of one transaction.
pub(super) struct Shapes<'a> {
    interner: &'a mut Interner,
    new: Vec<(u64, String)>,
    scratch: Vec<u8>,
}

impl<'a> Shapes<'a> {
    pub(super) fn new(interner: &'a mut Interner) -> Self {
        Self { interner, new: Vec::new(), scratch: Vec::new() }
    }

    /// The shape with exactly these keys, if it is remembered. Then no key is repeated.
    pub(super) fn known(&mut self, attributes: &[KeyValue]) -> Option<u64> {
        let hash = self.hash(attributes.iter());
        self.interner.get(hash)
    }

    /// The id of the shape with these keys, which is added if it is new. No key may be repeated.
    pub(super) fn id<'k>(&mut self, attributes: impl Iterator<Item = &'k KeyValue> + Clone) -> u64 {
        let hash = self.hash(attributes.clone());
        match self.interner.intern(hash) {
            Interned::Known(id) => id,
            Interned::New(id) => {
                let mut keys = String::new();
                for attribute in attributes {
                    json_text::write_text(&attribute.key, &mut keys);
                    keys.push('\n');
                }
                self.new.push((id, keys));
                id
            }
        }
    }

    fn hash<'k>(&mut self, attributes: impl Iterator<Item = &'k KeyValue>) -> u128 {
        const NOT_UTF8: u8 = 0xff;
        self.scratch.clear();
        for attribute in attributes {
            self.scratch.extend_from_slice(attribute.key.as_bytes());
            self.scratch.push(NOT_UTF8);
        }
        xxh3_128(&self.scratch)
    }

    pub(super) fn append(self, connection: &Connection) -> Result<()> {
        Columns::of(&self.new).u64(|(id, _)| *id).text(|(_, keys)| keys.as_str()).append(connection, "shapes")
    }
}

/// The JSON object of a shape's keys and a row's values.
pub(super) fn join(keys: &str, values: &str) -> String {
    let mut object = String::with_capacity(keys.len() + values.len() + 2);
    for (key, value) in keys.split_terminator('\n').zip(values.split_terminator('\n')) {
        object.push(if object.is_empty() { '{' } else { ',' });
        object.extend([key, ":", value]);
    }
    object + if keys.is_empty() { "{}" } else { "}" }
}
