//! A bounded cache on local disk for the parts of remote segments: footers and column chunks.
//!
//! A part never changes and its checksum is known, so a file here is used only if it matches.
//! Nothing is synced, a failure is only a miss, and the folder may be deleted at any time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use moka::future::Cache;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use skein_base::error::Result;
use skein_catalog::SegmentId;

/// Files are weighed in whole disk blocks.
const BLOCK_BYTES: u64 = 4096;

const SUFFIX: &str = ".part";

/// Owner only: the folder holds rows that other users of the machine may not read.
const FOLDER_MODE: u32 = 0o700;

pub struct DiskCache {
    folder: PathBuf,
    /// The length of each file, by name.
    files: Cache<String, u64>,
    _lock: File,
}

impl DiskCache {
    /// Takes over the first folder under `root` that no other process has locked, with its files.
    pub async fn open(root: &Path, bytes: u64) -> Result<Self> {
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
        Ok(Self { folder, files, _lock: lock })
    }

    /// The part that starts at byte `start` of a segment.
    pub(super) async fn get(&self, segment: SegmentId, start: u64, checksum: u32) -> Option<Bytes> {
        let name = name(segment, start);
        self.files.get(&name).await?;
        let bytes = tokio::fs::read(self.folder.join(name)).await.ok()?;
        (crc32fast::hash(&bytes) == checksum).then(|| bytes.into())
    }

    pub(super) async fn put(self: Arc<Self>, segment: SegmentId, start: u64, bytes: Bytes) {
        // The write is a task of its own, so that a cancelled query leaves no uncounted file.
        let keep = async move {
            let name = name(segment, start);
            let write = async {
                tokio::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(FOLDER_MODE)
                    .create(&self.folder)
                    .await?;
                tokio::fs::write(self.folder.join(&name), &bytes).await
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

fn name(segment: SegmentId, start: u64) -> String {
    format!("{}-{start}{SUFFIX}", segment.0)
}

/// The first unlocked folder under `root`, and the lock that reserves it for this process.
fn claim(root: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 1;
    loop {
        let folder = root.join(format!("parts-{number}"));
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn oldest_first(folder: &Path) -> io::Result<impl Iterator<Item = (impl Ord, String, u64)>> {
    let part = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.ends_with(SUFFIX))?;
        let file = entry.metadata().ok()?;
        Some((file.modified().ok(), name, file.len()))
    };
    Ok(fs::read_dir(folder)?.flatten().filter_map(part).sorted())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const PART: [u8; BLOCK_BYTES as usize] = [7; _];

    async fn open(root: &TempDir, parts: u64) -> Arc<DiskCache> {
        Arc::new(DiskCache::open(root.path(), parts * BLOCK_BYTES).await.unwrap())
    }

    async fn has(cache: &DiskCache, segment: SegmentId, start: u64) -> bool {
        cache.get(segment, start, crc32fast::hash(&PART)).await.is_some()
    }

    #[tokio::test]
    async fn files_keep_within_the_bound_and_outlast_the_process() {
        let (root, segment) = (TempDir::new().unwrap(), SegmentId::fresh());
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
        let (root, segment) = (TempDir::new().unwrap(), SegmentId::fresh());
        let cache = open(&root, 10).await;
        cache.clone().put(segment, 4, Bytes::from_static(&PART)).await;
        fs::write(cache.folder.join(name(segment, 4)), &PART[1..]).unwrap();
        assert!(!has(&cache, segment, 4).await);
        cache.clone().put(segment, 4, Bytes::from_static(&PART)).await;
        assert!(has(&cache, segment, 4).await);
    }

    #[tokio::test]
    async fn a_folder_that_was_deleted_fills_again() {
        let (root, segment) = (TempDir::new().unwrap(), SegmentId::fresh());
        let cache = open(&root, 10).await;
        fs::remove_dir_all(&cache.folder).unwrap();
        cache.clone().put(segment, 4, Bytes::from_static(&PART)).await;
        assert!(has(&cache, segment, 4).await);
    }

    #[tokio::test]
    async fn each_user_of_a_root_has_its_own_folder() {
        let root = TempDir::new().unwrap();
        let (first, second) = (open(&root, 1).await, open(&root, 1).await);
        assert_ne!(first.folder, second.folder);
    }
}
