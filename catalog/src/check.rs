//! Reading every file that a store relies on, and naming those that are not as they were written.

use std::sync::Arc;

use futures::{StreamExt, stream};
use object_store::ObjectStore;

use crate::log::Log;
use crate::{Catalog, Error, Result, Snapshot};

/// How many segments are held in memory at once.
pub(crate) const MAX_CONCURRENT_FILES: usize = 4;

#[derive(Debug)]
pub struct Report {
    /// The snapshot that was checked, or `None` if the log is too damaged to give one.
    pub snapshot: Option<Arc<Snapshot>>,
    /// An error for each file that is damaged, missing or unreadable.
    pub problems: Vec<Error>,
}

/// Verifies the log and every live segment, and goes on past damage. Other processes may use the
/// store meanwhile.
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
            let is_known = problems.iter().any(|known| known.to_string() == error.to_string());
            problems.extend((!is_known).then_some(error));
            None
        }
    };
    Ok(Report { snapshot, problems })
}

async fn check_segments(catalog: &Catalog, problems: &mut Vec<Error>) -> Result<Arc<Snapshot>> {
    let snapshot = catalog.snapshot().await?;
    let reads: Vec<_> = snapshot.segments().map(|s| s.fetch(&**catalog.store())).collect();
    let mut reads = stream::iter(reads).buffered(MAX_CONCURRENT_FILES);
    while let Some(read) = reads.next().await {
        problems.extend(read.err());
    }
    drop(reads);
    Ok(snapshot)
}
