//! The numbered records and the checkpoints, as files in a store.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::action::Action;
use crate::local::WriteFailure;
use crate::{Error, Result, Snapshot, record, sweep};

const RECORDS: &str = "log";
const CHECKPOINTS: &str = "checkpoints";

/// How often a record is put before its fate is declared unknown.
const PUT_ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) store: Arc<dyn ObjectStore>,
}

/// Who got a record's number.
#[derive(PartialEq)]
pub(crate) enum Race {
    Won,
    Lost,
}

fn path(folder: &str, version: u64) -> Path {
    Path::from(format!("{folder}/{version:020}.jsonl"))
}

/// `None` if there is no such file.
pub(crate) async fn read(store: &dyn ObjectStore, path: &Path) -> Result<Option<Bytes>> {
    match async { store.get(path).await?.bytes().await }.await {
        Ok(bytes) => Ok(Some(bytes)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl Log {
    /// The newest checkpoint, or else the empty store.
    pub(crate) async fn read_checkpoint(&self) -> Result<Snapshot> {
        while let Some(version) = self.checkpoints().await?.pop() {
            let path = path(CHECKPOINTS, version);
            // It may be gone already, if another process has written newer ones.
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
            snapshot = self.read_next(&snapshot).await?.ok_or_else(|| Error::Damaged {
                path: path(RECORDS, snapshot.version + 1),
                reason: "it is missing, though later records exist".into(),
            })?;
        }
        Ok(snapshot)
    }

    /// Tries to create the record that leads to `outcome`.
    ///
    /// A put that fails may have landed all the same, or may land later, and a client's own retry
    /// can report our record as someone else's. So only reading the record back settles the race.
    pub(crate) async fn append(&self, outcome: &Snapshot, actions: &[Action]) -> Result<Race> {
        let path = path(RECORDS, outcome.version);
        let ours = Bytes::from(record::encode(outcome, actions));
        let mut attempt = 1;
        loop {
            let put = self.store.put_opts(&path, ours.clone().into(), PutMode::Create.into());
            let Err(error) = put.await else { return Ok(Race::Won) };
            match WriteFailure::within(&error) {
                Some(WriteFailure::NotWritten(..)) if attempt == 1 => return Err(error.into()),
                // Reading would find the record, and yet a power cut could lose it.
                Some(WriteFailure::NotSynced(..)) => return Err(Error::Unknown(error.to_string())),
                _ => {}
            }
            match self.read(&path).await {
                Ok(Some(found)) => return Ok(if found == ours { Race::Won } else { Race::Lost }),
                _ if attempt == PUT_ATTEMPTS => return Err(Error::Unknown(error.to_string())),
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

    /// Their versions, upwards.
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

    /// The versions above `after` that have a file in `folder`, upwards.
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
