//! Keeps each key group whole, as when a visit runs over midnight or its hits arrive in several
//! loads.
//!
//! Most key groups lie in one segment. The few that are *shared* by several are left out of those
//! segments' own slices and gathered into *seams*, one for each day or large segment in which such
//! key groups begin.
//! Sharing is detected by fingerprints. A false match only moves two key groups into a seam, where
//! they are grouped by their true keys like all others, so the answer is exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use skein_base::admission::cores;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, LiveRowsId, Segment};
use skein_storage::columnar::Positions;
use skein_storage::scan::{KeyGroupStarts, KeyGroups, SegmentTable, TimeRange};

/// A segment is small if the largest in range has over this many times its rows.
const SMALL_SEGMENT_RATIO: u64 = 16;

/// The key groups that begin in a segment of so many rows get a seam of their own, so that the seams
/// of a large day can be computed side by side.
const MIN_ROWS_FOR_OWN_SEAM: u64 = 1 << 20;

/// Indexes into a segment's key groups, in ascending order.
type KeyGroupIndexes = Arc<[u32]>;

/// Which of a segment's key groups belong to a slice.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum KeyGroupSubset {
    All,
    /// The key groups that lie wholly in the slice's range, except the `shared` ones.
    Enclosed {
        shared: KeyGroupIndexes,
    },
    /// The key groups that overlap the slice's range, except the `shared` ones and those that lie
    /// wholly in one of the `taken` ranges.
    Remaining {
        shared: KeyGroupIndexes,
        taken: Vec<TimeRange>,
    },
    /// Exactly these key groups: the segment's part of a seam.
    Listed(KeyGroupIndexes),
}

impl KeyGroupSubset {
    /// The rows of the subset's key groups, some of which may lie outside `range`. `key_groups` is
    /// awaited only if the subset depends on their times.
    pub(super) async fn rows(
        &self,
        starts: &KeyGroupStarts,
        key_groups: impl Future<Output = Result<Arc<KeyGroups>>>,
        range: TimeRange,
    ) -> Result<Vec<Positions>> {
        let count = starts.groups();
        let every = |selected| MutableBuffer::collect_bool(count, |_| selected);
        let (selected, exceptions, selects_exceptions): (_, &[u32], _) = match self {
            Self::All => (every(true), &[], true),
            Self::Enclosed { shared } if range == TimeRange::ALL => (every(true), shared, false),
            Self::Enclosed { shared } => {
                let extents = &key_groups.await?.extents;
                (MutableBuffer::collect_bool(count, |i| range.encloses(extents[i])), shared, false)
            }
            Self::Remaining { shared, taken } => {
                let extents = &key_groups.await?.extents;
                let remains =
                    |extent| range.overlaps(extent) && !taken.iter().any(|t| t.encloses(extent));
                (MutableBuffer::collect_bool(count, |i| remains(extents[i])), shared, false)
            }
            Self::Listed(listed) => (every(false), listed, true),
        };
        let mut selected = BooleanBufferBuilder::new_from_buffer(selected, count);
        exceptions
            .iter()
            .for_each(|&key_group| selected.set_bit(key_group as usize, selects_exceptions));
        let selected = selected.finish();
        Ok(Positions::coalesce(
            selected
                .set_slices()
                .flat_map(|(first, end)| Positions::chunks(starts.rows(first..end))),
        ))
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::All => 0,
            Self::Enclosed { shared: list }
            | Self::Remaining { shared: list, .. }
            | Self::Listed(list) => size_of_val(&**list),
        }
    }
}

/// How key groups lie across a list of segments. This depends on no query, and is cached.
pub(crate) struct Seams {
    /// For each segment, the key groups that it shares with others.
    pub(super) shared: Vec<SharedKeyGroups>,
    pub(super) seams: Vec<Seam>,
}

pub(super) struct SharedKeyGroups {
    pub(super) key_groups: KeyGroupIndexes,
    extents: Vec<TimeRange>,
    fingerprints: Vec<u64>,
}

/// A key group that may be shared.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    /// An index into the list of segments.
    pub(super) segment: usize,
    pub(super) key_group: u32,
    pub(super) fingerprint: u64,
    pub(super) extent: TimeRange,
}

