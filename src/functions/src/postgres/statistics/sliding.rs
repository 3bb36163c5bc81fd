//! A statistic of a sliding frame, in amortized constant time for each row.
//!
//! This is a queue made of two stacks. The frame is cut at a pivot. The rows after it have one
//! summary, which grows as rows enter. The rows before it have a summary for each suffix that is a
//! whole number of blocks, and these are dropped as rows leave. When the frame's start passes the
//! pivot, the pivot moves to the frame's end.

use std::collections::VecDeque;
use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use super::accumulator::{for_each_row, value_of};
use super::{Statistic, Summary};

/// The rows in a block. A frame of no more is added up from its start, as PostgreSQL does, so even
/// the last bits of a weekly or monthly average are PostgreSQL's.
const BLOCK: usize = 32;

/// Positions count the rows that have entered the frame.
#[derive(Debug)]
pub(super) struct Sliding<S: Statistic> {
    statistic: S,
    rows: VecDeque<<S::Summary as Summary>::Row>,
    /// The position of the first of `rows`.
    start: usize,
    pivot: usize,
    /// The summaries of the last block before the pivot, of the last two, and so on.
    suffixes: Vec<S::Summary>,
    /// The summary of the rows from the pivot to `tail_end`.
    tail: S::Summary,
    tail_end: usize,
}

impl<S: Statistic> Sliding<S> {
    pub(super) fn new(statistic: S) -> Self {
        let (rows, suffixes, tail) = Default::default();
        Self { statistic, rows, start: 0, pivot: 0, suffixes, tail, tail_end: 0 }
    }

    fn summarize(&self, positions: Range<usize>) -> Result<S::Summary> {
        let mut summary = S::Summary::default();
        for row in self.rows.range(positions.start - self.start..positions.end - self.start) {
            summary.add(row.clone())?;
        }
        Ok(summary)
    }

    fn move_pivot(&mut self, end: usize) -> Result<()> {
        (self.pivot, self.tail_end, self.tail) = (end, end, Default::default());
        self.suffixes.clear();
        for block in 0..self.rows.len() / BLOCK {
            let mut suffix = self.summarize(end - (block + 1) * BLOCK..end - block * BLOCK)?;
            if let Some(rest) = self.suffixes.last() {
                suffix.merge(rest)?;
            }
            self.suffixes.push(suffix);
        }
        Ok(())
    }

    fn summary(&mut self) -> Result<S::Summary> {
        let end = self.start + self.rows.len();
        if self.rows.len() <= BLOCK {
            return self.summarize(self.start..end);
        }
        if self.start > self.pivot {
            self.move_pivot(end)?;
        }
        self.tail.merge(&self.summarize(self.tail_end..end)?)?;
        self.tail_end = end;
        self.suffixes.truncate((self.pivot - self.start) / BLOCK);
        let mut summary = self.summarize(self.start..self.pivot - self.suffixes.len() * BLOCK)?;
        for later in self.suffixes.last().into_iter().chain([&self.tail]) {
            summary.merge(later)?;
        }
        Ok(summary)
    }
}

impl<S: Statistic> Accumulator for Sliding<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let row = S::Summary::rows(arguments);
        for_each_row(arguments, None, |at| {
            self.rows.push_back(row(at));
            Ok(())
        })
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for_each_row(arguments, None, |_| {
            self.rows.pop_front();
            self.start += 1;
            Ok(())
        })
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        value_of(self.statistic, &self.summary()?)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.rows.capacity() * size_of::<<S::Summary as Summary>::Row>()
            + self.suffixes.capacity() * size_of::<S::Summary>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame has no state to merge")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame has no state to merge")
    }
}
