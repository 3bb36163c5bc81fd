//! Where in a segment the key groups lie: the consecutive rows that share a cluster key.
//!
//! These indexes follow from the stored columns and know nothing of any query. They are built when
//! first needed, which keeps them out of the stored format. The [`KeyGroupStarts`] are small and
//! are cached separately, so that whole key groups can be told from each other long after their
//! keys have left the cache.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Segment, SegmentId, TableDef};

use super::reader::SegmentReader;
use super::time_range::TimeRange;
use super::zones::extents;
use crate::columnar::{Column, Frame, Positions, group_starts, hashes};

/// The first row of each key group, and then the number of rows.
pub struct KeyGroupStarts(Vec<u32>);

impl KeyGroupStarts {
    fn of(key: &Frame) -> Result<Self> {
        let starts =
            group_starts(&key.columns.iter().collect_vec(), &Positions::Range(0..key.len))?;
        Ok(Self(starts.set_indices_u32().chain([key.len as u32]).collect()))
    }

    pub fn groups(&self) -> usize {
        self.0.len() - 1
    }

    /// The rows of a range of key groups.
    pub fn rows(&self, groups: Range<usize>) -> Range<usize> {
        self.0[groups.start] as usize..self.0[groups.end] as usize
    }

    /// A stand-in for the key in the rows of `span`. It can be grouped by, and has no values.
    pub fn labels(&self, span: Range<usize>) -> Column {
        let mut labels = vec![0; self.rows(0..self.groups()).end];
        let index_of = |row| self.0.partition_point(|&start| (start as usize) < row);
        let starts = &self.0[index_of(span.start)..index_of(span.end)];
        // Marking and summing has no branch to mispredict, as filling each short group would.
        starts.iter().for_each(|&start| labels[start as usize] = 1);
        labels[span].iter_mut().fold(0, |before, label| {
            *label += before;
            *label
        });
        Column::labels(labels, starts.len() + 1)
    }
}

/// The time range and the key's hash of each key group of a segment, in stored order.
pub struct KeyGroups {
    pub extents: Vec<TimeRange>,
    /// Hashes of the keys, comparable across segments. Different keys rarely share one.
    pub fingerprints: Vec<u64>,
}

/// These methods need a table that has a cluster key.
impl SegmentReader {
    /// Where the segment's key groups start.
    pub async fn key_group_starts(
        &self,
        table: &TableDef,
        segment: &Segment,
    ) -> Result<Arc<KeyGroupStarts>> {
        let find = async { KeyGroupStarts::of(&self.cluster_key(table, segment).await?) };
        self.cache.get_or_compute(StartsKey(segment.id), find).await
    }

    /// The segment's key groups. `time` is the table's partition column.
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
            let fingerprints = hashes(&values.collect::<Result<Vec<_>>>()?)?;
            let ranges = (0..starts.groups()).map(|group| starts.rows(group..group + 1));
            Ok(KeyGroups { extents: extents(&times.columns[0], ranges)?, fingerprints })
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
    /// Cached with the columns, because the value is as large as a column.
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, groups: &KeyGroups) -> usize {
        size_of_val(groups.extents.as_slice()) + size_of_val(groups.fingerprints.as_slice())
    }
}
