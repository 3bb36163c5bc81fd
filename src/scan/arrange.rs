//! The order of rows in a segment.

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::{SortColumn, SortOptions, lexsort_to_indices};

use crate::error::Result;

/// The rows' positions in stored order. Text may be `Utf8View` or, which is faster, a
/// `Dictionary(UInt32, Utf8View)` whose values are distinct. `time` is the partition column.
pub(crate) fn arrange(
    rows: usize,
    cluster_by: &[ArrayRef],
    order_by: &[ArrayRef],
    time: Option<&ArrayRef>,
) -> Result<UInt32Array> {
    let options = Some(SortOptions { descending: false, nulls_first: false });
    let keys = cluster_by.iter().chain(order_by).chain(time);
    let keys: Vec<_> = keys.map(|key| SortColumn { values: key.clone(), options }).collect();
    if keys.is_empty() {
        return Ok(UInt32Array::from_iter_values(0..rows as u32));
    }
    Ok(lexsort_to_indices(&keys, None)?)
}
