//! Manifests: files that list a table's segments for a range of days, so that the log need not.
//!
//! A snapshot has each manifest's summary, and reads the file when one of its days is asked for.
//! The entries are then cached, and all snapshots share them. Two rules keep a snapshot readable for
//! as long as it is in use:
//!
//! - A manifest is [pinned](Manifest::pin) before it leaves a table. So earlier snapshots no longer
//!   need its file, and hold the `Arc` of each segment, by which the lease covers it.
//! - Entries are evicted only while nobody uses any of them. So a segment never has two `Arc`s.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::files::{self, Files};
use crate::{ColumnId, Day, Days, Entry, Error, Priority, Result, Totals};

/// The folder of all manifests.
pub(crate) const MANIFESTS: &str = "manifests";

/// How many manifests are read or written at once.
pub(crate) const MAX_CONCURRENT_MANIFESTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ManifestId {
    /// The manifest lists its days as this version had them.
    pub(crate) version: u64,
    id: Uuid,
}

impl ManifestId {
    pub(crate) fn path(self) -> Path {
        format!("{MANIFESTS}/{:020}-{}.json.zst", self.version, self.id).into()
    }

    /// `None` if the file is not named like a manifest.
    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        let (version, id) = path.filename()?.strip_suffix(".json.zst")?.split_once('-')?;
        let found = Self { version: version.parse().ok()?, id: id.parse().ok()? };
        (found.path() == *path).then_some(found)
    }

    /// Every manifest in the store, whether or not a table has it.
    pub(crate) async fn list(files: &Files) -> Result<Vec<Self>> {
        let paths = files.paths_after(MANIFESTS, MANIFESTS.into()).await?;
        Ok(paths.iter().filter_map(Self::of_file).collect())
    }
}

/// A manifest as the log describes it.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub id: ManifestId,
    pub(crate) first_day: Day,
    pub(crate) last_day: Day,
    pub totals: Totals,
    /// The size of the largest segment.
    pub(crate) max_bytes: u64,
    /// Some day has two segments of one origin with at most this many rows each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub smallest_pair: Option<u64>,
    /// The least and greatest origin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origins: Option<(String, String)>,
    /// The columns that are known to have no NULL in any segment.
    pub(crate) without_nulls: BTreeSet<ColumnId>,
    /// Set when the record that names the manifest is read.
    #[serde(skip)]
    pub(crate) store: Option<Arc<dyn ObjectStore>>,
    #[serde(skip)]
    cache: Mutex<Option<Cached>>,
    /// Held while the file is read.
    #[serde(skip)]
    reading: tokio::sync::Mutex<()>,
}

struct Cached {
    entries: Arc<[Entry]>,
    last_used: Instant,
    is_pinned: bool,
}

/// What the file holds.
#[derive(Serialize, Deserialize)]
struct Contents {
    id: ManifestId,
    entries: Arc<[Entry]>,
}

impl Manifest {
    /// Describes `entries`, which are whole days of a table at `version`, in the table's order.
    pub(crate) fn new(store: Arc<dyn ObjectStore>, version: u64, entries: &[Entry]) -> Self {
        let segments = || entries.iter().map(|entry| &*entry.segment);
        let groups = segments().map(|own| ((own.day, &own.origin), own.rows)).into_group_map();
        let columns = segments().take(1).flat_map(|first| first.bounds.keys().copied());
        Self {
            id: ManifestId { version, id: Uuid::new_v4() },
            first_day: segments().next().and_then(|first| first.day),
            last_day: segments().next_back().and_then(|last| last.day),
            totals: segments().map(Totals::of).sum(),
            max_bytes: segments().map(|segment| segment.bytes).max().unwrap_or(0),
            smallest_pair: groups
                .values()
                .filter_map(|rows| rows.iter().sorted().nth(1))
                .min()
                .copied(),
            origins: segments().filter_map(|own| own.origin.clone()).minmax().into_option(),
            without_nulls: columns
                .filter(|id| segments().all(|own| own.has_no_nulls(*id)))
                .collect(),
            store: Some(store),
            cache: Mutex::default(),
            reading: Default::default(),
        }
    }

    pub fn days(&self) -> Days {
        self.first_day..=self.last_day
    }

    /// False only if all its segments were there, as they are, at this version.
    pub(crate) fn is_after(&self, version: u64) -> bool {
        self.id.version > version
    }

    /// False only if no segment has this origin.
    pub fn may_have_origin(&self, origin: &str) -> bool {
        self.origins.as_ref().is_some_and(|(min, max)| (&**min..=&**max).contains(&origin))
    }

