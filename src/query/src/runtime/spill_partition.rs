//! Hash-partitions one side of a join into spill files.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::SpillFile;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{EmptyRecordBatchStream, SpillManager};
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt, stream};

use super::BatchStream;

const PARTITION_BITS: u32 = 5;
const PARTITIONS: usize = 1 << PARTITION_BITS;

/// About this many bytes are partitioned at a time, so that no spill file is written in tiny
/// batches.
const CHUNK_BYTES: usize = 4 << 20;

/// The rows of one side of a join whose keys hash to one spill file.
#[derive(Clone)]
pub(super) struct SpillPartition {
    spills: SpillManager,
    /// `None` if no row hashed to this partition.
    file: Option<Arc<dyn SpillFile>>,
    /// Rows added to every partition for `NOT IN`: see [`partition_to_disk`].
    shared_rows: Vec<RecordBatch>,
}

impl SpillPartition {
    pub(super) fn bytes(&self) -> u64 {
        self.file.as_ref().and_then(|file| file.size()).unwrap_or(0)
    }

    pub(super) fn rows(self) -> Result<BatchStream> {
        let schema = self.spills.schema().clone();
        let own: BatchStream = match self.file {
            Some(file) => self.spills.read_spill_as_stream_unbuffered(file, None)?,
            None => Box::pin(EmptyRecordBatchStream::new(schema.clone())),
        };
        let rows = stream::iter(self.shared_rows).map(Ok).chain(own);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

/// Partitions `rows` by `keys`. Equal keys get the same index in the result on both sides of a
/// join. Each `level` of recursion hashes differently, to separate the keys that the last left
/// together.
///
/// `NOT IN` must know whether its list has any row at all, and any NULL. With `null_aware`, every
/// partition gets one row of each kind.
pub(super) async fn partition_to_disk(
    rows: BatchStream,
    keys: &[PhysicalExprRef],
    level: u64,
    null_aware: bool,
    spills: SpillManager,
) -> Result<Vec<SpillPartition>> {
    let open = |_| spills.create_in_progress_file("a join");
    let mut files = (0..PARTITIONS).map(open).collect::<Result<Vec<_>>>()?;
    let (hasher, mut any_row, mut null_row) = (RandomState::with_seed(level), None, None);
    let mut rows = rows.fuse();
    while let Some(batch) = next_chunk(&mut rows).await? {
        let keys = evaluate_expressions_to_arrays(keys, &batch)?;
        if null_aware && batch.num_rows() > 0 {
            let first_null = |nulls: NullBuffer| nulls.iter().position(|valid| !valid);
            any_row = any_row.or_else(|| Some(batch.slice(0, 1)));
            null_row =
                null_row.or_else(|| Some(batch.slice(first_null(keys[0].logical_nulls()?)?, 1)));
        }
        let mut hashes = vec![0; batch.num_rows()];
        let mut indexes = vec![Vec::new(); PARTITIONS];
        for (hash, row) in create_hashes(&keys, &hasher, &mut hashes)?.iter().zip(0_u32..) {
            // Mixed once more, so that spill partitions correlate neither with the plan's
            // partitions nor with the slots of a hash table.
            let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            indexes[(mixed >> (64 - PARTITION_BITS)) as usize].push(row);
        }
        for (file, indexes) in
            files.iter_mut().zip(indexes).filter(|(_, indexes)| !indexes.is_empty())
        {
            file.append_batch(&take_record_batch(&batch, &UInt32Array::from(indexes))?)?;
        }
    }
    let shared_rows: Vec<_> = any_row.into_iter().chain(null_row).collect();
    let partition =
        |file| SpillPartition { spills: spills.clone(), file, shared_rows: shared_rows.clone() };
    files.iter_mut().map(|file| file.finish().map(partition)).collect()
}

/// Concatenates the next batches, up to about [`CHUNK_BYTES`].
async fn next_chunk(rows: &mut Fuse<BatchStream>) -> Result<Option<RecordBatch>> {
    let (mut batches, mut counter, mut bytes) = (Vec::new(), RecordBatchMemoryCounter::new(), 0);
    while bytes < CHUNK_BYTES
        && let Some(batch) = rows.try_next().await?
    {
        // Each row also costs a hash and an index.
        bytes += counter.count_batch(&batch) + 12 * batch.num_rows();
        batches.push(batch);
    }
    Ok(batches.first().map(|first| concat_batches(first.schema_ref(), &batches)).transpose()?)
}
