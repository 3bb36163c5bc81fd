//! Drops the rows that cannot be among the first few of an `ORDER BY`, judged by its first key.

use datafusion::arrow::array::{Array, ArrayRef, Scalar, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use datafusion::arrow::compute::{concat, filter, sort_limit, take};
use datafusion::physical_expr::PhysicalSortExpr;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::column::compact;
use super::expression::BoundExpr;
use super::frame::Selection;
use super::positions::Positions;

#[derive(Clone)]
pub(crate) struct TopRows {
    key: PhysicalSortExpr,
    count: usize,
    /// The best keys of all rows so far, in order, and no more than `count`.
    best: Option<ArrayRef>,
}

impl TopRows {
    pub(crate) fn new(key: PhysicalSortExpr, count: usize) -> Self {
        Self { key, count, best: None }
    }

    /// The key that a row must equal or beat, once there are enough rows.
    pub(crate) fn threshold(&self) -> Option<ArrayRef> {
        let best = self.best.as_ref().filter(|best| best.len() == self.count)?;
        Some(best.slice(self.count.checked_sub(1)?, 1))
    }

    /// Takes the keys of further rows into account, and tells which of those reached the threshold
    /// as it stood.
    pub(crate) fn add(&mut self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let mask = self.reaches_threshold(keys)?;
        if mask.count_set_bits() > 0 {
            let keys = filter(keys, &mask.clone().into())?;
            let all = self.best.as_ref().map_or(Ok(keys.clone()), |best| concat(&[best, &keys]))?;
            self.best = Some(compact(sort_limit(&all, Some(self.key.options), Some(self.count))?));
        }
        Ok(mask)
    }

    /// The first of `rows` and those that tie with them, with their keys.
    pub(crate) async fn of(mut self, mut rows: Selection) -> Result<(Positions, ArrayRef)> {
        let key = BoundExpr::new(&self.key.expr, &rows.frame, rows.len())?;
        // Rows are mostly stored by time, so that the best come first this way.
        if self.key.options.descending {
            rows.chunks.reverse();
        }
        let mut kept = Vec::new();
        for chunk in &rows.chunks {
            kept.push(chunk.filter(&self.add(&key.evaluate(chunk)?)?));
            checkpoint().await;
        }
        if self.key.options.descending {
            kept.reverse();
        }
        let kept = Positions::concat(&kept);
        let keys = key.evaluate(&kept)?;
        let mask = self.reaches_threshold(&keys)?;
        // Not a slice, which would keep the whole column alive.
        let places = UInt32Array::from_iter_values(mask.set_indices_u32());
        Ok((kept.filter(&mask), compact(take(&keys, &places, None)?)))
    }

    pub(crate) fn reaches_threshold(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let (all, options) = (BooleanBuffer::new_set(keys.len()), self.key.options);
        let Some(threshold) = self.threshold() else { return Ok(all) };
        let is_valid = keys.nulls().map_or(all.clone(), |nulls| nulls.inner().clone());
        if threshold.is_null(0) {
            return Ok(if options.nulls_first { !&is_valid } else { all });
        }
        let compare = if options.descending { gt_eq } else { lt_eq };
        let reaches = compare(keys, &Scalar::new(threshold))?.into_parts().0;
        Ok(if options.nulls_first { &reaches | &!&is_valid } else { &reaches & &is_valid })
    }
}
