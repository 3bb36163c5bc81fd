//! The Arrow form of stored columns.
//!
//! Every instant is microseconds labelled UTC: a session's zone belongs to the functions that need
//! it, never to the data. Types that Arrow cannot tell apart carry their name as field metadata.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use skein_catalog::{ColumnDef, ColumnType, TableDef};

use crate::pg_type::PgType;

/// The field metadata key under which `jsonb` and the like are named.
pub(crate) const TYPE_NAME: &str = "skein.type";

pub(crate) fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn data_type(column_type: &ColumnType) -> DataType {
    match column_type {
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Smallint => DataType::Int16,
        ColumnType::Integer => DataType::Int32,
        ColumnType::Bigint => DataType::Int64,
        ColumnType::Real => DataType::Float32,
        ColumnType::Double => DataType::Float64,
        ColumnType::Numeric { precision, scale } => DataType::Decimal128(*precision, *scale),
        ColumnType::Text
        | ColumnType::Varchar { .. }
        | ColumnType::Char { .. }
        | ColumnType::Json
        | ColumnType::Jsonb
        | ColumnType::Uuid => DataType::Utf8View,
        ColumnType::Bytea => DataType::Binary,
        ColumnType::Date => DataType::Date32,
        ColumnType::Time => DataType::Time64(TimeUnit::Microsecond),
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        ColumnType::Timestamptz => timestamptz(),
        ColumnType::Array(element) => DataType::new_list(data_type(element), true),
    }
}

pub(crate) fn field(column: &ColumnDef) -> Field {
    let field = Field::new(&column.name, data_type(&column.column_type), !column.not_null);
    field.with_metadata(PgType::from(&column.column_type).field("").metadata().clone())
}

pub(crate) fn table_schema(table: &TableDef) -> SchemaRef {
    Arc::new(Schema::new(table.columns.iter().map(field).collect::<Vec<_>>()))
}

/// For `#[serde(with)]`.
pub(crate) mod portable_fields {
    use datafusion::arrow::datatypes::{Field, FieldRef};
    use datafusion_proto::protobuf;
    use prost::Message;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub(crate) fn serialize<S: Serializer>(fields: &[FieldRef], to: S) -> Result<S::Ok, S::Error> {
        let pack = |field: &FieldRef| {
            let message = protobuf::Field::try_from(&**field).map_err(ser::Error::custom)?;
            Ok(hex::encode(message.encode_to_vec()))
        };
        to.collect_seq(fields.iter().map(pack).collect::<Result<Vec<_>, S::Error>>()?)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<FieldRef>, D::Error> {
        let unpack = |text: String| -> Result<FieldRef, Box<dyn std::error::Error>> {
            Ok(Field::try_from(&protobuf::Field::decode(&*hex::decode(text)?)?)?.into())
        };
        let fields = Vec::deserialize(from)?.into_iter().map(unpack);
        fields.collect::<Result<_, _>>().map_err(de::Error::custom)
    }
}
