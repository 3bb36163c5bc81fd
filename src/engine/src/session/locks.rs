//! The locks of a transaction. They only save wasted work: the commit finds every conflict.
//!
//! `UPDATE`, `DELETE`, `MERGE` and `INSERT ... ON CONFLICT` hold their table's [`TableLock`] while they
//! run, so such statements queue within one engine. In a transaction block the lock is released when
//! the statement ends. Outside one it is kept for the commit that follows, for at most a second. The
//! statement also leaves a [`SegmentPin`], which keeps this engine from compacting the table's
//! segments until the transaction ends.
//!
//! An [`ExclusiveLock`] makes the commits of every process wait, and costs a commit of its own. It is
//! for an `ALTER TABLE` that checks rows, and for a transaction that has already lost a race. Queries
//! take no lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skein_base::error::{Error, Result, bail};
use skein_catalog::{Change, ExclusiveLock, TableId};
use skein_storage::write::{ExpiringLock, SegmentPin, TableLock};
use tokio::time::timeout;

use super::{Session, TransactionStatus};

#[derive(Default)]
pub(super) struct HeldLocks {
    /// The write lock on the last table changed, kept for a commit that is about to follow.
    last: Option<ExpiringLock>,
    pins: BTreeMap<TableId, SegmentPin>,
    exclusive: Vec<ExclusiveLock>,
}

impl HeldLocks {
    /// An exclusive lock is lost if the transaction stays idle for a second.
    pub(super) fn set_idle(&self, is_idle: bool) {
        self.exclusive.iter().for_each(|lock| lock.set_idle(is_idle));
    }

    /// The changes that let a commit pass the transaction's own locks.
    pub(super) fn unlocks(&self) -> impl Iterator<Item = Change> {
        self.exclusive.iter().map(ExclusiveLock::unlock)
    }

    /// Releases what was taken for changes that have been given up.
    pub(super) fn keep_only_exclusive(&mut self) {
        (self.last, self.pins) = Default::default();
    }
}

impl Session {
    /// Takes the table's write lock, waiting for any other statement that is changing its rows.
    pub(super) async fn lock_table(&mut self, table: TableId) -> Result<TableLock> {
        self.transaction().locks.last = None;
        let lock =
            within(self.settings().lock_timeout, self.engine.storage().locks.lock(table)).await?;
        if self.settings().is_repeatable_read {
            // Adopt compactions since the snapshot: the rows are the same, and a segment that has
            // been merged away can no longer be replaced.
            let latest = self.engine.catalog().snapshot().await?;
            let open = self.transaction();
            if let Some(base) = open.base.as_ref().and_then(|old| old.with_merges(table, &latest)) {
                (open.base, open.working) = (Some(Arc::new(base)), None);
            }
        }
        Ok(lock)
    }

    /// Pins the table's segments until the transaction ends, and releases the lock. Outside a
    /// transaction block the commit is about to follow, so the lock is kept briefly for it.
    pub(super) fn unlock_table(&mut self, table: TableId, lock: TableLock) {
        let storage = self.engine.storage().clone();
        let is_implicit = self.transaction_status() == TransactionStatus::Idle;
        let open = self.transaction();
        if let Some(stored) = open.base.as_ref().and_then(|base| base.table_by_id(table)) {
            open.locks.pins.insert(table, storage.locks.pin(&lock, stored));
        }
        open.locks.last = is_implicit.then(|| lock.expiring());
    }

    /// Takes the table's exclusive lock, unless the transaction has it or has created the table.
    pub(super) async fn lock_exclusively(&mut self, table: TableId) -> Result<()> {
        let catalog = self.engine.catalog().clone();
        let held = &mut self.transaction().locks.exclusive;
        held.retain(ExclusiveLock::is_held);
        if held.iter().all(|lock| lock.table != table)
            && catalog.snapshot().await?.table_by_id(table).is_some()
        {
            let lock = self.wait_idly(catalog.lock(table)).await?;
            self.transaction().locks.exclusive.push(lock);
        }
        Ok(())
    }

    pub(super) async fn await_unlocked(&mut self, table: TableId) -> Result<()> {
        let catalog = self.engine.catalog().clone();
        self.wait_idly(catalog.await_unlocked(table)).await
    }

    /// Waits for another's exclusive lock. The transaction counts as idle, which ends a deadlock.
    async fn wait_idly<T>(
        &mut self,
        wait: impl Future<Output = skein_catalog::Result<T>>,
    ) -> Result<T> {
        self.transaction().locks.last = None;
        self.transaction().locks.set_idle(true);
        let waited = within(self.settings().lock_timeout, wait).await?;
        self.transaction().locks.set_idle(false);
        waited.map_err(Error::from)
    }
}

async fn within<T>(lock_timeout: Option<Duration>, wait: impl Future<Output = T>) -> Result<T> {
    match timeout(lock_timeout.unwrap_or(Duration::MAX), wait).await {
        Ok(done) => Ok(done),
        Err(_) => bail!(LockNotAvailable, "canceling statement due to lock timeout"),
    }
}
