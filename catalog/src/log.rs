//! The numbered records and the checkpoints, as files in a store.
//!
//! The newest record and the two newest checkpoints are never deleted, nor is any record from the
//! older of those checkpoints on. `_last_commit` lies outside the log and names a version that the log
//! has reached, so that a log which has lost its end is not taken for a shorter one.

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::ready;
use object_store::path::Path;
use object_store::{PutMode, PutOptions};

use crate::files::Files;
use crate::local::{CHECKPOINTS, RECORDS, STAGING, WriteFailure};
use crate::segment::DATA;
use crate::{Commit, Error, Priority, PutAttempts, Result, SegmentId, Snapshot, record};

const LAST_COMMIT: &str = "_last_commit";

/// Ends the name of the empty staging file with which a process tests the store.
pub(crate) const PROBE_SUFFIX: &str = ".probe";

/// How often a record is put before its outcome is declared unknown.
const MAX_PUT_ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) files: Files,
}

/// Whether this process or another created the record of a number.
#[derive(PartialEq)]
pub(crate) enum AppendOutcome {
    Won,
    Lost,
}

/// A record that has been read but not yet replayed.
pub(crate) struct Record {
    pub(crate) version: u64,
    bytes: Bytes,
}

impl Record {
    pub(crate) async fn replay(&self, log: &Log, base: &Snapshot) -> Result<Snapshot> {
        let path = path(RECORDS, self.version);
        record::replay(&log.files.store, base, self.version, &path, &self.bytes).await
    }

    pub(crate) fn commit(&self) -> Result<Commit> {
        record::commit(self.version, &path(RECORDS, self.version), &self.bytes)
    }
}

pub(crate) fn path(folder: &str, version: u64) -> Path {
    Path::from(format!("{folder}/{version:020}.jsonl"))
}

pub(crate) fn gap(version: u64) -> Error {
    Error::damaged(&path(RECORDS, version), "it is missing, though later records exist")
}

/// The error for a log that ends at `version`, though it had reached `last_commit`.
pub(crate) fn lost_end(version: u64, last_commit: u64) -> Error {
    let reason = format!(
        "it is missing, though {LAST_COMMIT} names version {last_commit} (restore the log, or \
         delete {LAST_COMMIT} to give up the missing commits)"
    );
    Error::damaged(&path(RECORDS, version + 1), reason)
}

impl Log {
    /// The newest checkpoint, or else the empty store.
    pub(crate) async fn read_checkpoint(&self) -> Result<Snapshot> {
        while let Some(version) = self.checkpoints().await?.pop() {
            // The checkpoint may be gone already, if another process has written newer ones.
            if let Some(snapshot) = self.read_snapshot(CHECKPOINTS, version).await? {
                return Ok(snapshot);
            }
        }
        Ok(Snapshot::default())
    }

    /// The checkpoint of this version in `folder`, if there is one.
    pub(crate) async fn read_snapshot(
        &self,
        folder: &str,
        version: u64,
    ) -> Result<Option<Snapshot>> {
        let (file, empty) = (path(folder, version), Snapshot::default());
        let Some(bytes) = self.files.read(&file).await? else { return Ok(None) };
        let mut snapshot =
            record::replay(&self.files.store, &empty, version, &file, &bytes).await?;
        // A backup of format 1 is known only by lacking its checkpoint's record.
        if record::is_format_1(&bytes) && !self.files.exists(&path(RECORDS, version)).await? {
            snapshot.pause_retention(|_| false);
        }
        Ok(Some(snapshot))
    }

