//! Keeping each cluster whole, when a visit runs over midnight or its hits arrive apart.
//!
//! Most clusters lie in one segment. The few that are *shared* by several are left out of those
//! segments' own slices and gathered into *seams*, one for each day on which such clusters begin.
//! Sharing is told by fingerprints. A false match only moves two clusters into a seam, where they
//! are grouped by their true keys like all others, so the answer is exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use skein_catalog::{ColumnDef, Segment, SegmentId};

use crate::cache::{Key, Kind};
use crate::columnar::Rows;
use crate::error::Result;
use crate::execute::cores;
use crate::scan::{Clusters, SegmentTable, Starts, TimeRange};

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
        starts: &Starts,
        clusters: impl Future<Output = Result<Arc<Clusters>>>,
        range: TimeRange,
    ) -> Result<Vec<Rows>> {
        let every = |picked| vec![picked; starts.clusters()];
        let (mut picked, exceptions, picks_them): (Vec<bool>, &[u32], _) = match self {
            Self::All => (every(true), &[], true),
            Self::Enclosed { shared } if range == TimeRange::ALL => (every(true), shared, false),
            Self::Enclosed { shared } => {
                let is_enclosed = |&extent| range.encloses(extent);
                (clusters.await?.extents.iter().map(is_enclosed).collect(), shared, false)
            }
            Self::Remaining { shared, taken } => {
                let remains =
                    |&extent| range.overlaps(extent) && !taken.iter().any(|t| t.encloses(extent));
                (clusters.await?.extents.iter().map(remains).collect(), shared, false)
            }
            Self::Listed(listed) => (every(false), listed, true),
        };
        exceptions.iter().for_each(|&cluster| picked[cluster as usize] = picks_them);
        let picked = BooleanBuffer::from(picked);
        Ok(Rows::coalesce(
            picked.set_slices().flat_map(|(first, end)| Rows::chunks(starts.rows(first..end))),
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
                source.reader.clusters(&source.table.def, &time, &segment).await
            });
            async { task.await? }
        };
        let find = async {
            let indexes = stream::iter(segments.to_vec()).map(index).buffered(cores());
            Ok(Self::between(segments, &indexes.try_collect::<Vec<_>>().await?))
        };
        source
            .reader
            .cache
            .get_or_compute(SeamsKey(segments.iter().map(|segment| segment.id).collect()), find)
            .await
    }

    fn between(segments: &[Arc<Segment>], indexes: &[Arc<Clusters>]) -> Self {
        // For each fingerprint that may repeat: the first segment that has it, and how often it comes.
        let mut seen: HashMap<u64, (usize, u32), foldhash::fast::RandomState> = HashMap::default();
        let candidates = maybe_repeated(indexes);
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
/// rule out about nine in ten of the others at a fraction of a hash table's cost.
fn maybe_repeated(indexes: &[Arc<Clusters>]) -> Vec<(usize, u32)> {
    let all = || indexes.iter().flat_map(|index| &index.fingerprints);
    let words = (indexes.iter().map(|index| index.fingerprints.len()).sum::<usize>() / 8)
        .next_power_of_two();
    let slot =
        |fingerprint: u64| ((fingerprint >> 6) as usize & (words - 1), 1_u64 << (fingerprint & 63));
    let mut marks = vec![(0_u64, 0_u64); words];
    for (word, bit) in all().copied().map(slot) {
        let (once, twice) = &mut marks[word];
        *twice |= *once & bit;
        *once |= bit;
    }
    let mut candidates = Vec::new();
    for (segment, index) in indexes.iter().enumerate() {
        let slots = index.fingerprints.iter().copied().map(slot).zip(0..);
        candidates.extend(
            slots.filter(|&((word, bit), _)| marks[word].1 & bit != 0).map(|(_, at)| (segment, at)),
        );
    }
    candidates
}

#[derive(PartialEq, Eq, Hash)]
struct SeamsKey(Vec<SegmentId>);

impl Key for SeamsKey {
    type Value = Seams;
    const KIND: Kind = Kind::Index;

    fn bytes(&self, seams: &Seams) -> usize {
        // Each shared cluster is listed twice: for its segment and for its seam.
        let shared: usize = seams.shared.iter().map(|shared| shared.clusters.len()).sum();
        size_of_val(self.0.as_slice()) + shared * (2 * size_of::<u32>() + size_of::<TimeRange>())
    }
}
