//! OTLP's JSON, with what protobuf's JSON allows and the crate's serde support lacks: doubles as
//! strings, which is the only way to write NaN, and enums by name.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::Value;
use skein_base::error::{Result, error};

use super::AggregationTemporality;
use crate::protobuf::check_parts;

const DOUBLES: [&str; 6] = ["asDouble", "doubleValue", "explicitBounds", "max", "min", "sum"];

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // An object takes several times the memory of any other value.
    check_parts(
        memchr::memchr_iter(b',', body).count() + 6 * memchr::memchr_iter(b'{', body).count(),
    )?;
    let parse = || T::deserialize(Field { name: "", value: &serde_json::from_slice(body)? });
    parse().map_err(|cause| error!(InvalidTextRepresentation, "invalid request body: {cause}"))
}

/// A value, with the name of the member that it is or is an element of.
struct Field<'a> {
    name: &'a str,
    value: &'a Value,
}

impl<'a> Deserializer<'a> for Field<'a> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        let Self { name, value } = self;
        match value {
            Value::String(text)
                if DOUBLES.contains(&name)
                    && let Ok(number) = text.parse() =>
            {
                visitor.visit_f64(number)
            }
            Value::String(text)
                if name == "aggregationTemporality"
                    && let Some(temporality) = AggregationTemporality::from_str_name(text) =>
            {
                visitor.visit_i32(temporality as i32)
            }
            Value::Array(values) => visitor
                .visit_seq(SeqDeserializer::new(values.iter().map(|value| Self { name, value }))),
            // A null stands for the field's default.
            Value::Object(members) => {
                let members = members.iter().filter(|(_, value)| !value.is_null());
                visitor.visit_map(MapDeserializer::new(
                    members.map(|(name, value)| (&**name, Self { name, value })),
                ))
            }
            _ => value.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, serde_json::Error> for Field<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
