//! Comparing rows by an `ORDER BY`.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, AsArray, DynComparator, make_comparator};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::physical_expr::PhysicalSortExpr;
use skein_base::error::Result;

use super::expression::BoundExpr;
use super::frame::Frame;
use super::positions::Positions;

/// The order of some rows of a frame, which are named by their place among those rows.
pub(super) struct RowOrder(Vec<KeyOrder>);

enum KeyOrder {
    /// Spares a time, which is the usual key, a call through a pointer for each comparison.
    Integers {
        values: ScalarBuffer<i64>,
        descending: bool,
    },
    Other(DynComparator),
}

impl RowOrder {
    pub(super) fn new(keys: &[PhysicalSortExpr], frame: &Frame, rows: &Positions) -> Result<Self> {
        let order = |key: &PhysicalSortExpr| {
            let values = BoundExpr::new(&key.expr, frame, rows.len())?.evaluate(rows)?;
            Ok(match values.data_type() {
                DataType::Int64 | DataType::Timestamp(..) if values.null_count() == 0 => {
                    let integers = cast(&values, &DataType::Int64)?;
                    let values = integers.as_primitive::<Int64Type>().values().clone();
                    KeyOrder::Integers { values, descending: key.options.descending }
                }
                _ => KeyOrder::Other(make_comparator(&values, &values, key.options)?),
            })
        };
        keys.iter().map(order).collect::<Result<_>>().map(Self)
    }

    #[inline]
    pub(super) fn compare(&self, a: u32, b: u32) -> Ordering {
        let (a, b) = (a as usize, b as usize);
        for key in &self.0 {
            let order = match key {
                KeyOrder::Integers { values, descending: false } => values[a].cmp(&values[b]),
                KeyOrder::Integers { values, descending: true } => values[b].cmp(&values[a]),
                KeyOrder::Other(compare) => compare(a, b),
            };
            if order.is_ne() {
                return order;
            }
        }
        Ordering::Equal
    }
}
