//! The files of one table in one store: putting them there, and reading them back for rewriting.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Priority, Segment, SegmentId, TableDef};
use tokio::task::spawn_blocking;

use super::buffer::WriteBuffer;
use super::days::Day;
use super::file::{self, EncodedFile};
use super::load_ids;
use super::patch::Patch;
use super::sort::{BufferedRows, KeyCheck};
use crate::scan::{SegmentFile, checksums};

pub(super) const BATCH_ROWS: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct TableFiles {
    pub(super) store: Arc<dyn ObjectStore>,
    /// The table as its segments hold it, with the [load id](load_ids) as its last column.
    pub(super) def: Arc<TableDef>,
}

impl TableFiles {
    pub(super) fn new(store: &Arc<dyn ObjectStore>, table: &TableDef) -> Self {
        Self { store: store.clone(), def: load_ids::appended_to(table) }
    }

    /// Sorts a buffer and stores it as one segment or several.
    pub(super) async fn put(
        self,
        buffer: WriteBuffer,
        keys: KeyCheck,
        day: Day,
        origin: Option<String>,
        priority: Priority,
    ) -> Result<Vec<Arc<Segment>>> {
        let def = self.def.clone();
        let mut segments = Vec::new();
        for file in spawn_blocking(move || encode(&def, buffer, keys)).await?? {
            segments.push(self.store(file, day, origin.clone(), priority).await?);
        }
        Ok(segments)
    }

    /// Stores what a patch makes of a segment.
    pub(super) async fn patch(
        &self,
        old: Arc<Segment>,
        patch: Patch,
        priority: Priority,
    ) -> Result<Arc<Segment>> {
        let (def, day, origin) = (self.def.clone(), old.day, old.origin.clone());
        let stored = SegmentFile::fetch(&*self.store, &old).await?;
        let file = spawn_blocking(move || patch.apply(&def, &old, &stored)).await??;
        self.store(file, day, origin, priority).await
    }

    async fn store(
        &self,
        EncodedFile { bytes, rows, text_bytes, bounds }: EncodedFile,
        day: Day,
        origin: Option<String>,
        priority: Priority,
    ) -> Result<Arc<Segment>> {
        let id = SegmentId::fresh();
        let segment = Segment {
            id,
            path: id.path(self.def.id, day),
            day,
            rows: rows as u64,
            bytes: bytes.len() as u64,
            text_bytes,
            checksum: crc32fast::hash(&bytes),
            footer_checksum: Some(checksums::of_footer(&bytes)?),
            origin,
            bounds,
        };
        segment.put(&*self.store, bytes, priority).await?;
        Ok(segment.into())
    }

    /// Removes files that no commit lists or will list. One that stays behind does no harm.
    pub(super) async fn discard(&self, segments: &[Arc<Segment>]) {
        for segment in segments {
            self.store.delete(&segment.path).await.ok();
        }
    }

    /// Some columns of a segment, batch by batch. Decoding happens as the iterator is driven.
    pub(super) async fn read(
        &self,
        segment: &Segment,
        columns: Vec<ColumnDef>,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>> {
        let file = SegmentFile::fetch(&*self.store, segment).await?;
        Ok(file.into_batches(columns, BATCH_ROWS)?.map(|batch| Ok(batch?)))
    }
}

fn encode(def: &TableDef, buffer: WriteBuffer, keys: KeyCheck) -> Result<Vec<EncodedFile>> {
    let count = buffer.rows();
    let columns = buffer.finish()?;
    let rows = BufferedRows { def, columns: &columns, count };
    let order = rows.order(keys)?;
    let cuts = rows.cuts(order.values())?.into_iter();
    cuts.map(|cut| file::encode(def, &columns, &order.slice(cut.start, cut.len()))).collect()
}
