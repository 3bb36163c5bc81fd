//! Where in a segment the clusters lie: the runs of rows that share a cluster key.
//!
//! It all follows from the stored columns and knows nothing of any query. It is built when first
//! needed, which keeps it out of the stored format. The [`KeyGroupStarts`] are small and are cached apart,
//! so that whole clusters can be told from each other long after their keys have left the cache.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use datafusion::common::hash_utils::{RandomState, create_hashes};
use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Segment, SegmentId, TableDef};

use super::reader::SegmentReader;
use super::time_range::TimeRange;
use super::zones::extents;
use crate::columnar::{Column, Frame, Positions, run_starts};

/// The first row of each cluster, and then the number of rows.
pub struct KeyGroupStarts(Vec<u32>);

impl KeyGroupStarts {
    fn of(key: &Frame) -> Result<Self> {
        let starts = run_starts(&key.columns.iter().collect_vec(), &Positions::Range(0..key.len))?;
        Ok(Self(starts.set_indices_u32().chain([key.len as u32]).collect()))
    }

    pub fn groups(&self) -> usize {
        self.0.len() - 1
    }

    pub fn rows(&self, clusters: Range<usize>) -> Range<usize> {
        self.0[clusters.start] as usize..self.0[clusters.end] as usize
    }

    /// A stand-in for the key in the rows of `span`. It can be grouped by, and has no values.
    pub fn labels(&self, span: Range<usize>) -> Column {
        let mut labels = vec![0; self.rows(0..self.groups()).end];
        let place = |row| self.0.partition_point(|&start| (start as usize) < row);
        let starts = &self.0[place(span.start)..place(span.end)];
        // Marking and summing has no branch to mispredict, as filling each short run would.
        starts.iter().for_each(|&start| labels[start as usize] = 1);
        labels[span].iter_mut().fold(0, |before, label| {
            *label += before;
            *label
        });
        Column::labels(labels, starts.len() + 1)
    }
}

/// Of each cluster, in stored order.
pub struct KeyGroups {
    pub extents: Vec<TimeRange>,
    /// Equal for equal keys, in any segment. Different keys rarely share one.
    pub fingerprints: Vec<u64>,
}

/// For a table that has a cluster key.
impl SegmentReader {
    pub async fn starts(&self, table: &TableDef, segment: &Segment) -> Result<Arc<KeyGroupStarts>> {
        let find = async { KeyGroupStarts::of(&self.cluster_key(table, segment).await?) };
        self.cache.get_or_compute(StartsKey(segment.id), find).await
    }

    /// `time` is the table's partition column.
    pub async fn key_groups(
        &self,
        table: &TableDef,
        time: &ColumnDef,
        segment: &Segment,
    ) -> Result<Arc<KeyGroups>> {
        let build = async {
            let key = self.cluster_key(table, segment).await?;
            let times = self.frame(segment, slice::from_ref(time)).await?;
            let find = async { KeyGroupStarts::of(&key) };
            let starts = self.cache.get_or_compute(StartsKey(segment.id), find).await?;

            let first_rows = Positions::List(starts.0[..starts.groups()].to_vec());
            let values = key.columns.iter().map(|column| column.take(&first_rows));
            let mut fingerprints = vec![0; first_rows.len()];
            create_hashes(
                values.collect::<Result<Vec<_>>>()?,
                &RandomState::with_seed(0),
                &mut fingerprints,
            )?;
            let runs = (0..starts.groups()).map(|cluster| starts.rows(cluster..cluster + 1));
            Ok(KeyGroups { extents: extents(&times.columns[0], runs)?, fingerprints })
        };
        self.cache.get_or_compute(KeyGroupsKey(segment.id), build).await
    }

    async fn cluster_key(&self, table: &TableDef, segment: &Segment) -> Result<Frame> {
        let key = table.columns.iter().filter(|column| table.cluster_by.contains(&column.id));
        self.frame(segment, &key.cloned().collect_vec()).await
    }
}

#[derive(PartialEq, Eq, Hash)]
struct StartsKey(SegmentId);

impl CacheKey for StartsKey {
    type Value = KeyGroupStarts;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, starts: &KeyGroupStarts) -> usize {
        starts.0.capacity() * size_of::<u32>()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct KeyGroupsKey(SegmentId);

impl CacheKey for KeyGroupsKey {
    type Value = KeyGroups;
    /// It is as large as one.
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, clusters: &KeyGroups) -> usize {
        size_of_val(clusters.extents.as_slice()) + size_of_val(clusters.fingerprints.as_slice())
    }
}
