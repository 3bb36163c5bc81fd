//! Unconstrained `numeric` columns in a Parquet export.
//!
//! A Parquet decimal has one precision and scale, which are chosen before the first row is written.
//! So the rows are set aside and measured first, and each column gets a type that rounds none.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::codec::{self, Zone};
use skein_base::error::{Result, bail};
use skein_base::exec::SpillTable;
use skein_base::memory::Budget;
use skein_base::types::{
    Column, PackedNumeric, PgType, is_packed_numeric, map_elements, with_element_type,
};

/// The same rows, with each unconstrained `numeric` as an Arrow decimal.
pub(super) async fn with_decimals(
    mut rows: SendableRecordBatchStream,
    columns: &[Column],
    memory: &Arc<Budget>,
) -> Result<SendableRecordBatchStream> {
    let schema = rows.schema();
    let digits = schema
        .fields()
        .iter()
        .map(|field| is_packed_numeric(field.data_type()).then(Digits::default));
    let mut digits = digits.collect_vec();
    if digits.iter().all(Option::is_none) {
        return Ok(rows);
    }
    let set_aside = SpillTable::new(Arc::clone(&schema), memory);
    while let Some(batch) = rows.try_next().await? {
        for (digits, values) in digits.iter_mut().zip(batch.columns()) {
            digits.iter_mut().for_each(|digits| digits.include(values));
        }
        set_aside.push(batch.columns().to_vec())?;
    }
    let types = digits
        .iter()
        .zip(columns)
        .map(|(digits, column)| digits.map(|digits| digits.decimal_type(&column.name)).transpose());
    let types: Vec<_> = types.try_collect()?;
    let fields = schema.fields().iter().zip(&types).map(|(field, decimal)| match decimal {
        Some(decimal) => {
            Field::new(field.name(), with_element_type(field.data_type(), decimal), true)
        }
        None => Field::clone(field),
    });
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let converted = Arc::clone(&schema);
    let batches = set_aside.batches().map(move |batch| {
        // The table holds the rows' memory reservation.
        let (_reserved, batch) = (&set_aside, batch?);
        let columns = batch.columns().iter().zip(&types).map(|(values, decimal)| match decimal {
            Some(decimal) => map_elements(values, |numbers| as_decimals(numbers, decimal)),
            None => Ok(Arc::clone(values)),
        });
        Ok(RecordBatch::try_new(Arc::clone(&converted), columns.try_collect()?)?)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

fn as_decimals(numbers: &ArrayRef, decimal: &DataType) -> Result<ArrayRef> {
    let texts = codec::to_text(numbers, PgType::Numeric(None), Zone::UTC)?;
    Ok(cast_with_options(&texts, decimal, &CastOptions { safe: false, ..Default::default() })?)
}

/// The most digits that a column's values have on each side of the point.
#[derive(Clone, Copy, Default)]
struct Digits {
    whole: i64,
    places: i64,
    /// Including trailing zeros.
    shown_places: i64,
}

impl Digits {
    fn include(&mut self, values: &ArrayRef) {
        if let Some(lists) = values.as_list_opt::<i32>() {
            return lists.iter().flatten().for_each(|list| self.include(&list));
        }
        for number in values.as_binary::<i64>().iter().flatten().map(PackedNumeric::read) {
            self.whole = self.whole.max(number.whole_digits());
            self.places = self.places.max(number.min_scale().into());
            self.shown_places = self.shown_places.max(number.scale().into());
        }
    }

    /// A decimal of 38 digits if that is enough, since many readers take no more.
    fn decimal_type(self, column: &str) -> Result<DataType> {
        let scale = |precision: i64| self.shown_places.min(precision - self.whole) as i8;
        Ok(match self.whole + self.places {
            ..=38 => DataType::Decimal128(38, scale(38)),
            39..=76 => DataType::Decimal256(76, scale(76)),
            digits => bail!(
                NumericValueOutOfRange,
                "column \"{column}\" needs {digits} digits, and a Parquet decimal has at most 76: round it or cast it to text"
            ),
        })
    }
}
