//! The latest snapshot, and the way to commit the next.
//!
//! Commits wait in a queue while a record is being written, and all that have gathered share the
//! next record. Each is checked on its own, so one that conflicts does not fail the others.
//!
//! Old records are deleted, so a record's absence shows the log's end only to a process whose lease
//! has been running since it last looked. Any other process asks the checkpoints as well.

use std::sync::{Arc, Weak};

use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, oneshot};

use crate::lease::{Lease, LeaseTerm, RENEWAL_INTERVAL, SegmentsInUse, WriteGuard};
use crate::log::{AppendOutcome, Log};
use crate::sweep::{self, Garbage};
use crate::{Change, Conflict, Error, Result, SegmentId, Snapshot};

/// The fewest records between checkpoints.
const MIN_CHECKPOINT_INTERVAL: u64 = 100;
/// Reading a record takes about as long as this many lines of a checkpoint.
const LINES_PER_RECORD: u64 = 20;

/// A handle on one store's catalog. Clones share their state.
#[derive(Clone, Debug)]
pub struct Catalog(Arc<CatalogState>);

#[derive(Debug)]
struct CatalogState {
    log: Log,
    latest: Mutex<Arc<Snapshot>>,
    queue: Mutex<Vec<PendingCommit>>,
    /// Held while a record is written. It guards the version of the last checkpoint.
    writing: tokio::sync::Mutex<u64>,
    /// Set once the store has shown that it can be written safely.
    exclusive: OnceCell<()>,
    in_use: Mutex<SegmentsInUse>,
    lease_path: Path,
    /// Held while the lease is written. It guards whether the lease has been given back.
    leasing: tokio::sync::Mutex<bool>,
    term: Mutex<Option<LeaseTerm>>,
    garbage: tokio::sync::Mutex<Garbage>,
}

#[derive(Debug)]
struct PendingCommit {
    changes: Vec<Change>,
    reply: oneshot::Sender<Result<Arc<Snapshot>>>,
}

impl Catalog {
    /// Reads the store, and takes a lease on it if it can be written. An empty store is at version
    /// 0.
    pub async fn open(store: Arc<dyn ObjectStore>) -> Result<Self> {
        let catalog = Self(Arc::new(CatalogState {
            log: Log { store },
            latest: Mutex::default(),
            queue: Mutex::default(),
            writing: Default::default(),
            exclusive: OnceCell::new(),
            in_use: Mutex::default(),
            lease_path: Lease::fresh_path(),
            leasing: Default::default(),
            term: Mutex::default(),
            garbage: Default::default(),
        }));
        let read = async {
            catalog.renew().await?;
            if catalog.latest().version == 0 { catalog.0.log.is_new().await } else { Ok(false) }
        };
        if let Err(error) = read.await {
            catalog.close().await;
            return Err(error);
        }
        tokio::spawn(keep_renewing(Arc::downgrade(&catalog.0)));
        Ok(catalog)
    }

    /// Gives the lease back, so that others need not wait for it to run out.
    pub async fn close(&self) {
        let mut closed = self.0.leasing.lock().await;
        (*closed, *self.0.term.lock()) = (true, None);
        sweep::delete(self.store(), vec![self.0.lease_path.clone()]).await.ok();
    }

    /// Protects new segment files from sweeps. Keep the guard from before a segment is written
    /// until it is committed or given up.
    pub fn begin_write(&self) -> WriteGuard {
        self.0.in_use.lock().begin_write()
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.0.log.store
    }

