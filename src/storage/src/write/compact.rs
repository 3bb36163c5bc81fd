//! Compaction: merging several sorted runs of segments into one.
//!
//! A merge is an ordinary write: readers keep the snapshot that they have, and if another commit
//! removes one of its segments first, it is the merge that gives way. It takes the table's lock, as
//! updates and deletes do, so that it is never the reason why one of them fails.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_base::memory::Budget;
use skein_catalog::{Change, Entry, Error as CatalogError, Priority, Segment, TableId};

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
        let (day, pinned) = (merge.day(), locks.pinned(table.def.id, merge.day()).await?);
        let entries = table.entries(day..=day).await?.into_iter();
        let entries = entries.filter(|entry| !pinned.contains(&entry.segment.id));
        let free: HashMap<_, _> = entries.map(|entry| (entry.segment.id, entry)).collect();
        for run in &mut merge.0 {
            let now = run.iter().map(|old| free.get(&old.segment.id).cloned());
            *run = now.collect::<Option<_>>().unwrap_or_default();
        }
        merge.0.retain(|run| !run.is_empty());
        if merge.0.len() < 2 && !merge.has_inline() {
            return Ok(());
        }
        let _writing = catalog.begin_write();
        let files = TableFiles::new(catalog.store(), &table.def).with_versions();
        let reserved = memory.reserve_spillable("compaction");
        let oldest = latest.history().oldest;
        let (buffer, merged) = read_runs(&files, oldest, merge, memory, &reserved).await?;
        let Some(first) = merged.first() else { return Ok(()) };
        let placement = Placement::File(Priority::Optional);
        let put =
            files.clone().put(buffer, KeyCheck::Done, first.day, first.origin.clone(), placement);
        self.commit_merge(&files, latest.version(), merged, put.await?).await
    }

    /// Exchanges segments for others with the same rows, unless one of them has changed since the
    /// version at which they were read.
    pub(super) async fn commit_merge(
        &self,
        files: &TableFiles,
        read_at: u64,
        remove: Vec<Arc<Segment>>,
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
    oldest: u64,
    Merge(runs): Merge,
    memory: &Budget,
    reserved: &MemoryReservation,
) -> Result<(WriteBuffer, Vec<Arc<Segment>>)> {
    // The merged segment has the least version of its inputs.
    let visible_from =
        runs.iter().flatten().map(|entry| entry.since).min().unwrap_or(0).max(oldest);
    let segments = runs.into_iter().enumerate().flat_map(|(number, run)| {
        run.into_iter().enumerate().map(move |(at, entry)| (number >= 2 && at == 0, entry))
    });
    let reader = files.clone();
    let read = move |(may_stop, entry): (bool, Entry)| {
        let reader = reader.clone();
        async move {
            let batches = reader.read(&entry.segment, reader.def.columns.clone()).await?;
            Ok::<_, Error>((may_stop, entry, batches))
        }
    };
    let mut reads = stream::iter(segments.collect_vec()).map(read).buffered(MAX_CONCURRENT_READS);
    let (mut buffer, mut merged) = (WriteBuffer::new(files.def.columns.len()), Vec::new());
    while let Some((may_stop, Entry { segment, since, .. }, batches)) = reads.try_next().await? {
        if may_stop && buffer.bytes() > MAX_BUFFERED_BYTES.min(memory.room(reserved) / 2) {
            break;
        }
        let deleted = segment.deleted.clone();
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
