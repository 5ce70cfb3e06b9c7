//! Query results as JSON.

use chrono::SecondsFormat;
use duckdb::{
    arrow::{
        array::{Array, AsArray},
        datatypes::*,
        error::ArrowError,
        util::display::array_value_to_string,
    },
    core::{LogicalTypeHandle, LogicalTypeId},
};
use serde_json::{Map, Value as Json};
use spanbook_otlp::{AnyValue, Value, plain};

/// Numbers become JSON numbers, times RFC 3339 in UTC, and bytes base64.
pub(crate) fn to_json(array: &dyn Array, index: usize) -> Result<Json, ArrowError> {
    macro_rules! value {
        ($type:ty) => {
            array.as_primitive::<$type>().value(index)
        };
    }
    macro_rules! time {
        ($type:ty) => {
            match array.as_primitive::<$type>().value_as_datetime(index) {
                Some(time) => time.and_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true).into(),
                None => plain::double(f64::INFINITY.copysign(value!($type) as f64)),
            }
        };
    }
    if array.is_null(index) {
        return Ok(Json::Null);
    }
    Ok(match array.data_type() {
        DataType::Null => Json::Null,
        DataType::Boolean => array.as_boolean().value(index).into(),
        DataType::Int8 => value!(Int8Type).into(),
        DataType::Int16 => value!(Int16Type).into(),
        DataType::Int32 => value!(Int32Type).into(),
        DataType::Int64 => value!(Int64Type).into(),
        DataType::UInt8 => value!(UInt8Type).into(),
        DataType::UInt16 => value!(UInt16Type).into(),
        DataType::UInt32 => value!(UInt32Type).into(),
        DataType::UInt64 => value!(UInt64Type).into(),
        // It is converted through its digits, or 0.1 would show as 0.10000000149.
        DataType::Float32 => plain::double(value!(Float32Type).to_string().parse().unwrap_or(f64::NAN)),
        DataType::Float64 => plain::double(value!(Float64Type)),
        DataType::Decimal128(_, 0) => {
            let whole = value!(Decimal128Type);
            // Past 64 bits a JSON number would be rounded, so the digits go as text.
            serde_json::Number::from_i128(whole).map_or_else(|| whole.to_string().into(), Json::Number)
        }
        DataType::Decimal32(..) | DataType::Decimal64(..) | DataType::Decimal128(..) => {
            plain::double(array_value_to_string(array, index)?.parse().unwrap_or(f64::NAN))
        }
        DataType::Utf8 => array.as_string::<i32>().value(index).into(),
        DataType::Binary => {
            let bytes = Value::BytesValue(array.as_binary::<i32>().value(index).to_vec());
            plain::to_json(Some(&AnyValue { value: Some(bytes) }))
        }
        DataType::Timestamp(TimeUnit::Second, _) => time!(TimestampSecondType),
        DataType::Timestamp(TimeUnit::Millisecond, _) => time!(TimestampMillisecondType),
        DataType::Timestamp(TimeUnit::Microsecond, _) => time!(TimestampMicrosecondType),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => time!(TimestampNanosecondType),
        DataType::List(_) => list(&array.as_list::<i32>().value(index))?,
        DataType::FixedSizeList(..) => list(&array.as_fixed_size_list().value(index))?,
        DataType::Union(..) => to_json(&array.as_union().value(index), 0)?,
        DataType::Struct(fields) => {
            let named = fields.iter().zip(array.as_struct().columns());
            let values = named.map(|(field, column)| Ok((field.name().clone(), to_json(column, index)?)));
            values.collect::<Result<Map<_, _>, ArrowError>>()?.into()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(index);
            let entry =
                |at| Ok((array_value_to_string(entries.column(0), at)?, to_json(entries.column(1), at)?));
            (0..entries.len()).map(entry).collect::<Result<Map<_, _>, ArrowError>>()?.into()
        }
        _ => array_value_to_string(array, index)?.into(),
    })
}

fn list(items: &dyn Array) -> Result<Json, ArrowError> {
    (0..items.len()).map(|index| to_json(items, index)).collect()
}

/// The name that SQL has for a type.
pub(crate) fn type_name(logical: &LogicalTypeHandle) -> String {
    if let Some(alias) = logical.get_alias() {
        return alias;
    }
    match logical.id() {
        LogicalTypeId::List | LogicalTypeId::Array => format!("{}[]", type_name(&logical.child(0))),
        LogicalTypeId::Decimal => format!("DECIMAL({},{})", logical.decimal_width(), logical.decimal_scale()),
        LogicalTypeId::TimestampTZ => "TIMESTAMP WITH TIME ZONE".to_owned(),
        id => format!("{id:?}").to_uppercase(),
    }
}
