//! Comparing rows, by an `ORDER BY` or for equality.

use std::cmp::Ordering;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, MAX_INLINE_VIEW_LEN, StringViewArray, make_comparator,
};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::physical_expr::PhysicalSortExpr;
use skein_base::error::Result;

use super::expression::BoundExpr;
use super::frame::Frame;
use super::positions::Positions;

/// The order of some rows of a frame, which are named by their place among those rows.
pub(super) struct RowOrder(Vec<SortKey>);

enum SortKey {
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
            Ok(match as_integers(&values) {
                Some(values) => SortKey::Integers { values, descending: key.options.descending },
                None => SortKey::Other(make_comparator(&values, &values, key.options)?),
            })
        };
        keys.iter().map(order).collect::<Result<_>>().map(Self)
    }

    /// For each of `len` rows, whether it belongs after the next one.
    pub(super) fn descents(&self, len: usize) -> Vec<bool> {
        let mut descents: Vec<_> = match &self.0[..] {
            [SortKey::Integers { values, descending }] => {
                let pairs = values.iter().zip(values.iter().skip(1));
                pairs.map(|(own, next)| if *descending { own < next } else { own > next }).collect()
            }
            _ => (1..len as u32).map(|next| self.compare(next - 1, next).is_gt()).collect(),
        };
        descents.push(false);
        descents
    }

    #[inline]
    pub(super) fn compare(&self, a: u32, b: u32) -> Ordering {
        let (a, b) = (a as usize, b as usize);
        for key in &self.0 {
            let order = match key {
                SortKey::Integers { values, descending: false } => values[a].cmp(&values[b]),
                SortKey::Integers { values, descending: true } => values[b].cmp(&values[a]),
                SortKey::Other(compare) => compare(a, b),
            };
            if order.is_ne() {
                return order;
            }
        }
        Ordering::Equal
    }
}

/// Whether a value of one array equals one of another. NULL equals NULL.
pub(super) enum Equality {
    Integers(ScalarBuffer<i64>, ScalarBuffer<i64>),
    /// Without NULLs.
    Texts(StringViewArray, StringViewArray),
    Other(DynComparator),
}

impl Equality {
    pub(super) fn new(left: &ArrayRef, right: &ArrayRef) -> Result<Self> {
        Ok(match as_integers(left).zip(as_integers(right)) {
            Some((left, right)) => Self::Integers(left, right),
            None if let Some((left, right)) = as_texts(left).zip(as_texts(right)) => {
                Self::Texts(left, right)
            }
            None => Self::Other(make_comparator(left, right, Default::default())?),
        })
    }

    #[inline]
    pub(super) fn holds(&self, left: usize, right: usize) -> bool {
        match self {
            Self::Integers(a, b) => a[left] == b[right],
            // A view holds all of a short text.
            Self::Texts(a, b) if a.views()[left] as u32 <= MAX_INLINE_VIEW_LEN => {
                a.views()[left] == b.views()[right]
            }
            Self::Texts(a, b) => a.value(left) == b.value(right),
            Self::Other(compare) => compare(left, right).is_eq(),
        }
    }
}

fn as_texts(values: &ArrayRef) -> Option<StringViewArray> {
    values.as_string_view_opt().filter(|texts| texts.null_count() == 0).cloned()
}

/// The values, if they are 64-bit integers underneath and none is NULL.
fn as_integers(values: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    let is_integer = matches!(values.data_type(), DataType::Int64 | DataType::Timestamp(..));
    let integers =
        (is_integer && values.null_count() == 0).then(|| cast(values, &DataType::Int64))?.ok()?;
    Some(integers.as_primitive::<Int64Type>().values().clone())
}
