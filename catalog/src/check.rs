//! Reading every file that a store relies on, and naming those that are not as they were written.

use std::sync::Arc;

use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStore;

use crate::log::Log;
use crate::undo::Undo;
use crate::{Catalog, Error, Manifest, Result, Segment, Snapshot, backup};

/// How many segments are held in memory at once.
pub(crate) const MAX_CONCURRENT_FILES: usize = 4;

#[derive(Debug)]
pub struct Report {
    /// The snapshot that was checked, or `None` if the log is too damaged to give one.
    pub snapshot: Option<Arc<Snapshot>>,
    /// An error for each file that is damaged, missing or unreadable.
    pub problems: Vec<Error>,
}

/// Verifies the log, the history and every manifest and segment that they or a backup's earlier snapshots list,
/// and goes on past damage. Other processes may use the store meanwhile.
pub async fn check(store: Arc<dyn ObjectStore>) -> Result<Report> {
    let log = Log { files: store.clone().into() };
    log.require_store().await?;
    let mut problems = log.problems().await?;
    let snapshot = match Catalog::open(store).await {
        Ok(catalog) => {
            let checked = check_segments(&catalog, &mut problems).await;
            catalog.close().await;
            Some(checked?)
        }
        Err(error) => {
            problems.push(error);
            None
        }
    };
    Ok(Report { snapshot, problems: problems.into_iter().unique_by(Error::to_string).collect() })
}

async fn check_segments(catalog: &Catalog, problems: &mut Vec<Error>) -> Result<Arc<Snapshot>> {
    let snapshot = catalog.snapshot().await?;
    let earlier = backup::earlier_snapshots(catalog.log()).await;
    let mut snapshots = earlier.map_err(|error| problems.push(error)).unwrap_or_default();
    snapshots.insert(0, Snapshot::clone(&snapshot));
    let mut segments = snapshots.iter().flat_map(Snapshot::logged).cloned().collect_vec();
    let manifests = snapshots.iter().flat_map(Snapshot::manifests).unique_by(|own| own.id);
    for manifest in manifests.collect_vec() {
        match verify_manifest(catalog, manifest).await {
            Ok(listed) => segments.extend(listed),
            Err(error) => problems.push(error),
        }
    }
    let mut segments = segments.into_iter().map(|segment| (segment, u64::MAX)).collect_vec();
    let mut history = Box::pin(catalog.commits(snapshot.history.oldest, snapshot.version));
    while let Some(commits) = history.next().await {
        match commits {
            Ok(commits) => segments.extend(commits.iter().flat_map(|commit| {
                commit.undo.iter().filter_map(Undo::file).map(|file| (file.clone(), commit.version))
            })),
            Err(Error::Forgotten(_)) => {}
            Err(error) => problems.push(error),
        }
    }

    let segments = segments.into_iter().unique_by(|(segment, _)| segment.id);
    let reads: Vec<_> = segments.map(|(segment, until)| verify(catalog, segment, until)).collect();
    let reads = stream::iter(reads).buffered(MAX_CONCURRENT_FILES).collect::<Vec<_>>().await;
    problems.extend(reads.into_iter().filter_map(Result::err));
    Ok(snapshot)
}

/// Verifies a manifest's file, which may be replaced and swept meanwhile, and returns its segments.
async fn verify_manifest(catalog: &Catalog, manifest: &Manifest) -> Result<Vec<Arc<Segment>>> {
    let entries = match manifest.read().await {
        Ok(entries) => entries,
        Err(error) => {
            let is_live = catalog.snapshot().await?.manifests().any(|own| own.id == manifest.id);
            manifest.cached().filter(|_| !is_live).ok_or(error)?
        }
    };
    Ok(entries.iter().map(|entry| entry.segment.clone()).collect())
}

/// Verifies a segment that is needed for the versions before `until`, which may be given up meanwhile.
async fn verify(catalog: &Catalog, segment: Arc<Segment>, until: u64) -> Result<()> {
    match segment.fetch(&**catalog.store()).await {
        Err(error) if catalog.snapshot().await?.history.oldest < until => Err(error),
        _ => Ok(()),
    }
}
