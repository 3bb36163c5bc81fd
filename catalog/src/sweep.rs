//! Removing the files that nobody can need: dead segments, orphans, old records and manifests.
//!
//! A segment file goes in two steps. It is *marked as garbage* if no table lists it, no history
//! needs it and no write in progress can own it; a `fence` in the log then makes sure that no writer,
//! however long it has stalled, commits it after all. It is *deleted* once every lease has moved past
//! its last snapshot.
//!
//! A manifest goes once both checkpoints and every lease have moved past its last snapshot. No lease
//! need name it, since a process that has seen it go keeps its entries for earlier snapshots.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use crate::lease::{LEASE_TTL, Terms};
use crate::local::{CHECKPOINTS, STAGING};
use crate::log::PROBE_SUFFIX;
use crate::segment::DATA;
use crate::{Catalog, Change, ManifestId, Result, SegmentId, Snapshot, backup};

pub(crate) type SegmentFiles = HashMap<SegmentId, Path>;

/// The files marked as garbage, each with a version from which on no snapshot lists it.
pub(crate) type Garbage = HashMap<SegmentId, (Path, u64)>;

/// The manifests that a snapshot or any later one may have.
#[derive(Debug)]
pub(crate) struct LiveManifests {
    pub(crate) version: u64,
    listed: HashSet<ManifestId>,
    pub(crate) fence: u64,
}

impl LiveManifests {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let listed = snapshot.manifests().map(|manifest| manifest.id).collect();
        Self { version: snapshot.version, listed, fence: snapshot.manifest_fence }
    }

    fn contains(&self, id: &ManifestId) -> bool {
        id.version >= self.fence || self.listed.contains(id)
    }
}

/// Every segment file in the store, whether or not a table lists it.
pub async fn segment_files(store: &dyn ObjectStore) -> Result<HashMap<SegmentId, Path>> {
    let files = store.list(Some(&DATA.into())).try_filter_map(async |file| {
        Ok(SegmentId::of_file(&file.location).map(|id| (id, file.location)))
    });
    Ok(files.try_collect().await?)
}

impl Catalog {
    /// Deletes the segment files that no process can read or commit any more. It lists all files, and
    /// reads all manifests.
    pub async fn sweep_segments(&self) -> Result<()> {
        let mut garbage = self.garbage().lock().await;
        let first_write = self.leases().await?.into_iter().map(|lease| lease.writes_from).min();
        self.mark_garbage(&mut garbage, self.list_segments().await?, first_write).await?;
        match garbage.is_empty() {
            true => Ok(()),
            false => self.delete_garbage(&mut garbage, &self.leases().await?).await,
        }
    }

    /// Lists the segment files, and forgets the removals of those that are gone.
    pub(crate) async fn list_segments(&self) -> Result<SegmentFiles> {
        let before = self.latest().version;
        let files = segment_files(self.store()).await?;
        self.usage().removals.retain(|id, version| *version > before || files.contains_key(id));
        Ok(files)
    }

    /// Marks those of `files` that no table lists, except for any that a write may own whose ids
    /// begin at `first_write`.
    pub(crate) async fn mark_garbage(
        &self,
        garbage: &mut Garbage,
        mut files: SegmentFiles,
        first_write: Option<SegmentId>,
    ) -> Result<()> {
        files.retain(|id, _| !garbage.contains_key(id));
        // If the log has lost its end, the files of those commits must not pass for orphans.
        let latest = self.verified_snapshot().await?;
        self.exclude_needed(&mut files, &latest, 0).await?;
        let checked_before = latest.manifest_fence;
        drop(latest);
        let last_orphan = {
            let removals = &self.usage().removals;
            let is_removed = |id: &SegmentId| removals.contains_key(id);
            files.retain(|id, _| is_removed(id) || first_write.is_none_or(|first| *id < first));
            files.keys().copied().filter(|id| !is_removed(id)).max()
        };
        if files.is_empty() {
            return Ok(());
        }
        // The fence is synced after the records before it, so it also shows that they are on disk.
        let before = last_orphan.map_or(SegmentId::NIL, SegmentId::successor);
        let fenced = self.commit(vec![Change::Fence { before }]).await?;
        self.exclude_needed(&mut files, &fenced, checked_before).await?;
        let usage = self.usage();
        let gone_at = |id| usage.removals.get(&id).copied().unwrap_or(0).max(usage.removals_since);
        garbage.extend(files.into_iter().map(|(id, path)| (id, (path, gone_at(id)))));
        Ok(())
    }

