//! Compaction: merging several sorted runs of segments into one.
//!
//! A merge is an ordinary write: readers keep the snapshot that they have, and if another commit
//! removes one of its segments first, it is the merge that gives way. It takes the table's lock, as
//! updates and deletes do, so that it is never the reason why one of them fails.

use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_base::memory::Budget;
use skein_catalog::{Change, Error as CatalogError, Priority, Segment, SegmentId, TableDef};
use tokio::task::spawn_blocking;

use super::Storage;
use super::buffer::WriteBuffer;
use super::sort::KeyCheck;
use super::table_files::TableFiles;
use super::tiers::Merge;

/// A merge that unpacks to more than this, or than memory allows, leaves its other sorted runs for
/// the next merge.
const MAX_BUFFERED_BYTES: usize = 256 << 20;
/// Small files are read ahead, since their time goes in waiting.
const MAX_CONCURRENT_READS: usize = 8;

impl Storage {
    /// Carries out a merge. Does nothing if the table is busy, or if fewer than two of the sorted
    /// runs are still live and unpinned.
    pub async fn compact(&self, def: &Arc<TableDef>, mut merge: Merge) -> Result<()> {
        let Self { catalog, locks, memory, .. } = self;
        let Some(_lock) = locks.lock_soon(def.id).await else { return Ok(()) };
        let Some(table) = catalog.snapshot().await?.table_by_id(def.id).cloned() else {
            return Ok(());
        };
        let is_free =
            |old: &Arc<Segment>| table.segment(old.id).is_some() && !locks.is_pinned(old.id);
        merge.0.retain(|run| run.iter().all(is_free));
        if merge.0.len() < 2 {
            return Ok(());
        }
        let _writing = catalog.begin_write();
        let files = TableFiles::new(catalog.store(), def);
        let reserved = memory.reserve_spillable("compaction");
        let (buffer, merged) = read_runs(&files, merge, memory, &reserved).await?;
        let Some(first) = merged.first() else { return Ok(()) };
        let add = files
            .clone()
            .put(buffer, KeyCheck::Done, first.day, first.origin.clone(), Priority::Optional)
            .await?;
        self.commit_merge(&files, merged.iter().map(|segment| segment.id).collect(), add).await
    }

    /// Exchanges segments for others with the same rows, unless one of them has gone meanwhile.
    pub(super) async fn commit_merge(
        &self,
        files: &TableFiles,
        remove: Vec<SegmentId>,
        add: Vec<Arc<Segment>>,
    ) -> Result<()> {
        let merge = Change::Merge { table: files.def.id, remove, add: add.clone() };
        match self.catalog.commit(vec![merge]).await {
            Ok(_) => Ok(()),
            Err(unknown @ CatalogError::Unknown(_)) => Err(unknown.into()),
            Err(refused) => {
                files.discard(&add).await;
                if matches!(refused, CatalogError::Conflict(_)) {
                    Ok(())
                } else {
                    Err(refused.into())
                }
            }
        }
    }
}

/// The rows of two or more sorted runs, and the segments that they came from.
async fn read_runs(
    files: &TableFiles,
    Merge(runs): Merge,
    memory: &Budget,
    reserved: &MemoryReservation,
) -> Result<(WriteBuffer, Vec<Arc<Segment>>)> {
    let segments = runs.into_iter().enumerate().flat_map(|(number, run)| {
        run.into_iter().enumerate().map(move |(at, segment)| (number >= 2 && at == 0, segment))
    });
    let reader = files.clone();
    let read = move |(may_stop, segment): (bool, Arc<Segment>)| {
        let reader = reader.clone();
        async move {
            let batches = reader.read(&segment, reader.def.columns.clone()).await?;
            Ok::<_, Error>((may_stop, segment, batches))
        }
    };
    let mut reads = stream::iter(segments.collect_vec()).map(read).buffered(MAX_CONCURRENT_READS);
    let (mut buffer, mut merged) = (WriteBuffer::new(files.def.columns.len()), Vec::new());
    while let Some((may_stop, segment, batches)) = reads.try_next().await? {
        if may_stop && buffer.bytes() > MAX_BUFFERED_BYTES.min(memory.room(reserved) / 2) {
            break;
        }
        let append = move || {
            for batch in batches {
                let batch = batch?;
                buffer.append(&batch, &UInt32Array::from_iter_values(0..batch[0].len() as u32))?;
            }
            Ok::<_, Error>(buffer)
        };
        buffer = spawn_blocking(append).await??;
        // Sorting and encoding take about half as much again.
        reserved.resize(buffer.bytes() / 2 * 3);
        merged.push(segment);
    }
    Ok((buffer, merged))
}
