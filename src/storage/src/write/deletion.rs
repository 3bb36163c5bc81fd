//! Whether deleted rows are marked in a deletion vector, or their segment is written again.
//!
//! Marking costs only a record. But the vector is held in memory, every scan passes over it, and the
//! rows keep their room. So it is for a few rows, and upkeep writes the segment again later.

use std::sync::Arc;

use roaring::RoaringBitmap;
use skein_base::error::Result;
use skein_catalog::{Entry, Priority, Rewrite, Segment, Snapshot};

use super::patch::Patch;
use super::table_files::TableFiles;

/// The most rows that are marked in one segment, and by one statement.
const MAX_PER_SEGMENT: u64 = 1 << 14;
const MAX_PER_STATEMENT: u64 = 1 << 16;

/// A segment is worth writing again once one row in so many is deleted.
const WASTE_RATIO: u64 = 8;

/// Adds the deletion of some live rows to a statement's `rewrite`, unless that needs a new file.
pub(super) fn try_delete(rewrite: &mut Rewrite, from: &Arc<Segment>, rows: &RoaringBitmap) -> bool {
    let marked = || rewrite.delete.iter().map(|(_, rows)| rows.len()).sum::<u64>();
    if rows.len() == from.live_rows() {
        rewrite.remove.push(from.clone());
    } else if from.deleted.len() + rows.len() <= MAX_PER_SEGMENT
        && marked() + rows.len() <= MAX_PER_STATEMENT
    {
        rewrite.delete.push((from.clone(), rows.clone().into()));
    } else {
        return false;
    }
    true
}

impl TableFiles {
    /// Stores a segment again without some of its live rows, unless that would leave none.
    pub(super) async fn without(
        &self,
        old: &Arc<Segment>,
        deleted: RoaringBitmap,
        priority: Priority,
    ) -> Result<Option<Arc<Segment>>> {
        if deleted.len() == old.live_rows() {
            return Ok(None);
        }
        self.patch(old.clone(), Patch { deleted, updates: Vec::new() }, priority).await.map(Some)
    }
}

/// Whether background work may write a segment again. One with deleted rows is left alone while they
/// are few and the history needs them, since the history would then keep the whole old file.
pub(super) fn may_rewrite(snapshot: &Snapshot, Entry { segment, since, .. }: &Entry) -> bool {
    segment.deleted.is_empty()
        || segment.is_inline()
        || segment.deleted.len() >= (segment.rows / WASTE_RATIO).min(MAX_PER_SEGMENT / 2)
        || *since <= snapshot.history().oldest
}
