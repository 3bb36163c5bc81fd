//! The history: the commits of a recent period, and the files that they have replaced.
//!
//! The log says from which version on it is kept. So giving some up is a commit, and no sweep can
//! take a file from under a restore. Commits are read from their records or, once upkeep has packed
//! those, from [packs](crate::pack). None is held in memory.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures::{Stream, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::pack::Pack;
use crate::undo::Undo;
use crate::{Catalog, Change, Day, Error, Name, Result, SegmentId, Snapshot, TableId, log};

const DEFAULT_SECONDS: u64 = 24 * 3600;

/// History gives way once a disk has less free than this, or than a fifth of its size.
const MIN_FREE_BYTES: u64 = 1 << 30;

/// The part of the past that a store keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryWindow {
    pub seconds: u64,
    /// The oldest version that can be read, and its time.
    pub oldest: u64,
    pub time: DateTime<Utc>,
}

impl Default for HistoryWindow {
    fn default() -> Self {
        Self { seconds: DEFAULT_SECONDS, oldest: 0, time: DateTime::UNIX_EPOCH }
    }
}

impl HistoryWindow {
    pub(crate) fn forget_before(&mut self, oldest: u64, time: DateTime<Utc>) {
        if oldest > self.oldest {
            (self.oldest, self.time) = (oldest, time);
        }
    }
}

impl fmt::Display for HistoryWindow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "version {}, of {}", self.oldest, self.time.format("%F %T%.6f+00"))
    }
}

/// One version of the store.
#[derive(Clone, Debug)]
pub struct Commit {
    pub version: u64,
    /// By its writer's clock.
    pub time: DateTime<Utc>,
    /// The transactions that share the version. Upkeep that changes no row has none.
    pub authors: Arc<[Author]>,
    pub(crate) undo: Vec<Undo>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Author {
    /// `None` for upkeep.
    pub role: Option<String>,
    /// The tables that were changed, with the names that they had.
    pub tables: Vec<(TableId, Name)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Version(u64),
    Time(DateTime<Utc>),
}

/// The files that the commits up to a version have replaced.
#[derive(Debug, Default)]
pub(crate) struct RetainedFiles {
    read_to: u64,
    files: HashMap<SegmentId, RetainedFile>,
}

#[derive(Clone, Copy, Debug)]
struct RetainedFile {
    /// The last commit that replaced it, and its time.
    version: u64,
    time: DateTime<Utc>,
    table: TableId,
    day: Day,
    bytes: u64,
}

impl Catalog {
    /// The commits after version `after` and up to `last`, oldest first, in batches.
    pub fn commits(
        &self,
        after: u64,
        last: u64,
    ) -> impl Stream<Item = Result<Vec<Commit>>> + Send + use<> {
        stream::try_unfold(
            (self.clone(), after, None),
            move |(catalog, after, mut packs)| async move {
                if after >= last {
                    return Ok(None);
                }
                let mut commits = catalog.commits_from(after + 1, &mut packs).await?;
                commits.retain(|commit| commit.version > after && commit.version <= last);
                let after = commits.last().map_or(last, |commit| commit.version);
                Ok(Some((commits, (catalog, after, packs))))
            },
        )
    }

    /// Some commits, among them that of `version`. `packs` is the last listing.
    async fn commits_from(
        &self,
        version: u64,
        packs: &mut Option<Vec<Pack>>,
    ) -> Result<Vec<Commit>> {
        // Upkeep may pack a record, or replace a pack, at any time.
        loop {
            let (is_fresh, listed) = match packs.take() {
                Some(listed) => (false, listed),
                None => (true, Pack::list(self.files()).await?),
            };
            let pack = Pack::holding(&listed, version);
            let commits = match pack {
                Some(pack) => pack.read(self.files()).await?,
                None => match self.log().read_record(version).await? {
                    Some(record) => Some(vec![record.commit()?]),
                    None => None,
                },
            };
            if let Some(commits) = commits {
                *packs = Some(listed);
                return Ok(commits);
            } else if is_fresh && listed == Pack::list(self.files()).await? {
                let history = self.snapshot().await?.history;
                let is_forgotten = version <= history.oldest;
                return Err(if is_forgotten {
                    Error::Forgotten(history)
                } else {
                    log::gap(version)
                });
            }
        }
    }

    /// The version that the store had at a moment, which `latest` must still keep.
    pub async fn version_at(&self, latest: &Snapshot, moment: Moment) -> Result<u64> {
        let (history, future) = (latest.history, Error::Future(latest.version));
        match moment {
            Moment::Version(version) if version < history.oldest => Err(Error::Forgotten(history)),
            Moment::Version(version) if version > latest.version => Err(future),
            Moment::Version(version) => Ok(version),
            Moment::Time(time) if time < history.time => Err(Error::Forgotten(history)),
            Moment::Time(time) if time > Utc::now() && Some(time) > latest.time => Err(future),
            Moment::Time(time) => Ok(self.window_from(latest, time).await?.0.oldest),
        }
    }

