//! Writing segments again without the columns that their table has dropped.
//!
//! Like a merge, this changes no row and gives way to other writers. The columns that stay are
//! copied as the bytes that they are.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::buffer::BooleanBuffer;
use skein_base::error::Result;
use skein_catalog::{Priority, Segment, TableDef, TableId};

use super::Storage;
use super::patch::Patch;
use super::table_files::TableFiles;
use crate::scan::SegmentReader;

/// A pass is repeated if it found work, since others may have rewritten a segment meanwhile.
const MAX_PASSES: usize = 3;

impl Storage {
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
            let (files, mut is_clean) = (TableFiles::new(self.catalog.store(), &table.def), true);
            for segment in table.segments().filter(|segment| seen.insert(segment.id)) {
                let stored = reader.stored_columns(segment).await?;
                if stored.iter().any(|column| files.def.position(*column).is_none()) {
                    is_clean = false;
                    let _lock = self.locks.lock(id).await;
                    match self.locks.is_pinned(segment.id) {
                        true => pinned += 1,
                        false => self.purge(&table.def, segment).await?,
                    }
                }
            }
            if is_clean {
                break;
            }
        }
        Ok(pinned)
    }

    async fn purge(&self, def: &TableDef, old: &Arc<Segment>) -> Result<()> {
        let _writing = self.catalog.begin_write();
        let files = TableFiles::new(self.catalog.store(), def);
        let unchanged =
            Patch { kept: BooleanBuffer::new_set(old.rows as usize), updates: Vec::new() };
        let new = files.patch(old.clone(), unchanged, Priority::Replacement).await?;
        self.commit_merge(&files, vec![old.id], vec![new]).await
    }
}