impl SharedKeyGroups {
    /// These key groups, as those of the segment at this index.
    pub(super) fn candidates(&self, segment: usize) -> impl Iterator<Item = Candidate> {
        izip!(&*self.key_groups, &self.fingerprints, &self.extents).map(
            move |(&key_group, &fingerprint, &extent)| Candidate {
                segment,
                key_group,
                fingerprint,
                extent,
            },
        )
    }

    /// The shared key groups that lie wholly in `range`. The others must not affect the cache key
    /// of that range's slice.
    pub(super) fn within(&self, range: TimeRange) -> KeyGroupIndexes {
        if range == TimeRange::ALL {
            return self.key_groups.clone();
        }
        let all = self.key_groups.iter().zip(&self.extents);
        all.filter(|(_, extent)| range.encloses(**extent))
            .map(|(key_group, _)| *key_group)
            .collect()
    }
}

/// The shared key groups that begin on one day, or in one large segment.
pub(super) struct Seam {
    /// Indexes into the list of segments, with the key groups taken from each.
    pub(super) parts: Vec<(usize, KeyGroupIndexes)>,
    pub(super) extent: TimeRange,
}

impl Seams {
    pub(super) async fn of(
        source: &SegmentTable,
        time: &ColumnDef,
        segments: &[Arc<Segment>],
    ) -> Result<Arc<Self>> {
        let index = |segment: Arc<Segment>| {
            let (source, time) = (source.clone(), time.clone());
            let task = SpawnedTask::spawn(async move {
                source.reader.key_groups(&source.table.def, &time, &segment).await
            });
            async { task.await? }
        };
        let cache = &source.reader.cache;
        let find = async {
            let indexes = stream::iter(segments.to_vec()).map(index).buffered(cores());
            let indexes: Vec<_> = indexes.try_collect().await?;
            let mut known = vec![None; segments.len()];

            let large = large_segments(segments);
            if large.len() < segments.len() {
                let (segments, indexes): (Vec<_>, Vec<_>) =
                    large.iter().map(|&i| (segments[i].clone(), indexes[i].clone())).unzip();
                let find =
                    async { Ok(Self::between(&segments, &indexes, &vec![None; large.len()])) };
                let among_large = cache.get_or_compute(SeamsKey::of(&segments), find).await?;
                for (&i, shared) in large.iter().zip(&among_large.shared) {
                    known[i] = Some(shared.key_groups.clone());
                }
            }
            Ok(Self::between(segments, &indexes, &known))
        };
        cache.get_or_compute(SeamsKey::of(segments), find).await
    }

    /// Finds the seams between `segments`. For some of them, `known` has the key groups that they
    /// share with each other. The rest are compared with all.
    fn between(
        segments: &[Arc<Segment>],
        indexes: &[Arc<KeyGroups>],
        known: &[Option<KeyGroupIndexes>],
    ) -> Self {
        let candidate = |(segment, key_group): (usize, u32)| {
            let KeyGroups { extents, fingerprints } = &*indexes[segment];
            let at = key_group as usize;
            Candidate { segment, key_group, fingerprint: fingerprints[at], extent: extents[at] }
        };
        let candidates = maybe_repeated(indexes, known).into_iter().map(candidate);
        Self::among(segments, &candidates.collect_vec())
    }

