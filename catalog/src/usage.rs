//! Which segments this process uses beyond the latest snapshot, and which it has seen removed.
//!
//! Whoever reads a segment has an `Arc` of it, so its use ends by itself, however the statement
//! ends.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use crate::lease::Terms;
use crate::{Segment, SegmentId};

/// Bounds the memory of a process that never sweeps.
const MAX_REMOVALS: usize = 100_000;

/// The guard of a write in progress. While it exists, no sweep takes a segment written since for an
/// orphan.
#[derive(Clone, Debug)]
pub struct WriteGuard(#[expect(dead_code, reason = "it is held, not read")] Arc<SegmentId>);

#[derive(Debug, Default)]
pub(crate) struct Usage {
    retired: Vec<(SegmentId, Weak<Segment>)>,
    writes: Vec<Weak<SegmentId>>,
    /// For each segment that was seen to go or to lose rows, the version at which it last did.
    pub(crate) removals: HashMap<SegmentId, u64>,
    /// `removals` has every segment that went after this version, unless its file is gone too.
    pub(crate) removals_since: u64,
}

impl Usage {
    /// Notes segments that were gone by `version`.
    pub(crate) fn retire(&mut self, segments: Vec<(SegmentId, Weak<Segment>)>, version: u64) {
        if self.removals.len() > MAX_REMOVALS {
            (self.removals, self.removals_since) = (HashMap::new(), version);
        }
        self.removals.extend(segments.iter().map(|(id, _)| (*id, version)));
        self.retired.extend(segments);
    }

    /// Lists these segments in the lease for as long as they are in use.
    pub(crate) fn hold<'a>(&mut self, segments: impl Iterator<Item = &'a Arc<Segment>>) {
        let stored = segments.filter(|segment| !segment.is_inline());
        self.retired.extend(stored.map(|segment| (segment.id, Arc::downgrade(segment))));
    }

    pub(crate) fn begin_write(&mut self) -> WriteGuard {
        if self.writes.len() == self.writes.capacity() {
            self.writes.retain(|write| write.strong_count() > 0);
        }
        let from = Arc::new(SegmentId::fresh());
        self.writes.push(Arc::downgrade(&from));
        WriteGuard(from)
    }

    /// What a process needs whose latest snapshot has `version`.
    pub(crate) fn terms(&mut self, version: u64) -> Terms {
        self.retired.retain(|(_, segment)| segment.strong_count() > 0);
        self.writes.retain(|write| write.strong_count() > 0);
        let oldest_write = self.writes.iter().find_map(Weak::upgrade);
        Terms {
            version,
            is_idle: oldest_write.is_none(),
            writes_from: oldest_write.map_or_else(SegmentId::fresh, |from| *from),
            held: self.retired.iter().map(|(id, _)| *id).collect(),
        }
    }
}