    /// The records after `version`, up to the first that is not there.
    pub(crate) async fn read_on(&self, version: u64) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        while let Some(next) = self.read_record(version + 1 + records.len() as u64).await? {
            records.push(next);
        }
        Ok(records)
    }

    /// Like [`Self::read_on`], but finds the log's end by a listing, and fails at a gap.
    pub(crate) async fn read_to_end(&self, version: u64) -> Result<Vec<Record>> {
        let last = self.versions(RECORDS, version).await?.pop().unwrap_or(0);
        let mut records = Vec::new();
        for version in version + 1..=last {
            records.push(self.read_record(version).await?.ok_or_else(|| gap(version))?);
        }
        Ok(records)
    }

    /// Every statement that starts while a new record is being read reads it too, so this is quick.
    pub(crate) async fn read_record(&self, version: u64) -> Result<Option<Record>> {
        let bytes = self.files.read_small(&path(RECORDS, version)).await?;
        Ok(bytes.map(|bytes| Record { version, bytes }))
    }

    /// The version that `_last_commit` names. The file is not synced, so it may lag or be unreadable.
    pub(crate) async fn last_commit(&self) -> Result<Option<u64>> {
        let bytes = self.files.read_small(&LAST_COMMIT.into()).await?;
        Ok(bytes.and_then(|bytes| str::from_utf8(&bytes).ok()?.trim().parse().ok()))
    }

    /// Notes a version whose record is durable. In a folder, the note itself is not.
    pub(crate) async fn note_commit(&self, version: u64) -> Result<()> {
        match &self.files.local {
            Some(local) => Ok(local.overwrite(LAST_COMMIT.into(), &commit_note(version))?),
            None => self.note_commit_durably(version).await,
        }
    }

    async fn note_commit_durably(&self, version: u64) -> Result<()> {
        self.files.put(&LAST_COMMIT.into(), commit_note(version), Priority::Essential).await
    }

    /// Whether nothing was ever committed. Segments without a log are damage: were the store taken
    /// for a new one, they would be swept away as orphans.
    pub(crate) async fn is_new(&self) -> Result<bool> {
        // Records are listed last, since the first is written before any of these.
        let has_segments = self.has_unlisted_segments(&Snapshot::default()).await?;
        let last_commit = self.last_commit().await?.filter(|version| *version > 0);
        if !self.versions(RECORDS, 0).await?.is_empty() || !self.checkpoints().await?.is_empty() {
            return Ok(false);
        }
        if has_segments {
            let reason = "it is missing, and so is every checkpoint, though there are segments \
                          (a backup that was cut short looks like this)";
            return Err(Error::damaged(&path(RECORDS, 1), reason));
        }
        last_commit.map_or(Ok(true), |last_commit| Err(lost_end(0, last_commit)))
    }

    pub(crate) async fn require_store(&self) -> Result<()> {
        if self.is_new().await? { Err(Error::NoStore) } else { Ok(()) }
    }

    /// Fails if `snapshot` comes from a checkpoint whose log is gone. Only a backup has no record.
    pub(crate) async fn require_records(&self, snapshot: &Snapshot) -> Result<()> {
        let version = snapshot.version;
        let is_vouched_for = async || {
            let is_noted = self.last_commit().await? == Some(version);
            Ok::<_, Error>(is_noted || !self.versions(RECORDS, 0).await?.is_empty())
        };
        if snapshot.is_backup || is_vouched_for().await? {
            return Ok(());
        }
        if self.is_format_1_backup(snapshot).await? {
            // Or else a write that is rolled back would make the backup look damaged.
            self.note_commit_durably(version).await.ok();
            return Ok(());
        }
        let reason =
            "it is missing, and so is the rest of the log, which may have held later commits";
        // Another process may just have begun to write to the backup.
        is_vouched_for().await?.then_some(()).ok_or(Error::damaged(&path(RECORDS, version), reason))
    }

    /// Such a backup is one checkpoint and its segments, and has no `_last_commit`.
    async fn is_format_1_backup(&self, snapshot: &Snapshot) -> Result<bool> {
        let checkpoint = self.files.read(&path(CHECKPOINTS, snapshot.version)).await?;
        Ok(checkpoint.is_some_and(|bytes| record::is_format_1(&bytes))
            && self.checkpoints().await?.len() == 1
            && !self.has_unlisted_segments(snapshot).await?)
    }

    /// The snapshot must have no manifests.
    async fn has_unlisted_segments(&self, snapshot: &Snapshot) -> Result<bool> {
        let is_unlisted = |id| snapshot.tables().all(|table| table.logged_entry(id).is_none());
        let files = self.files.store.list(Some(&DATA.into()));
        let mut unlisted = files
            .try_filter(|file| ready(SegmentId::of_file(&file.location).is_some_and(is_unlisted)));
        Ok(unlisted.try_next().await?.is_some())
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
                let read = self.files.read(&path).await;
                problems.extend(read.and_then(|bytes| bytes.map_or(Ok(()), verify)).err());
            }
        }
        let mut next = checkpoints.iter().rev().take(2).min().unwrap_or(&0).saturating_add(1);
        for version in records {
            // A listing can miss a file that is made while it runs.
            if version > next && self.files.read(&path(RECORDS, next)).await?.is_none() {
                problems.push(gap(next));
            }
            next = next.max(version.saturating_add(1));
        }
        Ok(problems)
    }

    /// Fails unless the store refuses to create a file twice, on which every commit relies.
    pub(crate) async fn require_exclusive_creation(&self) -> Result<()> {
        let probe = Path::from(format!("{STAGING}/{}{PROBE_SUFFIX}", uuid::Uuid::new_v4()));
        let create = || {
            self.files.store.put_opts(&probe, Bytes::new().into(), creation(Priority::Essential))
        };
        let twice = async { create().await.and(create().await) }.await;
        self.files.delete(vec![probe]).await.ok();
        match twice {
            Err(error) if says_it_exists(&error) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(Error::NotExclusive),
        }
    }

    /// Tries to create the record of `version`.
    ///
    /// A put that fails may have landed all the same, or may land later, and a client's own retry
    /// can report our record as someone else's. So unless every attempt is known to have been
    /// refused, only reading the record back decides the race.
    pub(crate) async fn append(
        &self,
        version: u64,
        ours: Bytes,
        priority: Priority,
    ) -> Result<AppendOutcome> {
        let path = path(RECORDS, version);
        let (mut attempt, mut may_have_landed) = (1, false);
        loop {
            let (mut options, attempts) = (creation(priority), PutAttempts::default());
            options.extensions.insert(attempts.clone());
            let put = self.files.store.put_opts(&path, ours.clone().into(), options);
            let Err(error) = put.await else { return Ok(AppendOutcome::Won) };
            may_have_landed |= match WriteFailure::within(&error) {
                Some(WriteFailure::NotWritten(..)) => false,
                // Reading would find the record, and yet a power cut could lose it.
                Some(WriteFailure::NotSynced(..)) => return Err(Error::unknown(error)),
                None => !attempts.were_all_refused(),
            };
            if !may_have_landed && !says_it_exists(&error) {
                return Err(error.into());
            }
            match self.files.read(&path).await {
                Ok(Some(found)) if found == ours => return Ok(AppendOutcome::Won),
                Ok(Some(_)) => return Ok(AppendOutcome::Lost),
                _ if attempt < MAX_PUT_ATTEMPTS => tokio::time::sleep(RETRY_PAUSE * attempt).await,
                _ if may_have_landed => return Err(Error::unknown(error)),
                read => return Err(read.err().unwrap_or_else(|| error.into())),
            }
            attempt += 1;
        }
    }

    /// Writes a checkpoint, and deletes all but the one before it, which someone may be reading.
    pub(crate) async fn write_checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        let bytes = record::encode_checkpoint(snapshot);
        self.files.put(&path(CHECKPOINTS, snapshot.version), bytes, Priority::Replacement).await?;
        let old = self.checkpoints().await?.into_iter().rev().skip(2);
        self.files.delete(old.map(|old| path(CHECKPOINTS, old)).collect()).await
    }

    /// The versions of the checkpoints, ascending.
    pub(crate) async fn checkpoints(&self) -> Result<Vec<u64>> {
        self.versions(CHECKPOINTS, 0).await
    }

    /// No record of this version or a later one has been swept, whatever the leases say.
    pub(crate) async fn first_kept(&self) -> Result<u64> {
        Ok(self.checkpoints().await?.into_iter().nth_back(1).unwrap_or(0))
    }

    /// Whether a backup has put a snapshot here that makes a record of this version obsolete.
    pub(crate) async fn is_overtaken_by_backup(&self, version: u64) -> Result<bool> {
        match self.versions(CHECKPOINTS, version - 1).await?.pop() {
            Some(_) => Ok(self.read_checkpoint().await?.is_backup),
            None => Ok(false),
        }
    }

    pub(crate) async fn records_before(&self, version: u64) -> Result<Vec<Path>> {
        let versions = self.versions(RECORDS, 0).await?.into_iter();
        Ok(versions.take_while(|old| *old < version).map(|old| path(RECORDS, old)).collect())
    }

    /// The versions above `after` that have a file in `folder`, ascending.
    pub(crate) async fn versions(&self, folder: &str, after: u64) -> Result<Vec<u64>> {
        let files = self.files.paths_after(folder, path(folder, after)).await?;
        let version = |file: &Path| {
            let version = file.filename()?.strip_suffix(".jsonl")?.parse().ok()?;
            (*file == path(folder, version)).then_some(version)
        };
        let mut versions: Vec<u64> = files.iter().filter_map(version).collect();
        versions.sort_unstable();
        Ok(versions)
    }
}

/// Every note has the same length, so that one can be written over another.
fn commit_note(version: u64) -> Vec<u8> {
    format!("{version:020}\n").into()
}

/// Whether a creation was refused for a file that is there. Azure may answer with either error.
fn says_it_exists(error: &object_store::Error) -> bool {
    use object_store::Error::{AlreadyExists, Precondition};
    matches!(error, AlreadyExists { .. } | Precondition { .. })
}

fn creation(priority: Priority) -> PutOptions {
    let mut options = PutOptions::from(PutMode::Create);
    options.extensions.insert(priority);
    options
}
