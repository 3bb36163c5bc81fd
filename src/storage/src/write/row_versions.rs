//! The version that brought each row, by which earlier versions are read from merged segments.
//!
//! A merge of segments of different versions stores them as one more column, which no table lists.
//! The history therefore need not keep what was merged. In an earlier snapshot, the rows that came
//! later count as deleted. A row that is older than the history has NULL.

use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::Int64Type;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use skein_base::error::Result;
use skein_catalog::{
    ALL_DAYS, Bound, Change, ColumnDef, ColumnId, Entry, Moment, Past, Rewrite, Segment, Snapshot,
};

use super::table_files::{TableFiles, hidden_column};
use super::{Storage, offload};

/// The highest field id that Parquet has.
pub(super) const COLUMN_ID: ColumnId = ColumnId(i32::MAX as u32);

/// How long a past snapshot is kept for further statements. It keeps its files from being deleted.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// The last past snapshot, with the `definitions_id` of the snapshot whose rights it has.
pub(super) type RecentPast = Mutex<(u64, Weak<Snapshot>)>;

pub(super) fn column() -> ColumnDef {
    hidden_column(COLUMN_ID, "skein.version")
}

/// The versions of rows that go into a merge: those that are `stored`, but no less than their
/// segment's `since`. Any up to `visible_from` need not be told.
pub(super) fn merged(stored: &ArrayRef, since: u64, visible_from: u64) -> ArrayRef {
    let versions = stored.as_primitive::<Int64Type>().iter();
    let versions = versions.map(|version| version.unwrap_or(0).max(since as i64));
    Arc::new(Int64Array::from_iter(versions.map(|v| (v > visible_from as i64).then_some(v))))
}

impl Storage {
    /// The store at a moment that `latest` keeps, under the rights of `latest`.
    pub async fn as_of(&self, latest: &Snapshot, moment: Moment) -> Result<Arc<Snapshot>> {
        let version = self.catalog.version_at(latest, moment).await?;
        let (rights, recent) = self.recent_past.lock().clone();
        let is_same =
            |past: &Arc<Snapshot>| (past.version(), rights) == (version, latest.definitions_id());
        if let Some(recent) = recent.upgrade().filter(is_same) {
            return Ok(recent);
        }
        let past = Arc::new(self.past(latest, version).await?.snapshot);
        *self.recent_past.lock() = (latest.definitions_id(), Arc::downgrade(&past));
        let kept = past.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            drop(kept);
        });
        Ok(past)
    }

    /// The catalog's past, with just the rows of that version.
    pub async fn past(&self, latest: &Snapshot, version: u64) -> Result<Past> {
        let past = self.catalog.past(latest, version).await?;
        let mut changes = Vec::new();
        for table in past.snapshot.tables() {
            let files = TableFiles::new(self.catalog.store(), &table.def);
            let mut rewrite = Rewrite::of(table.def.id);
            for Entry { segment, .. } in Vec::from_iter(table.logged(ALL_DAYS)) {
                let later =
                    later_rows(&files, segment, version as i64).await? - segment.deleted.rows();
                rewrite.delete.extend((!later.is_empty()).then(|| (segment.clone(), later.into())));
            }
            changes.push(Change::Rewrite(rewrite));
        }
        let snapshot = past.snapshot.apply(&changes).await?;
        self.catalog.hold(&snapshot, latest).await?;
        Ok(Past { snapshot, ..past })
    }
}

/// The rows that came after `version`. The file is opened only if its bounds do not tell.
async fn later_rows(files: &TableFiles, segment: &Segment, version: i64) -> Result<RoaringBitmap> {
    let mut later = RoaringBitmap::new();
    if segment.range(COLUMN_ID).is_none_or(|(_, last)| *last <= Bound::Integer(version)) {
        return Ok(later);
    }
    let batches = files.read(segment, vec![column()]).await?;
    offload(segment.rows as usize, move || {
        let mut rows = 0..;
        for batch in batches {
            let batch = batch?;
            let versions = batch[0].as_primitive::<Int64Type>().iter().zip(&mut rows);
            later.extend(versions.filter(|(own, _)| *own > Some(version)).map(|(_, row)| row));
        }
        Ok(later)
    })
    .await
}
