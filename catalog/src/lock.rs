//! Table locks that every process on the store sees, since they are entries of the log.
//!
//! Commits are optimistic, so a long statement could lose to a steady writer for ever. It takes a
//! lock instead, and the writer waits. No answer depends on a lock: every conflict is still found.
//! So a lock may be broken at any time, and is if its holder idles or has died.

use std::time::Duration;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::lease::{self, LeaseId};
use crate::{Catalog, Change, Conflict, Error, Result, Snapshot, TableId};

/// How long a lock outlasts its holder's last statement. This also ends a deadlock.
const MAX_IDLE_TIME: Duration = Duration::from_secs(1);
/// A process that has missed three renewals of its lease loses its locks.
const MAX_SILENCE: TimeDelta = TimeDelta::seconds(30);

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How often a waiter asks whether the holder is alive.
const HOLDER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    id: Uuid,
    /// The holder's lease.
    lease: Option<LeaseId>,
}

/// The only right to change a table, until this is dropped.
#[derive(Debug)]
pub struct ExclusiveLock {
    pub table: TableId,
    lock: Lock,
    is_idle: watch::Sender<bool>,
}

impl ExclusiveLock {
    /// The change that a commit needs to pass the lock, which it also releases.
    pub fn unlock(&self) -> Change {
        Change::Unlock(self.table, self.lock)
    }

    /// Says whether the holder is waiting, for its client or for another lock.
    pub fn set_idle(&self, is_idle: bool) {
        self.is_idle.send_replace(is_idle);
    }

    pub fn is_held(&self) -> bool {
        !self.is_idle.is_closed()
    }
}

impl Snapshot {
    pub fn is_locked(&self, table: TableId) -> bool {
        self.locks.contains_key(&table)
    }
}

impl Catalog {
    /// Locks a table, after waiting for any other holder.
    pub async fn lock(&self, table: TableId) -> Result<ExclusiveLock> {
        let lock = Lock { id: Uuid::new_v4(), lease: self.lease() };
        // First, so that the lock is released even if this future is dropped during the commit.
        let (is_idle, idleness) = watch::channel(false);
        tokio::spawn(self.clone().release_in_time(table, lock, idleness));
        loop {
            match self.commit(vec![Change::Lock(table, lock)]).await {
                Err(Error::Conflict(Conflict::Locked(_))) => self.await_unlocked(table).await?,
                outcome => return outcome.map(|_| ExclusiveLock { table, lock, is_idle }),
            }
        }
    }

    /// Waits until the table's lock, if it has one, has been released or broken.
    pub async fn await_unlocked(&self, table: TableId) -> Result<()> {
        let Some(&lock) = self.snapshot().await?.locks.get(&table) else { return Ok(()) };
        let (mut pause, mut checked) = (FIRST_PAUSE, Instant::now());
        while self.snapshot().await?.locks.get(&table) == Some(&lock) {
            if checked.elapsed() > HOLDER_CHECK_INTERVAL {
                checked = Instant::now();
                if !self.is_alive(lock.lease).await? {
                    self.commit(vec![Change::Unlock(table, lock)]).await?;
                }
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause + pause / 4 + FIRST_PAUSE);
        }
        Ok(())
    }

    pub(crate) async fn is_alive(&self, holder: Option<LeaseId>) -> Result<bool> {
        let Some(holder) = holder else { return Ok(false) };
        if Some(holder) == self.lease() {
            return Ok(true);
        }
        let times = lease::renewal_times(self.files()).await?;
        let silence = times.values().max().zip(times.get(&holder)).map(|(now, last)| *now - *last);
        Ok(silence.is_some_and(|silence| silence <= MAX_SILENCE)
            && self.other_leases().await?.contains_key(&holder))
    }

    async fn release_in_time(self, table: TableId, lock: Lock, mut is_idle: watch::Receiver<bool>) {
        while is_idle.wait_for(|is_idle| *is_idle).await.is_ok()
            && matches!(timeout(MAX_IDLE_TIME, is_idle.changed()).await, Ok(Ok(())))
        {}
        drop(is_idle);
        while let Err(error) = self.commit(vec![Change::Unlock(table, lock)]).await {
            tracing::warn!(%error, "could not unlock a table, and will try again");
            sleep(HOLDER_CHECK_INTERVAL).await;
        }
    }
}
