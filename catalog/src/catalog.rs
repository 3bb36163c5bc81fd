//! The latest snapshot, and the way to commit the next.
//!
//! Commits wait in a queue while a record is being written, and all that have gathered share the
//! next record. Each is checked on its own, so one that conflicts does not fail the others.
//!
//! Old records are deleted, and a writer that has fallen behind can create such a number again. So
//! what a process finds or creates under a number counts only if its lease still stands afterwards,
//! or else if the checkpoints show that the number has not been swept. No clock has a say in this.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use object_store::ObjectStore;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OnceCell, oneshot};

use crate::files::Files;
use crate::lease::{self, LeaseId, OwnLease, RENEWAL_INTERVAL, Terms};
use crate::log::{self, AppendOutcome, Log, Record};
use crate::retention::SteadyClock;
use crate::sweep::Garbage;
use crate::usage::{Usage, WriteGuard};
use crate::{Change, Conflict, Error, LocalStore, Priority, Result, SegmentId, Snapshot};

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
    /// The last version that this process has committed, until `_last_commit` names it.
    unnoted: Mutex<Option<u64>>,
    /// Held while `_last_commit` is written.
    noting: tokio::sync::Mutex<()>,
    /// Set once the store has shown that it can be written safely.
    exclusive: OnceCell<()>,
    usage: Mutex<Usage>,
    leasing: tokio::sync::Mutex<Leasing>,
    /// The lease under which `latest` was read. It may have been revoked since.
    lease: Mutex<Option<LeaseId>>,
    garbage: tokio::sync::Mutex<Garbage>,
    steady_clock: Mutex<SteadyClock>,
}

#[derive(Debug, Default)]
struct Leasing {
    own: Option<OwnLease>,
    is_closed: bool,
}

