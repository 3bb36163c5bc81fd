//! The Arrow form of stored columns.
//!
//! Every instant is microseconds labelled UTC: a session's zone belongs to the functions that need
//! it, never to the data. Types that Arrow cannot tell apart carry their name as field metadata.

mod numeric;
mod pg_type;
pub mod portable_fields;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use skein_catalog::{ColumnDef, ColumnType, TableDef};

use crate::error::Result;

pub use numeric::{MAX_SCALE, MAX_WHOLE_DIGITS, PackedNumeric, numeric_overflow};
pub use pg_type::PgType;

/// The field metadata key under which `jsonb` and the like are named.
pub const TYPE_NAME: &str = "skein.type";

/// A column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: PgType,
}

pub fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn data_type(column_type: &ColumnType) -> DataType {
    match column_type {
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Smallint => DataType::Int16,
        ColumnType::Integer => DataType::Int32,
        ColumnType::Bigint => DataType::Int64,
        ColumnType::Real => DataType::Float32,
        ColumnType::Double => DataType::Float64,
        ColumnType::Numeric { precision, scale } => DataType::Decimal128(*precision, *scale),
        ColumnType::UnconstrainedNumeric => DataType::LargeBinary,
        ColumnType::Text
        | ColumnType::Varchar { .. }
        | ColumnType::Char { .. }
        | ColumnType::Json
        | ColumnType::Jsonb
        | ColumnType::Uuid
        | ColumnType::Inet
        | ColumnType::Cidr => DataType::Utf8View,
        ColumnType::Bytea => DataType::Binary,
        ColumnType::Date => DataType::Date32,
        ColumnType::Time => DataType::Time64(TimeUnit::Microsecond),
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        ColumnType::Timestamptz => timestamptz(),
        ColumnType::Interval => PgType::Interval.data_type(),
        ColumnType::Array(element) => DataType::new_list(data_type(element), true),
    }
}

pub fn field(column: &ColumnDef) -> Field {
    let field = Field::new(&column.name, data_type(&column.column_type), !column.not_null);
    field.with_metadata(PgType::from(&column.column_type).field("").metadata().clone())
}

pub fn table_schema(table: &TableDef) -> SchemaRef {
    Arc::new(Schema::new(table.columns.iter().map(field).collect::<Vec<_>>()))
}

/// Whether values of this type are [`PackedNumeric`]s, or lists of them.
pub fn is_packed_numeric(data_type: &DataType) -> bool {
    let ty = PgType::from_arrow(data_type);
    ty.element().unwrap_or(ty) == PgType::Numeric(None)
}

/// The type of these values or their elements, if Parquet has none like it and holds their text.
pub fn stored_as_text(data_type: &DataType) -> Option<PgType> {
    let ty = PgType::from_arrow(data_type);
    Some(ty.element().unwrap_or(ty))
        .filter(|ty| matches!(ty, PgType::Numeric(None) | PgType::Interval))
}

/// A list's type with other elements, or for any other type `element` itself.
pub fn with_element_type(data_type: &DataType, element: &DataType) -> DataType {
    match data_type {
        DataType::List(_) => DataType::new_list(element.clone(), true),
        _ => element.clone(),
    }
}

/// Converts the elements of lists, or any other values themselves.
pub fn map_elements(
    values: &ArrayRef,
    convert: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let Some(lists) = values.as_list_opt::<i32>() else { return convert(values) };
    // A slice of lists shares its elements with the rest.
    let offsets = lists.offsets();
    let (start, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let elements = convert(&lists.values().slice(start, end - start))?;
    let field = Field::new_list_field(elements.data_type().clone(), true);
    let offsets = OffsetBuffer::from_lengths(offsets.lengths());
    Ok(Arc::new(ListArray::new(field.into(), offsets, elements, lists.nulls().cloned())))
}
