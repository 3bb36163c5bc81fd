//! Drops the rows that cannot be among the first few of an `ORDER BY`, judged by its first key.

use datafusion::arrow::array::{Array, ArrayRef, Scalar};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use datafusion::arrow::compute::{concat, sort_limit};
use datafusion::physical_expr::PhysicalSortExpr;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::column::{Column, compact};
use super::expression::BoundExpr;
use super::frame::Selection;
use super::positions::Positions;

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

    /// Keeps the rows that are among the first of all that were given so far, and those that tie with
    /// them.
    pub(crate) async fn retain(&mut self, rows: &mut Selection) -> Result<()> {
        let key = BoundExpr::new(&self.key.expr, &rows.frame, rows.len())?;
        let (mut chunks, mut kept) = (std::mem::take(&mut rows.chunks), Vec::new());
        // Rows are mostly stored by time, so that the best come first this way.
        if self.key.options.descending {
            chunks.reverse();
        }
        for chunk in chunks {
            let keys = key.evaluate(&chunk)?;
            let mask = self.reaches_threshold(&keys)?;
            if mask.count_set_bits() > 0 {
                let keys =
                    Column::plain(keys).take(&Positions::Range(0..chunk.len()).filter(&mask))?;
                let all =
                    self.best.as_ref().map_or(Ok(keys.clone()), |best| concat(&[best, &keys]))?;
                self.best =
                    Some(compact(sort_limit(&all, Some(self.key.options), Some(self.count))?));
                kept.push((chunk.filter(&mask), keys));
            }
            checkpoint().await;
        }
        if self.key.options.descending {
            kept.reverse();
        }
        let still_kept =
            kept.iter().map(|(rows, keys)| Ok(rows.filter(&self.reaches_threshold(keys)?)));
        rows.chunks = Positions::coalesce(still_kept.collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    fn reaches_threshold(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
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
