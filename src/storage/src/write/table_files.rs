//! The files of one table in one store: putting them there, and reading them back for rewriting.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_base::error::Result;
use skein_catalog::{
    ColumnDef, ColumnId, ColumnType, Day, Priority, Segment, SegmentId, SegmentLocation, Snapshot,
    TableDef, TableId,
};
use tokio::task::spawn_blocking;

use super::buffer::WriteBuffer;
use super::file::{self, EncodedFile};
use super::patch::Patch;
use super::sort::{BufferedRows, KeyCheck};
use super::{load_ids, offload, row_versions};
use crate::scan::{SegmentFile, checksums};

pub(super) const BATCH_ROWS: usize = 1 << 16;

/// Where a new segment goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Inline,
    File(Priority),
}

/// The most that one inline write may have buffered.
const MAX_INLINE_WRITE_BYTES: usize = 1 << 20;
/// Without upkeep to merge them, a table's inline segments end at this size.
const MAX_INLINE_TABLE_BYTES: u64 = 16 << 20;

impl Placement {
    /// Where a few rows go whose buffers have this size.
    pub(super) fn of_small(view: &Snapshot, table: TableId, bytes: usize) -> Self {
        let held = view.table_by_id(table).map_or(0, |table| table.totals().inline_bytes);
        match bytes <= MAX_INLINE_WRITE_BYTES && held < MAX_INLINE_TABLE_BYTES {
            true => Self::Inline,
            false => Self::File(Priority::Normal),
        }
    }
}

#[derive(Clone)]
pub(super) struct TableFiles {
    pub(super) store: Arc<dyn ObjectStore>,
    /// The table as its segments hold it, with the [load id](load_ids) after its own columns.
    pub(super) def: Arc<TableDef>,
}

impl TableFiles {
    pub(super) fn new(store: &Arc<dyn ObjectStore>, table: &TableDef) -> Self {
        Self { store: store.clone(), def: table.clone().into() }.with(load_ids::column())
    }

    /// For a merge, which keeps [each row's version](row_versions) as the last column.
    pub(super) fn with_versions(self) -> Self {
        self.with(row_versions::column())
    }

    fn with(mut self, column: ColumnDef) -> Self {
        Arc::make_mut(&mut self.def).columns.push(column);
        self
    }

    /// Sorts a buffer and stores it as one segment or several.
    pub(super) async fn put(
        self,
        buffer: WriteBuffer,
        keys: KeyCheck,
        day: Day,
        origin: Option<String>,
        placement: Placement,
    ) -> Result<Vec<Arc<Segment>>> {
        let def = self.def.clone();
        let mut segments = Vec::new();
        // A few rows that go to a file may each be very long.
        let rows = if placement == Placement::Inline { buffer.rows() } else { usize::MAX };
        for file in offload(rows, move || encode(&def, buffer, keys, placement)).await? {
            segments.push(self.store(file, day, origin.clone(), placement).await?);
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
        self.store(file, day, origin, Placement::File(priority)).await
    }

    async fn store(
        &self,
        EncodedFile { bytes, rows, text_bytes, bounds }: EncodedFile,
        day: Day,
        origin: Option<String>,
        placement: Placement,
    ) -> Result<Arc<Segment>> {
        let id = SegmentId::fresh();
        let segment = Segment {
            id,
            file: match placement {
                // A copy, since the encoder's buffer has room to spare.
                Placement::Inline => SegmentLocation::Inline(bytes.to_vec().into()),
                Placement::File(_) => SegmentLocation::Path(id.path(self.def.id, day)),
            },
            day,
            rows: rows as u64,
            bytes: bytes.len() as u64,
            text_bytes,
            checksum: crc32fast::hash(&bytes),
            footer_checksum: Some(checksums::of_footer(&bytes)?),
            origin,
            bounds,
            deleted: Default::default(),
        };
        if let Placement::File(priority) = placement {
            segment.put(&*self.store, bytes, priority).await?;
        }
        Ok(segment.into())
    }

    /// Removes files that no commit lists or will list. One that stays behind does no harm.
    pub(super) async fn discard(&self, segments: &[Arc<Segment>]) {
        for path in segments.iter().filter_map(|segment| segment.path()) {
            self.store.delete(path).await.ok();
        }
    }

    /// Some columns of a segment, batch by batch and with its deleted rows. Decoding happens as the
    /// iterator is driven.
    pub(super) async fn read(
        &self,
        segment: &Segment,
        columns: Vec<ColumnDef>,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>> {
        let file = SegmentFile::fetch(&*self.store, segment).await?;
        Ok(file.into_batches(columns, BATCH_ROWS)?.map(|batch| Ok(batch?)))
    }
}

/// A column that segments may have and no table lists.
pub(super) fn hidden_column(id: ColumnId, name: &str) -> ColumnDef {
    ColumnDef::new(id, name, ColumnType::Bigint)
}

fn encode(
    def: &TableDef,
    buffer: WriteBuffer,
    keys: KeyCheck,
    placement: Placement,
) -> Result<Vec<EncodedFile>> {
    let count = buffer.rows();
    let columns = buffer.finish()?;
    let rows = BufferedRows { def, columns: &columns, count };
    let order = rows.order(keys)?;
    let cuts = rows.cuts(order.values())?.into_iter();
    cuts.map(|cut| file::encode(def, &columns, &order.slice(cut.start, cut.len()), placement))
        .collect()
}
