//! Which UTC day each row belongs to.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use skein_base::error::{Result, bail, error};
use skein_catalog::{Day, TableDef};

/// The positions of each day's rows, in input order.
pub(super) fn split(def: &TableDef, batch: &RecordBatch) -> Result<Vec<(Day, UInt32Array)>> {
    let Some(position) = def.partition_by.and_then(|id| def.position(id)) else {
        return Ok(vec![(None, UInt32Array::from_iter_values(0..batch.num_rows() as u32))]);
    };
    let (name, column) = (&def.columns[position].name, batch.column(position));
    if column.null_count() > 0 {
        bail!(NotNullViolation, "null value in column \"{name}\", which partitions the table");
    }
    let per_day = if *column.data_type() == DataType::Date32 { 1 } else { MICROSECONDS_IN_DAY };
    let times = cast(column, &DataType::Int64)?;
    let days: Vec<i64> =
        times.as_primitive::<Int64Type>().values().iter().map(|t| t.div_euclid(per_day)).collect();

    let mut rows_by_day = BTreeMap::<i64, Vec<u32>>::new();
    let mut start = 0;
    for same_day in days.chunk_by(PartialEq::eq) {
        let end = start + same_day.len() as u32;
        rows_by_day.entry(same_day[0]).or_default().extend(start..end);
        start = end;
    }
    let dated = |(day, rows): (i64, Vec<u32>)| {
        let date = i32::try_from(day).ok().and_then(NaiveDate::from_epoch_days).ok_or_else(|| {
            error!(DatetimeFieldOverflow, "column \"{name}\" partitions the table, so it must be finite and on the calendar")
        })?;
        Ok((Some(date), rows.into()))
    };
    rows_by_day.into_iter().map(dated).collect()
}
