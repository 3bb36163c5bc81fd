//! Slides a function's window over a series, from step to step.

use std::ops;

use skein_base::memory::checkpoint;
use skein_functions::series::point::{Point, STALE};

use crate::labels::Labels;
use crate::over_time::{OverTime, Window};
use crate::steps::Steps;
use crate::vector::{Series, Vector, scalar_at};

/// Only about every hundredth checkpoint yields, and a query is cancelled only then.
const POINTS_PER_CHECKPOINT: usize = 1 << 12;

/// For each step, the `length` of time that ends `offset` before it, or before `at`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub(crate) length: i64,
    pub(crate) offset: i64,
    pub(crate) at: Option<i64>,
}

impl Windows {
    #[inline]
    pub(crate) fn end(self, time: i64) -> i64 {
        self.at.unwrap_or(time) - self.offset
    }

    /// The steps whose windows may hold some of the `points`.
    pub(crate) fn steps_over(self, points: &[Point], steps: Steps) -> ops::Range<usize> {
        match (points.first().zip(points.last()), self.at) {
            (None, _) => 0..0,
            (_, Some(_)) => 0..steps.count,
            (Some((first, last)), None) => {
                steps.between(first.time + self.offset, last.time + self.offset + self.length - 1)
            }
        }
    }

    /// The function's value at each step. The `points` are in order of time.
    pub(crate) async fn apply(
        self,
        (function, parameter): (OverTime, &Vector),
        labels: Labels,
        points: &[Point],
        steps: Steps,
    ) -> Option<Series> {
        let span = self.steps_over(points, steps);
        let (mut values, mut start, mut end, mut read) = (Vec::with_capacity(span.len()), 0, 0, 0);
        for step in span.clone() {
            let time = steps.time(step);
            let (after, until) = (self.end(time) - self.length, self.end(time));
            while points.get(end).is_some_and(|point| point.time <= until) {
                end += 1;
            }
            while start < end && points[start].time <= after {
                start += 1;
            }
            let window = Window { points: &points[start..end], after, until, time };
            let value = (start < end).then(|| function.of(&window, scalar_at(parameter, step)));
            values.push(value.flatten().unwrap_or(STALE));
            read += end - start;
            while read > POINTS_PER_CHECKPOINT {
                read -= POINTS_PER_CHECKPOINT;
                checkpoint().await;
            }
        }
        Series::from_values(labels, span.start, values)
    }
}
