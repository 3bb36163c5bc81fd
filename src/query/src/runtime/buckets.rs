//! One side of a join, dealt by its keys into spill files.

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

use super::Rows;

const BUCKET_BITS: u32 = 5;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// About so much is dealt at a time, so that no bucket is written in scraps.
const DEALT_BYTES: usize = 4 << 20;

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
    rows: Rows,
    keys: &[PhysicalExprRef],
    round: u64,
    witnessed: bool,
    spills: SpillManager,
) -> Result<Vec<Bucket>> {
    let open = |_| spills.create_in_progress_file("a join");
    let mut files = (0..BUCKETS).map(open).collect::<Result<Vec<_>>>()?;
    let (hasher, mut any_row, mut null_row) = (RandomState::with_seed(round), None, None);
    let mut rows = rows.fuse();
    while let Some(batch) = next_hand(&mut rows).await? {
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
        for (file, dealt) in files.iter_mut().zip(dealt).filter(|(_, dealt)| !dealt.is_empty()) {
            file.append_batch(&take_record_batch(&batch, &UInt32Array::from(dealt))?)?;
        }
    }
    let witnesses: Vec<_> = any_row.into_iter().chain(null_row).collect();
    let bucket = |file| Bucket { spills: spills.clone(), file, witnesses: witnesses.clone() };
    files.iter_mut().map(|file| file.finish().map(bucket)).collect()
}

async fn next_hand(rows: &mut Fuse<Rows>) -> Result<Option<RecordBatch>> {
    let (mut batches, mut counter, mut bytes) = (Vec::new(), RecordBatchMemoryCounter::new(), 0);
    while bytes < DEALT_BYTES
        && let Some(batch) = rows.try_next().await?
    {
        // Each row costs a hash and a place besides.
        bytes += counter.count_batch(&batch) + 12 * batch.num_rows();
        batches.push(batch);
    }
    Ok(batches.first().map(|first| concat_batches(first.schema_ref(), &batches)).transpose()?)
}
