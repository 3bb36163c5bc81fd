//! A bounded cache on local disk for the parts of remote segments: footers and column chunks.
//!
//! A part never changes and its checksum is known, so a file here is used only if it matches.
//! Nothing is synced, a failure is only a miss, and any file may be deleted at any time. A part
//! does not outlast its segment's file for long, since it may hold rows that were deleted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use itertools::Itertools;
use moka::future::Cache;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use object_store::ObjectStore;
use object_store::path::Path as StorePath;
use skein_base::error::Result;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

/// Files are weighed in whole disk blocks.
const BLOCK_BYTES: u64 = 4096;

const FOLDER_PREFIX: &str = "parts-";
const SUFFIX: &str = ".part";

/// Owner only: the files hold rows that other users of the machine may not read.
const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// For more days of a table than this, one long listing takes fewer requests than one for each.
const MAX_DAYS_LISTED_ALONE: usize = 32;

pub struct DiskCache {
    folder: PathBuf,
    /// The length of each file, by name.
    files: Cache<String, u64>,
    pub(super) parts: Arc<StoreParts>,
    _lock: File,
}

/// The parts of one store's segments, in the folders of all processes. Other stores may share those.
pub(super) struct StoreParts {
    root: PathBuf,
    store: Arc<dyn ObjectStore>,
    /// What their names begin with.
    prefix: String,
}

impl DiskCache {
    /// Takes over the first folder under `root` that no other process has locked, with its files.
    /// `store_name` must be the same in every process that reads `store`.
    pub async fn open(
        root: &Path,
        bytes: u64,
        store: Arc<dyn ObjectStore>,
        store_name: &str,
    ) -> Result<Self> {
        let (folder, lock) = claim(root)?;
        let home = folder.clone();
        let remove = move |name: Arc<String>, _, cause| {
            if cause != RemovalCause::Replaced {
                fs::remove_file(home.join(&*name)).ok();
            }
        };
        let files = Cache::builder()
            .max_capacity(bytes / BLOCK_BYTES)
            .weigher(|_, length: &u64| length.div_ceil(BLOCK_BYTES).try_into().unwrap_or(u32::MAX))
            .eviction_policy(EvictionPolicy::lru())
            .eviction_listener(remove)
            .build();
        for (_, name, length) in oldest_first(&folder)? {
            files.insert(name, length).await;
        }
        files.run_pending_tasks().await;
        let prefix = format!("{:08x}_", crc32fast::hash(store_name.as_bytes()));
        let parts = Arc::new(StoreParts { root: root.into(), store, prefix });
        tokio::spawn(keep_pruning(Arc::downgrade(&parts)));
        Ok(Self { folder, files, parts, _lock: lock })
    }

    /// The part that starts at byte `start` of a segment.
    pub(super) async fn get(
        &self,
        segment: &StorePath,
        start: u64,
        checksum: u32,
    ) -> Option<Bytes> {
        let name = self.parts.name(segment, start);
        self.files.get(&name).await?;
        let bytes = tokio::fs::read(self.folder.join(name)).await.ok()?;
        (crc32fast::hash(&bytes) == checksum).then(|| bytes.into())
    }

    pub(super) async fn put(self: Arc<Self>, segment: &StorePath, start: u64, bytes: Bytes) {
        let name = self.parts.name(segment, start);
        // The write is a task of its own, so that a cancelled query leaves no uncounted file.
        let keep = async move {
            let write = async {
                tokio::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(FOLDER_MODE)
                    .create(&self.folder)
                    .await?;
                let mut options = tokio::fs::File::options();
                options.write(true).create(true).truncate(true).mode(FILE_MODE);
                let mut file = options.open(self.folder.join(&name)).await?;
                file.write_all(&bytes).await?;
                file.flush().await
            };
            if let Err(error) = write.await {
                tracing::debug!(%error, "could not write to the disk cache");
            }
            self.files.insert(name, bytes.len() as u64).await;
            self.files.run_pending_tasks().await;
        };
        tokio::spawn(keep).await.ok();
    }
}

