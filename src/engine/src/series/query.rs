//! A metric query, and the steps that follow its reading: fill, rate, and aggregation by group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops;

use skein_base::error::Result;
use skein_functions::series::Tags;
use skein_functions::series::aggregator::{Aggregator, Gap, Reduction};
use skein_functions::series::buckets::Buckets;
use skein_functions::series::filter::Selector;
use skein_functions::series::point::{Point, within};
use skein_functions::series::time::{HORIZON, HOUR, Range};

use super::combine;
use super::gaps::{self, Fill};
use super::points::{self, Series, overlapping};

/// How far beyond the range a series' nearest point is sought, unless a bucket is longer.
const REACH: i64 = HOUR;

#[derive(Clone, Debug)]
pub struct MetricQuery {
    pub selector: Selector,
    pub range: Range,
    pub downsample: Option<Downsample>,
    pub rate: bool,
    pub counter: Option<Counter>,
    /// `None` returns each series separately.
    pub aggregator: Option<Aggregator>,
}

#[derive(Clone, Copy, Debug)]
pub struct Downsample {
    pub(super) buckets: Buckets,
    pub(super) reduction: Reduction,
    pub(super) fill: Option<Fill>,
}

/// How a rate treats a fall in the value of a counter.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    /// Where the counter wraps round.
    pub(super) max: f64,
    /// If positive, a wrap that gives a higher rate was a restart, and gives 0.
    pub(super) reset: f64,
    pub(super) drop_resets: bool,
}

impl Counter {
    pub fn new(max: Option<f64>, reset: Option<f64>, drop_resets: bool) -> Self {
        Self { max: max.unwrap_or(i64::MAX as f64), reset: reset.unwrap_or(0.0), drop_resets }
    }
}

impl MetricQuery {
    pub fn metric(&self) -> &str {
        self.selector.only_metric().unwrap_or_default()
    }

    /// The times to read: the range in whole buckets, and as far beyond it as a series' nearest
    /// point may lie. The rate at the point before the range needs one more before that.
    pub(super) fn times(&self) -> ops::Range<i64> {
        let Range { start, end } = self.range;
        let until = match self.buckets() {
            Some(Buckets::All) => return start..end,
            None => end + REACH + 1,
            Some(buckets) => buckets.around(buckets.around(end).end.max(end + REACH)).end,
        };
        let since = self.reach_back(start);
        (if self.rate { self.reach_back(since) } else { since })..until
    }

    /// The earliest point or bucket that counts as near before `time`.
    fn reach_back(&self, time: i64) -> i64 {
        match self.buckets() {
            _ if time <= -HORIZON => time,
            None => time - REACH,
            Some(buckets) => buckets.around(time - REACH).start,
        }
    }

    fn buckets(&self) -> Option<Buckets> {
        self.downsample.map(|downsample| downsample.buckets)
    }

    /// The range, if of the points beyond it only the two nearest before it and the one after it
    /// matter. A bucket needs all its points, and any number of falls may be dropped.
    pub(super) fn needs_only_nearest(&self) -> Option<Range> {
        let drops_falls = self.counter.is_some_and(|counter| counter.drop_resets);
        (self.downsample.is_none() && !drops_falls).then_some(self.range)
    }

    /// The downsampling, if it can be done slice by slice. A percentile cannot, since it needs all
    /// of a bucket's points.
    pub(super) fn sliced(&self) -> Option<Downsample> {
        self.downsample.filter(|how| !matches!(how.reduction, Reduction::Percentile(..)))
    }

    /// Whether the result begins where the range does, whatever the points, so that the range needs
    /// a start.
    pub(super) fn needs_start(&self) -> bool {
        self.downsample.is_some_and(|how| how.fill.is_some() || how.buckets == Buckets::All)
    }

    pub fn fills_with_nan(&self) -> bool {
        self.downsample.is_some_and(|downsample| downsample.fill == Some(Fill::Nan))
    }

