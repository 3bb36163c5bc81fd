//! A table as one snapshot sees it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::NaiveDate;
use imbl::OrdMap;

use crate::batches::BatchNames;
use crate::snapshot::fresh_id;
use crate::{Load, Segment, SegmentId, TableDef};

/// Orders a table's segments: by day, then the version that added them, then order of arrival.
/// Merged segments inherit these three, and the last number keeps their keys distinct.
type SortKey = (Option<NaiveDate>, u64, u64, u64);

/// A table's definition and contents. Cloning is cheap: successive snapshots share whatever did not
/// change between them.
#[derive(Clone, Debug)]
pub struct Table {
    pub def: Arc<TableDef>,
    segments: OrdMap<SortKey, Arc<Segment>>,
    sort_keys: OrdMap<SegmentId, SortKey>,
    pub(crate) loads: OrdMap<String, Arc<Load>>,
    pub(crate) batches: BatchNames,
    data_id: u64,
    /// Like `data_id`, but a merge keeps it.
    pub(crate) rows_id: u64,
}

impl Table {
    /// A table with no rows.
    pub fn new(def: Arc<TableDef>) -> Self {
        let (segments, sort_keys, loads, batches) = Default::default();
        Self { def, segments, sort_keys, loads, batches, data_id: fresh_id(), rows_id: fresh_id() }
    }

    /// The live segments by day, and within a day in the order of their commits.
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.values()
    }

    /// The segments of some days, in the same order. `None` is the one day of an unpartitioned
    /// table.
    pub fn segments_in(
        &self,
        days: RangeInclusive<Option<NaiveDate>>,
    ) -> impl Iterator<Item = &Arc<Segment>> {
        let sort_keys = (*days.start(), 0, 0, 0)..=(*days.end(), u64::MAX, u64::MAX, u64::MAX);
        self.segments.range(sort_keys).map(|(_, segment)| segment)
    }

    pub fn segment(&self, id: SegmentId) -> Option<&Arc<Segment>> {
        self.segments.get(self.sort_keys.get(&id)?)
    }

    /// An id that changes whenever the segments do, and never repeats within this process.
    pub fn data_id(&self) -> u64 {
        self.data_id
    }

    pub fn loads(&self) -> impl Iterator<Item = &Arc<Load>> {
        self.loads.values()
    }

    pub fn load(&self, key: &str) -> Option<&Arc<Load>> {
        self.loads.get(key)
    }

    /// Whether a transaction of this batch name has changed the table.
    pub fn has_batch(&self, name: &str) -> bool {
        self.batches.contains(name)
    }

    /// One day's segments that were added after `version`.
    pub(crate) fn added_after(
        &self,
        day: Option<NaiveDate>,
        version: u64,
    ) -> impl Iterator<Item = &Arc<Segment>> {
        let sort_keys = (day, version + 1, 0, 0)..=(day, u64::MAX, u64::MAX, u64::MAX);
        self.segments.range(sort_keys).map(|(_, segment)| segment)
    }

    /// The segments of all days that were added after `version`.
    pub(crate) fn newer_than(&self, version: u64) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments
            .iter()
            .filter(move |(sort_key, _)| sort_key.1 > version)
            .map(|(_, segment)| segment)
    }

    pub(crate) fn add(&mut self, segment: Arc<Segment>, version: u64) {
        self.rows_id = fresh_id();
        self.add_at(segment, version, fresh_id());
    }

    /// Swaps merged segments in, and returns the removed ones. The rows keep their position among
    /// the day's others, and count as no newer than they were, so a merge makes no writer check its
    /// keys again.
    pub(crate) fn merge(
        &mut self,
        remove: &[SegmentId],
        add: Vec<Arc<Segment>>,
    ) -> Option<Vec<Arc<Segment>>> {
        let &(_, version, arrival, _) =
            remove.iter().filter_map(|id| self.sort_keys.get(id)).max()?;
        add.into_iter().for_each(|segment| self.add_at(segment, version, arrival));
        remove.iter().map(|id| self.take_out(*id)).collect()
    }

    fn add_at(&mut self, segment: Arc<Segment>, version: u64, arrival: u64) {
        self.data_id = fresh_id();
        let sort_key = (segment.day, version, arrival, self.data_id);
        self.sort_keys.insert(segment.id, sort_key);
        self.segments.insert(sort_key, segment);
    }

    pub(crate) fn remove(&mut self, id: SegmentId) -> Option<Arc<Segment>> {
        self.rows_id = fresh_id();
        self.take_out(id)
    }

    fn take_out(&mut self, id: SegmentId) -> Option<Arc<Segment>> {
        self.data_id = fresh_id();
        self.segments.remove(&self.sort_keys.remove(&id)?)
    }

    /// About how many lines the table's contents take in a checkpoint.
    pub(crate) fn size(&self) -> usize {
        self.segments.len() + self.loads.len() + self.batches.oldest_first.len() / 20
    }
}