    /// Takes out of `files` those of the tables, of the history and of a backup's earlier snapshots.
    /// The manifests of versions below `checked_before` are known to list none of them.
    pub(crate) async fn exclude_needed(
        &self,
        files: &mut SegmentFiles,
        latest: &Snapshot,
        checked_before: u64,
    ) -> Result<()> {
        for segment in latest.logged() {
            files.remove(&segment.id);
        }
        for manifest in latest.manifests().collect_vec() {
            if !files.is_empty() && manifest.id.version >= checked_before {
                for entry in &*manifest.entries_once().await? {
                    files.remove(&entry.segment.id);
                }
            }
        }
        if !files.is_empty() {
            let earlier =
                backup::segment_ids(&backup::earlier_snapshots(self.log()).await?).await?;
            for id in self.retained_ids(latest).await?.into_iter().chain(earlier) {
                files.remove(&id);
            }
        }
        Ok(())
    }

    pub(crate) async fn delete_garbage(
        &self,
        garbage: &mut Garbage,
        leases: &[Terms],
    ) -> Result<()> {
        let oldest = leases.iter().map(|lease| lease.version).min().unwrap_or(0);
        let held: HashSet<_> = leases.iter().flat_map(|lease| &lease.held).collect();
        let free = garbage.extract_if(|id, (_, gone_at)| *gone_at <= oldest && !held.contains(id));
        let paths: Vec<_> = free.map(|(_, (path, _))| path).collect();
        self.files().delete(paths).await
    }

    /// Packs the history of the records that come before both checkpoints, and deletes those that
    /// every process has read.
    pub async fn sweep_records(&self) -> Result<()> {
        // Checkpoints first: a process whose lease comes too late to be seen starts from one of
        // these checkpoints.
        match self.log().first_kept().await? {
            0 => Ok(()),
            first_kept => self.delete_records(first_kept, &self.leases().await?).await,
        }
    }

    pub(crate) async fn delete_records(&self, first_kept: u64, leases: &[Terms]) -> Result<()> {
        self.pack_history(first_kept.saturating_sub(1)).await?;
        let floor = leases.iter().map(|lease| lease.version).fold(first_kept, u64::min);
        self.files().delete(self.log().records_before(floor).await?).await
    }

    /// Deletes the manifests that neither checkpoint needs, nor any process.
    pub async fn sweep_manifests(&self) -> Result<()> {
        let (stored, latest) = (ManifestId::list(self.files()).await?, self.snapshot().await?);
        let current = LiveManifests::of(&latest);
        if stored.iter().all(|id| current.contains(id)) {
            return Ok(());
        }
        // The checkpoint before the leases, as for records.
        let first_kept = self.log().first_kept().await?;
        let Some(older) = self.log().read_snapshot(CHECKPOINTS, first_kept).await? else {
            return Ok(());
        };
        let (older, earlier) = (LiveManifests::of(&older), self.0.awaiting_leases.lock().take());
        let reached = self.leases().await?.iter().map(|lease| lease.version).min().unwrap_or(0);
        if older.version <= reached {
            return self.delete_manifests(stored, &older).await;
        }
        // Under steady writes some lease always lags, but it soon passes what an earlier round saw.
        let awaited = match earlier {
            Some(earlier) if earlier.version > reached => earlier,
            Some(earlier) => self.delete_manifests(stored, &earlier).await.map(|()| older)?,
            None => older,
        };
        *self.0.awaiting_leases.lock() = Some(awaited);
        Ok(())
    }

    pub(crate) async fn delete_manifests(
        &self,
        mut stored: Vec<ManifestId>,
        live: &LiveManifests,
    ) -> Result<()> {
        let earlier = backup::manifests_of(&backup::earlier_snapshots(self.log()).await?);
        stored.retain(|id| !live.contains(id) && !earlier.contains_key(id));
        self.files().delete(stored.into_iter().map(ManifestId::path).collect()).await
    }

    /// Deletes the staging files that crashes have left behind.
    pub async fn sweep_staging(&self) -> Result<()> {
        let Some(now) = self.store_time().await? else { return Ok(()) };
        self.delete_staged(|file| now - file.last_modified > LEASE_TTL).await
    }

    /// A write whose staging file is deleted begins again, so any of them may be chosen.
    pub(crate) async fn delete_staged(
        &self,
        is_chosen: impl Fn(&ObjectMeta) -> bool,
    ) -> Result<()> {
        let files = self.files().list(STAGING).await?.into_iter().filter(is_chosen);
        let ours = files.map(|file| file.location).filter(is_named_by_id).collect();
        self.files().delete(ours).await
    }
}

/// Whether a file is named by a UUID, as skein's own are. A store may be opened in a folder that
/// holds other files, and those are never deleted.
fn is_named_by_id(path: &Path) -> bool {
    let is_id = |name: &str| name.trim_end_matches(PROBE_SUFFIX).parse::<uuid::Uuid>().is_ok();
    path.parts().count() == 2 && path.filename().is_some_and(is_id)
}
