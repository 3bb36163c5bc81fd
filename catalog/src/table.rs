//! A table as one snapshot sees it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::NaiveDate;
use imbl::OrdMap;

use crate::snapshot::fresh_id;
use crate::{Load, Segment, SegmentId, TableDef};

/// A segment's day, then the version that added it, then its order of arrival.
type Place = (Option<NaiveDate>, u64, u64);

/// Cloning is cheap: successive snapshots share whatever did not change between them.
#[derive(Clone, Debug)]
pub struct Table {
    pub def: Arc<TableDef>,
    segments: OrdMap<Place, Arc<Segment>>,
    places: OrdMap<SegmentId, Place>,
    pub(crate) loads: OrdMap<String, Arc<Load>>,
    data_id: u64,
}

impl Table {
    /// A table with no rows.
    pub fn new(def: Arc<TableDef>) -> Self {
        let (segments, places, loads) = Default::default();
        Self { def, segments, places, loads, data_id: fresh_id() }
    }

    /// By day, and within a day in the order of their commits.
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.values()
    }

    /// The segments of some days, in the same order. `None` is the one day of an unpartitioned table.
    pub fn segments_in(
        &self,
        days: RangeInclusive<Option<NaiveDate>>,
    ) -> impl Iterator<Item = &Arc<Segment>> {
        let places = (*days.start(), 0, 0)..=(*days.end(), u64::MAX, u64::MAX);
        self.segments.range(places).map(|(_, segment)| segment)
    }

    pub fn segment(&self, id: SegmentId) -> Option<&Arc<Segment>> {
        self.segments.get(self.places.get(&id)?)
    }

    /// Changes whenever the segments do, and never repeats within this process.
    pub fn data_id(&self) -> u64 {
        self.data_id
    }

    pub fn loads(&self) -> impl Iterator<Item = &Arc<Load>> {
        self.loads.values()
    }

    pub fn load(&self, key: &str) -> Option<&Arc<Load>> {
        self.loads.get(key)
    }

    /// One day's segments that were added after `version`.
    pub(crate) fn added_after(
        &self,
        day: Option<NaiveDate>,
        version: u64,
    ) -> impl Iterator<Item = &Arc<Segment>> {
        let places = (day, version + 1, 0)..=(day, u64::MAX, u64::MAX);
        self.segments.range(places).map(|(_, segment)| segment)
    }

    pub(crate) fn add(&mut self, segment: Arc<Segment>, version: u64) {
        self.data_id = fresh_id();
        let place = (segment.day, version, self.data_id);
        self.places.insert(segment.id, place);
        self.segments.insert(place, segment);
    }

    pub(crate) fn remove(&mut self, id: SegmentId) -> Option<Arc<Segment>> {
        self.data_id = fresh_id();
        self.segments.remove(&self.places.remove(&id)?)
    }

    /// How many actions it takes to write the table's contents down.
    pub(crate) fn size(&self) -> usize {
        self.segments.len() + self.loads.len()
    }
}
