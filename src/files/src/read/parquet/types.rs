//! The types that the Parquet crate would read wrongly, or as bare bytes, at any depth of nesting.
//!
//! | Parquet | The crate's reading | Read here as |
//! |---|---|---|
//! | `INT96` | Nanoseconds in no zone, which wrap outside the years 1677 to 2262 | An instant |
//! | `INTERVAL` | Without its months | Text |
//! | `UUID` | Bytes | `uuid` |
//! | `ENUM` | Bytes | Text |

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, RecordBatch, RecordBatchOptions,
    StringViewArray, make_array,
};
use datafusion::arrow::datatypes::{DataType, FieldRef, IntervalMonthDayNano, Schema};
use datafusion::parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::schema::types::{ColumnDescriptor, Type, TypePtr};
use itertools::Itertools;
use skein_base::codec::{self, Zone};
use skein_base::error::Result;
use skein_base::types::{self, PgType};
use uuid::Uuid;

/// How one of a file's leaf columns is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaf {
    Int96,
    Interval,
    Uuid,
    Enum,
    Other,
}

impl Leaf {
    pub(super) fn of(column: &ColumnDescriptor) -> Self {
        match (column.physical_type(), column.converted_type(), column.logical_type_ref()) {
            (PhysicalType::INT96, _, _) => Self::Int96,
            (_, ConvertedType::INTERVAL, _) => Self::Interval,
            (_, _, Some(LogicalType::Uuid)) => Self::Uuid,
            (_, ConvertedType::ENUM, _) => Self::Enum,
            _ => Self::Other,
        }
    }
}

/// `node` with its intervals as bare bytes, since the crate reads no type with all their parts.
pub(super) fn without_intervals(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let plain = match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(without_intervals).try_collect()?,
        },
        Type::PrimitiveType { physical_type, type_length, .. }
            if info.converted_type() == ConvertedType::INTERVAL =>
        {
            let bytes = Type::primitive_type_builder(info.name(), *physical_type);
            bytes.with_length(*type_length).with_repetition(info.repetition()).build()?
        }
        Type::PrimitiveType { .. } => return Ok(Arc::clone(node)),
    };
    Ok(Arc::new(plain))
}

/// The field to ask the crate for in place of `field`. Takes its leaves from `leaves`.
pub(super) fn requested(field: &FieldRef, leaves: &mut dyn Iterator<Item = Leaf>) -> FieldRef {
    let data_type = match children(field.data_type()) {
        [] => match leaves.next() {
            Some(Leaf::Int96) => types::timestamptz(),
            Some(Leaf::Enum) => DataType::Utf8,
            _ => return Arc::clone(field),
        },
        fields => {
            let fields = fields.iter().map(|field| requested(field, leaves)).collect();
            with_children(field.data_type(), fields)
        }
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Turns the bytes of UUIDs and intervals into text. `leaves` are those of the batch's columns.
pub(super) fn decode(batch: RecordBatch, leaves: &[Leaf]) -> Result<RecordBatch> {
    if !leaves.iter().any(|leaf| matches!(leaf, Leaf::Uuid | Leaf::Interval)) {
        return Ok(batch);
    }
    let (schema, columns, rows) = batch.into_parts();
    let (fields, columns) = decode_all(schema.fields(), columns, &mut leaves.iter().copied())?;
    let size = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &size)?)
}

fn decode_all(
    fields: &[FieldRef],
    columns: Vec<ArrayRef>,
    leaves: &mut dyn Iterator<Item = Leaf>,
) -> Result<(Vec<FieldRef>, Vec<ArrayRef>)> {
    fields.iter().zip(columns).map(|(field, values)| decode_one(field, values, leaves)).collect()
}

fn decode_one(
    field: &FieldRef,
    values: ArrayRef,
    leaves: &mut dyn Iterator<Item = Leaf>,
) -> Result<(FieldRef, ArrayRef)> {
    let text = |ty: PgType, texts: StringViewArray| {
        let field = ty.field(field.name()).with_nullable(field.is_nullable());
        Ok((Arc::new(field), Arc::new(texts) as ArrayRef))
    };
    match children(field.data_type()) {
        [] => match (leaves.next(), values.as_fixed_size_binary_opt()) {
            (Some(Leaf::Uuid), Some(bytes)) => {
                let uuids = bytes.iter().map(|bytes| Uuid::from_slice(bytes?).ok());
                text(PgType::Uuid, uuids.map(|uuid| Some(uuid?.to_string())).collect())
            }
            (Some(Leaf::Interval), Some(bytes)) => {
                let spans: IntervalMonthDayNanoArray = bytes.iter().map(|b| interval(b?)).collect();
                let spans: ArrayRef = Arc::new(spans);
                text(PgType::Text, codec::to_text(&spans, PgType::Interval, Zone::UTC)?)
            }
            _ => Ok((Arc::clone(field), values)),
        },
        fields => {
            let data = values.to_data();
            let columns = data.child_data().iter().cloned().map(make_array).collect();
            let (fields, columns) = decode_all(fields, columns, leaves)?;
            let data_type = with_children(field.data_type(), fields);
            let columns = columns.iter().map(|values| values.to_data()).collect();
            let data = data.into_builder().data_type(data_type.clone()).child_data(columns);
            let field = field.as_ref().clone().with_data_type(data_type);
            Ok((Arc::new(field), make_array(data.build()?)))
        }
    }
}

/// Months, days and milliseconds, each in four bytes, little-endian.
fn interval(bytes: &[u8]) -> Option<IntervalMonthDayNano> {
    let (&[months, days, milliseconds], []) = bytes.as_chunks() else { return None };
    let nanoseconds = i64::from(u32::from_le_bytes(milliseconds)) * 1_000_000;
    Some(IntervalMonthDayNano::new(
        i32::from_le_bytes(months),
        i32::from_le_bytes(days),
        nanoseconds,
    ))
}

fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(field) | DataType::Map(field, _) => std::slice::from_ref(field),
        _ => &[],
    }
}

fn with_children(data_type: &DataType, mut fields: Vec<FieldRef>) -> DataType {
    match data_type {
        DataType::List(_) => DataType::List(fields.remove(0)),
        DataType::Map(_, is_sorted) => DataType::Map(fields.remove(0), *is_sorted),
        _ => DataType::Struct(fields.into()),
    }
}
