//! Small inserts that arrive together become one segment.
//!
//! While one group is being committed, the next gathers. Its rows are sorted, encoded and checked for
//! keys once, as if one statement had brought them in the order of their arrival. If that fails, the
//! group is halved until the failure is one insert's own.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use parking_lot::Mutex;
use skein_base::error::{Result, SqlState, error};
use skein_catalog::{Change, TableDef, TableId};
use tokio::sync::oneshot;

use super::writer::WriteOutcome;
use super::{MAX_INLINE_ROWS, Storage, TableWriter, days};

const MAX_INSERT_BYTES: usize = 512 << 10;

/// A few whole rows for one table, which are not yet a segment.
#[derive(Clone)]
pub struct SmallInsert {
    pub table: Arc<TableDef>,
    pub batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl SmallInsert {
    pub fn new(table: Arc<TableDef>) -> Self {
        Self { table, batches: Vec::new(), rows: 0, bytes: 0 }
    }

    /// Adds rows. Fails if one of them belongs to no day.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        days::split(&self.table, &batch)?;
        self.rows += batch.num_rows();
        // Columns that were given no value share their arrays.
        let given = batch.columns().iter().filter(|values| values.null_count() < values.len());
        self.bytes += given.map(|values| values.get_buffer_memory_size()).sum::<usize>();
        self.batches.push(batch);
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether the rows have become too many to wait in memory.
    pub fn is_full(&self) -> bool {
        self.rows > MAX_INLINE_ROWS || self.bytes > MAX_INSERT_BYTES
    }
}

/// The inserts that wait, by table and role. A key is present while a task works on its queue.
pub(super) type Queues = Mutex<HashMap<(TableId, String), Vec<WaitingInsert>>>;

pub(super) struct WaitingInsert {
    insert: SmallInsert,
    reply: oneshot::Sender<Result<()>>,
}

/// Ends the work on a queue if its task panics, so that later inserts start another.
struct QueueGuard(Arc<Storage>, Option<(TableId, String)>);

impl Drop for QueueGuard {
    fn drop(&mut self) {
        self.1.take().map(|key| self.0.waiting_inserts.lock().remove(&key));
    }
}

impl QueueGuard {
    /// The inserts that have gathered, or `None` to end the work on the queue.
    fn next_group(&mut self) -> Option<Vec<WaitingInsert>> {
        let mut queues = self.0.waiting_inserts.lock();
        let group = std::mem::take(queues.get_mut(self.1.as_ref()?)?);
        if group.is_empty() {
            queues.remove(&self.1.take()?);
            return None;
        }
        Some(group)
    }
}

impl Storage {
    /// Commits an insert that is all of its transaction, in the name of a role.
    ///
    /// Once polled, the commit runs to its end even if this future is dropped.
    pub async fn commit_small(self: &Arc<Self>, insert: SmallInsert, role: &str) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        let (key, waiting) = ((insert.table.id, role.to_owned()), WaitingInsert { insert, reply });
        match self.waiting_inserts.lock().entry(key) {
            Entry::Occupied(queue) => queue.into_mut().push(waiting),
            Entry::Vacant(idle) => {
                let guard = QueueGuard(self.clone(), Some(idle.key().clone()));
                idle.insert(vec![waiting]);
                tokio::spawn(self.clone().commit_groups(guard, role.to_owned()));
            }
        }
        let interrupted = |_| error!(StatementCompletionUnknown, "the commit was interrupted");
        outcome.await.map_err(interrupted)?
    }

    async fn commit_groups(self: Arc<Self>, mut queue: QueueGuard, role: String) {
        while let Some(all) = queue.next_group() {
            // The last is the next to be committed.
            let mut groups = vec![all];
            while let Some(mut group) = groups.pop() {
                let table = &group[0].insert.table;
                let mut cut = group.iter().position(|other| other.insert.table != *table);
                if cut.is_none() {
                    match self.commit_group(&group, &role).await {
                        Err(error) if group.len() > 1 && is_caused_by_rows(error.state) => {
                            cut = Some(group.len() / 2);
                        }
                        outcome => {
                            group.drain(..).for_each(|own| drop(own.reply.send(outcome.clone())))
                        }
                    }
                }
                if let Some(cut) = cut {
                    groups.extend([group.split_off(cut), group]);
                }
            }
        }
    }

    async fn commit_group(&self, group: &[WaitingInsert], role: &str) -> Result<()> {
        let _writing = self.catalog.begin_write();
        let batches: Vec<_> = group.iter().flat_map(|own| &own.insert.batches).collect();
        let mut writer = TableWriter::new(self, group[0].insert.table.clone()).inline(usize::MAX);
        if let Some(first) = batches.first() {
            writer.write(concat_batches(first.schema_ref(), batches.iter().copied())?).await?;
        }
        let WriteOutcome { mut changes, .. } =
            writer.finish(&*self.catalog.snapshot().await?).await?;
        changes.push(Change::Author(role.into()));
        self.commit(changes).await.map(drop)
    }
}

fn is_caused_by_rows(state: SqlState) -> bool {
    use SqlState::{DataCorrupted, ObjectNotInPrerequisiteState, UniqueViolation};
    matches!(state, UniqueViolation | ObjectNotInPrerequisiteState | DataCorrupted)
}
