//! A table as one snapshot sees it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::NaiveDate;
use imbl::OrdMap;

use crate::batches::BatchNames;
use crate::snapshot::fresh_id;
use crate::{DeletionVector, Load, Segment, SegmentId, TableDef};

/// Orders a table's segments: by day, then the version that added them, then order of arrival.
/// Merged segments inherit these three, and the last number keeps their keys distinct.
type SortKey = (Option<NaiveDate>, u64, u64, u64);

#[derive(Clone, Copy, Debug)]
struct Entry {
    sort_key: SortKey,
    since: u64,
}

/// A table's definition and contents. Cloning is cheap: successive snapshots share whatever did not
/// change between them.
#[derive(Clone, Debug)]
pub struct Table {
    pub def: Arc<TableDef>,
    segments: OrdMap<SortKey, Arc<Segment>>,
    entries: OrdMap<SegmentId, Entry>,
    inline_bytes: u64,
    pub(crate) loads: OrdMap<String, Arc<Load>>,
    pub(crate) batches: BatchNames,
    data_id: u64,
    rows_id: u64,
}

impl Table {
    /// A table with no rows.
    pub fn new(def: Arc<TableDef>) -> Self {
        let (segments, entries, inline_bytes, loads, batches) = Default::default();
        let (data_id, rows_id) = (fresh_id(), fresh_id());
        Self { def, segments, entries, inline_bytes, loads, batches, data_id, rows_id }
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
        self.segments.get(&self.entries.get(&id)?.sort_key)
    }

    /// Whether the table has this segment, with the same rows deleted.
    pub fn has(&self, segment: &Segment) -> bool {
        self.segment(segment.id).is_some_and(|own| own.deleted == segment.deleted)
    }

    /// The version from which on the segment has been as it is. A merged segment takes the least of
    /// its inputs', and its file tells which rows came later.
    pub fn since(&self, id: SegmentId) -> Option<u64> {
        self.entries.get(&id).map(|entry| entry.since)
    }

    /// The size of the inline segments together.
    pub fn inline_bytes(&self) -> u64 {
        self.inline_bytes
    }

    /// An id that changes whenever the segments do, and never repeats within this process.
    pub fn data_id(&self) -> u64 {
        self.data_id
    }

    /// Like [`Self::data_id`], but a merge keeps it.
    pub fn rows_id(&self) -> u64 {
        self.rows_id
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

    pub(crate) fn add(&mut self, segment: Arc<Segment>, version: u64, since: u64) {
        self.rows_id = fresh_id();
        self.add_at(segment, version, fresh_id(), since);
    }

    /// Swaps merged segments in, and returns the removed ones. The rows keep their position among
    /// the day's others, and count as no newer than they were, so a merge makes no writer check its
    /// keys again.
    pub(crate) fn merge(
        &mut self,
        remove: &[SegmentId],
        add: Vec<Arc<Segment>>,
    ) -> Option<Vec<Arc<Segment>>> {
        let old = || remove.iter().filter_map(|id| self.entries.get(id));
        let (_, version, arrival, _) = old().map(|entry| entry.sort_key).max()?;
        let since = old().map(|entry| entry.since).min()?;
        add.into_iter().for_each(|segment| self.add_at(segment, version, arrival, since));
        remove.iter().map(|id| self.take_out(*id)).collect()
    }

    fn add_at(&mut self, segment: Arc<Segment>, version: u64, arrival: u64, since: u64) {
        self.data_id = fresh_id();
        let sort_key = (segment.day, version, arrival, self.data_id);
        self.inline_bytes += if segment.is_inline() { segment.bytes } else { 0 };
        self.entries.insert(segment.id, Entry { sort_key, since });
        self.segments.insert(sort_key, segment);
    }

    /// Marks more of a segment's rows as deleted, and returns the segment as it was.
    pub(crate) fn delete_rows(
        &mut self,
        id: SegmentId,
        rows: &DeletionVector,
        version: u64,
    ) -> Option<Arc<Segment>> {
        let entry = self.entries.get_mut(&id)?;
        let old = self.segments.get(&entry.sort_key)?;
        let deleted = (old.deleted.rows() | rows.rows()).into();
        let new = Arc::new(Segment { deleted, ..Segment::clone(old) });
        (entry.since, self.data_id, self.rows_id) = (version, fresh_id(), fresh_id());
        self.segments.insert(entry.sort_key, new)
    }

    /// Takes a new definition. If earlier ones could not read what is merged under it, no segment
    /// reaches back past it.
    pub(crate) fn redefine(&mut self, def: Arc<TableDef>, version: u64) {
        if !self.def.can_read_merges_of(&def) {
            let dated =
                |(id, entry): (&SegmentId, &Entry)| (*id, Entry { since: version, ..*entry });
            self.entries = self.entries.iter().map(dated).collect();
        }
        self.def = def;
    }

    pub(crate) fn remove(&mut self, id: SegmentId) -> Option<Arc<Segment>> {
        self.rows_id = fresh_id();
        self.take_out(id)
    }

    fn take_out(&mut self, id: SegmentId) -> Option<Arc<Segment>> {
        self.data_id = fresh_id();
        let segment = self.segments.remove(&self.entries.remove(&id)?.sort_key)?;
        self.inline_bytes -= if segment.is_inline() { segment.bytes } else { 0 };
        Some(segment)
    }

    /// About how many lines the table's contents take in a checkpoint.
    pub(crate) fn size(&self) -> usize {
        let inline_lines = self.inline_bytes as usize / 1000;
        self.segments.len() + inline_lines + self.loads.len() + self.batches.oldest_first.len() / 20
    }
}
