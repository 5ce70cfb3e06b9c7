//! Lets serde read an OTLP value, so that one visitor checks structured messages and JSON strings.

use serde::de::{
    Deserializer, IntoDeserializer, Visitor,
    value::{Error, MapDeserializer, SeqDeserializer},
};
use spanbook_otlp::{AnyValue, Value};

#[derive(Clone, Copy)]
pub(super) struct Structured<'a>(pub(super) Option<&'a Value>);

impl<'a> Structured<'a> {
    fn of(value: Option<&'a AnyValue>) -> Self {
        Self(value.and_then(|value| value.value.as_ref()))
    }
}

impl<'de> Deserializer<'de> for Structured<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            None | Some(Value::StringValueStrindex(_)) => visitor.visit_unit(),
            Some(Value::StringValue(text)) => visitor.visit_borrowed_str(text),
            Some(Value::BytesValue(bytes)) => visitor.visit_borrowed_bytes(bytes),
            Some(Value::BoolValue(flag)) => visitor.visit_bool(*flag),
            Some(Value::IntValue(number)) => visitor.visit_i64(*number),
            Some(Value::DoubleValue(number)) => visitor.visit_f64(*number),
            Some(Value::ArrayValue(array)) => {
                visitor.visit_seq(SeqDeserializer::new(array.values.iter().map(Some).map(Self::of)))
            }
            Some(Value::KvlistValue(list)) => {
                let pairs = list.values.iter().map(|pair| (pair.key.as_str(), Self::of(pair.value.as_ref())));
                visitor.visit_map(MapDeserializer::new(pairs))
            }
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de> for Structured<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
