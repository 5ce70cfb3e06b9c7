//! The SQL functions behind the views. Each reads what it needs through a connection of its own.
//!
//! Joins could do the same in plain SQL, but would build every whole value in memory before the first
//! row came out, even for a query that never looks at them.

use std::{
    borrow::Cow,
    error::Error,
    sync::{Arc, Weak},
};

use duckdb::{
    Connection,
    arrow::{
        array::{ArrayRef, AsArray, BooleanArray, Int32Array, LargeStringArray, RecordBatch},
        datatypes::{Float64Type, UInt64Type},
    },
    core::{DataChunkHandle, LogicalTypeHandle, LogicalTypeId},
    vscalar::{ScalarFunctionSignature, VScalar},
    vtab::arrow::{WritableVector, data_chunk_to_arrow, write_arrow_array_to_vector},
};
use regex::{Regex, RegexBuilder};
use serde_json::Value as Json;
use spanbook_schema::{otlp::plain, rows::Message};

use crate::{
    audit,
    database::Pool,
    error::{Result, StoreError},
    raw::pieces,
    texts::Texts,
};

/// Defines a function by its SQL types and a Rust function from a chunk of arguments to its results.
macro_rules! register {
    ($connection:expr, $pool:expr, $name:literal($($parameter:ident),*) -> $returns:expr, $body:expr) => {{
        struct Function;

        impl VScalar for Function {
            // Weak, or the instance would own a connection to itself and never close.
            type State = Weak<Pool>;

            fn invoke(
                pool: &Self::State,
                input: &mut DataChunkHandle,
                output: &mut dyn WritableVector,
            ) -> Result<(), Box<dyn Error>> {
                let body: fn(&Pool, &RecordBatch) -> Result<ArrayRef> = $body;
                let pool = pool.upgrade().ok_or(StoreError::Closed)?;
                write_arrow_array_to_vector(&body(&pool, &data_chunk_to_arrow(input)?)?, output)
            }

            fn signatures() -> Vec<ScalarFunctionSignature> {
                vec![ScalarFunctionSignature::exact(vec![$(LogicalTypeId::$parameter.into()),*], $returns)]
            }
        }

        $connection.register_scalar_function_with_state::<Function>($name, &$pool)?;
    }};
}

pub(crate) fn register(connection: &Connection, pool: Weak<Pool>) -> Result<()> {
    use LogicalTypeId::{Boolean, Varchar};
    register!(connection, pool, "spanbook_restore"(Varchar) -> json(), restore);
    register!(connection, pool, "spanbook_matches"(Varchar, Boolean, Varchar) -> Boolean.into(), matches);
    register!(connection, pool, "spanbook_resource"(UBigint) -> json(), |pool, ids| {
        look_up(pool, "origins", ids, |text| Some(text.into()))
    });
    register!(connection, pool, "spanbook_parts"(UBigint) -> json(), |pool, ids| {
        look_up(pool, "contents", ids, |text| Some(text.into()))
    });
    register!(connection, pool, "spanbook_payload"(UBigint) -> Varchar.into(), |pool, ids| {
        look_up(pool, "contents", ids, |text| Some(text.into()))
    });
    register!(connection, pool, "spanbook_text"(UBigint) -> Varchar.into(), |pool, ids| {
        look_up(pool, "contents", ids, |parts| Message::text_of(parts).map(Cow::Owned))
    });
    register!(connection, pool, "spanbook_decision"(Varchar) -> json(), audit::functions::decision);
    register!(connection, pool, "spanbook_release"(UBigint) -> json(), audit::functions::release);
    register!(connection, pool, "spanbook_fits"(Double) -> LogicalTypeId::Integer.into(), fits);
    Ok(())
}