    /// The seams that `candidates` make. They must be in order, and include every shared key group.
    pub(super) fn among(segments: &[Arc<Segment>], candidates: &[Candidate]) -> Self {
        // For each fingerprint: the first segment that has it, and its count.
        let mut seen: HashMap<u64, (usize, u32), foldhash::fast::RandomState> = HashMap::default();
        for candidate in candidates {
            seen.entry(candidate.fingerprint).or_insert((candidate.segment, 0)).1 += 1;
        }

        let mut shared = vec![Vec::new(); segments.len()];
        let mut by_start: BTreeMap<_, (BTreeMap<usize, Vec<u32>>, TimeRange)> = BTreeMap::new();
        for candidate @ &Candidate { segment, key_group, fingerprint, extent } in candidates {
            let (first, count) = seen[&fingerprint];
            if count > 1 {
                let has_own = segments[first].rows >= MIN_ROWS_FOR_OWN_SEAM;
                let start = (segments[first].day, has_own.then_some(first));
                let (parts, hull) = by_start.entry(start).or_insert((BTreeMap::new(), extent));
                parts.entry(segment).or_default().push(key_group);
                *hull = hull.hull(extent);
                shared[segment].push(candidate);
            }
        }
        let seams = by_start.into_values().map(|(parts, extent)| Seam {
            parts: parts
                .into_iter()
                .map(|(segment, key_groups)| (segment, key_groups.into()))
                .collect(),
            extent,
        });
        let shared = shared.iter().map(|own| SharedKeyGroups {
            key_groups: own.iter().map(|own| own.key_group).collect(),
            extents: own.iter().map(|own| own.extent).collect(),
            fingerprints: own.iter().map(|own| own.fingerprint).collect(),
        });
        Self { shared: shared.collect(), seams: seams.collect() }
    }
}

/// The indexes of the segments that are not small. Small ones come and go as rows arrive, so what
/// the large ones share is found once.
pub(super) fn large_segments(segments: &[Arc<Segment>]) -> Vec<usize> {
    let max_rows = segments.iter().map(|segment| segment.rows).max().unwrap_or(0);
    segments.iter().positions(|segment| segment.rows >= max_rows / SMALL_SEGMENT_RATIO).collect()
}

/// The (segment, key group) indexes, in order, whose fingerprint may occur more than once. A filter
/// of two bits per slot rules out most others at a fraction of the cost of a hash table.
fn maybe_repeated(
    indexes: &[Arc<KeyGroups>],
    known: &[Option<KeyGroupIndexes>],
) -> Vec<(usize, u32)> {
    let new = || known.iter().positions(Option::is_none).map(|i| (i, &indexes[i].fingerprints));
    // Sized for the new key groups, the slots fit the processor's cache. The lower bound limits how
    // many known key groups match a slot by chance.
    let all: usize = indexes.iter().map(|index| index.fingerprints.len()).sum();
    let words = (new().map(|(_, each)| each.len()).sum::<usize>() / 8).max(all / 128);
    let words = words.next_power_of_two();
    let slot =
        |fingerprint: u64| ((fingerprint >> 6) as usize & (words - 1), 1_u64 << (fingerprint & 63));
    let mut marks = vec![(0_u64, 0_u64); words];
    for (word, bit) in new().flat_map(|(_, each)| each).copied().map(slot) {
        let (once, twice) = &mut marks[word];
        *twice |= *once & bit;
        *once |= bit;
    }
    let mut candidates = Vec::new();
    for (segment, shared) in known.iter().enumerate() {
        let Some(shared) = shared else { continue };
        candidates.extend(shared.iter().map(|&i| (segment, i)));
        for ((word, bit), i) in indexes[segment].fingerprints.iter().copied().map(slot).zip(0..) {
            let (once, twice) = &mut marks[word];
            if *once & bit != 0 {
                *twice |= bit;
                candidates.push((segment, i));
            }
        }
    }
    for (segment, fingerprints) in new() {
        let slots = fingerprints.iter().copied().map(slot).zip(0..);
        candidates.extend(
            slots.filter(|&((word, bit), _)| marks[word].1 & bit != 0).map(|(_, i)| (segment, i)),
        );
    }
    // A stable sort is fast here, since it merges the ranges that are already in order.
    candidates.sort();
    candidates.dedup();
    candidates
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct SeamsKey(Vec<LiveRowsId>);

impl SeamsKey {
    pub(super) fn of(segments: &[Arc<Segment>]) -> Self {
        Self(segments.iter().map(|segment| segment.live_rows_id()).collect())
    }
}

impl CacheKey for SeamsKey {
    type Value = Seams;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, seams: &Seams) -> usize {
        let shared: usize = seams.shared.iter().map(|shared| shared.key_groups.len()).sum();
        size_of_val(self.0.as_slice()) + shared * size_of::<Candidate>()
    }
}
