//! Copying one snapshot into a store of its own.
//!
//! The checkpoint is written last, so a copy that was cut short has no log and refuses to open.
//! Retention is paused in the copy, or serving it would drop the days that it was kept for.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;

use crate::check::MAX_CONCURRENT_FILES;
use crate::log::Log;
use crate::{Catalog, Error, Priority, Result, Segment, Snapshot};

/// Copies the latest snapshot to an empty store, and returns it. Other processes may use `source`
/// meanwhile.
pub async fn back_up(
    source: Arc<dyn ObjectStore>,
    destination: Arc<dyn ObjectStore>,
) -> Result<Arc<Snapshot>> {
    Log { files: source.clone().into() }.require_store().await?;
    if destination.list(None).try_next().await?.is_some() {
        return Err(Error::NotEmpty);
    }
    let catalog = Catalog::open(source).await?;
    let copied = copy(&catalog, Log { files: destination.into() }).await;
    catalog.close().await;
    copied
}

async fn copy(catalog: &Catalog, destination: Log) -> Result<Arc<Snapshot>> {
    let snapshot = catalog.snapshot().await?;
    let (from, to) = (&**catalog.store(), &*destination.files.store);
    let copies: Vec<_> = snapshot.segments().map(|s| copy_segment(s, from, to)).collect();
    stream::iter(copies).buffer_unordered(MAX_CONCURRENT_FILES).try_collect::<()>().await?;
    destination.note_commit_durably(snapshot.version).await?;
    let mut paused = Snapshot::clone(&snapshot);
    paused.pause_retention(|_| false);
    destination.write_checkpoint(&paused).await?;
    Ok(snapshot)
}

async fn copy_segment(
    segment: &Segment,
    from: &dyn ObjectStore,
    to: &dyn ObjectStore,
) -> Result<()> {
    segment.put(to, segment.fetch(from).await?, Priority::Normal).await
}