impl StoreParts {
    /// Deletes the parts of segments that the store no longer has.
    pub(super) async fn prune(&self) -> Result<()> {
        // Parts are listed first, so that a new segment is not taken for a deleted one.
        let root = self.root.clone();
        let mut parts = spawn_blocking(move || all_parts(&root)).await?;
        // A name without a store's prefix is an earlier version's, and of no use.
        parts.retain(|(_, name)| name.starts_with(&self.prefix) || !name.contains('_'));
        let segments = parts.iter().filter_map(|(_, name)| self.segment_of(name)).collect();
        let stored = self.stored_near(segments).await?;
        for (folder, name) in parts {
            if self.segment_of(&name).is_none_or(|segment| !stored.contains(&segment)) {
                match tokio::fs::remove_file(folder.join(name)).await {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error)?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The files in the days of these segments, and perhaps in later ones.
    async fn stored_near(&self, segments: Vec<StorePath>) -> Result<HashSet<StorePath>> {
        let mut tables = BTreeMap::<_, BTreeSet<_>>::new();
        for day in segments.iter().filter_map(StorePath::parent) {
            tables.entry(day.parent()).or_default().insert(day);
        }
        let mut stored = HashSet::new();
        for (table, days) in tables {
            let listings = match days.first().filter(|_| days.len() > MAX_DAYS_LISTED_ALONE) {
                Some(first) => vec![self.store.list_with_offset(table.as_ref(), first)],
                None => days.iter().map(|day| self.store.list(Some(day))).collect(),
            };
            for mut listing in listings {
                while let Some(file) = listing.try_next().await? {
                    stored.insert(file.location);
                }
            }
        }
        Ok(stored)
    }

    /// A segment's path has no `_`.
    fn name(&self, segment: &StorePath, start: u64) -> String {
        format!("{}{}-{start}{SUFFIX}", self.prefix, segment.as_ref().replace('/', "_"))
    }

    fn segment_of(&self, name: &str) -> Option<StorePath> {
        let (path, _) = name.strip_prefix(&self.prefix)?.rsplit_once('-')?;
        StorePath::parse(path.replace('_', "/")).ok()
    }
}

async fn keep_pruning(parts: Weak<StoreParts>) {
    loop {
        tokio::time::sleep(PRUNE_INTERVAL).await;
        let Some(parts) = parts.upgrade() else { return };
        if let Err(error) = parts.prune().await {
            tracing::warn!(%error, "could not remove deleted segments from the disk cache");
        }
    }
}

/// The folder and name of each part under `root`.
fn all_parts(root: &Path) -> Vec<(PathBuf, String)> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let folders =
        entries(root).filter(|e| e.file_name().to_string_lossy().starts_with(FOLDER_PREFIX));
    let parts = |folder: PathBuf| {
        entries(&folder).filter_map(move |entry| Some((folder.clone(), part_name(&entry)?)))
    };
    folders.map(|folder| folder.path()).flat_map(parts).collect()
}

fn part_name(entry: &fs::DirEntry) -> Option<String> {
    entry.file_name().into_string().ok().filter(|name| name.ends_with(SUFFIX))
}

/// The first unlocked folder under `root`, and the lock that reserves it for this process.
fn claim(root: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 1;
    loop {
        let folder = root.join(format!("{FOLDER_PREFIX}{number}"));
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&folder)?;
        let lock =
            File::options().append(true).create(true).mode(FILE_MODE).open(folder.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn oldest_first(folder: &Path) -> io::Result<impl Iterator<Item = (impl Ord, String, u64)>> {
    let part = |entry: fs::DirEntry| {
        let (name, file) = (part_name(&entry)?, entry.metadata().ok()?);
        Some((file.modified().ok(), name, file.len()))
    };
    Ok(fs::read_dir(folder)?.flatten().filter_map(part).sorted())
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;
    use tempfile::TempDir;

    use super::*;

    const PART: [u8; BLOCK_BYTES as usize] = [7; _];

    async fn open(root: &TempDir, parts: u64) -> Arc<DiskCache> {
        let store = Arc::new(InMemory::new());
        Arc::new(DiskCache::open(root.path(), parts * BLOCK_BYTES, store, "store").await.unwrap())
    }

    fn segment(day: usize, number: usize) -> StorePath {
        format!("data/table/day-{day:03}/{number}.parquet").into()
    }

    async fn has(cache: &DiskCache, segment: &StorePath, start: u64) -> bool {
        cache.get(segment, start, crc32fast::hash(&PART)).await.is_some()
    }

    #[tokio::test]
    async fn files_keep_within_the_bound_and_outlast_the_process() {
        let (root, segment) = (TempDir::new().unwrap(), &segment(1, 1));
        let cache = open(&root, 10).await;
        for start in 0..30 {
            cache.clone().put(segment, start, Bytes::from_static(&PART)).await;
        }
        assert_eq!(oldest_first(&cache.folder).unwrap().count(), 10);
        drop(cache);

        let cache = open(&root, 10).await;
        assert!(has(&cache, segment, 29).await && !has(&cache, segment, 0).await);
        drop(cache);
        assert_eq!(oldest_first(&open(&root, 3).await.folder).unwrap().count(), 3);
    }

    #[tokio::test]
    async fn a_damaged_file_is_a_miss_until_it_is_written_again() {
        let (root, segment) = (TempDir::new().unwrap(), &segment(1, 1));
        let cache = open(&root, 10).await;
        cache.clone().put(segment, 4, Bytes::from_static(&PART)).await;
        fs::write(cache.folder.join(cache.parts.name(segment, 4)), &PART[1..]).unwrap();
        assert!(!has(&cache, segment, 4).await);
        cache.clone().put(segment, 4, Bytes::from_static(&PART)).await;
        assert!(has(&cache, segment, 4).await);
    }

    #[tokio::test]
    async fn a_folder_that_was_deleted_fills_again() {
        let (root, segment) = (TempDir::new().unwrap(), &segment(1, 1));
        let cache = open(&root, 10).await;
        fs::remove_dir_all(&cache.folder).unwrap();
        cache.clone().put(segment, 4, Bytes::from_static(&PART)).await;
        assert!(has(&cache, segment, 4).await);
    }

    #[tokio::test]
    async fn pruning_takes_just_the_parts_of_deleted_segments() {
        for days in [2, 2 * MAX_DAYS_LISTED_ALONE] {
            let root = TempDir::new().unwrap();
            let cache = open(&root, 1000).await;
            for day in 0..days {
                cache.parts.store.put(&segment(day, 1), "".into()).await.unwrap();
                for number in [1, 2] {
                    cache.clone().put(&segment(day, number), 4, Bytes::from_static(&PART)).await;
                }
            }
            cache.parts.prune().await.unwrap();
            for day in 0..days {
                assert!(
                    has(&cache, &segment(day, 1), 4).await
                        && !has(&cache, &segment(day, 2), 4).await
                );
            }
        }
    }

    #[tokio::test]
    async fn each_user_of_a_root_has_its_own_folder() {
        let root = TempDir::new().unwrap();
        let (first, second) = (open(&root, 1).await, open(&root, 1).await);
        assert_ne!(first.folder, second.folder);
    }
}
