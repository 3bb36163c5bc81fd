//! PostgreSQL's text and binary forms of values, in both directions.
//!
//! Results, parameters, `COPY`, loads and casts to and from text all come here, so a value has one
//! spelling everywhere. Work is by column: a [`ColumnWriter`] or [`ColumnBuilder`] dispatches on
//! the type once and then takes a row at a time. Text is written as PostgreSQL does with its
//! default settings (`DateStyle = 'ISO, MDY'`, `IntervalStyle = postgres`, `bytea_output = hex`).

mod array;
mod binary;
mod builder;
mod calendar;
mod datetime;
mod interval;
mod iso;
mod json;
mod json_parts;
mod network;
mod normalize;
mod number;
mod numeric;
mod opentsdb;
mod string;
mod string_pairs;
#[cfg(test)]
mod tests;
mod tid;
mod writer;
mod zone;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

pub(crate) use array::parse_array;
pub use builder::ColumnBuilder;
pub use datetime::parse_timestamp;
pub(crate) use datetime::{parse_date, parse_time, parse_timestamptz};
pub use interval::{IntervalQualifier, parse_interval, parse_qualified_interval};
pub use json::{canonical_json, check_json_size};
pub use json_parts::{json_elements, json_members, json_unquoted};
pub use network::Network;
pub use normalize::{has_several_forms, normalize, unify_nans};
pub use number::{parse_bool, parse_float, parse_integer};
pub use numeric::parse_numeric;
pub use opentsdb::{OpenTsdbLine, parse_epoch_milliseconds};
pub use string::{parse_bytea, utf8};
pub use string_pairs::{read_plain_pairs, write_pairs};
pub use writer::ColumnWriter;
pub use zone::Zone;

use crate::error::{Error, Result, error};
use crate::types::PgType;

/// Which of a value's two forms is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

pub fn from_text(text: &str, ty: PgType, zone: Zone) -> Result<ScalarValue> {
    let mut builder = ColumnBuilder::new(ty, zone)?;
    builder.push_text(text)?;
    Ok(ScalarValue::try_from_array(&builder.finish(), 0)?)
}

/// Reads each text of a column as a value of `ty`.
pub fn parse_column(texts: &ArrayRef, ty: PgType, zone: Zone) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(ty, zone)?;
    for text in cast(texts, &DataType::Utf8View)?.as_string_view() {
        match text {
            Some(text) => builder.push_text(text)?,
            None => builder.push_null(),
        }
    }
    Ok(builder.finish())
}

/// The text that a client would be sent for each value.
pub fn to_text(values: &ArrayRef, ty: PgType, zone: Zone) -> Result<StringViewArray> {
    let writer = ColumnWriter::text(values, ty, zone)?;
    let mut texts = StringViewBuilder::with_capacity(values.len());
    let mut text = Vec::new();
    for row in 0..values.len() {
        if writer.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            writer.write(row, &mut text);
            texts.append_value(String::from_utf8_lossy(&text));
        }
    }
    Ok(texts.finish())
}

/// Appends what `write` writes, after its length in bytes.
pub(crate) fn length_prefixed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

fn invalid_text(ty: PgType, text: &str) -> Error {
    error!(InvalidTextRepresentation, "invalid input syntax for type {ty}: \"{text}\"")
}
