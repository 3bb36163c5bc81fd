//! Cuts a fragment's rows into slices that later queries will ask for again.
//!
//! Every row in range is in exactly one slice. A segment that lies wholly in range is one slice,
//! with no bounds in its key. A segment that holds an end of the range is cut at the next hour and
//! the next quarter of the day, so that as the end moves only the minutes up to the hour are new.
//! [`Granularity`] says how finely the rest is cut.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, bail};
use skein_catalog::{ColumnDef, Segment, TableDef};
use skein_storage::scan::TimeRange;

use super::fragment::Fragment;
use super::seams::{KeyGroupSubset, Seams};

const HOUR: i64 = 3_600_000_000;
const QUARTER_DAY: i64 = 6 * HOUR;
const QUARTERS_IN_A_DAY: usize = 4;

/// Where a fragment allows its rows to be divided.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum SliceBoundary {
    Anywhere,
    BetweenDays,
    /// Between key groups only. Holds the table's time column.
    BetweenKeyGroups(ColumnDef),
    /// Not by time. The rows may still be divided by a key.
    Nowhere,
}

/// How finely to cut a segment that holds an end of the range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Granularity {
    /// No cuts, since nothing will be cached.
    Whole,
    /// One cut at the hour and one at the quarter day. Each slice may repeat every group, and so
    /// adds to every merge.
    Coarse,
    /// A cut at each hour up to the quarter day, and at each quarter after. For states that are
    /// grouped by time, where more slices add little to a merge and leave less to compute when a
    /// new hour starts.
    Fine,
}

/// The rows that one cache entry covers: parts of segments, within a range of time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Slice {
    /// The slice's segments, each with the key groups taken from it. Not empty, and in the table's
    /// order.
    pub(super) parts: Vec<(Arc<Segment>, KeyGroupSubset)>,
    /// The time range, with only those bounds that exclude some row of the parts.
    pub(super) range: TimeRange,
}

impl Slice {
    /// The slice's first segment, which is its only one if the fragment may be cut anywhere.
    pub(crate) fn segment(&self) -> &Segment {
        &self.parts[0].0
    }

    pub(crate) fn map_segments(&self, map: impl Fn(&Segment) -> Arc<Segment>) -> Self {
        let parts = self.parts.iter().map(|(segment, subset)| (map(segment), subset.clone()));
        Self { parts: parts.collect(), range: self.range }
    }

    /// Estimates the slice's rows. Seams and remaining key groups have too few to count.
    pub(super) fn rows(&self, table: &TableDef) -> usize {
        let rows = |(segment, subset): &(Arc<Segment>, KeyGroupSubset)| match subset {
            KeyGroupSubset::All | KeyGroupSubset::Enclosed { .. } => {
                self.range.rows_of(segment, table)
            }
            KeyGroupSubset::Remaining { .. } | KeyGroupSubset::Listed(_) => 0,
        };
        self.parts.iter().map(rows).sum()
    }

    /// The times that the slice's rows may have.
    pub(super) fn extent(&self, table: &TableDef) -> TimeRange {
        let extents = self.parts.iter().map(|(segment, _)| TimeRange::of(segment, table));
        self.range.intersection(extents.reduce(TimeRange::hull).unwrap_or(TimeRange::ALL))
    }
}

impl Fragment {
    /// `seams` are those of the input's segments, if they are known already.
    pub(super) async fn slices(
        &self,
        granularity: Granularity,
        seams: Option<Arc<Seams>>,
    ) -> Result<Vec<Slice>> {
        let input = self.main();
        let extent = |segment: &Segment| input.extent(segment);
        let whole = |segments: &[Arc<Segment>]| {
            let extent = segments.iter().map(|segment| extent(segment)).reduce(TimeRange::hull)?;
            let parts = segments.iter().map(|segment| (segment.clone(), KeyGroupSubset::All));
            Some(Slice { parts: parts.collect(), range: input.filter.range.relative_to(extent) })
        };
        let mut slices = Vec::new();
        match &self.boundary {
            SliceBoundary::Anywhere => {
                let ranges = cut_at(input.filter.range, &self.thresholds, granularity);
                for segment in &input.segments {
                    let slice = |range| Slice {
                        parts: vec![(segment.clone(), KeyGroupSubset::All)],
                        range,
                    };
                    let split = |&range| split_range(range, extent(segment), granularity);
                    slices.extend(ranges.iter().flat_map(split).map(slice));
                }
            }
            SliceBoundary::BetweenDays => {
                slices.extend(input.segments.chunk_by(|a, b| a.day == b.day).filter_map(whole))
            }
            SliceBoundary::Nowhere => bail!(InternalError, "a fragment cannot be sliced"),
            SliceBoundary::BetweenKeyGroups(time) => {
                let seams = match seams {
                    Some(seams) => seams,
                    None => Seams::of(&input.source, time, &input.segments).await?,
                };
                let newest = input.segments.iter().map(|segment| extent(segment).end).max();
                for (segment, shared) in input.segments.iter().zip(&seams.shared) {
                    let slice =
                        |subset, range| Slice { parts: vec![(segment.clone(), subset)], range };
                    let (extent, newest) = (extent(segment), newest.unwrap_or(i64::MAX));
                    let range = input.filter.range.relative_to(extent);
                    let stable = if granularity == Granularity::Whole {
                        range
                    } else {
                        stable_range(range, extent, newest)
                    };
                    let mut aligned = split_range(stable, extent, granularity);
                    aligned.retain(|&subrange| is_aligned(subrange));
                    slices.extend(aligned.iter().map(|&subrange| {
                        slice(
                            KeyGroupSubset::Enclosed { shared: shared.within(subrange) },
                            subrange,
                        )
                    }));
                    if stable != TimeRange::ALL {
                        let shared = shared.key_groups.clone();
                        slices.push(slice(
                            KeyGroupSubset::Remaining { shared, taken: aligned },
                            range,
                        ));
                    }
                }
                for seam in
                    seams.seams.iter().filter(|seam| input.filter.range.overlaps(seam.extent))
                {
                    let parts = seam.parts.iter();
                    let parts = parts.map(|(index, key_groups)| {
                        (input.segments[*index].clone(), KeyGroupSubset::Listed(key_groups.clone()))
                    });
                    slices.push(Slice {
                        parts: parts.collect(),
                        range: input.filter.range.relative_to(seam.extent),
                    });
                }
            }
        }
        Ok(slices)
    }
}

