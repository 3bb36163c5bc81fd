//! Window functions over rows that already lie partition by partition, in the window's order.

use std::sync::Arc;

use datafusion::arrow::array::{UInt32Array, UInt64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::physical_expr::PhysicalExprRef;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;

use super::column::{Codes, Column};
use super::expression::BoundExpr;
use super::frame::Selection;
use super::positions::{Positions, pack};

#[derive(Debug)]
pub struct Window {
    /// Positions of the partitioning columns in the frame.
    pub partition_by: Vec<usize>,
    pub outputs: Vec<WindowOutput<PhysicalExprRef>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowOutput<E> {
    /// The value this many rows earlier in the partition: `lag` if positive, `lead` if negative,
    /// and the row's own if 0.
    Shifted(E, i64),
    RowNumber,
}

impl Window {
    /// A column for each output, and their length.
    pub fn evaluate(&self, input: &Selection) -> Result<(Vec<Column>, usize)> {
        let rows = Positions::concat(&input.chunks);
        let keys: Vec<&Column> =
            self.partition_by.iter().map(|&key| &input.frame.columns[key]).collect();
        let starts = group_starts(&keys, &rows)?;
        let outputs = self.outputs.iter().map(|output| match output {
            WindowOutput::Shifted(value, by) => {
                let values = BoundExpr::new(value, &input.frame, rows.len())?.select(&rows)?;
                if *by == 0 { Ok(values) } else { values.select_or_null(&shifted(&starts, *by)) }
            }
            WindowOutput::RowNumber => {
                let numbers = starts.iter().scan(0, |number, start| {
                    *number = if start { 1 } else { *number + 1 };
                    Some(*number)
                });
                Ok(Column::plain(Arc::new(UInt64Array::from_iter_values(numbers))))
            }
        });
        Ok((outputs.collect::<Result<_>>()?, rows.len()))
    }
}

/// Which of `rows` differ in some key from the one before. The first always does.
pub(crate) fn group_starts(keys: &[&Column], rows: &Positions) -> Result<BooleanBuffer> {
    let mut starts = vec![0; rows.len()];
    let Some((first, others)) = starts.split_first_mut() else { return Ok(pack(starts)) };
    *first = 1;
    for key in keys {
        match &key.codes {
            Some(Codes::Same) => {}
            Some(codes) => {
                let codes = codes.map(rows, |code| code);
                for ((start, before), code) in others.iter_mut().zip(&codes).zip(&codes[1..]) {
                    *start |= u8::from(before != code);
                }
            }
            None => {
                let values = key.take(rows)?;
                let differs =
                    distinct(&values.slice(0, others.len()), &values.slice(1, others.len()))?;
                differs.values().set_indices().for_each(|at| others[at] = 1);
            }
        }
    }
    Ok(pack(starts))
}

/// For each row, the one `by` earlier, or NULL if that is in another partition.
fn shifted(starts: &BooleanBuffer, by: i64) -> UInt32Array {
    let len = starts.len();
    let distance = by.unsigned_abs().min(len as u64) as usize;
    let mut inside = vec![1; len];
    for edge in starts.set_indices().chain([len]) {
        match by > 0 {
            true => inside[edge..len.min(edge + distance)].fill(0),
            false => inside[edge.saturating_sub(distance)..edge].fill(0),
        }
    }
    let source = |row: usize| match by > 0 {
        true => row.saturating_sub(distance) as u32,
        false => (row + distance).min(len - 1) as u32,
    };
    UInt32Array::new((0..len).map(source).collect(), Some(NullBuffer::new(pack(inside))))
}
