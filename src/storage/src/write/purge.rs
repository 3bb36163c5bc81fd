//! Writing segments again without their deleted rows, and the columns that their table has dropped.
//!
//! Like a merge, this changes no live row and gives way to other writers.

use std::collections::HashSet;

use roaring::RoaringBitmap;
use skein_base::error::Result;
use skein_catalog::{ALL_DAYS, Entry, Priority, Segment, Snapshot, Table, TableId};

use super::table_files::TableFiles;
use super::{CompactionEffort, Storage, deletion};
use crate::scan::SegmentReader;

/// A pass is repeated if it found work, since others may have rewritten a segment meanwhile.
const MAX_PASSES: usize = 3;

impl Storage {
    /// Returns the number of segments that keep their deleted rows because an open transaction has
    /// changed their table.
    pub async fn purge_deleted_rows(
        &self,
        snapshot: &Snapshot,
        table: &Table,
        effort: CompactionEffort,
    ) -> Result<usize> {
        let mut pinned = 0;
        let has_deleted = |entry: &Entry| !entry.segment.deleted.is_empty();
        for entry in
            table.entries_where(ALL_DAYS, |own| own.totals.deleted > 0, has_deleted).await?
        {
            if effort != CompactionEffort::Background
                || !entry.segment.is_inline() && deletion::may_rewrite(snapshot, &entry)
            {
                pinned += usize::from(!self.purge(table.def.id, &entry.segment).await?);
            }
        }
        Ok(pinned)
    }

    /// Returns the number of segments that keep a dropped column because an open transaction has
    /// changed their table.
    pub async fn purge_dropped_columns(
        &self,
        reader: &SegmentReader,
        id: TableId,
    ) -> Result<usize> {
        let (mut seen, mut pinned) = (HashSet::new(), 0);
        for _ in 0..MAX_PASSES {
            let Some(table) = self.catalog.snapshot().await?.table_by_id(id).cloned() else {
                break;
            };
            if table.def.columns.len() == table.def.last_column.0 as usize {
                break;
            }
            let files = TableFiles::new(self.catalog.store(), &table.def).with_versions();
            let mut is_clean = true;
            let mut segments = table.segments(ALL_DAYS).await?;
            segments.retain(|segment| seen.insert(segment.id));
            for segment in &segments {
                let stored = reader.stored_columns(segment).await?;
                if stored.iter().any(|column| files.def.position(*column).is_none()) {
                    is_clean = false;
                    pinned += usize::from(!self.purge(id, segment).await?);
                }
            }
            if is_clean {
                break;
            }
        }
        Ok(pinned)
    }

    /// Writes a segment again, if it is still there. Returns false if it is pinned.
    async fn purge(&self, table: TableId, segment: &Segment) -> Result<bool> {
        let (_lock, _writing) = (self.locks.lock(table).await, self.catalog.begin_write());
        if self.locks.pinned(table, segment.day).await?.contains(&segment.id) {
            return Ok(false);
        }
        let latest = self.catalog.snapshot().await?;
        if let Some(table) = latest.table_by_id(table)
            && let Some(Entry { segment: old, .. }) = table.find(segment.day, segment.id).await?
        {
            let files = TableFiles::new(self.catalog.store(), &table.def).with_versions();
            let new = files.without(&old, RoaringBitmap::new(), Priority::Replacement).await?;
            self.commit_merge(&files, latest.version(), vec![old], Vec::from_iter(new)).await?;
        }
        Ok(true)
    }
}
