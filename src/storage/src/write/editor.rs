//! One statement's deletes, updates and inserts, in any order, as changes to a table's segments.
//!
//! A stored row is named by its [`RowId`]. What happens to a segment's rows is gathered until all
//! are accounted for or the statement ends. A few rows are then [marked as deleted](deletion), and if
//! updated go into a segment of their own. For more, the segment is patched, in the background. A
//! segment that loses every row is never opened, and an untouched one stays.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{take_arrays, take_record_batch};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use roaring::RoaringBitmap;
use skein_base::error::Result;
use skein_base::exec::SpillBuffer;
use skein_catalog::{
    ALL_DAYS, Change, ColumnId, Priority, Rewrite, Segment, Snapshot, Table, TableDef, Unmatched,
};
use tokio::task::JoinHandle;

use super::load_ids::{self, LoadIds};
use super::patch::{ColumnUpdate, Patch};
use super::sort::KeyCheck;
use super::table_files::{Placement, TableFiles};
use super::{MAX_INLINE_ROWS, Storage, TableWriter, deletion, offload};
use crate::columnar::compact;
use crate::scan::{RowId, SegmentFile, SegmentNumbers};

/// About what a row takes while one of its columns is decoded, changed and encoded.
const PATCH_BYTES_PER_VALUE: usize = 48;

pub struct TableEditor {
    storage: Arc<Storage>,
    def: Arc<TableDef>,
    files: TableFiles,
    numbers: SegmentNumbers,
    /// By the segment's number, the rows that the statement has named.
    claimed: BTreeMap<usize, RoaringBitmap>,
    edits: BTreeMap<usize, SegmentEdit>,
    inserted: TableWriter,
    /// Rows that have left their segments, by the origin that they keep.
    moved: BTreeMap<Option<String>, TableWriter>,
    /// Memory for the new values that wait in `edits`.
    reserved: MemoryReservation,
    patching: VecDeque<PatchTask>,
    /// How many rows have been given new values.
    updated: usize,
    rewrite: Rewrite,
}

struct PatchTask {
    bytes: usize,
    task: JoinHandle<Result<Arc<Segment>>>,
}

/// The pending changes to one segment.
struct SegmentEdit {
    segment: Arc<Segment>,
    deleted: RoaringBitmap,
    updated: u64,
    /// The batches of a [`ColumnUpdate`] for each set of columns.
    updates: BTreeMap<Vec<ColumnId>, SpillBuffer>,
    /// Read once a row moves out of the segment.
    load_ids: Option<LoadIds>,
}

impl TableEditor {
    pub fn new(storage: Arc<Storage>, table: &Table) -> Self {
        let (numbers, (claimed, edits)) = (SegmentNumbers::new(table), Default::default());
        let inserted = TableWriter::new(&storage, table.def.clone()).inline(MAX_INLINE_ROWS);
        let (def, files) =
            (table.def.clone(), TableFiles::new(storage.catalog.store(), &table.def));
        let ((moved, patching, updated), rewrite) = (Default::default(), Rewrite::of(def.id));
        let reserved = storage.memory.reserve_spillable("updated values");
        Self {
            storage,
            def,
            files,
            numbers,
            claimed,
            edits,
            inserted,
            moved,
            reserved,
            patching,
            updated,
            rewrite,
        }
    }

    /// The edit of the segment with this number, which is begun if there is none.
    async fn edit(&mut self, number: usize) -> Result<&mut SegmentEdit> {
        Ok(match self.edits.entry(number) {
            Entry::Occupied(begun) => begun.into_mut(),
            Entry::Vacant(new) => {
                let segment = self.numbers.segment(number).await?;
                let (deleted, updates, load_ids) = Default::default();
                new.insert(SegmentEdit { segment, deleted, updated: 0, updates, load_ids })
            }
        })
    }

    /// For each row id, whether this statement names it for the first time. Only then may the row
    /// be changed.
    pub fn claim(&mut self, rows: &[i64]) -> BooleanArray {
        let mut firsts = BooleanBufferBuilder::new(rows.len());
        for RowId { segment, row } in rows.iter().copied().map(RowId::from) {
            firsts.append(self.claimed.entry(segment).or_default().insert(row));
        }
        firsts.finish().into()
    }

    /// Inserts rows that have all of the table's columns.
    pub async fn insert(&mut self, rows: RecordBatch) -> Result<()> {
        self.inserted.write(rows).await
    }

    pub async fn delete(&mut self, rows: &[i64]) -> Result<()> {
        for ids in rows.chunk_by(|a, b| RowId::from(*a).segment == RowId::from(*b).segment) {
            let segment = RowId::from(ids[0]).segment;
            let edit = self.edit(segment).await?;
            for id in ids {
                edit.deleted.insert(RowId::from(*id).row);
            }
            self.patch_if_complete(segment).await?;
        }
        Ok(())
    }

