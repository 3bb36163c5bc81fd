//! Makes the operators that keep all of their input account for it truly.
//!
//! A sort counts every buffer that a batch points into, so a batch cut from a large column or hash
//! table would be spilled almost alone; it is copied out first. A window over whole partitions
//! counts nothing, and then copies all that it holds without yielding; that is reserved for it.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{StreamExt, stream};
use skein_storage::columnar::compact;

use super::relay::relay;
use super::{Plan, Rows};

/// A column that points into less than this is not worth a copy.
const SMALL: usize = 128 << 10;

pub(super) fn mend(node: &Plan) -> Result<Option<Plan>> {
    let input = || node.children()[0].clone();
    let intake = if node.is::<SortExec>() && node.fetch().is_none() {
        relay("CompactExec", input(), compacted)
    } else if node.is::<WindowAggExec>() {
        relay("ReserveExec", input(), reserved)
    } else {
        return Ok(None);
    };
    replace_children_if_necessary(node.clone(), vec![intake]).map(Some)
}

fn compacted(rows: Rows, _: &TaskContext) -> Rows {
    let schema = rows.schema();
    let compacted = rows.map(|batch| {
        let batch = batch?;
        if batch.columns().iter().all(|column| column.get_buffer_memory_size() < SMALL) {
            return Ok(batch);
        }
        let columns = batch.columns().iter().map(detached).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, compacted))
}

fn detached(column: &ArrayRef) -> Result<ArrayRef> {
    let column = compact(column.clone());
    if column.get_buffer_memory_size() <= 2 * column.to_data().get_slice_memory_size()? {
        return Ok(column);
    }
    Ok(take(&column, &UInt32Array::from_iter_values(0..column.len() as u32), None)?)
}

fn reserved(rows: Rows, tasks: &TaskContext) -> Rows {
    let (schema, mut rows) = (rows.schema(), rows);
    let held = MemoryConsumer::new("a window function").register(tasks.memory_pool());
    let mut counter = RecordBatchMemoryCounter::new();
    let reserved = stream::poll_fn(move |context| {
        rows.poll_next_unpin(context).map(|next| match next {
            Some(Ok(batch)) => Some(held.try_grow(counter.count_batch(&batch)).map(|()| batch)),
            Some(Err(error)) => Some(Err(error)),
            // For the copy, and for the function's results.
            None => held.try_grow(2 * held.size()).err().map(Err),
        })
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, reserved))
}
