//! A metric query, and the steps that follow its reading: fill, rate, and aggregation by group.

use std::ops;
use std::sync::Arc;

use hashbrown::HashMap;
use itertools::Itertools;
use skein_base::admission::on_every_core;
use skein_base::error::Result;
use skein_functions::series::Tags;
use skein_functions::series::aggregator::{Aggregator, Gap, Reduction};
use skein_functions::series::buckets::Buckets;
use skein_functions::series::filter::Selector;
use skein_functions::series::point::{Point, take_markers, within};
use skein_functions::series::time::{HORIZON, HOUR, Range};
use tokio::task::coop::consume_budget;

use super::combine;
use super::gaps::{self, Fill};
use super::points::{self, Series};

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

    /// Applies fill, rate and aggregation to the `series` of each item that was read. If those have
    /// `many` points, every core takes a part.
    pub(super) async fn evaluate<T: Send + 'static>(
        &self,
        read: Vec<T>,
        many: bool,
        series: impl Fn(T) -> Result<Series> + Send + Sync + 'static,
    ) -> Result<Vec<Series>> {
        let shared = Arc::new((self.clone(), series));
        let prepare = |part: Vec<T>| {
            let shared = shared.clone();
            async move {
                let ((query, series), mut members) = (&*shared, Vec::with_capacity(part.len()));
                for item in part {
                    query.add_members(series(item)?, &mut members);
                    consume_budget().await;
                }
                Ok(members)
            }
        };
        let mut members = on_every_core(read, many, prepare).await?;
        if self.fill(&mut members)? {
            members.iter_mut().for_each(|member| self.apply_rate(member));
        }
        let Some(mut aggregator) = self.aggregator else { return Ok(rejoined(members)) };
        if self.rate {
            aggregator.gap = Gap::Previous;
        }
        let mut groups = HashMap::<_, Vec<_>>::new();
        members
            .into_iter()
            .for_each(|own| groups.entry(own.identity.clone()).or_default().push(own));
        let aggregate = |part: Vec<(Tags, Vec<Series>)>| async move {
            let mut results = Vec::new();
            for (identity, mut group) in part {
                group.sort_by(|a, b| a.tags.cmp(&b.tags));
                results
                    .push(Series { identity, ..combine::aggregate(&mut group, aggregator).await });
            }
            Ok(results)
        };
        on_every_core(groups.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).collect(), many, aggregate)
            .await
    }

    /// Does all that needs no other series, while this one's points are in the processor's cache.
    fn add_members(&self, mut series: Series, members: &mut Vec<Series>) {
        let (markers, known) = (take_markers(&mut series.points), members.len());
        series.range = self.range;
        if self.aggregator.is_some() {
            let groups_by =
                |key: &str| self.selector.tags.iter().any(|own| own.groups && own.key == key);
            series.identity = series.tags.filter(|key, _| groups_by(key));
        }
        self.finish_buckets(&mut series);
        self.split(series, &markers, members);
        let is_left_out = |member: &mut Series| {
            let first = member.points.get(within(&member.points, self.range, 1, 0).start);
            if first.is_some_and(|first| first.time < self.reach_back(self.range.start)) {
                member.trim(0, member.points.len());
            }
            let overlaps = member.overlaps_range();
            if self.filling().is_none() {
                self.apply_rate(member);
            }
            !overlaps
        };
        members.extract_if(known.., is_left_out).for_each(drop);
    }

    fn apply_rate(&self, member: &mut Series) {
        if self.rate {
            points::to_rates(&mut member.points, self.counter);
        }
        member.trim(1, 1);
    }

    fn filling(&self) -> Option<(Buckets, Fill)> {
        let how = self.downsample.filter(|how| how.buckets != Buckets::All)?;
        Some((how.buckets, how.fill?))
    }

    /// Adds to `members` each part of a series between its staleness `markers`, so that no rate or
    /// interpolation bridges them. A fill leaves nothing to bridge.
    fn split(&self, mut series: Series, markers: &[i64], members: &mut Vec<Series>) {
        if markers.is_empty() || self.downsample.is_some_and(|how| how.fill.is_some()) {
            return members.push(series);
        }
        let is_unbroken = |a: &Point, b: &Point| {
            let next = markers.get(markers.partition_point(|marker| *marker < a.time));
            next.is_none_or(|marker| *marker >= b.time)
                || self.buckets().is_some_and(|buckets| buckets.around(a.time).end == b.time)
        };
        let points = std::mem::take(&mut series.points);
        let part = |points: &[Point]| Series { points: points.into(), ..series.clone() };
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

    /// Fills the range, and the nearest buckets beyond it on each side that has data. Returns whether the
    /// query has a fill.
    fn fill(&self, members: &mut [Series]) -> Result<bool> {
        let Some((buckets, fill)) = self.filling() else { return Ok(false) };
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
        gaps::fill(members, buckets, (first, last), fill).map(|()| true)
    }
}

/// The members in order of their tags, with the parts of each series put together again.
fn rejoined(mut members: Vec<Series>) -> Vec<Series> {
    members.sort_by(|a, b| a.tags.cmp(&b.tags));
    members.dedup_by(|later, kept| {
        let is_same = later.tags == kept.tags;
        kept.points.extend(later.points.iter().filter(|_| is_same));
        is_same
    });
    members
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