    /// Deletes the rows that were written with one of these load ids, and returns their number.
    pub async fn delete_loaded(&mut self, ids: &BTreeSet<i64>) -> Result<u64> {
        let mut count = 0;
        for (number, segment) in self.numbers.within(ALL_DAYS).await? {
            if ids.iter().any(|id| load_ids::may_hold(&segment, *id)) {
                let stored = LoadIds::read(&self.files, &segment).await?;
                let deleted = &mut self.edit(number).await?.deleted;
                for row in 0..segment.rows as u32 {
                    if stored.of_row(row).is_some_and(|id| ids.contains(&id))
                        && !segment.deleted.rows().contains(row)
                    {
                        count += u64::from(deleted.insert(row));
                    }
                }
            }
        }
        Ok(count)
    }

    /// Gives rows new `values` in `columns`, which must play no part in where a row is stored.
    pub async fn update(
        &mut self,
        rows: &[i64],
        columns: &[ColumnId],
        values: &[ArrayRef],
    ) -> Result<()> {
        self.updated += rows.len();
        for (segment, positions) in by_segment(rows) {
            let mut arrays = match positions.len() == rows.len() {
                true => values.to_vec(),
                false => take_arrays(values, &positions, None)?,
            };
            let numbers = positions.values().iter().map(|at| RowId::from(rows[*at as usize]).row);
            arrays.push(Arc::new(UInt32Array::from_iter_values(numbers)));
            let fields = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            let batch = RecordBatch::try_new(schema, arrays.into_iter().map(compact).collect())?;
            let edit = self.edit(segment).await?;
            edit.updated += positions.len() as u64;
            let bytes = edit.updates.entry(columns.to_vec()).or_default().push(batch);
            if self.reserved.try_grow(bytes).is_err() {
                let mut buffers =
                    self.edits.values_mut().flat_map(|edit| edit.updates.values_mut());
                buffers.try_for_each(|buffer| buffer.spill(&self.storage.memory))?;
                self.reserved.free();
            }
            self.patch_if_complete(segment).await?;
        }
        Ok(())
    }

    /// Replaces rows with complete new ones, which may sort elsewhere or belong to another day.
    pub async fn replace(&mut self, rows: &[i64], new: RecordBatch) -> Result<()> {
        let (storage, def, files) = (self.storage.clone(), self.def.clone(), self.files.clone());
        for (segment, positions) in by_segment(rows) {
            let edit = self.edit(segment).await?;
            let stored = match &mut edit.load_ids {
                Some(stored) => stored,
                unread => unread.insert(LoadIds::read(&files, &edit.segment).await?),
            };
            let id_at = |at: &u32| stored.of_row(RowId::from(rows[*at as usize]).row);
            let ids = positions.values().iter().map(id_at).collect();
            let origin = edit.segment.origin.clone();
            let writer = self.moved.entry(origin).or_insert_with_key(|origin| {
                let writer = TableWriter::new(&storage, def.clone()).inline(MAX_INLINE_ROWS);
                origin.iter().fold(writer, |writer, name| writer.with_origin(name))
            });
            writer.write_with_load_ids(take_record_batch(&new, &positions)?, ids).await?;
        }
        self.delete(rows).await
    }

    /// Stores what is left, and checks new keys against what remains of `view`. The commit fails if
    /// others have since added a row that equals a new one in a set of columns of `matched_by`.
    pub async fn finish(
        mut self,
        view: &Snapshot,
        matched_by: &[Vec<ColumnId>],
    ) -> Result<Vec<Change>> {
        if let Err(error) = self.patch_remaining(view).await {
            self.abandon().await;
            return Err(error);
        }
        let (table, mut changes) = (self.def.id, Vec::new());
        if !self.rewrite.is_empty() {
            changes.push(Change::Conform(self.def.clone()));
            changes.push(Change::Rewrite(self.rewrite.clone()));
        }
        let written = match self.inserted.finish(&view.apply(&changes).await?).await {
            Ok(written) => written.changes,
            Err(error) => {
                self.files.discard(&self.rewrite.add).await;
                return Err(error);
            }
        };
        for change in written {
            if let Change::Insert(insert) = &change {
                for columns in matched_by.iter().cloned() {
                    let (checked_at, rows) = (view.version(), insert.segments.clone());
                    changes.push(Change::Unmatched(Unmatched { table, checked_at, rows, columns }));
                }
            }
            changes.push(change);
        }
        Ok(changes)
    }

    /// Deletes the files written so far.
    pub async fn abandon(mut self) {
        while !self.patching.is_empty() {
            self.await_oldest_patch().await.ok();
        }
        self.files.discard(&self.rewrite.add).await;
        for writer in self.moved.into_values().chain([self.inserted]) {
            writer.abandon().await;
        }
    }

