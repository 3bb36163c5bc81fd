//! Copying a snapshot into a store of its own, which may hold earlier ones.
//!
//! A backup is a checkpoint and its manifests and segments, with no records. A later run copies the files that the
//! backup lacks, moves the checkpoint to `snapshots/` and writes the new one last. So one that is cut
//! short leaves the backup as it was or, if it is the first, a folder that refuses to open.
//!
//! Retention is paused in the copy, or serving it would drop the days that it was kept for.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStore;
use object_store::path::Path;

use crate::check::MAX_CONCURRENT_FILES;
use crate::local::{CHECKPOINTS, RECORDS, STAGING};
use crate::log::{self, Log};
use crate::segment::DATA;
use crate::{
    Catalog, Error, Manifest, ManifestId, Priority, Result, Segment, SegmentId, Snapshot, lease,
    record,
};

/// The folder of a backup's checkpoints other than its newest.
const SNAPSHOTS: &str = "snapshots";

#[derive(Clone, Copy, Default)]
pub struct BackupOptions {
    /// One of the source's earlier snapshots to copy, if it is a backup itself.
    pub version: Option<u64>,
    /// How many snapshots the destination keeps. `None` is all.
    pub keep: Option<NonZeroUsize>,
}

pub struct Backup {
    pub snapshot: Arc<Snapshot>,
    /// The size of the files that were new to the destination.
    pub copied_bytes: u64,
    /// The versions of the destination's snapshots, oldest first.
    pub versions: Vec<u64>,
}

/// Copies a snapshot to an empty store or to an earlier backup. Other processes may use `source`
/// meanwhile.
pub async fn back_up(
    source: Arc<dyn ObjectStore>,
    destination: Arc<dyn ObjectStore>,
    options: BackupOptions,
) -> Result<Backup> {
    Log { files: source.clone().into() }.require_store().await?;
    let catalog = Catalog::open(source).await?;
    let copied = copy(&catalog, &Log { files: destination.into() }, options).await;
    catalog.close().await;
    copied
}

async fn copy(source: &Catalog, to: &Log, options: BackupOptions) -> Result<Backup> {
    // The latest snapshot is held, since it keeps the files from being swept.
    let latest = source.snapshot().await?;
    let mut snapshot = Arc::new(latest.without_temporary());
    if let Some(version) = options.version.filter(|version| *version != snapshot.version) {
        let earlier = source.log().read_snapshot(SNAPSHOTS, version).await?;
        snapshot = earlier.ok_or(Error::NoSnapshot(version))?.into();
    }
    let previous = previous_snapshot(to, &snapshot).await?;
    let mut listed = earlier_snapshots(to).await?;
    listed.push(previous.clone());
    copy_manifests(&snapshot, &listed, to).await?;
    let (segments, listed) = (snapshot.all_segments().await?, segment_ids(&listed).await?);

    // A file that no snapshot lists is from a run that was cut short, and may not be whole.
    let sizes = file_sizes(to).await?;
    let is_missing = |segment: &&Arc<Segment>| {
        segment.path().is_some_and(|path| {
            !listed.contains(&segment.id) || sizes.get(path) != Some(&segment.bytes)
        })
    };
    let missing: Vec<_> = segments.iter().filter(is_missing).collect();
    let paths = missing.iter().filter_map(|segment| segment.path());
    to.files.delete(paths.filter(|path| sizes.contains_key(path)).cloned().collect()).await?;
    let copies = missing.iter().map(|segment| copy_segment(segment, &**source.store(), to));
    let copies = stream::iter(copies.collect::<Vec<_>>()).buffer_unordered(MAX_CONCURRENT_FILES);
    copies.try_collect::<()>().await?;

    if snapshot.version > previous.version {
        publish(to, &snapshot).await?;
    }
    if let Some(keep) = options.keep {
        remove_earlier(to, keep.get() - 1, &snapshot).await?;
    }
    let copied_bytes = missing.iter().map(|segment| segment.bytes).sum();
    let mut versions = to.versions(SNAPSHOTS, 0).await?;
    versions.retain(|version| *version != snapshot.version);
    versions.push(snapshot.version);
    Ok(Backup { snapshot, copied_bytes, versions })
}

/// Writes the manifests that the destination lacks, or that none of its `snapshots` vouches for.
async fn copy_manifests(snapshot: &Snapshot, snapshots: &[Snapshot], to: &Log) -> Result<()> {
    let stored: HashSet<_> = ManifestId::list(&to.files).await?.into_iter().collect();
    let listed = manifests_of(snapshots);
    for manifest in snapshot.manifests().collect_vec() {
        if !stored.contains(&manifest.id) || !listed.contains_key(&manifest.id) {
            manifest.write(&to.files, manifest.entries_once().await?).await?;
        }
    }
    Ok(())
}

async fn copy_segment(segment: &Segment, from: &dyn ObjectStore, to: &Log) -> Result<()> {
    segment.put(&*to.files.store, segment.fetch(from).await?, Priority::Normal).await
}

