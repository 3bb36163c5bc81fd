//! Writes the values of a column in either form.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType, UInt32Type,
};

use super::array::{quote_element, quote_field};
use super::number::{write_float, write_integer};
use super::{Format, Zone, binary, calendar, interval, length_prefixed, numeric, string};
use crate::error::{Result, bail};
use crate::types::PgType;

/// Appends the value of a row that is not NULL.
type WriteFn = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync>;

pub struct ColumnWriter {
    nulls: Option<NullBuffer>,
    write: WriteFn,
}

impl ColumnWriter {
    pub fn new(values: &ArrayRef, ty: PgType, format: Format, zone: Zone) -> Result<Self> {
        let values = conform(values, ty)?;
        let write = match format {
            Format::Text => text_writer(&values, ty, zone)?,
            Format::Binary => binary_writer(&values, ty, zone)?,
        };
        Ok(Self { nulls: values.logical_nulls(), write })
    }

    pub fn text(values: &ArrayRef, ty: PgType, zone: Zone) -> Result<Self> {
        Self::new(values, ty, Format::Text, zone)
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the value of a row that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        (self.write)(row, out);
    }

    /// Appends a length and the value, or the length -1 for NULL.
    pub(crate) fn write_field(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            out.extend_from_slice(&(-1_i32).to_be_bytes());
        } else {
            length_prefixed(out, |out| self.write(row, out));
        }
    }
}

/// Casts values to the Arrow type of `ty`, unless their own type says more about how they print.
fn conform(values: &ArrayRef, ty: PgType) -> Result<ArrayRef> {
    let wanted = match (values.data_type(), ty) {
        (DataType::Decimal128(..) | DataType::LargeBinary, PgType::Numeric(_))
        | (DataType::Struct(_) | DataType::List(_), _) => return Ok(Arc::clone(values)),
        (DataType::Utf8View, _) if ty.is_object_name() => return Ok(Arc::clone(values)),
        _ => ty.data_type(),
    };
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(values, &wanted, &exact)?)
}

