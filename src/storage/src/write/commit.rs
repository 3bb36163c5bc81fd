//! The one commit path.
//!
//! Keys are checked against a snapshot, and the catalog refuses a commit if rows that may share
//! them have arrived since. That is no reason to fail: the keys are checked again, against those
//! rows, and the writers end as if one had come after the other.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use skein_base::error::Result;
use skein_catalog::{Change, Conflict, Error as CatalogError, Segment, Snapshot, TableDef};

use super::table_files::TableFiles;
use super::{Storage, keys};

/// How often a commit may lose a race for its keys before the client is told to try again.
const MAX_ATTEMPTS: usize = 100;

impl Storage {
    /// Makes all the changes or none, durably, and gives a snapshot that holds them.
    pub async fn commit(&self, mut changes: Vec<Change>) -> Result<Arc<Snapshot>> {
        let mut retrying = None;
        for _ in 0..MAX_ATTEMPTS {
            match self.catalog.commit(changes.clone()).await {
                Err(CatalogError::Conflict(Conflict::Rows)) => {}
                outcome => return Ok(outcome?),
            }
            if retrying.is_none() {
                retrying = Some(self.retrying.lock().await);
            }
            let latest = self.catalog.snapshot().await?;
            self.rebase(&latest, &mut changes).await?;
        }
        Err(Conflict::Rows.into())
    }

    /// The rows of a segment that a transaction has written under `table` and not committed.
    pub async fn read_back(
        &self,
        table: &TableDef,
        segment: &Segment,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>> {
        TableFiles::new(self.catalog.store(), table).read(segment, table.columns.clone()).await
    }

    /// The store as a transaction sees it: its `changes` on top of `latest`, with their keys
    /// checked again if others have written near them. Each change keeps its position in the list.
    pub async fn rebase(&self, latest: &Snapshot, changes: &mut [Change]) -> Result<Snapshot> {
        match latest.apply(changes).await {
            Err(CatalogError::Conflict(Conflict::Rows)) => {}
            view => return Ok(view?),
        }
        // All inserts or none are brought up to date: a later one relies on what the earlier ones
        // keep.
        let (store, mut rebased) = (self.catalog.store(), Vec::new());
        for change in changes.iter() {
            let change = match change {
                Change::Insert(old) => {
                    let (view, segments) = (latest.apply(&rebased).await?, old.segments.clone());
                    Change::Insert(keys::insertion(store, &view, old.table, segments).await?.0)
                }
                Change::Unmatched(claim) => {
                    Change::Unmatched(keys::still_unmatched(store, latest, claim).await?)
                }
                other => other.clone(),
            };
            rebased.push(change);
        }
        let view = latest.apply(&rebased).await?;
        changes.swap_with_slice(&mut rebased);
        Ok(view)
    }
}
