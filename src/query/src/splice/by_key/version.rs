//! The rows that a fragment's states were computed for, and how two sets of them differ.

use std::sync::Arc;

use hashbrown::HashSet;
use skein_catalog::{Bounds, Segment};
use skein_storage::scan::TimeRange;

use crate::splice::fragment::Fragment;

/// All that a fragment's states depend on and its cache key leaves out.
pub(super) struct Version {
    /// One for each of the fragment's inputs. That of a lookup table has no segments.
    pub(super) inputs: Vec<InputVersion>,
    pub(super) thresholds: Vec<i64>,
}

pub(super) struct InputVersion {
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) range: TimeRange,
}

/// Rows that may count differently in two versions.
pub(super) struct Change {
    pub(super) input: usize,
    pub(super) segment: Arc<Segment>,
    pub(super) range: TimeRange,
}

impl Change {
    pub(super) fn rows(&self, fragment: &Fragment) -> usize {
        self.range.rows_of(&self.segment, fragment.inputs[self.input].def())
    }
}

impl Version {
    pub(super) fn of(fragment: &Fragment) -> Self {
        // Copies, since holding the catalog's own would keep their files from being deleted.
        let copy = |segment: &Arc<Segment>| Arc::new(Segment::clone(segment));
        let inputs = fragment.inputs.iter().map(|input| InputVersion {
            segments: input.key.iter().flat_map(|_| &input.segments).map(copy).collect(),
            range: input.filter.range,
        });
        Self { inputs: inputs.collect(), thresholds: fragment.thresholds.clone() }
    }

    /// Each segment, with the position of its input.
    pub(super) fn segments(&self) -> impl Iterator<Item = (usize, Arc<Segment>)> {
        let inputs = self.inputs.iter().enumerate();
        inputs
            .flat_map(|(at, input)| input.segments.iter().map(move |segment| (at, segment.clone())))
    }

    pub(super) fn bytes(&self) -> usize {
        let bytes =
            |own: Arc<Segment>| size_of::<Segment>() + own.bounds.len() * size_of::<Bounds>();
        self.segments().map(|(_, segment)| bytes(segment)).sum()
    }

    /// `None` if `old` has a segment that this version lacks and that is no longer cached: its file
    /// may have been removed.
    pub(super) fn changes_since(&self, old: &Self, fragment: &Fragment) -> Option<Vec<Change>> {
        let mut changes = Vec::new();
        for (at, (input, (new, before))) in
            fragment.inputs.iter().zip(self.inputs.iter().zip(&old.inputs)).enumerate()
        {
            let Some(key) = &input.key else { continue };
            let mut ends =
                vec![(new.range.start, before.range.start), (new.range.end, before.range.end)];
            if at == 0 {
                ends.extend(self.thresholds.iter().copied().zip(old.thresholds.iter().copied()));
            }
            let either = new.range.hull(before.range);
            let between = |&(a, b): &(i64, i64)| {
                TimeRange { start: a.min(b), end: a.max(b) }.intersection(either)
            };
            let moved: Vec<_> = ends.iter().map(between).collect();

            let mut add = |segment: &Arc<Segment>, range: TimeRange| {
                if range.overlaps(input.extent(segment)) {
                    changes.push(Change { input: at, segment: segment.clone(), range });
                }
            };
            let mut gone: HashSet<_> =
                before.segments.iter().map(|segment| segment.live_rows_id()).collect();
            for segment in &new.segments {
                match gone.remove(&segment.live_rows_id()) {
                    true => moved.iter().for_each(|&range| add(segment, range)),
                    false => add(segment, new.range),
                }
            }
            for segment in
                before.segments.iter().filter(|segment| gone.contains(&segment.live_rows_id()))
            {
                input
                    .source
                    .reader
                    .by_key(segment, key)
                    .has_cached_index()
                    .then(|| add(segment, before.range))?;
            }
        }
        Some(changes)
    }
}
