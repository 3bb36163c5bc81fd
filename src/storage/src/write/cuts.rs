//! Where in a sorted run one segment ends and the next begins.
//!
//! A merge must not be cut again where its inputs were, or it would stay due for ever. So `tiers`
//! recognises both reasons for a cut from the catalog: the leading column, and the size of text.

use std::ops::Range;

use datafusion::arrow::array::{Array, StringViewArray, UInt32Array};
use skein_base::error::Result;
use skein_catalog::{ColumnId, TableDef};

use super::buffer::BufferedColumn;
use super::sort::BufferedRows;
use crate::columnar::NULL_CODE;

/// A segment of its own is worth having from about this many rows.
pub(super) const MIN_CUT_ROWS: usize = 1 << 18;

/// About the most distinct text in one column of a segment. A query holds the columns that it reads
/// whole and cannot spill them, so none should be much larger than a full segment's integers.
pub(super) const MAX_TEXT_BYTES: usize = 32 << 20;

/// The column at whose changes a large sorted run is cut, if the table has one.
pub(super) fn cut_column(def: &TableDef) -> Option<ColumnId> {
    let leading = def.order_by.first().copied();
    leading.filter(|id| Some(*id) != def.partition_by && def.cluster_by.is_empty())
}

impl BufferedRows<'_> {
    /// The part of `order` that each segment takes.
    pub(super) fn cuts(&self, order: &[u32]) -> Result<Vec<Range<usize>>> {
        self.cut_by_text(order, self.cut_by_leading_column(order)?)
    }

    /// Cuts where the [`cut_column`] changes, so that a query for one value of it can skip the
    /// other segments by their bounds.
    fn cut_by_leading_column(&self, order: &[u32]) -> Result<Vec<Range<usize>>> {
        let leading = cut_column(self.def).filter(|_| order.len() > MIN_CUT_ROWS);
        let (mut cuts, mut piece) = (Vec::new(), 0..order.len());
        if let Some(leading) = leading {
            let same = self.equality(&[leading])?;
            piece.end = 0;
            for equal_rows in order.chunk_by(|a, b| same(*a, *b)) {
                if !piece.is_empty() && piece.len().max(equal_rows.len()) >= MIN_CUT_ROWS {
                    cuts.push(piece.clone());
                    piece.start = piece.end;
                }
                piece.end += equal_rows.len();
            }
        }
        cuts.push(piece);
        Ok(cuts)
    }

    /// Cuts at [`MAX_TEXT_BYTES`]: between key groups, unless waiting for one to end would double
    /// the text.
    fn cut_by_text(&self, order: &[u32], pieces: Vec<Range<usize>>) -> Result<Vec<Range<usize>>> {
        let mut counters: Vec<_> =
            self.columns.iter().filter_map(DistinctTextCounter::if_large).collect();
        if counters.is_empty() {
            return Ok(pieces);
        }
        let has_cluster_key = !self.def.cluster_by.is_empty();
        let same_key_group = self.equality(&self.def.cluster_by)?;
        let mut cuts = Vec::new();
        for Range { mut start, end } in pieces {
            while start < end {
                counters.iter_mut().for_each(DistinctTextCounter::clear);
                let fills = |&[row, next]: &[u32; 2]| {
                    let bytes =
                        counters.iter_mut().map(|counter| counter.add(row)).max().unwrap_or(0);
                    bytes > 2 * MAX_TEXT_BYTES
                        || bytes > MAX_TEXT_BYTES && !(has_cluster_key && same_key_group(row, next))
                };
                let last = order[start..end].array_windows().position(fills);
                start = cuts.push_mut(start..last.map_or(end, |last| start + last + 1)).end;
            }
        }
        Ok(cuts)
    }
}

/// Counts the bytes of distinct text in some rows of a column.
struct DistinctTextCounter<'a> {
    values: &'a StringViewArray,
    codes: UInt32Array,
    is_seen: Vec<bool>,
    bytes: usize,
}

impl<'a> DistinctTextCounter<'a> {
    fn if_large(column: &'a BufferedColumn) -> Option<Self> {
        let BufferedColumn::Text { values, codes } = column else { return None };
        (values.lengths().map(stored_bytes).sum::<usize>() > MAX_TEXT_BYTES).then(|| Self {
            values,
            codes: codes.by_row(),
            is_seen: vec![false; values.len()],
            bytes: 0,
        })
    }

    /// Adds a row, and returns the bytes counted so far.
    fn add(&mut self, row: u32) -> usize {
        let code = self.codes.value(row as usize);
        if code != NULL_CODE && !std::mem::replace(&mut self.is_seen[code as usize], true) {
            self.bytes += stored_bytes(self.values.value(code as usize).len() as u32);
        }
        self.bytes
    }

    fn clear(&mut self) {
        self.is_seen.fill(false);
        self.bytes = 0;
    }
}

/// In a dictionary page, each text follows its length.
fn stored_bytes(length: u32) -> usize {
    size_of::<u32>() + length as usize
}
