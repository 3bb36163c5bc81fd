//! A write lock for each table, within one engine.
//!
//! Of two writers that replace one segment, the second to commit has worked in vain. They queue
//! here instead, and compaction also leaves alone what an open transaction has changed. No answer
//! depends on these locks: the commit still finds every conflict, also with other processes.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use skein_base::error::Result;
use skein_catalog::{Day, SegmentId, Table, TableId};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};

/// How long others wait for the commit of a statement that has ended.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TableLocks {
    locks: Mutex<BTreeMap<TableId, Weak<AsyncMutex<()>>>>,
    pinned: Mutex<Vec<Weak<Table>>>,
}

/// The right to change a table's stored rows, until this is dropped.
pub struct TableLock(#[expect(dead_code, reason = "held until dropped")] OwnedMutexGuard<()>);

/// A [`TableLock`] that is released when this is dropped, or after a second in any case.
pub struct ExpiringLock(#[expect(dead_code, reason = "held until dropped")] oneshot::Sender<()>);

/// Keeps compaction away from the segments that a table had at one moment, until this is dropped.
pub struct SegmentPin(#[expect(dead_code, reason = "held until dropped")] Arc<Table>);

impl TableLocks {
    pub async fn lock(&self, table: TableId) -> TableLock {
        let lock = {
            let mut locks = self.locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&table).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(table, Arc::downgrade(&lock));
            lock
        };
        TableLock(lock.lock_owned().await)
    }

    /// The table's lock, unless a long statement has it.
    pub(super) async fn lock_soon(&self, table: TableId) -> Option<TableLock> {
        tokio::time::timeout(GRACE, self.lock(table)).await.ok()
    }

    /// Takes the table's lock as proof that no compaction of these segments is under way.
    pub fn pin(&self, _: &TableLock, table: &Table) -> SegmentPin {
        let (table, mut pinned) = (Arc::new(table.clone()), self.pinned.lock());
        pinned.retain(|table| table.strong_count() > 0);
        pinned.push(Arc::downgrade(&table));
        SegmentPin(table)
    }

    /// The pinned segments of a table's day.
    pub(super) async fn pinned(&self, table: TableId, day: Day) -> Result<HashSet<SegmentId>> {
        let mut pins: Vec<_> = self.pinned.lock().iter().filter_map(Weak::upgrade).collect();
        pins.retain(|pin| pin.def.id == table);
        let mut ids = HashSet::new();
        for pin in pins {
            ids.extend(pin.segments(day..=day).await?.iter().map(|segment| segment.id));
        }
        Ok(ids)
    }
}

impl TableLock {
    /// Keeps the lock for a commit that should follow at once, but which is up to a client.
    pub fn expiring(self) -> ExpiringLock {
        let (guard, dropped) = oneshot::channel();
        tokio::spawn(async move {
            tokio::time::timeout(GRACE, dropped).await.ok();
            drop(self);
        });
        ExpiringLock(guard)
    }
}
