//! What a commit records about a segment's columns, so that planning opens no file.
//!
//! Bounds are exact. Where they would be long, or the type has none, the column is left unknown.

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use skein_base::error::Result;
use skein_catalog::{Bound, Bounds};

const MAX_TEXT_BOUND_BYTES: usize = 200;

pub(super) fn all_null(rows: usize) -> Bounds {
    Bounds { range: None, nulls: rows as u64 }
}

pub(super) fn of_text<'a>(
    distinct: impl Iterator<Item = &'a str> + Clone,
    nulls: usize,
) -> Option<Bounds> {
    let Some((least, greatest)) = distinct.clone().min().zip(distinct.max()) else {
        return Some(all_null(nulls));
    };
    (least.len().max(greatest.len()) <= MAX_TEXT_BOUND_BYTES).then(|| Bounds {
        range: Some((Bound::Text(least.into()), Bound::Text(greatest.into()))),
        nulls: nulls as u64,
    })
}

pub(super) fn of_values(values: &ArrayRef) -> Result<Option<Bounds>> {
    if values.null_count() == values.len() {
        return Ok(Some(all_null(values.len())));
    }
    Ok(as_integers(values)?.map(|integers| Bounds {
        range: min(&integers).map(Bound::Integer).zip(max(&integers).map(Bound::Integer)),
        nulls: values.null_count() as u64,
    }))
}

/// The values as the integers of [`Bound::Integer`], if their type has such bounds.
pub(super) fn as_integers(values: &ArrayRef) -> Result<Option<Int64Array>> {
    if !is_integral(values.data_type()) && *values.data_type() != DataType::Boolean {
        return Ok(None);
    }
    Ok(Some(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
}

pub(super) fn is_integral(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_temporal() && !matches!(data_type, DataType::Interval(_))
}
