//! A series in memory, and what is done to one series at a time.

use std::collections::BTreeSet;

use skein_functions::series::point::{NULL, Point};
use skein_functions::series::{SlidingMean, Tags, per_second};

use super::query::Counter;

#[derive(Clone, Debug, Default)]
pub struct Series {
    pub metric: String,
    pub tags: Tags,
    /// The tag keys that differ among the series that were aggregated into this one.
    pub aggregate_tags: BTreeSet<String>,
    /// Sorted by time, with at most one point for each time.
    pub points: Vec<Point>,
}

impl Series {
    /// A series named after the first of `members`, with the tags that all of them share.
    pub(super) fn made_from(members: &[Series], points: Vec<Point>) -> Self {
        let Some(first) = members.first() else { return Self::default() };
        let mut tags = first.tags.clone();
        tags.retain(|key, value| members.iter().all(|other| other.tags.get(key) == Some(value)));
        let keys =
            members.iter().flat_map(|member| member.tags.keys().chain(&member.aggregate_tags));
        let others: BTreeSet<_> = keys.filter(|key| !tags.contains_key(*key)).collect();
        let aggregate_tags = others.into_iter().cloned().collect();
        Self { metric: first.metric.clone(), tags, aggregate_tags, points }
    }

    pub(super) fn values(&self) -> impl DoubleEndedIterator<Item = f64> {
        self.points.iter().map(|point| point.value).filter(|value| !value.is_nan())
    }
}

pub(super) fn without_empty(mut all: Vec<Series>) -> Vec<Series> {
    all.retain(|series| !series.points.is_empty());
    all
}

pub(super) fn rates(points: &[Point], counter: Option<Counter>) -> Vec<Point> {
    let rate = |&[before, Point { time, value }]: &[Point; 2]| {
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
    points.array_windows().filter_map(rate).collect()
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
