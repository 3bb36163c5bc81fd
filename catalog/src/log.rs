//! The numbered records and the checkpoints, as files in a store.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::ready;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::action::Action;
use crate::local::{STAGING, WriteFailure};
use crate::segment::DATA;
use crate::{Error, Result, SegmentId, Snapshot, record, sweep};

const RECORDS: &str = "log";
const CHECKPOINTS: &str = "checkpoints";

/// How often a record is put before its outcome is declared unknown.
const MAX_PUT_ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) store: Arc<dyn ObjectStore>,
}

/// Whether this process or another created the record of a number.
#[derive(PartialEq)]
pub(crate) enum AppendOutcome {
    Won,
    Lost,
}

fn path(folder: &str, version: u64) -> Path {
    Path::from(format!("{folder}/{version:020}.jsonl"))
}

/// Reads a whole file, or returns `None` if there is no such file.
pub(crate) async fn read(store: &dyn ObjectStore, path: &Path) -> Result<Option<Bytes>> {
    match async { store.get(path).await?.bytes().await }.await {
        Ok(bytes) => Ok(Some(bytes)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(Error::Unreadable { path: path.clone(), source: error.into() }),
    }
}

fn gap(version: u64) -> Error {
    Error::damaged(&path(RECORDS, version), "it is missing, though later records exist")
}

impl Log {
    /// The newest checkpoint, or else the empty store.
    pub(crate) async fn read_checkpoint(&self) -> Result<Snapshot> {
        while let Some(version) = self.checkpoints().await?.pop() {
            let path = path(CHECKPOINTS, version);
            // The checkpoint may be gone already, if another process has written newer ones.
            if let Some(bytes) = self.read(&path).await? {
                return record::replay(&Snapshot::default(), version, &path, &bytes);
            }
        }
        Ok(Snapshot::default())
    }

    /// The snapshot that follows `base`, if there is one yet.
    pub(crate) async fn read_next(&self, base: &Snapshot) -> Result<Option<Snapshot>> {
        let version = base.version + 1;
        let path = path(RECORDS, version);
        let bytes = self.read(&path).await?;
        bytes.map(|bytes| record::replay(base, version, &path, &bytes)).transpose()
    }

    /// Replays every record after `snapshot`, and fails at a gap rather than stop there.
    pub(crate) async fn read_to_end(&self, mut snapshot: Snapshot) -> Result<Snapshot> {
        let last = self.versions(RECORDS, snapshot.version).await?.pop().unwrap_or(0);
        while snapshot.version < last {
            snapshot = self.read_next(&snapshot).await?.ok_or_else(|| gap(snapshot.version + 1))?;
        }
        Ok(snapshot)
    }

    /// Whether nothing was ever committed. Segments without a log are damage: were the store taken
    /// for a new one, they would be swept away as orphans.
    pub(crate) async fn is_new(&self) -> Result<bool> {
        // Segments are listed before records, since the first record is written before any segment.
        let files = self.store.list(Some(&DATA.into()));
        let mut segments = files.try_filter(|f| ready(SegmentId::of_file(&f.location).is_some()));
        let has_segments = segments.try_next().await?.is_some();
        if !self.versions(RECORDS, 0).await?.is_empty() || !self.checkpoints().await?.is_empty() {
            return Ok(false);
        }
        let reason = "it is missing, and so is every checkpoint, though there are segments \
                      (a backup that was cut short looks like this)";
        if has_segments { Err(Error::damaged(&path(RECORDS, 1), reason)) } else { Ok(true) }
    }

    pub(crate) async fn require_store(&self) -> Result<()> {
        if self.is_new().await? { Err(Error::NoStore) } else { Ok(()) }
    }

    /// Fails unless there is a record or a checkpoint of this version or a later one.
    pub(crate) async fn require_version(&self, version: u64) -> Result<()> {
        for folder in [RECORDS, CHECKPOINTS] {
            if !self.versions(folder, version.saturating_sub(1)).await?.is_empty() {
                return Ok(());
            }
        }
        Err(Error::damaged(&path(RECORDS, version), "it is missing"))
    }

    /// What is wrong with any record or checkpoint, also those that opening does not read.
    pub(crate) async fn problems(&self) -> Result<Vec<Error>> {
        // In this order, any record that a sweep has taken comes before the oldest checkpoint.
        let (records, checkpoints) = (self.versions(RECORDS, 0).await?, self.checkpoints().await?);
        let mut problems = Vec::new();
        for (folder, versions) in [(CHECKPOINTS, &checkpoints), (RECORDS, &records)] {
            for &version in versions {
                let path = path(folder, version);
                let verify = |bytes: Bytes| record::verify(version, &path, &bytes);
                problems
                    .extend(self.read(&path).await.and_then(|b| b.map_or(Ok(()), verify)).err());
            }
        }
        let mut next = checkpoints.iter().rev().take(2).min().unwrap_or(&0).saturating_add(1);
        for version in records {
            // A listing can miss a file that is made while it runs.
            if version > next && self.read(&path(RECORDS, next)).await?.is_none() {
                problems.push(gap(next));
            }
            next = next.max(version.saturating_add(1));
        }
        Ok(problems)
    }

    /// Fails unless the store refuses to create a file twice, on which every commit relies.
    pub(crate) async fn require_exclusive_creation(&self) -> Result<()> {
        let probe = Path::from(format!("{STAGING}/{}", uuid::Uuid::new_v4()));
        let create = || self.store.put_opts(&probe, Bytes::new().into(), PutMode::Create.into());
        let twice = async { create().await.and(create().await) }.await;
        self.store.delete(&probe).await.ok();
        match twice {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(Error::NotExclusive),
        }
    }

    /// Tries to create the record that leads to `outcome`.
    ///
    /// A put that fails may have landed all the same, or may land later, and a client's own retry
    /// can report our record as someone else's. So only reading the record back decides the race.
    pub(crate) async fn append(
        &self,
        outcome: &Snapshot,
        actions: &[Action],
    ) -> Result<AppendOutcome> {
        let path = path(RECORDS, outcome.version);
        let ours = Bytes::from(record::encode(outcome, actions));
        let mut attempt = 1;
        loop {
            let put = self.store.put_opts(&path, ours.clone().into(), PutMode::Create.into());
            let Err(error) = put.await else { return Ok(AppendOutcome::Won) };
            match WriteFailure::within(&error) {
                Some(WriteFailure::NotWritten(..)) if attempt == 1 => return Err(error.into()),
                // Reading would find the record, and yet a power cut could lose it.
                Some(WriteFailure::NotSynced(..)) => return Err(Error::Unknown(error.to_string())),
                _ => {}
            }
            match self.read(&path).await {
                Ok(Some(found)) => {
                    return Ok(if found == ours {
                        AppendOutcome::Won
                    } else {
                        AppendOutcome::Lost
                    });
                }
                _ if attempt == MAX_PUT_ATTEMPTS => return Err(Error::Unknown(error.to_string())),
                _ => tokio::time::sleep(RETRY_PAUSE * attempt).await,
            }
            attempt += 1;
        }
    }

    /// Writes a checkpoint, and deletes all but the one before it, which someone may be reading.
    pub(crate) async fn write_checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        let bytes = record::encode(snapshot, &snapshot.actions());
        self.store.put(&path(CHECKPOINTS, snapshot.version), bytes.into()).await?;
        let old = self.checkpoints().await?.into_iter().rev().skip(2);
        sweep::delete(&*self.store, old.map(|old| path(CHECKPOINTS, old)).collect()).await
    }

    /// The versions of the checkpoints, ascending.
    pub(crate) async fn checkpoints(&self) -> Result<Vec<u64>> {
        self.versions(CHECKPOINTS, 0).await
    }

    pub(crate) async fn records_before(&self, version: u64) -> Result<Vec<Path>> {
        let versions = self.versions(RECORDS, 0).await?.into_iter();
        Ok(versions.take_while(|old| *old < version).map(|old| path(RECORDS, old)).collect())
    }

    async fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        read(&*self.store, path).await
    }

    /// The versions above `after` that have a file in `folder`, ascending.
    async fn versions(&self, folder: &str, after: u64) -> Result<Vec<u64>> {
        let listing = self.store.list_with_offset(Some(&folder.into()), &path(folder, after));
        let files: Vec<_> = listing.try_collect().await?;
        let version = |file: &Path| {
            let version = file.filename()?.strip_suffix(".jsonl")?.parse().ok()?;
            (*file == path(folder, version)).then_some(version)
        };
        let mut versions: Vec<u64> = files.iter().filter_map(|f| version(&f.location)).collect();
        versions.sort_unstable();
        Ok(versions)
    }
}
