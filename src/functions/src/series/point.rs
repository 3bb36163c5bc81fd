//! One point of a series, and the bound on how many a query may hold.

use std::ops;

use skein_base::error::{Result, bail};

use super::time::Range;

/// The value of a bucket that was filled with null, which arithmetic propagates by itself. As in
/// OpenTSDB, a stored NaN counts as null too.
pub const NULL: f64 = f64::NAN;

/// The value of a staleness marker, which a table holds as NULL. It is the NaN that Prometheus uses,
/// and must be told apart before any arithmetic.
pub const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

/// The most points that one query of an expression may read or fill, which take 800 MB.
pub const MAX_POINTS: usize = 50_000_000;

/// From so many points on, work is worth sharing among the cores.
pub const MANY_POINTS: usize = 1 << 16;

pub fn check_size(points: usize) -> Result<()> {
    if points > MAX_POINTS {
        bail!(
            ProgramLimitExceeded,
            "the series would hold more than {MAX_POINTS} points: \
             use longer buckets, a shorter range or fewer series"
        );
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time: i64,
    /// NaN stands for null.
    pub value: f64,
}

impl Point {
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.value.to_bits() == STALE.to_bits()
    }
}

/// Removes the staleness markers, and returns their times.
pub fn take_markers(points: &mut Vec<Point>) -> Vec<i64> {
    if !points.iter().any(Point::is_stale) {
        return Vec::new();
    }
    points.extract_if(.., |point| point.is_stale()).map(|marker| marker.time).collect()
}

/// The indexes of the sorted `points` that lie in `range`, with some more `before` and `after`.
pub fn within(points: &[Point], range: Range, before: usize, after: usize) -> ops::Range<usize> {
    let start = points.partition_point(|point| point.time < range.start);
    let end = match points.last() {
        Some(last) if last.time <= range.end => points.len(),
        _ => points.partition_point(|point| point.time <= range.end),
    };
    start.saturating_sub(before)..points.len().min(end + after)
}