/// What a new snapshot was made from.
#[derive(PartialEq)]
enum Source {
    Record,
    Checkpoint,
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
        Self::open_files(store.into()).await
    }

    /// Like [`Self::open`], and also keeps a reserve of disk space and finds new commits faster.
    pub async fn open_local(store: LocalStore) -> Result<Self> {
        let store = Arc::new(store.with_reserve());
        let files = Files { store: store.clone(), local: Some(store.clone()) };
        let catalog = Self::open_files(files).await?;
        store.reserve_for(catalog.latest().segments().map(|s| s.bytes).max().unwrap_or(0));
        Ok(catalog)
    }

    async fn open_files(files: Files) -> Result<Self> {
        let catalog = Self(Arc::new(CatalogState {
            log: Log { files },
            latest: Mutex::default(),
            queue: Mutex::default(),
            writing: Default::default(),
            unnoted: Mutex::default(),
            noting: Default::default(),
            exclusive: OnceCell::new(),
            usage: Mutex::default(),
            leasing: Default::default(),
            lease: Mutex::default(),
            garbage: Default::default(),
            steady_clock: SteadyClock::starting_at(Utc::now()).into(),
        }));
        if let Err(error) = catalog.read_whole().await {
            catalog.close().await;
            return Err(error);
        }
        // A machine may start with its clock far behind, and have it set later.
        if let Some(last_record) = catalog.latest().time.filter(|time| *time > Utc::now()) {
            *catalog.steady_clock() = SteadyClock::starting_at(last_record);
        }
        tokio::spawn(keep_renewing(Arc::downgrade(&catalog.0)));
        Ok(catalog)
    }

    /// The first read of the store, which fails if part of the log is gone.
    async fn read_whole(&self) -> Result<()> {
        let last_commit = self.log().last_commit().await?;
        self.renew().await?;
        match self.latest().version {
            0 if self.log().is_new().await? => Ok(()),
            version if last_commit == Some(version) => Ok(()),
            _ => self.log().require_records(&*self.verified_snapshot().await?).await,
        }
    }

    /// Gives the lease back, so that others need not wait for it to run out.
    pub async fn close(&self) {
        self.note_commit().await;
        let mut leasing = self.0.leasing.lock().await;
        (leasing.is_closed, *self.0.lease.lock()) = (true, None);
        if let Some(own) = leasing.own.take() {
            own.id.revoke(self.files()).await.ok();
        }
    }

    /// Protects new segment files from sweeps. Keep the guard from before a segment is written
    /// until it is committed or given up.
    pub fn begin_write(&self) -> WriteGuard {
        self.usage().begin_write()
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.files().store
    }

    /// The latest snapshot, with every commit that any process had acknowledged before the call.
    /// When nothing has changed, it costs one request to a bucket.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        // In this order, since a lease does not vouch for a snapshot from before it.
        let (lease, known) = (self.lease(), self.latest());
        // A folder is quicker to ask for two files than to list. An empty listing needs no lease,
        // since the newest record is never swept.
        let read = match self.files().local {
            Some(_) => self.log().read_on(known.version).await,
            None => match self.log().read_to_end(known.version).await {
                Ok(records) if records.is_empty() => return Ok(known),
                read => read,
            },
        };
        match self.stands(lease).await? {
            true => self.replay(read?),
            false => Box::pin(self.reload()).await,
        }
    }

    /// Like [`Self::snapshot`], but fails if the log ends before `_last_commit` says that it does.
    pub(crate) async fn verified_snapshot(&self) -> Result<Arc<Snapshot>> {
        // The file is written in place, so one read may find parts of two numbers.
        let mut is_second_read = false;
        loop {
            let last_commit = self.log().last_commit().await?.unwrap_or(0);
            let latest = self.snapshot().await?;
            if last_commit <= latest.version {
                return Ok(latest);
            } else if std::mem::replace(&mut is_second_read, true) {
                return Err(log::lost_end(latest.version, last_commit));
            }
        }
    }

    /// Fails unless the log can be read. To [`Self::snapshot`], a store that has vanished looks
    /// like one in which nothing has changed.
    pub async fn probe(&self) -> Result<()> {
        self.log().require_version(self.verified_snapshot().await?.version).await
    }

    /// Whether the store is on a disk that has room only for writes that free space.
    pub async fn is_disk_full(&self) -> bool {
        match &self.files().local {
            Some(local) => local.is_disk_full().await,
            None => false,
        }
    }

    /// Reads on from the newest checkpoint, or from the latest snapshot if that is newer. It relies
    /// on no lease.
    async fn reload(&self) -> Result<Arc<Snapshot>> {
        loop {
            let (log, known) = (self.log(), self.latest().version);
            let checkpoint = match log.checkpoints().await?.pop() {
                Some(newest) if newest > known => Some(log.read_checkpoint().await?),
                _ => None,
            };
            let start = checkpoint.as_ref().map_or(known, Snapshot::version);
            let read = log.read_to_end(start).await;
            let is_at_end = read.as_ref().is_ok_and(Vec::is_empty);
            if !is_at_end && log.first_kept().await? > start + 1 {
                continue;
            }
            if let Some(checkpoint) = checkpoint {
                if let Ok(mut checkpointed) = self.0.writing.try_lock() {
                    *checkpointed = start;
                }
                self.publish(checkpoint, Source::Checkpoint);
            }
            return self.replay(read?);
        }
    }

    /// Each record goes onto the snapshot that was published before it, whichever task read that
    /// one, so that all snapshots share their segments' `Arc`s.
    fn replay(&self, records: Vec<Record>) -> Result<Arc<Snapshot>> {
        let mut latest = self.latest();
        for record in records {
            if record.version > latest.version {
                latest = self.publish(record.replay(&latest)?, Source::Record);
            }
        }
        Ok(latest)
    }

    pub(crate) fn latest(&self) -> Arc<Snapshot> {
        self.0.latest.lock().clone()
    }

    /// Read it before the work that relies on it, and ask whether it [stands](Self::stands) after.
    fn lease(&self) -> Option<LeaseId> {
        *self.0.lease.lock()
    }

    async fn stands(&self, lease: Option<LeaseId>) -> Result<bool> {
        match lease {
            Some(lease) => lease.stands(self.files()).await,
            None => Ok(false),
        }
    }

    /// Tells other processes what this one still needs, as happens by itself every few seconds.
    /// A store that refuses the lease, being read-only, is used without one.
    pub async fn renew(&self) -> Result<()> {
        let mut leasing = self.0.leasing.lock().await;
        if leasing.is_closed {
            return Ok(());
        }
        let written = match &leasing.own {
            Some(own) if own.id.stands(self.files()).await? => {
                own.renew(self.files(), self.own_terms()).await
            }
            _ => {
                if let Some(revoked) = leasing.own.take() {
                    revoked.id.revoke(self.files()).await.ok();
                }
                let taken = OwnLease::take(self.files(), self.own_terms()).await;
                taken.map(|own| leasing.own = Some(own))
            }
        };
        if let Err(error) = written {
            tracing::debug!(%error, "could not write the lease");
        }
        let own = leasing.own.as_ref().map(|own| own.id);
        if own.is_none() || own != self.lease() {
            self.reload().await?;
            *self.0.lease.lock() = own;
        }
        Ok(())
    }

    pub(crate) fn own_terms(&self) -> Terms {
        let latest = self.0.latest.lock();
        self.usage().terms(latest.version)
    }

    pub(crate) async fn other_leases(&self) -> Result<HashMap<LeaseId, Terms>> {
        lease::others(self.files(), self.lease()).await
    }

    /// What every process needs at this moment, this one included.
    pub(crate) async fn leases(&self) -> Result<Vec<Terms>> {
        let own = self.own_terms();
        Ok(self.other_leases().await?.into_values().chain([own]).collect())
    }

    /// The time by the store's clock, as of the last renewal of this process's lease.
    pub(crate) async fn store_time(&self) -> Result<Option<DateTime<Utc>>> {
        let Some(own) = self.lease() else { return Ok(None) };
        Ok(lease::renewal_times(self.files()).await?.remove(&own))
    }

    pub(crate) fn log(&self) -> &Log {
        &self.0.log
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.log.files
    }

    pub(crate) fn usage(&self) -> MutexGuard<'_, Usage> {
        self.0.usage.lock()
    }

    pub(crate) fn steady_clock(&self) -> MutexGuard<'_, SteadyClock> {
        self.0.steady_clock.lock()
    }

    pub(crate) fn garbage(&self) -> &tokio::sync::Mutex<Garbage> {
        &self.0.garbage
    }

    /// Writes a checkpoint now, unless the newest is of the latest snapshot.
    pub async fn checkpoint(&self) -> Result<()> {
        let latest = self.snapshot().await?;
        if self.log().checkpoints().await?.pop().unwrap_or(0) < latest.version {
            self.log().write_checkpoint(&latest).await?;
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
        self.commit(vec![Change::Fence { before: SegmentId::NIL }]).await.map(drop)
    }

    async fn commit_queue(self) {
        let mut checkpointed = self.0.writing.lock().await;
        let group = std::mem::take(&mut *self.0.queue.lock());
        if group.is_empty() {
            return;
        }
        let outcome = self.write_record(&group).await;
        // A bucket is not waited for, which would add a round trip to every commit.
        let is_local = self.files().local.is_some();
        if is_local {
            self.note_commit().await;
        }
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
        drop((checkpointed, outcome));
        if !is_local {
            self.note_commit().await;
        }
    }

    /// Commits the transactions of the group that do not conflict, and returns the conflict of each
    /// other one.
    async fn write_record(
        &self,
        group: &[PendingCommit],
    ) -> Result<(Arc<Snapshot>, Vec<Option<Conflict>>)> {
        let frees_space = group.iter().flat_map(|pending| &pending.changes).any(may_free_space);
        let priority = if frees_space { Priority::Essential } else { Priority::Normal };
        loop {
            let lease = self.lease();
            // A bucket is listed, which shows a gap. In a folder the commit could fill one.
            let base = match self.files().local {
                Some(_) => self.verified_snapshot().await?,
                None => self.snapshot().await?,
            };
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
            self.0.exclusive.get_or_try_init(|| self.log().require_exclusive_creation()).await?;
            next.stamp(&base, Utc::now(), &mut actions);
            next.version += 1;
            let outcome = self.log().append(&next, &actions, priority).await?;
            self.confirm(lease, next.version).await?;
            if outcome == AppendOutcome::Won {
                *self.0.unnoted.lock() = Some(next.version);
                return Ok((self.publish(next, Source::Record), conflicts));
            }
        }
    }

    /// Fails if `version` may have been used and swept before this process came to it. Nobody reads
    /// a record that is created under such a number.
    async fn confirm(&self, lease: Option<LeaseId>, version: u64) -> Result<()> {
        if self.stands(lease).await.unwrap_or(false)
            || version >= self.log().first_kept().await.map_err(Error::unknown)?
        {
            return Ok(());
        }
        Err(Error::Unknown("the log moved on while this process stalled".into()))
    }

    async fn note_commit(&self) {
        let _noting = self.0.noting.lock().await;
        let Some(version) = self.0.unnoted.lock().take() else { return };
        if let Err(error) = self.log().note_commit(version).await {
            tracing::warn!(%error, "could not note the last commit; the log is still complete");
        }
    }

    /// Makes a snapshot the latest unless a newer one is known, and returns the latest.
    fn publish(&self, mut snapshot: Snapshot, source: Source) -> Arc<Snapshot> {
        let mut latest = self.0.latest.lock();
        if snapshot.version > latest.version {
            let mut usage = self.usage();
            // A checkpoint does not say which segments have gone, so any may have.
            if source == Source::Checkpoint {
                snapshot.retire(latest.segments());
                usage.removals_since = snapshot.version;
            }
            usage.retire(
                std::mem::take(&mut snapshot.retired).into_iter().collect(),
                snapshot.version,
            );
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
        if let Err(error) = self.log().write_checkpoint(snapshot).await {
            tracing::warn!(%error, "could not write a checkpoint; the log is still complete");
        }
    }
}

/// Whether a change may be a step towards deleting files, as a shorter retention period is too.
fn may_free_space(change: &Change) -> bool {
    use Change::{Alter, Drop, Expire, Fence, Merge, Rewrite, Truncate};
    match change {
        Rewrite { remove, .. } => !remove.is_empty(),
        Alter { .. } | Drop(_) | Expire { .. } | Fence { .. } | Merge { .. } | Truncate(_) => true,
        _ => false,
    }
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
