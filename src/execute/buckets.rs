//! One side of a join, dealt by its keys into spill files.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{BatchCoalescer, take_record_batch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::execution::SpillFile;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{EmptyRecordBatchStream, SpillManager};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;

const BUCKET_BITS: u32 = 5;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// About so much of each bucket waits in memory to be written together.
const WRITTEN_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub(super) struct Bucket {
    spills: SpillManager,
    /// `None` if it has no rows.
    file: Option<Arc<dyn SpillFile>>,
    /// Rows that every bucket has besides its own.
    witnesses: Vec<RecordBatch>,
}

impl Bucket {
    pub(super) fn bytes(&self) -> u64 {
        self.file.as_ref().and_then(|file| file.size()).unwrap_or(0)
    }

    pub(super) fn rows(self) -> Result<Rows> {
        let schema = self.spills.schema().clone();
        let own: Rows = match self.file {
            Some(file) => self.spills.read_spill_as_stream_unbuffered(file, None)?,
            None => Box::pin(EmptyRecordBatchStream::new(schema.clone())),
        };
        let rows = stream::iter(self.witnesses).map(Ok).chain(own);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

/// Rows with equal keys go to the same place in the result, on whichever side they are, and each
/// `round` parts those that the last left together.
///
/// `NOT IN` must know whether its list has any row and any NULL at all. With `witnessed`, every
/// bucket gets one such row of each kind.
pub(super) async fn deal(
    mut rows: Rows,
    keys: &[PhysicalExprRef],
    round: u64,
    witnessed: bool,
    spills: SpillManager,
) -> Result<Vec<Bucket>> {
    let first = rows.try_next().await?;
    let fitting = |batch: &RecordBatch| {
        WRITTEN_BYTES * batch.num_rows() / batch.get_array_memory_size().max(1)
    };
    let written_rows = first.as_ref().map_or(0, fitting).clamp(128, 2048);
    let open = |_| {
        let waiting = BatchCoalescer::new(rows.schema(), written_rows);
        Ok((waiting, spills.create_in_progress_file("a join")?))
    };
    let mut buckets = (0..BUCKETS).map(open).collect::<Result<Vec<_>>>()?;
    let (hasher, mut any_row, mut null_row) = (RandomState::with_seed(round), None, None);
    let mut rows = stream::iter(first.map(Ok)).chain(rows.fuse());
    while let Some(batch) = rows.try_next().await? {
        let keys = evaluate_expressions_to_arrays(keys, &batch)?;
        if witnessed && batch.num_rows() > 0 {
            let first_null = |nulls: NullBuffer| nulls.iter().position(|valid| !valid);
            any_row = any_row.or_else(|| Some(batch.slice(0, 1)));
            null_row =
                null_row.or_else(|| Some(batch.slice(first_null(keys[0].logical_nulls()?)?, 1)));
        }
        let mut hashes = vec![0; batch.num_rows()];
        let mut dealt = vec![Vec::new(); BUCKETS];
        for (hash, row) in create_hashes(&keys, &hasher, &mut hashes)?.iter().zip(0_u32..) {
            // Mixed once more, lest the buckets follow the partitions or the slots of a hash table.
            let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            dealt[(mixed >> (64 - BUCKET_BITS)) as usize].push(row);
        }
        for ((waiting, file), dealt) in buckets.iter_mut().zip(dealt) {
            waiting.push_batch(take_record_batch(&batch, &UInt32Array::from(dealt))?)?;
            while let Some(full) = waiting.next_completed_batch() {
                file.append_batch(&full)?;
            }
        }
    }
    let witnesses: Vec<_> = any_row.into_iter().chain(null_row).collect();
    let mut finished = Vec::with_capacity(BUCKETS);
    for (mut waiting, mut file) in buckets {
        waiting.finish_buffered_batch()?;
        if let Some(rest) = waiting.next_completed_batch() {
            file.append_batch(&rest)?;
        }
        finished.push(Bucket {
            spills: spills.clone(),
            file: file.finish()?,
            witnesses: witnesses.clone(),
        });
    }
    Ok(finished)
}
