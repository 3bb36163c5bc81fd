//! Writing any number of rows over any number of days, in bounded memory.
//!
//! Each day gathers in a buffer until it fills a segment, memory runs short or the input ends. Full
//! buffers are sorted and encoded in the background while more rows arrive.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::execution::memory_pool::MemoryReservation;
use skein_base::error::{Result, bail};
use skein_base::memory::Budget;
use skein_base::types;
use skein_catalog::{Change, Day, Priority, Segment, Snapshot, TableDef};
use tokio::task::JoinHandle;

use super::buffer::WriteBuffer;
use super::days;
use super::sort::KeyCheck;
use super::table_files::{BATCH_ROWS, Placement, TableFiles};
use super::{Storage, keys, offload};

#[derive(Clone, Copy)]
pub(super) struct WriterLimits {
    pub(super) segment_rows: usize,
    /// A buffer is flushed when those being filled together hold more than this.
    pub(super) buffered_bytes: usize,
    /// Input waits while all buffers, including those being flushed, hold more than this.
    pub(super) total_bytes: usize,
}

const LIMITS: WriterLimits =
    WriterLimits { segment_rows: 4 << 20, buffered_bytes: 640 << 20, total_bytes: 896 << 20 };

/// Enough to keep the cores busy while one flush sorts and another waits for the disk.
const MAX_CONCURRENT_FLUSHES: usize = 4;

pub struct TableWriter {
    def: Arc<TableDef>,
    files: TableFiles,
    origin: Option<String>,
    /// A write of no more rows than this may be inline.
    max_inline_rows: usize,
    pub(super) limits: WriterLimits,
    memory: Arc<Budget>,
    reserved: MemoryReservation,
    filling: BTreeMap<Day, DayBuffer>,
    /// Flushes under way, oldest first, which keeps `segments` in input order.
    flushing: VecDeque<FlushTask>,
    segments: Vec<Arc<Segment>>,
    rows: u64,
}

struct DayBuffer {
    buffer: WriteBuffer,
    /// How many rows the writer had taken when this day last got one.
    last_used: u64,
}

struct FlushTask {
    bytes: usize,
    task: JoinHandle<Result<Vec<Arc<Segment>>>>,
}

/// The changes that commit a finished write, and its row counts.
pub struct WriteOutcome {
    pub changes: Vec<Change>,
    /// How many rows were written, including those that were replaced.
    pub rows: u64,
    /// How many rows, stored or new, were replaced by a later row with the same key.
    pub replaced: u64,
}

impl TableWriter {
    pub fn new(storage: &Storage, def: Arc<TableDef>) -> Self {
        let (filling, flushing, segments) = Default::default();
        let files = TableFiles::new(storage.catalog.store(), &def);
        let memory = storage.memory.clone();
        let reserved = memory.reserve_spillable("write buffers");
        Self {
            def,
            files,
            origin: None,
            max_inline_rows: 0,
            limits: LIMITS,
            memory,
            reserved,
            filling,
            flushing,
            segments,
            rows: 0,
        }
    }

    /// Marks the rows as one delivery, which `Change::RemoveOrigin` can take out again.
    pub fn with_origin(self, origin: impl Into<String>) -> Self {
        Self { origin: Some(origin.into()), ..self }
    }

    /// Lets the rows go into the log instead of a file, if they are no more than this.
    pub fn inline(self, max_inline_rows: usize) -> Self {
        Self { max_inline_rows, ..self }
    }