/// The part of `range` whose key groups have probably ended, in a segment that newer rows follow.
/// Each key group that continues changes its slice's cache key, so the last hour or so gets a slice
/// of its own.
fn stable_range(range: TimeRange, extent: TimeRange, newest: i64) -> TimeRange {
    let end = newest.saturating_sub(HOUR / 2).div_euclid(HOUR).saturating_mul(HOUR);
    let rows = range.intersection(extent);
    match extent.end < newest && rows.start < end && end < rows.end {
        true => TimeRange { end, ..range },
        false => range,
    }
}

/// `range` cut at the `thresholds` within it, if the slices will be cached.
fn cut_at(range: TimeRange, thresholds: &[i64], granularity: Granularity) -> Vec<TimeRange> {
    let is_cut =
        |at: &i64| granularity != Granularity::Whole && range.start < *at && *at < range.end;
    let cuts = thresholds.iter().copied().filter(is_cut).sorted();
    let ends = [range.start].into_iter().chain(cuts).chain([range.end]);
    ends.tuple_windows().map(|(start, end)| TimeRange { start, end }).collect()
}

/// Splits the part of `extent` that is in `range` into the ranges of its slices.
fn split_range(range: TimeRange, extent: TimeRange, granularity: Granularity) -> Vec<TimeRange> {
    if !range.overlaps(extent) {
        return Vec::new();
    }
    let TimeRange { start, end } = range.relative_to(extent);
    let mut cuts = Vec::new();
    for (edge, inwards) in [(start, 1), (end, -1)] {
        if granularity == Granularity::Whole || edge == i64::MIN || edge == i64::MAX {
            continue;
        }
        let distance = |step: i64| (-inwards * edge).rem_euclid(step);
        let every = |step: i64| (0..).map(move |n| distance(step) + n * step);
        let max_cuts = if granularity == Granularity::Fine { usize::MAX } else { 1 };
        let hours = every(HOUR).take_while(|&hour| hour < distance(QUARTER_DAY)).take(max_cuts);
        let quarters = every(QUARTER_DAY).take(max_cuts.min(QUARTERS_IN_A_DAY));
        cuts.extend(hours.chain(quarters).map(|distance| edge + inwards * distance));
    }
    let cuts = cuts
        .into_iter()
        .filter(|&point| start < point && point < end)
        .chain([start, end])
        .sorted()
        .dedup();
    let ranges = cuts.tuple_windows().map(|(start, end)| TimeRange { start, end });
    ranges
        .filter(|subrange| subrange.overlaps(extent))
        .map(|subrange| subrange.relative_to(extent))
        .collect()
}

/// Whether the bounds are whole hours.
pub(super) fn is_aligned(range: TimeRange) -> bool {
    (range.start == i64::MIN || range.start % HOUR == 0)
        && (range.end == i64::MAX || range.end % HOUR == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: TimeRange = TimeRange { start: 0, end: 24 * HOUR };

    fn hours(start: f64, end: f64) -> TimeRange {
        // Infinities saturate, to the extremes that stand for no bound.
        TimeRange { start: (start * HOUR as f64) as i64, end: (end * HOUR as f64) as i64 }
    }

    #[test]
    fn an_edge_is_cut_at_the_hour_and_the_quarter_day() {
        let expected = [hours(9.5, 10.0), hours(10.0, 12.0), hours(12.0, f64::INFINITY)];
        assert_eq!(split_range(hours(9.5, 100.0), DAY, Granularity::Coarse), expected);
    }

    #[test]
    fn fine_granularity_cuts_at_each_hour_and_then_at_each_quarter() {
        let (past, future) = (f64::NEG_INFINITY, f64::INFINITY);
        let between = |cuts: &[f64]| cuts.array_windows().map(|&[a, b]| hours(a, b)).collect_vec();
        let fine = |start, end| split_range(hours(start, end), DAY, Granularity::Fine);
        assert_eq!(fine(9.5, 100.0), between(&[9.5, 10.0, 11.0, 12.0, 18.0, future]));
        assert_eq!(fine(-50.0, 14.5), between(&[past, 6.0, 12.0, 13.0, 14.0, 14.5]));
    }

    #[test]
    fn a_segment_wholly_in_range_has_no_bounds() {
        assert_eq!(split_range(hours(-0.5, 24.5), DAY, Granularity::Coarse), [TimeRange::ALL]);
    }

    #[test]
    fn a_range_within_an_hour_is_not_cut() {
        assert_eq!(split_range(hours(9.25, 9.75), DAY, Granularity::Coarse), [hours(9.25, 9.75)]);
    }
}