    /// The window that would begin with the store as it was at `time`, and whether it would leave
    /// out more than upkeep.
    async fn window_from(
        &self,
        latest: &Snapshot,
        time: DateTime<Utc>,
    ) -> Result<(HistoryWindow, bool)> {
        let (mut window, mut has_authors) = (latest.history, false);
        let mut batches = pin!(self.commits(window.oldest, latest.version));
        while let Some(commits) = batches.try_next().await? {
            for commit in commits {
                if commit.time > time {
                    return Ok((window, has_authors));
                }
                window.forget_before(commit.version, commit.time);
                has_authors |= !commit.authors.is_empty();
            }
        }
        Ok((window, has_authors))
    }

    /// Sets the store's period, which lasts until it is set again.
    pub async fn keep_history(&self, period: Duration) -> Result<()> {
        self.commit(vec![Change::KeepHistory { seconds: period.as_secs() }]).await.map(drop)
    }

    /// Gives up the history that is past its period.
    pub async fn trim_history(&self) -> Result<()> {
        let latest = self.snapshot().await?;
        let period = i64::try_from(latest.history.seconds).ok().and_then(TimeDelta::try_seconds);
        let start = period.and_then(|period| self.steady_time().checked_sub_signed(period));
        let Some(start) = start.filter(|start| *start > latest.history.time) else { return Ok(()) };
        // Forgetting is a commit too, so doing it for upkeep alone would never let a store rest.
        match self.window_from(&latest, start).await? {
            (window, true) => self.forget_history(window.oldest, window.time).await,
            (_, false) => Ok(()),
        }
    }

    /// If the disk is short of space, gives up as much history as would end that, oldest first.
    /// Returns whether a sweep can now delete more.
    pub async fn yield_history(&self) -> Result<bool> {
        let Some(disk) = self.disk_space() else { return Ok(false) };
        let mut wanted = match self.is_disk_full().await {
            true => u64::MAX,
            false => MIN_FREE_BYTES.min(disk.total / 5).saturating_sub(disk.free),
        };
        if wanted == 0 {
            return Ok(false);
        }
        let latest = self.snapshot().await?;
        let mut freed = Vec::new();
        for (id, file) in self.retained_files(&latest).await? {
            match latest.table_by_id(file.table) {
                Some(table) if table.find(file.day, id).await?.is_some() => {}
                _ => freed.push(file),
            }
        }
        let oldest_first = freed.into_iter().sorted_by_key(|file| file.version);
        let enough = oldest_first.take_while_inclusive(|file| {
            wanted = wanted.saturating_sub(file.bytes);
            wanted > 0
        });
        let Some(last) = enough.last() else { return Ok(false) };
        tracing::warn!(oldest = last.version, "the disk is nearly full, so history gives way");
        self.forget_history(last.version, last.time).await.map(|()| true)
    }

    /// Gives up all history before `latest`.
    pub async fn clear_history(&self, latest: &Snapshot) -> Result<()> {
        self.forget_history(latest.version, latest.time.unwrap_or_default()).await
    }

    /// The tables that have changed within the history.
    pub async fn tables_with_history(&self, latest: &Snapshot) -> Result<HashSet<TableId>> {
        let batches = self.commits(latest.history.oldest, latest.version);
        let add = async |mut tables: HashSet<_>, commits: Vec<Commit>| {
            let authors = commits.iter().flat_map(|commit| &*commit.authors);
            tables.extend(authors.flat_map(|author| &author.tables).map(|(id, _)| *id));
            Ok(tables)
        };
        batches.try_fold(HashSet::new(), add).await
    }

    async fn forget_history(&self, oldest: u64, time: DateTime<Utc>) -> Result<()> {
        self.commit(vec![Change::ForgetHistory { oldest, time }]).await.map(drop)
    }

    /// The files that earlier versions than `latest` need. A few more may be among them.
    pub(crate) async fn retained_ids(&self, latest: &Snapshot) -> Result<Vec<SegmentId>> {
        Ok(self.retained_files(latest).await?.into_keys().collect())
    }

    async fn retained_files(&self, latest: &Snapshot) -> Result<HashMap<SegmentId, RetainedFile>> {
        let (mut retained, oldest) = (self.0.retained.lock().await, latest.history.oldest);
        let mut batches = pin!(self.commits(retained.read_to.max(oldest), latest.version));
        while let Some(commits) = batches.try_next().await? {
            for Commit { version, time, undo, .. } in commits {
                retained.read_to = version;
                let segments = undo.iter().filter_map(Undo::segment);
                for (table, file) in segments.filter(|(_, segment)| !segment.is_inline()) {
                    let (day, bytes) = (file.day, file.bytes);
                    retained
                        .files
                        .insert(file.id, RetainedFile { version, time, table, day, bytes });
                }
            }
        }
        retained.files.retain(|_, file| file.version > oldest);
        Ok(retained.files.clone())
    }
}
