//! Keeping each cluster whole, when a visit runs over midnight or its hits arrive apart.
//!
//! Most clusters lie in one segment. The few that are *shared* by several are left out of those
//! segments' own slices and gathered into *seams*, one for each day on which such clusters begin.
//! Sharing is told by fingerprints. A false match only moves two clusters into a seam, where they
//! are grouped by their true keys like all others, so the answer is exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::admission::cores;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, LiveRowsId, Segment};
use skein_storage::columnar::Positions;
use skein_storage::scan::{KeyGroupStarts, KeyGroups, SegmentTable, TimeRange};

/// A segment is small if the largest in range has over so many times its rows.
const SMALL_SEGMENT: u64 = 16;

/// Positions among a segment's clusters, upwards.
type Listed = Arc<[u32]>;

/// Which of a segment's clusters a slice takes.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Pick {
    All,
    /// Those that lie wholly in the slice's range.
    Enclosed {
        shared: Listed,
    },
    /// Those that reach into the slice's range and lie wholly in none of the `taken` ranges.
    Remaining {
        shared: Listed,
        taken: Vec<TimeRange>,
    },
    Listed(Listed),
}

impl Pick {
    /// The picked clusters' rows, some of which may lie outside `range`. `clusters` is awaited only
    /// if the choice turns on their times.
    pub(super) async fn rows(
        &self,
        starts: &KeyGroupStarts,
        clusters: impl Future<Output = Result<Arc<KeyGroups>>>,
        range: TimeRange,
    ) -> Result<Vec<Positions>> {
        let count = starts.groups();
        let every = |picked| MutableBuffer::collect_bool(count, |_| picked);
        let (picked, exceptions, picks_them): (_, &[u32], _) = match self {
            Self::All => (every(true), &[], true),
            Self::Enclosed { shared } if range == TimeRange::ALL => (every(true), shared, false),
            Self::Enclosed { shared } => {
                let extents = &clusters.await?.extents;
                (
                    MutableBuffer::collect_bool(count, |at| range.encloses(extents[at])),
                    shared,
                    false,
                )
            }
            Self::Remaining { shared, taken } => {
                let extents = &clusters.await?.extents;
                let remains =
                    |extent| range.overlaps(extent) && !taken.iter().any(|t| t.encloses(extent));
                (MutableBuffer::collect_bool(count, |at| remains(extents[at])), shared, false)
            }
            Self::Listed(listed) => (every(false), listed, true),
        };
        let mut picked = BooleanBufferBuilder::new_from_buffer(picked, count);
        exceptions.iter().for_each(|&cluster| picked.set_bit(cluster as usize, picks_them));
        let picked = picked.finish();
        Ok(Positions::coalesce(
            picked.set_slices().flat_map(|(first, end)| Positions::chunks(starts.rows(first..end))),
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

/// How clusters lie across a list of segments. It depends on no query.
pub(super) struct Seams {
    /// For each segment, its shared clusters.
    pub(super) shared: Vec<Shared>,
    pub(super) seams: Vec<Seam>,
}

pub(super) struct Shared {
    pub(super) clusters: Listed,
    extents: Vec<TimeRange>,
}

impl Shared {
    /// Those that lie wholly in `range`. The others must not change the key of its slice.
    pub(super) fn within(&self, range: TimeRange) -> Listed {
        if range == TimeRange::ALL {
            return self.clusters.clone();
        }
        let all = self.clusters.iter().zip(&self.extents);
        all.filter(|(_, extent)| range.encloses(**extent)).map(|(cluster, _)| *cluster).collect()
    }
}

pub(super) struct Seam {
    /// Positions in the list of segments, with the clusters taken from each.
    pub(super) parts: Vec<(usize, Listed)>,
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

            // Small segments come and go as rows arrive. What the large ones share is found once.
            let most = segments.iter().map(|segment| segment.rows).max().unwrap_or(0);
            let large = segments.iter().positions(|s| s.rows >= most / SMALL_SEGMENT).collect_vec();
            if large.len() < segments.len() {
                let (segments, indexes): (Vec<_>, Vec<_>) =
                    large.iter().map(|&at| (segments[at].clone(), indexes[at].clone())).unzip();
                let find =
                    async { Ok(Self::between(&segments, &indexes, &vec![None; large.len()])) };
                let among_large = cache.get_or_compute(SeamsKey::of(&segments), find).await?;
                for (&at, shared) in large.iter().zip(&among_large.shared) {
                    known[at] = Some(shared.clusters.clone());
                }
            }
            Ok(Self::between(segments, &indexes, &known))
        };
        cache.get_or_compute(SeamsKey::of(segments), find).await
    }

    /// `known` has, for some segments, what they share with each other. The rest are compared with all.
    fn between(
        segments: &[Arc<Segment>],
        indexes: &[Arc<KeyGroups>],
        known: &[Option<Listed>],
    ) -> Self {
        // For each fingerprint that may repeat: the first segment that has it, and how often it comes.
        let mut seen: HashMap<u64, (usize, u32), foldhash::fast::RandomState> = HashMap::default();
        let candidates = maybe_repeated(indexes, known);
        for &(segment, cluster) in &candidates {
            seen.entry(indexes[segment].fingerprints[cluster as usize])
                .or_insert((segment, 0))
                .1 += 1;
        }

        let mut shared = vec![Vec::new(); segments.len()];
        let mut by_day: BTreeMap<_, (BTreeMap<usize, Vec<u32>>, TimeRange)> = BTreeMap::new();
        for (segment, cluster) in candidates {
            let (first, times) = seen[&indexes[segment].fingerprints[cluster as usize]];
            if times > 1 {
                let extent = indexes[segment].extents[cluster as usize];
                let (parts, hull) =
                    by_day.entry(segments[first].day).or_insert((BTreeMap::new(), extent));
                parts.entry(segment).or_default().push(cluster);
                *hull = hull.hull(extent);
                shared[segment].push(cluster);
            }
        }
        let seams = by_day.into_values().map(|(parts, extent)| Seam {
            parts: parts
                .into_iter()
                .map(|(segment, clusters)| (segment, clusters.into()))
                .collect(),
            extent,
        });
        let shared = shared.into_iter().zip(indexes).map(|(clusters, index)| Shared {
            extents: clusters.iter().map(|&cluster| index.extents[cluster as usize]).collect(),
            clusters: clusters.into(),
        });
        Self { shared: shared.collect(), seams: seams.collect() }
    }
}

/// Each segment and cluster, in order, whose fingerprint may come more than once. Two bits per slot
/// rule out most of the others at a fraction of a hash table's cost.
fn maybe_repeated(indexes: &[Arc<KeyGroups>], known: &[Option<Listed>]) -> Vec<(usize, u32)> {
    let new = || known.iter().positions(Option::is_none).map(|at| (at, &indexes[at].fingerprints));
    // Sized for the new clusters, the slots fit the processor's cache. The floor keeps down the
    // known clusters that match one by chance.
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
        candidates.extend(shared.iter().map(|&at| (segment, at)));
        for ((word, bit), at) in indexes[segment].fingerprints.iter().copied().map(slot).zip(0..) {
            let (once, twice) = &mut marks[word];
            if *once & bit != 0 {
                *twice |= bit;
                candidates.push((segment, at));
            }
        }
    }
    for (segment, fingerprints) in new() {
        let slots = fingerprints.iter().copied().map(slot).zip(0..);
        candidates.extend(
            slots.filter(|&((word, bit), _)| marks[word].1 & bit != 0).map(|(_, at)| (segment, at)),
        );
    }
    // A stable sort merges the runs that are in order already.
    candidates.sort();
    candidates.dedup();
    candidates
}

#[derive(PartialEq, Eq, Hash)]
struct SeamsKey(Vec<LiveRowsId>);

impl SeamsKey {
    fn of(segments: &[Arc<Segment>]) -> Self {
        Self(segments.iter().map(|segment| segment.live_rows_id()).collect())
    }
}

impl CacheKey for SeamsKey {
    type Value = Seams;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, seams: &Seams) -> usize {
        // Each shared cluster is listed twice: for its segment and for its seam.
        let shared: usize = seams.shared.iter().map(|shared| shared.clusters.len()).sum();
        size_of_val(self.0.as_slice()) + shared * (2 * size_of::<u32>() + size_of::<TimeRange>())
    }
}
