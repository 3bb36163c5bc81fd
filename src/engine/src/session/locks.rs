//! The locks of a transaction. They only save wasted work: the commit finds every conflict.
//!
//! `UPDATE`, `DELETE`, `MERGE` and `INSERT ... ON CONFLICT` hold their table's [`TableLock`] while they
//! run, so such statements queue within one engine. In a transaction block the lock is released when
//! the statement ends. Outside one it is kept for the commit that follows, for at most a second. The
//! statement also leaves a [`SegmentPin`], which keeps this engine from compacting the table's
//! segments until the transaction ends.
//!
//! An [`ExclusiveLock`] makes the commits of every process wait, and costs a commit of its own. It is
//! for an `ALTER TABLE` that checks rows, for a transaction that has already lost a race, and for
//! `LOCK TABLE` and `FOR UPDATE`, whose lock is kept while the client idles. Other queries take none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skein_base::error::{Error, Result, bail};
use skein_catalog::{Change, ExclusiveLock, Privilege, Snapshot, TableId};
use skein_storage::write::{ExpiringLock, SegmentPin, TableLock};
use tokio::time::timeout;

use super::{Outcome, Session, TransactionStatus};
use crate::environment::Relation;

#[derive(Default)]
pub(super) struct HeldLocks {
    /// The write lock on the last table changed, kept for a commit that is about to follow.
    last: Option<ExpiringLock>,
    pins: BTreeMap<TableId, SegmentPin>,
    exclusive: Vec<ExclusiveLock>,
    /// The tables that the client has locked, each with its `rows_id` at that time.
    explicit: BTreeMap<TableId, u64>,
}

impl HeldLocks {
    /// Says whether the client is awaited. After a second of that, a lock is lost unless it is explicit.
    pub(super) fn set_idle(&self, is_idle: bool) {
        for lock in &self.exclusive {
            lock.set_idle(is_idle && !self.explicit.contains_key(&lock.table));
        }
    }

    /// After a second of this, every lock is lost.
    pub(super) fn set_waiting(&self) {
        self.exclusive.iter().for_each(|lock| lock.set_idle(true));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.exclusive.is_empty() && self.explicit.is_empty()
    }

    /// The changes that let a commit pass the transaction's own locks. They fail it if an explicit lock
    /// was lost, and others then changed its table.
    pub(super) fn releases(&self) -> impl Iterator<Item = Change> {
        let unchanged = self.explicit.iter();
        let unchanged = unchanged.map(|(&table, &rows_id)| Change::RequireRows { table, rows_id });
        unchanged.chain(self.exclusive.iter().map(ExclusiveLock::unlock))
    }

    /// Releases what was taken for changes that have been given up.
    pub(super) fn keep_only_exclusive(&mut self) {
        (self.last, self.pins, self.explicit) = Default::default();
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

    /// `LOCK TABLE`. A mode that lets others write needs no lock: the snapshot keeps what is read.
    pub(super) async fn lock_tables(
        &mut self,
        names: &[Vec<String>],
        blocks_writers: bool,
        waits: bool,
    ) -> Result<Outcome> {
        use Privilege::{Delete, Insert, Select, Truncate, Update};
        const TAG: &str = "LOCK TABLE";
        if self.commits_next() {
            bail!(NoActiveSqlTransaction, "LOCK TABLE can only be used in transaction blocks");
        }
        let is_first = self.transaction().base.is_none();
        let environment = self.environment().await?;
        for name in names {
            let relation = environment.relation(name)?;
            let weak: &[_] = if blocks_writers { &[] } else { &[Select, Insert] };
            let mut enough = weak.iter().chain(&[Delete, Truncate]);
            if !enough.any(|privilege| relation.allows(*privilege, &environment.rights())) {
                relation.require(Update, &environment.rights())?;
            }
            match relation {
                _ if !blocks_writers => {}
                Relation::Table(table) => {
                    self.begin_write(TAG)?;
                    self.lock_explicitly(table.def.id, waits).await?;
                }
                _ => bail!(FeatureNotSupported, "only a table can be locked against writers"),
            }
        }
        if is_first && blocks_writers {
            // The transaction's snapshot must be one from after the wait.
            (self.transaction().base, self.transaction().working) = (None, None);
        }
        Ok(Outcome::done(TAG))
    }

    /// Keeps others from changing a table until the transaction ends. Returns whether they have done
    /// so since its last snapshot.
    pub(super) async fn lock_explicitly(&mut self, table: TableId, waits: bool) -> Result<bool> {
        let catalog = self.engine.catalog().clone();
        let is_own = self.transaction().locks.exclusive.iter().any(|lock| lock.table == table);
        if !waits && !is_own && catalog.snapshot().await?.is_locked(table) {
            bail!(
                LockNotAvailable,
                "could not obtain lock: another transaction has locked the table"
            );
        }
        self.lock_exclusively(table).await?;
        let rows_id = |snapshot: &Snapshot| Some(snapshot.table_by_id(table)?.rows_id());
        let (now, open) = (rows_id(&*catalog.snapshot().await?), self.transaction());
        if let Some(now) = now {
            open.locks.explicit.entry(table).or_insert(now);
        }
        Ok(open.base.as_deref().and_then(rows_id) != now)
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
        self.transaction().locks.set_waiting();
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