    /// The entries in the table's order. If they are cached, this is ready at once.
    pub async fn entries(&self) -> Result<Arc<[Entry]>> {
        if let Some(entries) = self.cached() {
            return Ok(entries);
        }
        let _reading = self.reading.lock().await;
        match self.cached() {
            Some(entries) => Ok(entries),
            None => Ok(self.keep(self.read().await?)),
        }
    }

    /// The entries of each manifest. If all are cached, this is ready at once.
    pub(crate) async fn entries_of(all: Vec<Arc<Self>>) -> Result<Vec<Arc<[Entry]>>> {
        if let Some(cached) = all.iter().map(|manifest| manifest.cached()).collect() {
            return Ok(cached);
        }
        let reads = all.into_iter().map(|own| async move { own.entries().await }).collect_vec();
        stream::iter(reads).buffered(MAX_CONCURRENT_MANIFESTS).try_collect().boxed().await
    }

    /// Like [`Self::entries`], but caches nothing. It is for a pass over a whole store, whose
    /// snapshot is held meanwhile.
    pub async fn entries_once(&self) -> Result<Arc<[Entry]>> {
        let cached = || self.cache.lock().as_ref().map(|cached| cached.entries.clone());
        match cached() {
            Some(entries) => Ok(entries),
            // It may have been pinned and swept since.
            None => self.read().await.or_else(|error| cached().ok_or(error)),
        }
    }

    /// Reads the manifests, and keeps their entries for as long as any snapshot has them.
    pub(crate) async fn pin(all: Vec<Arc<Self>>) -> Result<()> {
        let _in_use = Self::entries_of(all.clone()).await?;
        for manifest in all {
            manifest.cache.lock().iter_mut().for_each(|cached| cached.is_pinned = true);
        }
        Ok(())
    }

    /// Like [`Self::pin`], for the process that removes the manifests. Every other must read them to
    /// follow it, so this fails if a file has been damaged since it was cached.
    pub(crate) async fn pin_for_removal(all: Vec<Arc<Self>>) -> Result<()> {
        for manifest in &all {
            let is_unverified = manifest.cache.lock().as_ref().is_some_and(|own| !own.is_pinned);
            if is_unverified {
                manifest.read().await?;
            }
        }
        Self::pin(all).await
    }

    pub(crate) fn cached(&self) -> Option<Arc<[Entry]>> {
        let mut cache = self.cache.lock();
        let cached = cache.as_mut()?;
        cached.last_used = Instant::now();
        Some(cached.entries.clone())
    }

    pub(crate) fn keep(&self, entries: Arc<[Entry]>) -> Arc<[Entry]> {
        let cached = Cached { entries, last_used: Instant::now(), is_pinned: false };
        self.cache.lock().insert(cached).entries.clone()
    }

    /// Drops the entries if they have not been asked for in this time, and are not in use.
    pub(crate) fn evict(&self, unused_for: Duration) {
        let _evicted = self.cache.lock().take_if(|cached| {
            !cached.is_pinned
                && cached.last_used.elapsed() >= unused_for
                && Arc::strong_count(&cached.entries) == 1
                && cached.entries.iter().all(|entry| Arc::strong_count(&entry.segment) == 1)
        });
    }

    /// The entries in the file, verified.
    pub(crate) async fn read(&self) -> Result<Arc<[Entry]>> {
        let (path, store) = (self.id.path(), self.store.as_ref().ok_or(Error::NoStore)?);
        let bytes = files::read(&**store, &path).await?;
        let bytes = bytes.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
        let decode = move || serde_json::from_slice(&zstd::decode_all(&*bytes).ok()?).ok();
        match spawn_blocking(decode).await.map_err(object_store::Error::from)? {
            None => Err(Error::damaged(&path, "it is cut short or altered")),
            Some(Contents { id, entries })
                if id == self.id && entries.len() as u64 == self.totals.segments =>
            {
                Ok(entries)
            }
            Some(_) => Err(Error::damaged(&path, "it is not the manifest that the log names")),
        }
    }

    /// Stores the file durably.
    pub(crate) async fn write(&self, to: &Files, entries: Arc<[Entry]>) -> Result<()> {
        let contents = Contents { id: self.id, entries };
        let bytes = spawn_blocking(move || encode(&contents).expect("memory takes any bytes"));
        let bytes = bytes.await.map_err(object_store::Error::from)?;
        to.put(&self.id.path(), bytes, Priority::Optional).await
    }
}

fn encode(contents: &Contents) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::Encoder::new(Vec::new(), 1)?;
    compressor.include_checksum(true)?;
    compressor.write_all(&serde_json::to_vec(contents)?)?;
    compressor.finish()
}

impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Manifest").field(&self.id).field(&self.days()).finish()
    }
}
