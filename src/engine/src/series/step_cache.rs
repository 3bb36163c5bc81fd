//! The steps of a PromQL range that earlier queries have computed.
//!
//! An entry has one range's result and the segments that it was computed from. The next query compares
//! those with its own snapshot's. A step stands unless it reads a time of a segment that has come, gone
//! or lost rows since. So an entry is never stale, and nothing has to invalidate it.

use std::ops;
use std::sync::Arc;

use datafusion::logical_expr::ident;
use futures::FutureExt;
use hashbrown::HashSet;
use itertools::Itertools;
use skein_base::cache::{Cache, CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{LiveRowsId, Table};
use skein_functions::series::time::Range;
use skein_promql::{Notes, Query, Selected, Series, Steps};
use skein_storage::scan::{ScanFilter, TimeRange};

use crate::blocking::wait_for;

/// Each part that is computed costs a plan for each selector.
const MAX_PARTS: usize = 4;

/// The table as a reader sees it.
pub(crate) struct CacheScope {
    pub(crate) cache: Arc<Cache>,
    pub(crate) table: Arc<Table>,
    /// All that decides which points the reader gets, but for the table's own segments.
    pub(crate) reader: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct RangeKey {
    text: String,
    ends: Option<[i64; 2]>,
    step: i64,
    phase: i64,
    /// Panels of different lengths would otherwise replace each other's entry.
    length_class: u32,
    reader: String,
}

/// For one selector, the segments that may hold its points, with their times.
type SegmentsRead = HashSet<(LiveRowsId, i64, i64)>;

pub(super) struct ComputedRange {
    pub(super) steps: Steps,
    pub(super) series: Vec<Series>,
    pub(super) notes: Notes,
    segments: Vec<SegmentsRead>,
}

impl CacheKey for RangeKey {
    type Value = ComputedRange;
    const KIND: CacheKind = CacheKind::Run;

    fn bytes(&self, range: &ComputedRange) -> usize {
        let segments = range.segments.iter().map(HashSet::allocation_size);
        self.text.len() + range.series.iter().map(Series::bytes).chain(segments).sum::<usize>()
    }
}

/// One query's use of the cache.
pub(super) struct StepCache {
    cache: Arc<Cache>,
    key: RangeKey,
    segments: Vec<SegmentsRead>,
    pub(super) earlier: Option<Arc<ComputedRange>>,
}

impl StepCache {
    pub(super) fn open(scope: CacheScope, text: &str, query: &Query, steps: Steps) -> Result<Self> {
        let CacheScope { cache, table, reader } = scope;
        let (step, phase, length_class) =
            (steps.step, steps.start.rem_euclid(steps.step), steps.count.ilog2());
        let key =
            RangeKey { text: text.into(), ends: query.ends, step, phase, length_class, reader };
        // Binding cannot wait. A look-up that would have to counts as a miss.
        let earlier = cache.get(key.clone(), |_| true).now_or_never().flatten();
        let segments =
            query.selected.iter().map(|own| segments_read(&table, own, steps)).try_collect()?;
        Ok(Self { cache, key, segments, earlier })
    }

    /// The indexes of the steps that must be computed, in order.
    pub(super) fn missing(&self, query: &Query, steps: Steps) -> Vec<ops::Range<usize>> {
        let Some(earlier) = &self.earlier else { return std::iter::once(0..steps.count).collect() };
        let known = steps.between(earlier.steps.start, earlier.steps.end());
        let mut missing = vec![0..known.start, known.end..steps.count];
        for ((selected, now), then) in
            query.selected.iter().zip(&self.segments).zip(&earlier.segments)
        {
            let readers = |&(_, start, end)| selected.reach.readers(Range { start, end }, steps);
            missing.extend(now.symmetric_difference(then).map(readers));
        }
        let missing =
            missing.into_iter().filter(|own| !own.is_empty()).sorted_by_key(|own| own.start);
        let joined = |a: ops::Range<usize>, b: ops::Range<usize>| {
            if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
        };
        let mut parts = missing.coalesce(joined).collect_vec();
        if parts.len() > MAX_PARTS {
            parts[MAX_PARTS - 1].end = parts[parts.len() - 1].end;
            parts.truncate(MAX_PARTS);
        }
        parts
    }

    pub(super) async fn store(&self, steps: Steps, series: Vec<Series>, notes: Notes) {
        let range = ComputedRange { steps, series, notes, segments: self.segments.clone() };
        self.cache.insert(self.key.clone(), range.into()).await;
    }
}

fn segments_read(
    table: &Table,
    Selected { selector, reach }: &Selected,
    steps: Steps,
) -> Result<SegmentsRead> {
    let Range { start, end } = reach.of(steps);
    let mut filter =
        ScanFilter::new(&table.def, selector.conditions(&ident("metric"), &ident("tags")));
    filter.range = TimeRange { start, end: end + 1 };
    let segments = wait_for(filter.segments(table))?;
    let segments = segments.iter().map(|own| (own.live_rows_id(), TimeRange::of(own, &table.def)));
    Ok(segments.map(|(id, times)| (id, times.start, times.end - 1)).collect())
}
