//! Compaction: merging several sorted runs of segments into one.
//!
//! A merge is an ordinary write: readers keep the snapshot that they have, and if another commit
//! removes one of its segments first, it is the merge that gives way. It takes the table's lock, as
//! updates and deletes do, so that it is never the reason why one of them fails.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_base::memory::Budget;
use skein_catalog::{Change, Error as CatalogError, Priority, Segment, SegmentId, Table, TableId};

use super::buffer::WriteBuffer;
use super::sort::KeyCheck;
use super::table_files::{Placement, TableFiles};
use super::tiers::Merge;
use super::{Storage, offload, row_versions};

/// A merge that unpacks to more than this, or than memory allows, leaves its other sorted runs for
/// the next merge.
const MAX_BUFFERED_BYTES: usize = 256 << 20;
/// Small files are read ahead, since their time goes in waiting.
const MAX_CONCURRENT_READS: usize = 8;

impl Storage {
    /// Carries out a merge. Does nothing if the table is busy, or if too few of the sorted runs are
    /// still as they were, and unpinned.
    pub async fn compact(&self, table: TableId, mut merge: Merge) -> Result<()> {
        let Self { catalog, locks, memory, .. } = self;
        let Some(_lock) = locks.lock_soon(table).await else { return Ok(()) };
        let latest = catalog.snapshot().await?;
        let Some(table) = latest.table_by_id(table) else { return Ok(()) };
        for run in &mut merge.0 {
            let now =
                run.iter().map(|old| table.segment(old.id).filter(|s| !locks.is_pinned(s.id)));
            *run = now.map(|segment| segment.cloned()).collect::<Option<_>>().unwrap_or_default();
        }
        merge.0.retain(|run| !run.is_empty());
        if merge.0.len() < 2 && !merge.has_inline() {
            return Ok(());
        }
        let _writing = catalog.begin_write();
        let files = TableFiles::new(catalog.store(), &table.def).with_versions();
        let reserved = memory.reserve_spillable("compaction");
        let oldest = latest.history().oldest;
        let (buffer, merged) = read_runs(&files, table, oldest, merge, memory, &reserved).await?;
        let Some(first) = merged.first() else { return Ok(()) };
        let placement = Placement::File(Priority::Optional);
        let put =
            files.clone().put(buffer, KeyCheck::Done, first.day, first.origin.clone(), placement);
        let remove = merged.iter().map(|segment| segment.id).collect();
        self.commit_merge(&files, latest.version(), remove, put.await?).await
    }

    /// Exchanges segments for others with the same rows, unless one of them has changed since the
    /// version at which they were read.
    pub(super) async fn commit_merge(
        &self,
        files: &TableFiles,
        read_at: u64,
        remove: Vec<SegmentId>,
        add: Vec<Arc<Segment>>,
    ) -> Result<()> {
        let merge = Change::Merge { table: files.def.id, read_at, remove, add: add.clone() };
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

/// The live rows of the first two sorted runs or more, with their versions if those are after the
/// `oldest` of the history, and the segments that they came from.
async fn read_runs(
    files: &TableFiles,
    table: &Table,
    oldest: u64,
    Merge(runs): Merge,
    memory: &Budget,
    reserved: &MemoryReservation,
) -> Result<(WriteBuffer, Vec<Arc<Segment>>)> {
    let since = |segment: &Arc<Segment>| table.since(segment.id).unwrap_or(0);
    // The merged segment has the least version of its inputs.
    let visible_from = runs.iter().flatten().map(since).min().unwrap_or(0).max(oldest);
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
        let (since, deleted) = (since(&segment), segment.deleted.clone());
        let append = move || {
            let mut start = 0;
            for batch in batches {
                let mut batch = batch?;
                let rows = batch[0].len() as u32;
                if let Some(versions) = batch.last_mut() {
                    *versions = row_versions::merged(versions, since, visible_from);
                }
                let live = (0..rows).filter(|row| !deleted.rows().contains(start + row));
                buffer.append(&batch, &live.collect())?;
                start += rows;
            }
            Ok(buffer)
        };
        buffer = offload(segment.rows as usize, append).await?;
        // Sorting and encoding take about half as much again.
        reserved.resize(buffer.bytes() / 2 * 3);
        merged.push(segment);
    }
    Ok((buffer, merged))
}
