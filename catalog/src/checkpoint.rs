//! When checkpoints are written, and the manifests that keep them short.
//!
//! Before a checkpoint, a table's logged segments go into manifests. Those are written and then
//! committed like any other change, so every process has the same manifests at the same version.
//! A manifest whose days have not changed stays, however many checkpoints follow.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::manifest::MAX_CONCURRENT_MANIFESTS;
use crate::{ALL_DAYS, Catalog, Change, Entry, Manifest, NewManifest, Result, Snapshot, Table};

/// Reading a record takes at least as long as this many lines of a checkpoint.
pub(crate) const MIN_LINES_PER_RECORD: u64 = 20;
/// The least that is logged between checkpoints: a hundred small records.
const MIN_LINES_BETWEEN_CHECKPOINTS: u64 = 100 * MIN_LINES_PER_RECORD;

/// Fewer logged segments than this are quicker to read from the checkpoint than from another file.
const MIN_LOGGED_SEGMENTS: usize = 64;
/// A manifest has no more segments than this, unless they are all of one day.
const MAX_MANIFEST_SEGMENTS: usize = 1000;

impl Catalog {
    /// Writes the manifests that are due, and then a checkpoint unless the newest is of the latest
    /// snapshot.
    pub async fn checkpoint(&self) -> Result<()> {
        let mut latest = self.snapshot().await?;
        if needs_manifests(&latest) && !latest.is_backup {
            let commit = async { self.commit(vec![self.write_manifests(&latest).await?]).await };
            latest = commit.await.inspect_err(warn_of_manifests).unwrap_or(latest);
        }
        if self.log().checkpoints().await?.pop().unwrap_or(0) >= latest.version {
            return Ok(());
        }
        self.log().write_checkpoint(&latest).await?;
        let mut checkpointed = self.0.committing.writing.lock().await;
        *checkpointed = latest.log_lines.max(*checkpointed);
        Ok(())
    }

    /// Checkpoints grow rarer as they grow longer, so their cost per commit stays the same. The
    /// caller must keep other commits of this process waiting.
    pub(crate) async fn checkpoint_if_due(&self, latest: &Arc<Snapshot>, checkpointed: &mut u64) {
        let logged = latest.log_lines.saturating_sub(*checkpointed);
        let lines = || latest.tables().map(|table| table.size() as u64).sum::<u64>();
        if logged < MIN_LINES_BETWEEN_CHECKPOINTS || 2 * logged < lines() {
            return;
        }
        let mut latest = latest.clone();
        if needs_manifests(&latest) {
            let commit = async {
                let changes = [self.write_manifests(&latest).await?];
                Ok(self.write_record(&[&changes]).await?.0)
            };
            latest = commit.await.inspect_err(warn_of_manifests).unwrap_or(latest);
        }
        *checkpointed = latest.log_lines;
        if let Err(error) = self.log().write_checkpoint(&latest).await {
            tracing::warn!(%error, "could not write a checkpoint; the log is still complete");
        }
    }

    /// Stores manifests for the logged segments, and returns the change that adds them.
    async fn write_manifests(&self, latest: &Snapshot) -> Result<Change> {
        let mut writes = Vec::new();
        for table in latest.tables().filter(|table| has_many_logged(table)).collect_vec() {
            for entries in regrouped(table).await? {
                let manifest = Manifest::new(self.store().clone(), latest.version, &entries);
                let new = NewManifest { table: table.def.id, manifest: manifest.into(), entries };
                writes.push(async move {
                    new.manifest.write(self.files(), new.entries.clone()).await.map(|()| new)
                });
            }
        }
        let written = stream::iter(writes).buffered(MAX_CONCURRENT_MANIFESTS).try_collect();
        Ok(Change::AddManifests(written.boxed().await?))
    }
}

fn warn_of_manifests(error: &crate::Error) {
    tracing::warn!(%error, "could not write manifests; the checkpoint lists their segments");
}

fn needs_manifests(snapshot: &Snapshot) -> bool {
    snapshot.tables().any(|table| has_many_logged(table))
}

/// Inline segments do not count, since upkeep is about to merge them.
fn has_many_logged(table: &Table) -> bool {
    table.logged(ALL_DAYS).filter(|entry| !entry.segment.is_inline()).count() >= MIN_LOGGED_SEGMENTS
}

/// The entries of the manifests that would take in all logged segments. They replace the manifests
/// that have their days, and small ones next to them.
async fn regrouped(table: &Table) -> Result<Vec<Arc<[Entry]>>> {
    let (old, mut replaced) = (table.manifests(ALL_DAYS).collect_vec(), HashSet::new());
    for day in table.logged(ALL_DAYS).map(|entry| entry.segment.day).dedup() {
        let next = old.partition_point(|manifest| manifest.last_day < day);
        match old.get(next).filter(|manifest| manifest.first_day <= day) {
            Some(own) => drop(replaced.insert(own.id)),
            None => {
                let beside = &old[next.saturating_sub(1)..old.len().min(next + 1)];
                let is_small = |own: &&&Arc<Manifest>| {
                    own.totals.segments as usize <= MAX_MANIFEST_SEGMENTS / 2
                };
                replaced.extend(beside.iter().filter(is_small).map(|own| own.id));
            }
        }
    }
    let entries = table.entries_where(ALL_DAYS, |own| replaced.contains(&own.id), |_| true).await?;

    let mut groups = Vec::<Vec<Entry>>::new();
    for day in entries.chunk_by(|a, b| a.segment.day == b.segment.day) {
        let has_room = |group: &&mut Vec<Entry>| {
            let mut between = table.manifests(group[0].segment.day..=day[0].segment.day);
            group.len() + day.len() <= MAX_MANIFEST_SEGMENTS
                && between.all(|manifest| replaced.contains(&manifest.id))
        };
        match groups.last_mut().filter(has_room) {
            Some(group) => group.extend_from_slice(day),
            None => groups.push(day.to_vec()),
        }
    }
    Ok(groups.into_iter().map(Arc::from).collect())
}
