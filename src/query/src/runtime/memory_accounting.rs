//! Corrects the memory accounting of the operators that buffer all their input.
//!
//! ```text
//! SortExec               SortExec
//!   input          =>      CompactExec
//!                            input
//!
//! WindowAggExec          WindowAggExec
//!   input          =>      ReserveExec
//!                            input
//! ```
//!
//! A sort counts every buffer that a batch points into, so a batch sliced from a large column or
//! hash table would be spilled almost alone. `CompactExec` first copies such a batch out of those
//! buffers.
//!
//! A window over whole partitions counts nothing, and then copies all its input without yielding.
//! `ReserveExec` reserves that memory on its behalf. Any other window keeps the rows that its
//! frames still need, unreserved. `CheckpointExec` keeps it from outrunning the memory monitor.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::{FutureExt, StreamExt, stream};
use skein_base::memory::checkpoint;
use skein_storage::columnar::compact;

use super::passthrough::passthrough;
use super::{BatchStream, Plan};

/// A column whose buffers are smaller than this is not worth a copy.
const MIN_COMPACTED_BYTES: usize = 128 << 10;

pub(super) fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    let input = || node.children()[0].clone();
    let wrapped = if node.is::<SortExec>() && node.fetch().is_none() {
        passthrough("CompactExec", input(), compacted)
    } else if node.is::<WindowAggExec>() {
        passthrough("ReserveExec", input(), reserved)
    } else if node.is::<BoundedWindowAggExec>() {
        passthrough("CheckpointExec", input(), with_checkpoints)
    } else {
        return Ok(None);
    };
    replace_children_if_necessary(node.clone(), vec![wrapped]).map(Some)
}

fn with_checkpoints(rows: BatchStream, _: &TaskContext) -> BatchStream {
    let schema = rows.schema();
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.then(|batch| checkpoint().map(|()| batch))))
}

fn compacted(rows: BatchStream, _: &TaskContext) -> BatchStream {
    let schema = rows.schema();
    let compacted = rows.map(|batch| {
        let batch = batch?;
        if batch
            .columns()
            .iter()
            .all(|column| column.get_buffer_memory_size() < MIN_COMPACTED_BYTES)
        {
            return Ok(batch);
        }
        let columns = batch.columns().iter().map(compact_column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, compacted))
}

/// Returns `column`, copied if its buffers are over twice the size of its values.
fn compact_column(column: &ArrayRef) -> Result<ArrayRef> {
    let column = compact(column.clone());
    if column.get_buffer_memory_size() <= 2 * column.to_data().get_slice_memory_size()? {
        return Ok(column);
    }
    Ok(take(&column, &UInt32Array::from_iter_values(0..column.len() as u32), None)?)
}

fn reserved(rows: BatchStream, context: &TaskContext) -> BatchStream {
    let (schema, mut rows) = (rows.schema(), rows);
    let reservation = MemoryConsumer::new("a window function").register(context.memory_pool());
    let mut counter = RecordBatchMemoryCounter::new();
    let reserved = stream::poll_fn(move |cx| {
        rows.poll_next_unpin(cx).map(|next| match next {
            Some(Ok(batch)) => {
                Some(reservation.try_grow(counter.count_batch(&batch)).map(|()| batch))
            }
            Some(Err(error)) => Some(Err(error)),
            // At the end of input, reserve for the window's copy and for the function's results.
            None => reservation.try_grow(2 * reservation.size()).err().map(Err),
        })
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, reserved))
}
