//! Serializes Arrow fields to send them to workers, for `#[serde(with)]`.

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Deserializer, Serializer, de, ser};

pub fn serialize<S: Serializer>(fields: &[FieldRef], to: S) -> Result<S::Ok, S::Error> {
    let pack = |field: &FieldRef| {
        let message = protobuf::Field::try_from(&**field).map_err(ser::Error::custom)?;
        Ok(hex::encode(message.encode_to_vec()))
    };
    to.collect_seq(fields.iter().map(pack).collect::<Result<Vec<_>, S::Error>>()?)
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<FieldRef>, D::Error> {
    let unpack = |text: String| -> Result<FieldRef, Box<dyn std::error::Error>> {
        Ok(Field::try_from(&protobuf::Field::decode(&*hex::decode(text)?)?)?.into())
    };
    let fields = Vec::deserialize(from)?.into_iter().map(unpack);
    fields.collect::<Result<_, _>>().map_err(de::Error::custom)
}