    /// Takes complete rows, in the table's schema. After an error the writer is of no further use.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let no_ids = Int64Array::new_null(batch.num_rows());
        self.write_with_load_ids(batch, no_ids).await
    }

    /// Like [`Self::write`], and marks each row for `TableEditor::delete_loaded`.
    pub async fn write_with_load_ids(&mut self, batch: RecordBatch, ids: Int64Array) -> Result<()> {
        check(&self.def, &batch)?;
        let step = BATCH_ROWS.min(self.limits.segment_rows);
        for start in (0..batch.num_rows()).step_by(step) {
            let length = step.min(batch.num_rows() - start);
            self.append(batch.slice(start, length), ids.slice(start, length)).await?;
            self.make_room().await?;
        }
        Ok(())
    }

    /// Stores what is left, and checks keys against `view`: the store as the transaction sees it.
    pub async fn finish(mut self, view: &Snapshot) -> Result<WriteOutcome> {
        let written = self.complete(view).await;
        if written.is_err() {
            self.abandon().await;
        }
        written
    }

    /// Deletes the files written so far.
    pub async fn abandon(mut self) {
        while !self.flushing.is_empty() {
            self.await_oldest_flush().await.ok();
        }
        self.files.discard(&self.segments).await;
    }

    /// Takes over the rows of another writer, so that the keys of both are checked together.
    pub(super) async fn absorb(&mut self, mut other: Self, view: &Snapshot) -> Result<()> {
        let flushed = other.flush_all(view).await;
        self.rows += other.rows;
        self.segments.append(&mut other.segments);
        flushed
    }

    async fn flush_all(&mut self, view: &Snapshot) -> Result<()> {
        let bytes = self.filling.values().map(|day| day.buffer.bytes()).sum();
        if self.rows <= self.max_inline_rows as u64
            && self.flushing.is_empty()
            && let Placement::Inline = Placement::of_small(view, self.def.id, bytes)
        {
            while let Some((day, DayBuffer { buffer, .. })) = self.filling.pop_first() {
                let (files, origin) = (self.files.clone(), self.origin.clone());
                let put = files.put(buffer, KeyCheck::Needed, day, origin, Placement::Inline);
                self.segments.extend(put.await?);
            }
        }
        while let Some(day) = self.filling.keys().next().copied() {
            self.flush(day).await?;
        }
        while !self.flushing.is_empty() {
            self.await_oldest_flush().await?;
        }
        Ok(())
    }

    async fn complete(&mut self, view: &Snapshot) -> Result<WriteOutcome> {
        self.flush_all(view).await?;
        if self.segments.is_empty() {
            return Ok(WriteOutcome { changes: Vec::new(), rows: 0, replaced: 0 });
        }
        self.segments = keys::deduplicate(&self.files, self.segments.clone()).await?;
        let stored: u64 = self.segments.iter().map(|segment| segment.rows).sum();
        let (store, def) = (&self.files.store, &self.def);
        let (insert, displaced) =
            keys::insertion(store, view, def.id, self.segments.clone()).await?;
        let replaced = self.rows - stored + displaced;
        let changes = vec![Change::Conform(def.clone()), Change::Insert(insert)];
        Ok(WriteOutcome { changes, rows: self.rows, replaced })
    }

    async fn append(&mut self, batch: RecordBatch, load_ids: Int64Array) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        let columns = [batch.columns(), &[Arc::new(load_ids)]].concat();
        let mut parts = Vec::new();
        for (day, rows) in days::split(&self.def, &batch)? {
            let buffered_rows = self.filling.get(&day).map_or(0, |filling| filling.buffer.rows());
            if buffered_rows + rows.len() > self.limits.segment_rows {
                self.flush(day).await?;
            }
            let buffer = self.filling.remove(&day).map(|filling| filling.buffer);
            parts.push((day, rows, buffer.unwrap_or_else(|| WriteBuffer::new(columns.len()))));
        }
        let append = move || {
            parts.iter_mut().try_for_each(|(_, rows, buffer)| buffer.append(&columns, rows))?;
            Ok(parts)
        };
        for (day, _, buffer) in offload(batch.num_rows(), append).await? {
            self.filling.insert(day, DayBuffer { buffer, last_used: self.rows });
        }
        Ok(())
    }

    async fn make_room(&mut self) -> Result<()> {
        // Sorting and encoding a buffer takes about half as much again.
        let room = self.memory.room(&self.reserved) / 3 * 2;
        let mut buffered: usize = self.filling.values().map(|day| day.buffer.bytes()).sum();
        while buffered > self.limits.buffered_bytes.min(room / 4 * 3) {
            // A large day that the input has moved on from is most likely complete.
            let flush_priority = |day: &DayBuffer| {
                let idle_batches = (self.rows - day.last_used) / BATCH_ROWS as u64;
                day.buffer.bytes() as u64 * (1 + idle_batches)
            };
            let next = self.filling.iter().max_by_key(|(_, filling)| flush_priority(filling));
            let Some((&day, filling)) = next else { break };
            buffered -= filling.buffer.bytes();
            self.flush(day).await?;
        }
        let flushing = |writer: &Self| writer.flushing.iter().map(|f| f.bytes).sum::<usize>();
        while buffered + flushing(self) > self.limits.total_bytes.min(room)
            || self.flushing.front().is_some_and(|flush| flush.task.is_finished())
        {
            self.await_oldest_flush().await?;
        }
        self.reserved.resize((buffered + flushing(self)) / 2 * 3);
        Ok(())
    }

    async fn flush(&mut self, day: Day) -> Result<()> {
        if self.flushing.len() == MAX_CONCURRENT_FLUSHES {
            self.await_oldest_flush().await?;
        }
        if let Some(DayBuffer { buffer, .. }) = self.filling.remove(&day) {
            let bytes = buffer.bytes();
            let (files, origin) = (self.files.clone(), self.origin.clone());
            let placement = Placement::File(Priority::Normal);
            let task = tokio::spawn(files.put(buffer, KeyCheck::Needed, day, origin, placement));
            self.flushing.push_back(FlushTask { bytes, task });
        }
        Ok(())
    }

    async fn await_oldest_flush(&mut self) -> Result<()> {
        if let Some(flush) = self.flushing.pop_front() {
            self.segments.extend(flush.task.await??);
        }
        Ok(())
    }
}

/// Checks a batch's types and `NOT NULL`s: a file that broke the table's schema could never be read
/// again.
fn check(def: &TableDef, batch: &RecordBatch) -> Result<()> {
    let expected = def.columns.iter().map(|column| types::data_type(&column.column_type));
    if !expected.eq(batch.columns().iter().map(|values| values.data_type().clone())) {
        bail!(InternalError, "rows for table {} do not have its types", def.name);
    }
    let mut columns = def.columns.iter().zip(batch.columns());
    match columns.find(|(column, values)| column.not_null && values.null_count() > 0) {
        Some((column, _)) => {
            let name = &column.name;
            bail!(NotNullViolation, "null value in column \"{name}\" violates not-null constraint")
        }
        None => Ok(()),
    }
}
