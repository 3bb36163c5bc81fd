//! A series in memory, and what is done to one series at a time.

use std::collections::BTreeSet;

use itertools::Itertools;
use skein_functions::series::point::{NULL, Point, within};
use skein_functions::series::time::Range;
use skein_functions::series::{SlidingMean, Tags, per_second};

use super::query::Counter;

#[derive(Clone, Debug)]
pub struct Series {
    pub metric: String,
    pub tags: Tags,
    /// The tag keys that differ among the series that were aggregated into this one.
    pub aggregate_tags: BTreeSet<String>,
    /// The tags that tell it from the other series of its query: those that the query groups by.
    pub(super) identity: Tags,
    /// Sorted by time, with at most one point for each time.
    pub points: Vec<Point>,
    /// The times that were asked for. Points beyond them only feed rates and interpolation.
    pub(super) range: Range,
}

impl Series {
    pub(super) fn new(metric: String, tags: Tags, points: Vec<Point>, range: Range) -> Self {
        Self {
            metric,
            identity: tags.clone(),
            tags,
            aggregate_tags: BTreeSet::new(),
            points,
            range,
        }
    }

    /// A series named after the first of `members`, with the tags that all of them share.
    pub(super) fn made_from(members: &[Series], points: Vec<Point>) -> Self {
        let Some(first) = members.first() else {
            return Self::new(String::new(), Tags::default(), points, Range::ALL);
        };
        let (mut shared, mut others) = (first.tags.iter().collect_vec(), BTreeSet::new());
        let mut last_keys = Vec::new();
        for member in members {
            let own = member.tags.iter().collect_vec();
            shared.retain(|pair| own.binary_search(pair).is_ok());
            if !own.iter().map(|(key, _)| key).eq(&last_keys) {
                last_keys = own.iter().map(|(key, _)| *key).collect();
                others.extend(&last_keys);
            }
            others.extend(member.aggregate_tags.iter().map(String::as_str));
        }
        let tags = Tags::from_iter(shared);
        let others = others.into_iter().filter(|key: &&str| tags.get(key).is_none());
        let aggregate_tags = others.map(String::from).collect();
        let (metric, identity) = (first.metric.clone(), Tags::default());
        Self { metric, tags, aggregate_tags, identity, points, range: hull(members) }
    }

    /// The values within the range that are not null.
    pub(super) fn values(&self) -> impl DoubleEndedIterator<Item = f64> {
        let points = self.points[within(&self.points, self.range, 0, 0)].iter();
        points.map(|point| point.value).filter(|value| !value.is_nan())
    }

    /// Drops the points beyond the range, but for so many of the nearest `before` and `after` it.
    pub(super) fn trim(&mut self, before: usize, after: usize) {
        let kept = within(&self.points, self.range, before, after);
        self.points.truncate(kept.end);
        self.points.drain(..kept.start);
    }

    /// Whether the series has a point within its range, or one on either side.
    pub(super) fn overlaps_range(&self) -> bool {
        let ends = self.points.first().zip(self.points.last());
        ends.is_some_and(|(first, last)| {
            first.time <= self.range.end && last.time >= self.range.start
        })
    }
}

/// The least range that holds the ranges of all `members`.
pub(super) fn hull(members: &[Series]) -> Range {
    let join = |a: Range, b: Range| Range { start: a.start.min(b.start), end: a.end.max(b.end) };
    members.iter().map(|member| member.range).reduce(join).unwrap_or(Range::ALL)
}

/// The series that overlap their ranges.
pub(super) fn overlapping(mut all: Vec<Series>) -> Vec<Series> {
    all.retain(Series::overlaps_range);
    all
}

/// The series cut to their ranges, without those that are then empty.
pub(super) fn cut_to_range(mut all: Vec<Series>) -> Vec<Series> {
    all.iter_mut().for_each(|series| series.trim(0, 0));
    overlapping(all)
}

pub(super) fn to_rates(points: &mut Vec<Point>, counter: Option<Counter>) {
    let rate = |before: Point, Point { time, value }| {
        let per_second = |change| per_second(change, time - before.time);
        let value = match counter.filter(|_| value < before.value) {
            None => per_second(value - before.value),
            Some(Counter { drop_resets: true, .. }) => return None,
            Some(Counter { max, reset, .. }) => match per_second(max - before.value + value) {
                wrapped if reset > 0.0 && wrapped > reset => 0.0,
                wrapped => wrapped,
            },
        };
        Some(Point { time, value })
    };
    let mut kept = 0;
    for later in 1..points.len() {
        if let Some(rate) = rate(points[later - 1], points[later]) {
            points[kept] = rate;
            kept += 1;
        }
    }
    points.truncate(kept);
}

/// What a moving average looks back over, the current point included.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    Points(usize),
    Span(i64),
}

/// The moving average of `points`, starting at the first full window.
pub(super) fn moving_average(points: &[Point], window: Window) -> Vec<Point> {
    let (mut mean, mut oldest, mut averages) = (SlidingMean::default(), 0, Vec::new());
    for (index, &Point { time, value }) in points.iter().enumerate() {
        mean.push(Some(value).filter(|value| !value.is_nan()));
        let reaches_past = |other: usize| match window {
            Window::Points(count) => index - other >= count,
            Window::Span(span) => time - points[other].time >= span,
        };
        while reaches_past(oldest) {
            mean.pop();
            oldest += 1;
        }
        if oldest > 0 || matches!(window, Window::Points(count) if count == index + 1) {
            averages.push(Point { time, value: mean.get().unwrap_or(NULL) });
        }
    }
    averages
}