fn each<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'static,
) -> WriteFn {
    let values = values.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

fn each_text(
    values: &ArrayRef,
    write: impl Fn(&str, &mut Vec<u8>) + Send + Sync + 'static,
) -> WriteFn {
    let values = values.as_string_view().clone();
    Box::new(move |row, out| write(values.value(row), out))
}

fn text_writer(values: &ArrayRef, ty: PgType, zone: Zone) -> Result<WriteFn> {
    Ok(match values.data_type() {
        DataType::Utf8View => match ty {
            PgType::Bpchar(Some(width)) => each_text(values, move |text, out| {
                out.extend_from_slice(text.as_bytes());
                out.extend((text.chars().count()..width as usize).map(|_| b' '));
            }),
            _ => each_text(values, |text, out| out.extend_from_slice(text.as_bytes())),
        },
        DataType::Boolean => {
            let values = values.as_boolean().clone();
            Box::new(move |row, out| out.push(if values.value(row) { b't' } else { b'f' }))
        }
        DataType::Int16 => each::<Int16Type>(values, write_integer),
        DataType::Int32 => each::<Int32Type>(values, write_integer),
        DataType::Int64 if ty == PgType::Tid => each::<Int64Type>(values, super::tid::write_text),
        DataType::Int64 => each::<Int64Type>(values, write_integer),
        DataType::UInt32 => each::<UInt32Type>(values, write_integer),
        DataType::Float32 => each::<Float32Type>(values, write_float),
        DataType::Float64 => each::<Float64Type>(values, write_float),
        &DataType::Decimal128(_, scale) => each::<Decimal128Type>(values, move |value, out| {
            numeric::write_decimal(itoa::Buffer::new().format(value), scale.into(), out);
        }),
        DataType::LargeBinary => {
            let values = values.as_binary::<i64>().clone();
            Box::new(move |row, out| numeric::write_packed(values.value(row), out))
        }
        DataType::Date32 => each::<Date32Type>(values, calendar::write_date),
        DataType::Time64(_) => each::<Time64MicrosecondType>(values, calendar::write_time),
        DataType::Timestamp(_, label) => {
            let zone = label.is_some().then_some(zone);
            each::<TimestampMicrosecondType>(values, move |micros, out| {
                calendar::write_timestamp(micros, zone, out);
            })
        }
        DataType::Interval(_) => each::<IntervalMonthDayNanoType>(values, interval::write_interval),
        DataType::Binary => {
            let values = values.as_binary::<i32>().clone();
            Box::new(move |row, out| string::write_bytea(values.value(row), out))
        }
        DataType::List(_) => array_text(values.as_list(), ty, zone)?,
        DataType::Struct(_) => record_text(values.as_struct(), zone)?,
        other => bail!(FeatureNotSupported, "values of Arrow type {other} have no text form"),
    })
}

fn binary_writer(values: &ArrayRef, ty: PgType, zone: Zone) -> Result<WriteFn> {
    macro_rules! big_endian {
        ($arrow:ty) => {
            each::<$arrow>(values, |value, out| out.extend_from_slice(&value.to_be_bytes()))
        };
    }
    Ok(match values.data_type() {
        DataType::Utf8View => match ty {
            PgType::Jsonb => each_text(values, |json, out| {
                out.push(binary::JSONB_VERSION);
                out.extend_from_slice(json.as_bytes());
            }),
            PgType::Uuid => each_text(values, |text, out| {
                out.extend_from_slice(string::parse_uuid(text).unwrap_or_default().as_bytes());
            }),
            PgType::Inet | PgType::Cidr => each_text(values, move |text, out| {
                let _never_fails =
                    super::Network::parse(text, ty).map(|own| own.write_binary(ty, out));
            }),
            _ if ty.is_object_name() => {
                bail!(FeatureNotSupported, "{ty} has no binary form here; cast it to text or oid")
            }
            _ => text_writer(values, ty, zone)?,
        },
        DataType::Boolean => {
            let values = values.as_boolean().clone();
            Box::new(move |row, out| out.push(values.value(row).into()))
        }
        DataType::Int16 => big_endian!(Int16Type),
        DataType::Int32 => big_endian!(Int32Type),
        DataType::Int64 if ty == PgType::Tid => each::<Int64Type>(values, super::tid::write_binary),
        DataType::Int64 => big_endian!(Int64Type),
        DataType::UInt32 => big_endian!(UInt32Type),
        DataType::Float32 => big_endian!(Float32Type),
        DataType::Float64 => big_endian!(Float64Type),
        DataType::Time64(_) => big_endian!(Time64MicrosecondType),
        DataType::Decimal128(..) | DataType::LargeBinary => {
            let text = text_writer(values, ty, zone)?;
            Box::new(move |row, out| {
                let start = out.len();
                text(row, out);
                numeric::text_to_binary(start, out);
            })
        }
        DataType::Date32 => each::<Date32Type>(values, binary::write_date),
        DataType::Timestamp(..) => {
            each::<TimestampMicrosecondType>(values, binary::write_timestamp)
        }
        DataType::Interval(_) => each::<IntervalMonthDayNanoType>(values, binary::write_interval),
        DataType::Binary => {
            let values = values.as_binary::<i32>().clone();
            Box::new(move |row, out| out.extend_from_slice(values.value(row)))
        }
        DataType::List(_) => array_binary(values.as_list(), ty, zone)?,
        DataType::Struct(_) => record_binary(values.as_struct(), zone)?,
        other => bail!(FeatureNotSupported, "values of Arrow type {other} have no binary form"),
    })
}

fn element_writer(
    list: &ListArray,
    ty: PgType,
    format: Format,
    zone: Zone,
) -> Result<ColumnWriter> {
    let element = ty.element().unwrap_or_else(|| PgType::from_arrow(&list.value_type()));
    ColumnWriter::new(list.values(), element, format, zone)
}

fn array_text(list: &ListArray, ty: PgType, zone: Zone) -> Result<WriteFn> {
    let elements = element_writer(list, ty, Format::Text, zone)?;
    let offsets = list.offsets().clone();
    let is_nested = matches!(list.value_type(), DataType::List(_));
    let (open, between, close) = match ty {
        PgType::Int2Vector | PgType::OidVector => (None, b' ', None),
        _ => (Some(b'{'), b',', Some(b'}')),
    };
    Ok(Box::new(move |row, out| {
        out.extend(open);
        for (index, at) in (offsets[row] as usize..offsets[row + 1] as usize).enumerate() {
            out.extend((index > 0).then_some(between));
            let start = out.len();
            if elements.is_null(at) {
                out.extend_from_slice(b"NULL");
            } else {
                elements.write(at, out);
                if !is_nested {
                    quote_element(start, out);
                }
            }
        }
        out.extend(close);
    }))
}

fn array_binary(list: &ListArray, ty: PgType, zone: Zone) -> Result<WriteFn> {
    if matches!(list.value_type(), DataType::List(_) | DataType::Struct(_)) {
        bail!(FeatureNotSupported, "arrays of arrays or of records have no binary form here");
    }
    let elements = element_writer(list, ty, Format::Binary, zone)?;
    let offsets = list.offsets().clone();
    Ok(Box::new(move |row, out| {
        let range = offsets[row] as usize..offsets[row + 1] as usize;
        let has_nulls = range.clone().any(|at| elements.is_null(at));
        binary::write_array_header(ty, range.len(), has_nulls, out);
        range.for_each(|at| elements.write_field(at, out));
    }))
}

fn field_writers(
    record: &StructArray,
    format: Format,
    zone: Zone,
) -> Result<Vec<(PgType, ColumnWriter)>> {
    let types = record.fields().iter().map(|field| PgType::of(field));
    let writer = |(ty, values)| Ok((ty, ColumnWriter::new(values, ty, format, zone)?));
    types.zip(record.columns()).map(writer).collect()
}

fn record_text(record: &StructArray, zone: Zone) -> Result<WriteFn> {
    let fields = field_writers(record, Format::Text, zone)?;
    Ok(Box::new(move |row, out| {
        out.push(b'(');
        for (index, (_, field)) in fields.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            if !field.is_null(row) {
                let start = out.len();
                field.write(row, out);
                quote_field(start, out);
            }
        }
        out.push(b')');
    }))
}

fn record_binary(record: &StructArray, zone: Zone) -> Result<WriteFn> {
    let fields = field_writers(record, Format::Binary, zone)?;
    Ok(Box::new(move |row, out| {
        out.extend_from_slice(&(fields.len() as u32).to_be_bytes());
        for (ty, field) in &fields {
            out.extend_from_slice(&ty.oid().to_be_bytes());
            field.write_field(row, out);
        }
    }))
}