/// The destination's newest snapshot, or the empty one. Fails unless `next` may follow it there.
async fn previous_snapshot(to: &Log, next: &Snapshot) -> Result<Snapshot> {
    require_no_records(to).await?;
    let previous = to.read_checkpoint().await?;
    let is_same_store = match previous.store_id {
        Some(id) => next.store_id == Some(id),
        None => previous.tables().any(|table| next.table_by_id(table.def.id).is_some()),
    };
    if previous.version == 0 {
        let is_left_over = |path: &Path| {
            SegmentId::of_file(path).is_some()
                || ManifestId::of_file(path).is_some()
                || path.prefix_matches(&STAGING.into())
        };
        let mut files = to.files.store.list(None);
        while let Some(file) = files.try_next().await? {
            if !is_left_over(&file.location) {
                return Err(Error::NotABackup("it holds other files"));
            }
        }
    } else if !is_same_store {
        return Err(Error::NotABackup("it is a backup of another store"));
    } else if (previous.version, previous.time) > (next.version, next.time)
        || previous.version == next.version && previous.time != next.time
    {
        return Err(Error::NotABackup("it has commits that the store lacks"));
    }
    Ok(previous)
}

async fn require_no_records(to: &Log) -> Result<()> {
    match to.versions(RECORDS, 0).await?.is_empty() {
        true => Ok(()),
        false => Err(Error::NotABackup("it is a store that has been written to")),
    }
}

/// Makes `snapshot`, whose files are there, the backup's newest.
async fn publish(to: &Log, snapshot: &Snapshot) -> Result<()> {
    let mut older = Vec::new();
    for version in to.checkpoints().await? {
        if let Some(bytes) = to.files.read(older.push_mut(log::path(CHECKPOINTS, version))).await? {
            to.files.put(&log::path(SNAPSHOTS, version), bytes.into(), Priority::Normal).await?;
        }
    }
    let mut copy = snapshot.clone();
    copy.pause_retention(|_| false);
    copy.history.forget_before(copy.version, copy.time.unwrap_or_default());
    copy.locks.clear();
    copy.is_backup = true;
    let newest = log::path(CHECKPOINTS, copy.version);
    to.files.put(&newest, record::encode_checkpoint(&copy), Priority::Normal).await?;

    // A process that serves the backup then reads the new checkpoint, unless it has just committed.
    for lease in lease::renewal_times(&to.files).await?.into_keys() {
        lease.revoke(&to.files).await?;
    }
    let is_unwritten = require_no_records(to).await;
    to.files.delete(if is_unwritten.is_ok() { older } else { vec![newest] }).await?;
    is_unwritten
}

/// Removes all but the last `keep` of the earlier snapshots, and the files that none then lists.
async fn remove_earlier(to: &Log, keep: usize, newest: &Snapshot) -> Result<()> {
    let earlier = to.versions(SNAPSHOTS, 0).await?.into_iter().filter(|v| *v != newest.version);
    to.files.delete(earlier.rev().skip(keep).map(|v| log::path(SNAPSHOTS, v)).collect()).await?;
    let mut kept = earlier_snapshots(to).await?;
    kept.push(newest.clone());
    let (listed, manifests) = (segment_ids(&kept).await?, manifests_of(&kept));
    let stored = ManifestId::list(&to.files).await?.into_iter();
    let unlisted = stored.filter(|id| !manifests.contains_key(id));
    to.files.delete(unlisted.map(ManifestId::path).collect()).await?;
    let is_unlisted =
        |path: &Path| SegmentId::of_file(path).is_some_and(|id| !listed.contains(&id));
    to.files.delete(file_sizes(to).await?.into_keys().filter(is_unlisted).collect()).await
}

async fn file_sizes(store: &Log) -> Result<HashMap<Path, u64>> {
    let files = store.files.list(DATA).await?.into_iter();
    Ok(files.map(|file| (file.location, file.size)).collect())
}

/// The earlier snapshots, which a store has if it is or was a backup.
pub(crate) async fn earlier_snapshots(store: &Log) -> Result<Vec<Snapshot>> {
    let mut snapshots = Vec::new();
    for version in store.versions(SNAPSHOTS, 0).await? {
        snapshots.extend(store.read_snapshot(SNAPSHOTS, version).await?);
    }
    Ok(snapshots)
}

pub(crate) fn manifests_of(snapshots: &[Snapshot]) -> HashMap<ManifestId, Arc<Manifest>> {
    snapshots.iter().flat_map(Snapshot::manifests).map(|own| (own.id, own.clone())).collect()
}

/// The segments that any of the snapshots lists.
pub(crate) async fn segment_ids(snapshots: &[Snapshot]) -> Result<HashSet<SegmentId>> {
    let mut ids: HashSet<_> =
        snapshots.iter().flat_map(Snapshot::logged).map(|own| own.id).collect();
    for manifest in manifests_of(snapshots).into_values() {
        ids.extend(manifest.entries_once().await?.iter().map(|entry| entry.segment.id));
    }
    Ok(ids)
}
