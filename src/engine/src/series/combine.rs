//! One series from several whose points need not line up.
//!
//! The result has a point at every time that any member has. A member gives nothing before its
//! first point or after its last; between two of its points it gives what the [`Gap`] rule says.

use skein_functions::series::aggregator::{Aggregator, Gap};
use skein_functions::series::point::Point;
use tokio::task::coop::consume_budget;

use super::points::{Series, hull};

/// Reads a series at ever later times.
pub(super) struct Cursor<'a> {
    points: &'a [Point],
    /// The first point that is later than the last time asked for.
    next: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(points: &'a [Point]) -> Self {
        Self { points, next: 0 }
    }

    fn next_time(&self) -> Option<i64> {
        self.points.get(self.next).map(|point| point.time)
    }

    pub(super) fn value_at(&mut self, time: i64, gap: Gap) -> Option<f64> {
        while self.next_time().is_some_and(|next| next <= time) {
            self.next += 1;
        }
        let before = self.points[..self.next].last()?;
        if before.time == time {
            return Some(before.value);
        }
        let after = self.points.get(self.next)?;
        match gap {
            // Infinities have no difference.
            Gap::Interpolated if before.value == after.value => Some(before.value),
            Gap::Interpolated => {
                let (elapsed, whole) =
                    ((time - before.time) as f64, (after.time - before.time) as f64);
                Some(before.value + elapsed * (after.value - before.value) / whole)
            }
            Gap::Previous => Some(before.value),
            Gap::Zero => Some(0.0),
            Gap::Nothing => None,
        }
    }
}

/// Aggregates `members` into one series, skipping nulls.
pub(super) async fn aggregate(members: &mut [Series], aggregator: Aggregator) -> Series {
    let mut values = Vec::with_capacity(members.len());
    let reduce = |given: &[f64]| {
        values.clear();
        values.extend(given.iter().filter(|value| !value.is_nan()));
        Some(aggregator.reduction.of(&values))
    };
    combine(members, aggregator.gap, reduce).await
}

/// Applies `operation` to two series, where they overlap.
pub(super) async fn pairwise(
    pair: &mut [Series],
    operation: fn(f64, f64) -> Option<f64>,
) -> Series {
    let apply = |given: &[f64]| match *given {
        [left, right] => operation(left, right),
        _ => None,
    };
    combine(pair, Gap::Interpolated, apply).await
}

async fn combine(
    members: &mut [Series],
    gap: Gap,
    mut reduce: impl FnMut(&[f64]) -> Option<f64>,
) -> Series {
    // A member's point beyond its own range must not appear within that of another.
    let whole = hull(members);
    for member in members.iter_mut() {
        let own = member.range;
        member.trim((own.start == whole.start).into(), (own.end == whole.end).into());
    }
    let mut cursors: Vec<_> = members.iter().map(|member| Cursor::new(&member.points)).collect();
    let (mut given, mut points) = (Vec::with_capacity(members.len()), Vec::new());
    while let Some(time) = cursors.iter().filter_map(Cursor::next_time).min() {
        given.clear();
        for cursor in &mut cursors {
            match cursor.points.get(cursor.next) {
                // Buckets line up, so this is by far the commonest case.
                Some(point) if point.time == time => {
                    given.push(point.value);
                    cursor.next += 1;
                }
                _ => given.extend(cursor.value_at(time, gap)),
            }
        }
        points.extend(reduce(&given).map(|value| Point { time, value }));
        // Many series that never line up take long, and the statement may be cancelled.
        consume_budget().await;
    }
    Series::made_from(members, points)
}
