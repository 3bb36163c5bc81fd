//! Removing the files that nobody can need: dead segments, orphans and old records.
//!
//! A segment file goes in two steps. It is *marked as garbage* if no table lists it and it is older
//! than every write in progress; a `fence` in the log then makes sure that no writer, however long
//! it has stalled, commits it after all. It is *deleted* once every lease has moved past its last
//! snapshot.

use std::collections::{HashMap, HashSet};

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::path::Path;

use crate::lease::LEASE_TTL;
use crate::local::STAGING;
use crate::segment::DATA;
use crate::{Catalog, Change, Result, SegmentId, Snapshot};

/// The files marked as garbage, each with the first version from which on no snapshot lists it.
pub(crate) type Garbage = HashMap<SegmentId, (Path, u64)>;

impl Catalog {
    /// Deletes the segment files that no process can read or commit any more.
    pub async fn sweep_segments(&self) -> Result<()> {
        let mut garbage = self.garbage().lock().await;
        self.mark_garbage(&mut garbage).await?;
        if garbage.is_empty() {
            return Ok(());
        }
        let leases = self.leases().await?;
        let oldest = leases.iter().map(|lease| lease.version).min().unwrap_or(0);
        let held: HashSet<_> = leases.iter().flat_map(|lease| &lease.held).collect();
        let free = garbage.extract_if(|id, (_, gone_at)| *gone_at <= oldest && !held.contains(id));
        let paths: Vec<_> = free.map(|(_, (path, _))| path).collect();
        delete(self.store(), paths).await
    }

    async fn mark_garbage(&self, garbage: &mut Garbage) -> Result<()> {
        let writes = self.leases().await?.into_iter().map(|lease| lease.writes_from);
        let Some(before) = writes.min() else { return Ok(()) };
        let files = self.store().list(Some(&DATA.into()));
        let files = files.try_filter_map(async |file| {
            let id = SegmentId::of_file(&file.location);
            Ok(id.filter(|id| *id < before).map(|id| (id, file.location)))
        });
        let mut files: HashMap<_, _> = files.try_collect().await?;
        files.retain(|id, _| !garbage.contains_key(id));
        let latest = self.snapshot().await?;
        exclude_live(&mut files, &latest);
        if files.is_empty() {
            return Ok(());
        }
        // The fence is synced after the records before it, so it also shows that they are on disk.
        let fenced = self.commit(vec![Change::Fence { before }]).await?;
        exclude_live(&mut files, &fenced);
        // A file that was committed and removed again in between is gone only from the later
        // version.
        let gone_at = match fenced.version - latest.version {
            1 => latest.version,
            _ => fenced.version,
        };
        garbage.extend(files.into_iter().map(|(id, path)| (id, (path, gone_at))));
        Ok(())
    }

    /// Deletes the records that come before both checkpoints and that every process has read.
    pub async fn sweep_records(&self) -> Result<()> {
        // Checkpoints first: a process whose lease comes too late to be seen starts from one of
        // these checkpoints.
        let [.., older, _] = self.log().checkpoints().await?[..] else { return Ok(()) };
        let floor = self.leases().await?.iter().map(|lease| lease.version).fold(older, u64::min);
        delete(self.store(), self.log().records_before(floor).await?).await
    }

    /// Deletes the staging files that crashes have left behind.
    pub async fn sweep_staging(&self) -> Result<()> {
        let files: Vec<_> = self.store().list(Some(&STAGING.into())).try_collect().await?;
        let old = files.into_iter().filter(|file| Utc::now() - file.last_modified > LEASE_TTL);
        let ours = old.map(|file| file.location).filter(|path| is_named_by_id(path, ""));
        delete(self.store(), ours.collect()).await
    }
}

/// Whether a file is named by a UUID, as skein's own are. A store may be opened in a folder that
/// holds other files, and those are never deleted.
pub(crate) fn is_named_by_id(path: &Path, suffix: &str) -> bool {
    let stem = path.filename().and_then(|name| name.strip_suffix(suffix));
    path.parts().count() == 2 && stem.is_some_and(|stem| stem.parse::<uuid::Uuid>().is_ok())
}

fn exclude_live(files: &mut HashMap<SegmentId, Path>, snapshot: &Snapshot) {
    for segment in snapshot.segments() {
        files.remove(&segment.id);
    }
}

/// Deletes files. A missing one is no error, since another process may be deleting the same files.
pub(crate) async fn delete(store: &dyn ObjectStore, paths: Vec<Path>) -> Result<()> {
    let mut outcomes = store.delete_stream(stream::iter(paths).map(Ok).boxed());
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