/// Fails when the values that one step of a query is about to build are too large together.
fn fits(_: &Pool, arguments: &RecordBatch) -> Result<ArrayRef> {
    const MOST_BYTES: f64 = 256e6;
    let sizes = arguments.column(0).as_primitive::<Float64Type>();
    if sizes.iter().flatten().filter(|bytes| *bytes > 0.0).sum::<f64>() > MOST_BYTES {
        return Err(StoreError::OutOfMemory);
    }
    Ok(Arc::new(Int32Array::from(vec![1; sizes.len()])))
}

fn json() -> LogicalTypeHandle {
    let mut json = LogicalTypeHandle::from(LogicalTypeId::Varchar);
    json.set_alias("JSON");
    json
}

/// Stored JSON with its pieces put back.
fn restore(pool: &Pool, arguments: &RecordBatch) -> Result<ArrayRef> {
    let stored = arguments.column(0).as_string::<i32>();
    let ids: Vec<u64> = stored.iter().flatten().flat_map(pieces::referenced_by).collect();
    if ids.is_empty() {
        return Ok(Arc::clone(arguments.column(0)));
    }
    let texts = pool.with(|connection| Texts::fetch(connection, "pieces", ids))?;
    let whole = stored.iter().map(|json| json.map(|json| pieces::restore(json, &texts)).transpose());
    Ok(Arc::new(whole.collect::<Result<LargeStringArray>>()?))
}

fn look_up(
    pool: &Pool,
    table: &str,
    arguments: &RecordBatch,
    present: fn(&str) -> Option<Cow<'_, str>>,
) -> Result<ArrayRef> {
    let ids = arguments.column(0).as_primitive::<UInt64Type>();
    let texts = pool.with(|connection| Texts::fetch(connection, table, ids.iter().flatten()))?;
    let values = ids.iter().map(|id| Ok(id.map(|id| texts.get(id)).transpose()?.and_then(present)));
    Ok(Arc::new(values.collect::<Result<LargeStringArray>>()?))
}

/// `(text, is_structured, needle)`: whether the text holds the needle in any letter case. In structured
/// text only the values count, or a search for "content" would find every message.
fn matches(_: &Pool, arguments: &RecordBatch) -> Result<ArrayRef> {
    let (texts, is_structured) = (arguments.column(0).as_string::<i32>(), arguments.column(1).as_boolean());
    let needle = arguments.column(2).as_string::<i32>().iter().flatten().next().unwrap_or_default();
    let mut escaped = String::new();
    plain::write_escaped(needle, &mut escaped);
    let (as_text, as_json) = (any_case(needle)?, any_case(&escaped)?);
    let is_match = |(text, is_structured): (Option<&str>, Option<bool>)| {
        let text = text.unwrap_or_default();
        if is_structured == Some(false) && as_text.is_match(text) {
            return true;
        }
        // A tool's own JSON may spell any character as an escape.
        let may_match = as_json.is_match(text) || (!needle.is_ascii() && text.contains("\\u"));
        may_match && serde_json::from_str(text).is_ok_and(|json| any_value_matches(&json, &as_text))
    };
    Ok(Arc::new(texts.iter().zip(is_structured).map(is_match).collect::<BooleanArray>()))
}

fn any_case(needle: &str) -> Result<Regex> {
    RegexBuilder::new(&regex::escape(needle)).case_insensitive(true).build().map_err(StoreError::damaged)
}

fn any_value_matches(json: &Json, needle: &Regex) -> bool {
    match json {
        Json::String(text) => {
            let is_json = || text.contains("\\u") && text.starts_with(['{', '[', '"']);
            needle.is_match(text)
                || (is_json()
                    && serde_json::from_str(text).is_ok_and(|inner| any_value_matches(&inner, needle)))
        }
        Json::Number(number) => needle.is_match(&number.to_string()),
        Json::Array(items) => items.iter().any(|item| any_value_matches(item, needle)),
        Json::Object(fields) => {
            let is_blob = fields.get("type").is_some_and(|kind| kind == "blob");
            !is_blob && fields.iter().any(|(key, value)| key != "type" && any_value_matches(value, needle))
        }
        Json::Null | Json::Bool(_) => false,
    }
}