    /// The latest snapshot, with every commit that any process had acknowledged before the call.
    /// When nothing has changed, it costs one look for a file that is not there.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let (term, mut latest) = (self.term(), self.latest());
        while let Some(next) = self.0.log.read_next(&latest).await? {
            latest = self.publish(next);
        }
        if is_running(term) { Ok(latest) } else { Box::pin(self.reload()).await }
    }

    /// Fails unless the log can be read. To [`Self::snapshot`], a store that has vanished looks
    /// like one in which nothing has changed.
    pub async fn probe(&self) -> Result<()> {
        self.0.log.require_version(self.snapshot().await?.version).await
    }

    /// Reads on from the newest checkpoint, or from the latest snapshot if that is newer.
    async fn reload(&self) -> Result<Arc<Snapshot>> {
        let (log, known) = (&self.0.log, self.latest());
        let start = match log.checkpoints().await?.pop() {
            Some(newest) if newest > known.version => log.read_checkpoint().await?,
            _ => Snapshot::clone(&known),
        };
        let skips = start.version > known.version;
        if skips && let Ok(mut checkpointed) = self.0.writing.try_lock() {
            *checkpointed = start.version;
        }
        let mut end = log.read_to_end(start).await?;
        if skips {
            end.retire(known.segments());
        }
        Ok(self.publish(end))
    }

    fn latest(&self) -> Arc<Snapshot> {
        self.0.latest.lock().clone()
    }

    /// The current lease term. Read it before the work that relies on it: a later term does not
    /// cover a stall.
    fn term(&self) -> Option<LeaseTerm> {
        *self.0.term.lock()
    }

    /// Tells other processes what this one still needs, as happens by itself every few seconds.
    /// A store that refuses the lease, being full or read-only, is used without one.
    pub async fn renew(&self) -> Result<()> {
        let closed = self.0.leasing.lock().await;
        if *closed {
            return Ok(());
        }
        let term = LeaseTerm::from_now();
        let written = self.own_lease().write(self.store(), &self.0.lease_path).await;
        if !is_running(self.term()) {
            self.reload().await?;
        }
        match written {
            Ok(()) => *self.0.term.lock() = Some(term),
            Err(error) => tracing::debug!(%error, "could not write the lease"),
        }
        Ok(())
    }

    fn own_lease(&self) -> Lease {
        let latest = self.0.latest.lock();
        self.0.in_use.lock().lease(latest.version)
    }

    /// What every process needs at this moment, this one included.
    pub(crate) async fn leases(&self) -> Result<Vec<Lease>> {
        let own = self.own_lease();
        Ok([vec![own], Lease::of_others(self.store(), &self.0.lease_path).await?].concat())
    }

    pub(crate) fn log(&self) -> &Log {
        &self.0.log
    }

    pub(crate) fn garbage(&self) -> &tokio::sync::Mutex<Garbage> {
        &self.0.garbage
    }

    /// Writes a checkpoint now, unless the newest is of the latest snapshot.
    pub async fn checkpoint(&self) -> Result<()> {
        let latest = self.snapshot().await?;
        if self.0.log.checkpoints().await?.pop().unwrap_or(0) < latest.version {
            self.0.log.write_checkpoint(&latest).await?;
            let mut checkpointed = self.0.writing.lock().await;
            *checkpointed = latest.version.max(*checkpointed);
        }
        Ok(())
    }

    /// Makes all the changes or none, durably, and gives a snapshot that holds them.
    ///
    /// Once polled, the commit runs to its end even if this future is dropped.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<Arc<Snapshot>> {
        let (reply, outcome) = oneshot::channel();
        self.0.queue.lock().push(PendingCommit { changes, reply });
        tokio::spawn(self.clone().commit_queue());
        outcome.await.unwrap_or_else(|_| Err(Error::Unknown("it was interrupted".into())))
    }

    /// Makes sure that all that has been read is durable. A record can be read a moment before it
    /// is synced, and its writer may die in that moment; a record that follows it proves it
    /// durable.
    pub async fn make_durable(&self) -> Result<()> {
        let empty_fence = Change::Fence { before: SegmentId(uuid::Uuid::nil()) };
        self.commit(vec![empty_fence]).await.map(drop)
    }

    async fn commit_queue(self) {
        let mut checkpointed = self.0.writing.lock().await;
        let group = std::mem::take(&mut *self.0.queue.lock());
        if group.is_empty() {
            return;
        }
        let outcome = self.write_record(&group).await;
        if let Ok((snapshot, _)) = &outcome {
            // Checkpoint before replying, or processes that exit after one commit would never
            // finish a checkpoint.
            self.checkpoint_if_due(snapshot, &mut checkpointed).await;
        }
        for (index, pending) in group.into_iter().enumerate() {
            let reply = match &outcome {
                Ok((snapshot, conflicts)) => match conflicts[index].clone() {
                    Some(conflict) => Err(conflict.into()),
                    None => Ok(snapshot.clone()),
                },
                Err(error) => Err(error.clone()),
            };
            pending.reply.send(reply).ok();
        }
    }

    /// Commits the transactions of the group that do not conflict, and returns the conflict of each
    /// other one.
    async fn write_record(
        &self,
        group: &[PendingCommit],
    ) -> Result<(Arc<Snapshot>, Vec<Option<Conflict>>)> {
        loop {
            let term = self.term();
            let base = self.snapshot().await?;
            let (mut next, mut actions) = (Snapshot::clone(&base), Vec::new());
            let mut stage = |pending: &PendingCommit| {
                let (staged, more) = next.stage(&pending.changes)?;
                next = staged;
                actions.extend(more);
                Ok(())
            };
            let conflicts = group.iter().map(|pending| stage(pending).err()).collect();
            if actions.is_empty() {
                return Ok((base, conflicts));
            }
            self.0.exclusive.get_or_try_init(|| self.0.log.require_exclusive_creation()).await?;
            next.version += 1;
            if self.0.log.append(&next, &actions).await? == AppendOutcome::Won {
                if !is_running(term) {
                    self.confirm(next.version).await?;
                }
                return Ok((self.publish(next), conflicts));
            }
        }
    }

    /// Checks a commit made without a running lease. A writer that stalled past its lease may have
    /// created a number that had been used and deleted. Nobody reads such a record, and only
    /// numbers below both checkpoints are deleted.
    async fn confirm(&self, version: u64) -> Result<()> {
        match self.0.log.checkpoints().await.as_deref() {
            Ok([.., older, _]) if version < *older => {
                Err(Error::Unknown("the log moved on while this process stalled".into()))
            }
            Ok(_) => Ok(()),
            Err(error) => Err(Error::Unknown(error.to_string())),
        }
    }

    /// Makes a snapshot the latest unless a newer one is known, and returns the latest.
    fn publish(&self, mut snapshot: Snapshot) -> Arc<Snapshot> {
        let mut latest = self.0.latest.lock();
        if snapshot.version > latest.version {
            self.0.in_use.lock().retire(std::mem::take(&mut snapshot.retired).into_iter());
            *latest = snapshot.into();
        }
        latest.clone()
    }

    /// Checkpoints grow rarer as the store grows, so their cost per commit stays the same.
    async fn checkpoint_if_due(&self, snapshot: &Snapshot, checkpointed: &mut u64) {
        let records = snapshot.version.saturating_sub(*checkpointed);
        let lines = || snapshot.tables().map(|table| table.size() as u64).sum::<u64>();
        if records < MIN_CHECKPOINT_INTERVAL || records * LINES_PER_RECORD < lines() {
            return;
        }
        *checkpointed = snapshot.version;
        if let Err(error) = self.0.log.write_checkpoint(snapshot).await {
            tracing::warn!(%error, "could not write a checkpoint; the log is still complete");
        }
    }
}

fn is_running(term: Option<LeaseTerm>) -> bool {
    term.is_some_and(|term| term.is_running())
}

/// Moves the lease along with the log, for as long as the catalog is in use.
async fn keep_renewing(state: Weak<CatalogState>) {
    loop {
        tokio::time::sleep(RENEWAL_INTERVAL).await;
        let Some(catalog) = state.upgrade().map(Catalog) else { return };
        if let Err(error) = catalog.snapshot().await.map(drop).and(catalog.renew().await) {
            tracing::warn!(%error, "could not read the log");
        }
    }
}