    async fn patch_remaining(&mut self, view: &Snapshot) -> Result<()> {
        for segment in Vec::from_iter(self.edits.keys().copied()) {
            if self.edits[&segment].updated > 0 && self.updates_few() {
                self.move_updated(segment, view).await?;
            }
            if self.edits[&segment].changed() > 0 {
                self.patch(segment).await?;
            }
        }
        while let Some((_, writer)) = self.moved.pop_first() {
            self.inserted.absorb(writer, view).await?;
        }
        while !self.patching.is_empty() {
            self.await_oldest_patch().await?;
        }
        Ok(())
    }

    fn updates_few(&self) -> bool {
        self.updated <= MAX_INLINE_ROWS
    }

    async fn patch_if_complete(&mut self, segment: usize) -> Result<()> {
        let edit = &self.edits[&segment];
        let may_yet_move = edit.updated > 0 && self.updates_few();
        match edit.changed() == edit.segment.live_rows() && !may_yet_move {
            true => self.patch(segment).await,
            false => Ok(()),
        }
    }

    /// Turns the updates of a segment's rows into their deletion, and a segment of the new rows.
    async fn move_updated(&mut self, segment: usize, view: &Snapshot) -> Result<()> {
        let (files, def) = (self.files.clone(), self.files.def.clone());
        let edit = self.edit(segment).await?;
        let patch = read_back(RoaringBitmap::new(), std::mem::take(&mut edit.updates)).await?;
        let old = SegmentFile::fetch(&*files.store, &edit.segment).await?;
        let (rows, new) = offload(old.rows, move || patch.updated_rows(&def, &old)).await?;
        edit.deleted |= rows;
        edit.updated = 0;
        let Segment { day, origin, .. } = &*edit.segment;
        let placement = Placement::of_small(view, files.def.id, new.bytes());
        let put = files.put(new, KeyCheck::Done, *day, origin.clone(), placement);
        self.rewrite.add.extend(put.await?);
        Ok(())
    }

    async fn patch(&mut self, segment: usize) -> Result<()> {
        let edit = self.edit(segment).await?;
        let (old, deleted) = (edit.segment.clone(), std::mem::take(&mut edit.deleted));
        let buffered = std::mem::take(&mut edit.updates);
        (edit.updated, edit.load_ids) = (0, None);
        if buffered.is_empty() && deletion::try_delete(&mut self.rewrite, &old, &deleted) {
            return Ok(());
        }
        self.rewrite.remove.push(old.clone());
        let bytes = self.make_room(&old).await?;
        self.reserved.shrink(buffered.values().map(SpillBuffer::bytes).sum());
        let files = self.files.clone();
        let task = tokio::spawn(async move {
            let priority =
                if buffered.is_empty() { Priority::Replacement } else { Priority::Normal };
            files.patch(old, read_back(deleted, buffered).await?, priority).await
        });
        self.patching.push_back(PatchTask { bytes, task });
        Ok(())
    }

    /// Waits until there is a thread and the memory to patch a segment, and returns the bytes that
    /// the patch needs.
    async fn make_room(&mut self, segment: &Segment) -> Result<usize> {
        let threads = rayon::current_num_threads();
        let values = segment.rows as usize * threads.min(self.files.def.columns.len());
        let bytes = values * PATCH_BYTES_PER_VALUE + 3 * segment.bytes as usize;
        let room = (self.storage.memory.limit() / 5 * 3).saturating_sub(bytes);
        while self.patching.len() >= threads
            || self.patching.iter().map(|patch| patch.bytes).sum::<usize>() > room
        {
            self.await_oldest_patch().await?;
        }
        Ok(bytes)
    }

    async fn await_oldest_patch(&mut self) -> Result<()> {
        if let Some(PatchTask { task, .. }) = self.patching.pop_front() {
            self.rewrite.add.push(task.await??);
        }
        Ok(())
    }
}

impl SegmentEdit {
    fn changed(&self) -> u64 {
        self.deleted.len() + self.updated
    }
}

/// The patch of these deletions and of updates that may have spilled.
async fn read_back(
    deleted: RoaringBitmap,
    buffered: BTreeMap<Vec<ColumnId>, SpillBuffer>,
) -> Result<Patch> {
    let mut updates = Vec::new();
    for (columns, buffer) in buffered {
        updates.push(ColumnUpdate { columns, batches: buffer.batches().try_collect().await? });
    }
    Ok(Patch { deleted, updates })
}

/// For each segment, the positions in `rows` of its row ids.
fn by_segment(rows: &[i64]) -> Vec<(usize, UInt32Array)> {
    let (mut positions, mut start) = (BTreeMap::<usize, Vec<u32>>::new(), 0);
    for ids in rows.chunk_by(|a, b| RowId::from(*a).segment == RowId::from(*b).segment) {
        let end = start + ids.len() as u32;
        positions.entry(RowId::from(ids[0]).segment).or_default().extend(start..end);
        start = end;
    }
    positions.into_iter().map(|(segment, positions)| (segment, positions.into())).collect()
}
