//! The latest snapshot, and the lease under which it was read.
//!
//! Old records are deleted, and a writer that has fallen behind can create such a number again. So
//! what a process finds or creates under a number counts only if its lease still stands afterwards,
//! or else if the checkpoints show that the number has not been swept. No clock has a say in this.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chrono::{DateTime, Utc};
use object_store::ObjectStore;
use parking_lot::{Mutex, MutexGuard};

use crate::commit::Committing;
use crate::files::Files;
use crate::history::RetainedFiles;
use crate::lease::{self, LeaseId, OwnLease, RENEWAL_INTERVAL, Terms};
use crate::log::{self, Log, Record};
use crate::retention::SteadyClock;
use crate::sweep::{Garbage, LiveManifests};
use crate::usage::{Usage, WriteGuard};
use crate::{DiskSpace, LocalStore, Result, Snapshot};

/// How long a manifest that nobody asks for stays in memory.
const MANIFESTS_KEPT_FOR: Duration = Duration::from_secs(600);

/// A handle on one store's catalog. Clones share their state.
#[derive(Clone, Debug)]
pub struct Catalog(pub(crate) Arc<CatalogState>);

#[derive(Debug)]
pub(crate) struct CatalogState {
    log: Log,
    latest: Mutex<Arc<Snapshot>>,
    pub(crate) committing: Committing,
    usage: Mutex<Usage>,
    leasing: tokio::sync::Mutex<Leasing>,
    /// The lease under which `latest` was read. It may have been revoked since.
    lease: Mutex<Option<LeaseId>>,
    garbage: tokio::sync::Mutex<Garbage>,
    /// An older checkpoint's manifests, by which others are swept once every lease has reached it.
    pub(crate) awaiting_leases: Mutex<Option<LiveManifests>>,
    pub(crate) retained: tokio::sync::Mutex<RetainedFiles>,
    steady_clock: Mutex<SteadyClock>,
}

#[derive(Debug, Default)]
struct Leasing {
    own: Option<OwnLease>,
    is_closed: bool,
}

/// What a new snapshot was made from.
#[derive(PartialEq)]
pub(crate) enum Source {
    Record,
    Checkpoint,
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
        store.reserve_for(catalog.latest().tables().map(|own| own.max_bytes()).max().unwrap_or(0));
        Ok(catalog)
    }

    async fn open_files(files: Files) -> Result<Self> {
        let catalog = Self(Arc::new(CatalogState {
            log: Log { files },
            latest: Mutex::default(),
            committing: Committing::default(),
            usage: Mutex::default(),
            leasing: Default::default(),
            lease: Mutex::default(),
            garbage: Default::default(),
            awaiting_leases: Default::default(),
            retained: Default::default(),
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
            true => self.replay(read?).await,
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

    /// `None` unless the store is in a folder.
    pub fn disk_space(&self) -> Option<DiskSpace> {
        self.files().local.as_ref()?.disk_space()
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
            if let Some(mut checkpoint) = checkpoint {
                checkpoint.log_lines = self.latest().log_lines;
                if let Ok(mut checkpointed) = self.0.committing.writing.try_lock() {
                    *checkpointed = checkpoint.log_lines;
                }
                self.publish(checkpoint, Source::Checkpoint);
            }
            return self.replay(read?).await;
        }
    }

    /// Each record goes onto the snapshot that was published before it, whichever task read that
    /// one, so that all snapshots share their segments' `Arc`s.
    async fn replay(&self, records: Vec<Record>) -> Result<Arc<Snapshot>> {
        let mut latest = self.latest();
        for record in records {
            if record.version > latest.version {
                let next = Box::pin(record.replay(self.log(), &latest)).await?;
                latest = self.publish(next, Source::Record);
            }
        }
        Ok(latest)
    }

    pub(crate) fn latest(&self) -> Arc<Snapshot> {
        self.0.latest.lock().clone()
    }

    /// Read it before the work that relies on it, and ask whether it [stands](Self::stands) after.
    pub(crate) fn lease(&self) -> Option<LeaseId> {
        *self.0.lease.lock()
    }

    pub(crate) async fn stands(&self, lease: Option<LeaseId>) -> Result<bool> {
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

    /// Frees the memory of the manifests that have not been asked for in this time, as happens by
    /// itself after a while.
    pub fn evict_manifests(&self, unused_for: Duration) {
        self.latest().manifests().for_each(|manifest| manifest.evict(unused_for));
    }

    /// Makes a snapshot the latest unless a newer one is known, and returns the latest.
    pub(crate) fn publish(&self, mut snapshot: Snapshot, source: Source) -> Arc<Snapshot> {
        let mut latest = self.0.latest.lock();
        if snapshot.version > latest.version {
            let mut usage = self.usage();
            // A checkpoint does not say which segments have gone, so any may have.
            if source == Source::Checkpoint {
                snapshot.retire(latest.logged());
                for entries in latest.manifests().filter_map(|manifest| manifest.cached()) {
                    snapshot.retire(entries.iter().map(|entry| &entry.segment));
                }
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
}

/// Moves the lease along with the log, for as long as the catalog is in use.
async fn keep_renewing(state: Weak<CatalogState>) {
    loop {
        tokio::time::sleep(RENEWAL_INTERVAL).await;
        let Some(catalog) = state.upgrade().map(Catalog) else { return };
        if let Err(error) = catalog.snapshot().await.map(drop).and(catalog.renew().await) {
            tracing::warn!(%error, "could not read the log");
        }
        catalog.evict_manifests(MANIFESTS_KEPT_FOR);
    }
}
