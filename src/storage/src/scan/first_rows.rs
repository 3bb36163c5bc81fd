//! A scan under `ORDER BY ... LIMIT`.
//!
//! The first rows of a table are among the first rows of its segments. Those are found from the sort
//! key and the filter alone, and are cached for a segment that lies wholly in range. Other columns
//! are read last, for the rows that no later segment has beaten.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::vec;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, SortExpr};
use futures::stream::{self, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{Bound, ColumnId, ColumnType, LiveRowsId, Segment};

use super::exec::{Batches, Scan};
use super::filter::{bound, expression_bytes};
use super::time_range::TimeRange;
use crate::columnar::{Positions, TopRows};

/// Once so many rows are held, as when most tie, they are yielded before more are sought.
const MAX_HELD_ROWS: usize = 1 << 18;

/// A segment's own first rows, and their sort keys.
type Candidates = (Positions, ArrayRef);

/// The state of one partition's scan.
struct Search {
    scan: Arc<Scan>,
    /// The best bounds first.
    segments: vec::IntoIter<Arc<Segment>>,
    /// Without any rows.
    empty: TopRows,
    top: TopRows,
    /// `None` if the cache is not used.
    request: Option<Arc<Request>>,
}

impl Search {
    /// The rows of the next segments that may be among the first, or `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<(Arc<Segment>, Positions)>>> {
        let (mut found, mut held) = (Vec::new(), 0);
        while held < MAX_HELD_ROWS
            && let Some(segment) = self.segments.next()
        {
            let threshold = self.top.threshold().map(|key| ScalarValue::try_from_array(&key, 0));
            if let Some(threshold) = threshold.transpose()?.as_ref().and_then(bound)
                && self
                    .scan
                    .compare_bounds(self.scan.best_bound(&segment), Some(&threshold))
                    .is_gt()
            {
                self.segments = Vec::new().into_iter();
                break;
            }
            let candidates = self.candidates(&segment).await?;
            self.top.add(&candidates.1)?;
            held += candidates.0.len();
            found.push((segment, candidates));
        }
        let unbeaten = found.iter().map(|(segment, candidates)| {
            Ok((segment.clone(), candidates.0.filter(&self.top.reaches_threshold(&candidates.1)?)))
        });
        (!found.is_empty()).then(|| unbeaten.collect()).transpose()
    }

    async fn candidates(&self, segment: &Segment) -> Result<Arc<Candidates>> {
        let (scan, source) = (&self.scan, &self.scan.source);
        let find = async { self.empty.clone().of(scan.passing(segment).await?).await };
        let range = scan.filter.range.relative_to(TimeRange::of(segment, &source.table.def));
        match self.request.clone().filter(|_| range == TimeRange::ALL) {
            Some(request) => {
                let key = CandidatesKey(segment.live_rows_id(), request);
                source.reader.cache.get_or_compute(key, find).await
            }
            None => find.await.map(Arc::new),
        }
    }
}

impl Scan {
    pub(super) fn first_batches(
        self: Arc<Self>,
        mut segments: Vec<Arc<Segment>>,
        top: TopRows,
    ) -> Batches {
        segments.sort_by(|a, b| self.compare_bounds(self.best_bound(a), self.best_bound(b)));
        let (segments, request) = (segments.into_iter(), Request::of(&self).map(Arc::new));
        let search = Search { scan: self.clone(), segments, empty: top.clone(), top, request };
        let next = |mut search: Search| async {
            let found = search.next().await?;
            Result::<_>::Ok(found.map(|found| (stream::iter(found).map(Result::<_>::Ok), search)))
        };
        let read = move |(segment, rows): (Arc<Segment>, Positions)| {
            let scan = self.clone();
            async move { scan.batches(&segment, rows.split()).await }
        };
        stream::try_unfold(search, next).try_flatten().and_then(read).try_flatten().boxed()
    }

    /// The first value that the sort key has in a segment, if that is known and is not NULL.
    fn best_bound<'a>(&self, segment: &'a Segment) -> Option<&'a Bound> {
        let key = &self.source.first_rows.as_ref()?.key;
        let bounds = segment.bounds.get(&self.sorted_column()?)?;
        let (least, greatest) =
            bounds.range.as_ref().filter(|_| bounds.nulls == 0 || !key.nulls_first)?;
        Some(if key.asc { least } else { greatest })
    }

    /// Orders values of the sort key, with unknown ones first.
    fn compare_bounds(&self, a: Option<&Bound>, b: Option<&Bound>) -> Ordering {
        let is_descending = self.source.first_rows.as_ref().is_some_and(|first| !first.key.asc);
        if is_descending && a.is_some() && b.is_some() { b.cmp(&a) } else { a.cmp(&b) }
    }
}

/// All that a segment's candidates depend on, but for the segment.
#[derive(PartialEq, Eq)]
struct Request {
    hash: u64,
    key: SortExpr,
    count: usize,
    conditions: Vec<Expr>,
    columns: Vec<(String, ColumnId, ColumnType)>,
    /// Literals that compare equal can differ in time zone or sign, which their text shows.
    text: String,
    bytes: usize,
}

impl Request {
    fn of(scan: &Scan) -> Option<Self> {
        let first = scan.source.first_rows.as_ref().filter(|first| first.use_cache)?;
        let exprs = || scan.filter.conditions.iter().chain([&first.key.expr]);
        let columns =
            scan.tested.iter().map(|own| (own.name.clone(), own.id, own.column_type.clone()));
        let text = exprs().join(", ");
        Some(Self {
            hash: foldhash::quality::FixedState::default().hash_one((&text, first.count)),
            key: first.key.clone(),
            count: first.count,
            conditions: scan.filter.conditions.clone(),
            columns: columns.collect(),
            bytes: text.len() + exprs().map(expression_bytes).sum::<usize>(),
            text,
        })
    }
}

impl Hash for Request {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[derive(PartialEq, Eq, Hash)]
struct CandidatesKey(LiveRowsId, Arc<Request>);

impl CacheKey for CandidatesKey {
    type Value = Candidates;
    const KIND: CacheKind = CacheKind::Slice;

    fn bytes(&self, (rows, keys): &Candidates) -> usize {
        self.1.bytes + rows.len() * size_of::<u32>() + keys.get_array_memory_size()
    }
}
