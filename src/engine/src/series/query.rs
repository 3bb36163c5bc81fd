//! A metric query, and the steps that follow its reading: fill, rate, and aggregation by group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops;

use skein_base::error::Result;
use skein_functions::series::aggregator::{Aggregator, Gap, Reduction};
use skein_functions::series::buckets::Buckets;
use skein_functions::series::filter::TagSelection;
use skein_functions::series::point::Point;
use skein_functions::series::time::Range;

use super::combine;
use super::gaps::{self, Fill};
use super::points::{self, Series};

#[derive(Clone, Debug)]
pub struct MetricQuery {
    pub metric: String,
    pub selection: TagSelection,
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
    /// The time range to read, which covers every bucket that starts in the range of the query.
    pub(super) fn times(&self) -> ops::Range<i64> {
        let Range { start, end } = self.range;
        match self.downsample.map(|downsample| downsample.buckets) {
            None => start..end + 1,
            Some(Buckets::All) => start..end,
            Some(buckets) => buckets.next_start(start)..buckets.around(end).end,
        }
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
    pub(super) async fn evaluate(&self, mut members: Vec<Series>) -> Result<Vec<Series>> {
        if let Some(downsample) = self.downsample {
            self.finish_buckets(downsample, &mut members)?;
        }
        if self.rate {
            for member in &mut members {
                member.points = points::rates(&member.points, self.counter);
            }
        }
        let Some(mut aggregator) = self.aggregator else { return Ok(members) };
        if self.rate {
            aggregator.gap = Gap::Previous;
        }
        let mut results = Vec::new();
        for group in self.groups(members).into_values() {
            results.push(combine::aggregate(&group, aggregator).await);
        }
        Ok(results)
    }

    fn finish_buckets(&self, downsample: Downsample, members: &mut [Series]) -> Result<()> {
        let Downsample { buckets, reduction, fill } = downsample;
        if self.sliced().is_none() {
            for member in members.iter_mut() {
                member.points = reduce_buckets(&member.points, buckets, reduction);
            }
        }
        match (buckets, fill) {
            (Buckets::All, _) => {
                let points = members.iter_mut().flat_map(|member| &mut member.points);
                points.for_each(|point| point.time = self.range.start);
                Ok(())
            }
            (_, Some(fill)) => {
                gaps::fill(members, buckets, (self.times().start, self.range.end), fill)
            }
            (_, None) => Ok(()),
        }
    }

    fn groups(&self, members: Vec<Series>) -> BTreeMap<Vec<Option<String>>, Vec<Series>> {
        let grouping = self.selection.filters.iter().filter(|filter| filter.groups);
        let keys: BTreeSet<_> = grouping.map(|filter| &filter.key).collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for member in members {
            let values = keys.iter().map(|key| member.tags.get(*key).cloned()).collect();
            groups.entry(values).or_default().push(member);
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