    /// Applies fill, rate and aggregation to `members`, the series that were read, in the order of
    /// their tags.
    pub(super) async fn evaluate(&self, read: Vec<Series>) -> Result<Vec<Series>> {
        let mut members = Vec::with_capacity(read.len());
        for mut member in read {
            member.range = self.range;
            let markers = member.points.extract_if(.., |point| point.is_stale());
            let markers: Vec<_> = markers.map(|marker| marker.time).collect();
            self.finish_buckets(&mut member);
            self.split(member, &markers, &mut members);
        }
        for member in &mut members {
            let first = member.points.get(within(&member.points, self.range, 1, 0).start);
            if first.is_some_and(|first| first.time < self.reach_back(self.range.start)) {
                member.trim(0, member.points.len());
            }
        }
        members = overlapping(members);
        self.fill(&mut members)?;
        for member in &mut members {
            if self.rate {
                member.points = points::rates(&member.points, self.counter);
            }
            member.trim(1, 1);
        }
        let Some(mut aggregator) = self.aggregator else {
            members.dedup_by(|later, kept| {
                let is_same = later.tags == kept.tags;
                kept.points.extend(later.points.iter().filter(|_| is_same));
                is_same
            });
            return Ok(members);
        };
        if self.rate {
            aggregator.gap = Gap::Previous;
        }
        let mut results = Vec::new();
        for (identity, mut group) in self.groups(members) {
            results.push(Series { identity, ..combine::aggregate(&mut group, aggregator).await });
        }
        Ok(results)
    }

    /// Adds to `members` each part of a series between its staleness `markers`, so that no rate or
    /// interpolation bridges them. A fill leaves nothing to bridge.
    fn split(&self, series: Series, markers: &[i64], members: &mut Vec<Series>) {
        if markers.is_empty() || self.downsample.is_some_and(|how| how.fill.is_some()) {
            return members.push(series);
        }
        let is_unbroken = |a: &Point, b: &Point| {
            let next = markers.get(markers.partition_point(|marker| *marker < a.time));
            next.is_none_or(|marker| *marker >= b.time)
                || self.buckets().is_some_and(|buckets| buckets.around(a.time).end == b.time)
        };
        let Series { metric, tags, points, range, .. } = &series;
        let part =
            |points: &[Point]| Series::new(metric.clone(), tags.clone(), points.into(), *range);
        members.extend(points.chunk_by(is_unbroken).map(part));
    }

    fn finish_buckets(&self, member: &mut Series) {
        let Some(Downsample { buckets, reduction, .. }) = self.downsample else { return };
        if self.sliced().is_none() {
            member.points.retain(|point| !point.value.is_nan());
            member.points = reduce_buckets(&member.points, buckets, reduction);
        }
        if buckets == Buckets::All {
            member.points.iter_mut().for_each(|point| point.time = self.range.start);
        }
    }

    /// Fills the range, and the nearest buckets beyond it on each side that has data.
    fn fill(&self, members: &mut [Series]) -> Result<()> {
        let Some(Downsample { buckets, fill: Some(fill), .. }) = self.downsample else {
            return Ok(());
        };
        if buckets == Buckets::All {
            return Ok(());
        }
        let Range { start, end } = self.range;
        let (mut first, mut last) = (buckets.next_start(start), end);
        if members.iter().filter_map(|member| member.points.first()).any(|p| p.time < start) {
            for _ in 0..1 + usize::from(self.rate) {
                first = buckets.around(first - 1).start;
            }
        }
        if members.iter().filter_map(|member| member.points.last()).any(|p| p.time > end) {
            last = buckets.around(end).end;
        }
        gaps::fill(members, buckets, (first, last), fill)
    }

    fn groups(&self, members: Vec<Series>) -> BTreeMap<Tags, Vec<Series>> {
        let grouping = self.selector.tags.iter().filter(|filter| filter.groups);
        let keys: BTreeSet<_> = grouping.map(|filter| filter.key.as_str()).collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for member in members {
            groups.entry(member.tags.filter(|key, _| keys.contains(key))).or_default().push(member);
        }
        groups
    }
}

fn reduce_buckets(mut points: &[Point], buckets: Buckets, reduction: Reduction) -> Vec<Point> {
    let mut reduced = Vec::new();
    while let Some(first) = points.first() {
        let bucket = buckets.around(first.time);
        let (within, later) = points.split_at(points.partition_point(|p| p.time < bucket.end));
        let values: Vec<f64> = within.iter().map(|point| point.value).collect();
        reduced.push(Point { time: bucket.start, value: reduction.of(&values) });
        points = later;
    }
    reduced
}
