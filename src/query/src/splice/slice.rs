//! Cutting a fragment's rows into slices that later queries will ask for again.
//!
//! Every row in range is in exactly one slice. A segment that lies wholly in range is one slice,
//! with no bounds in its key. One that an end of the range falls in is cut at the next hour and the
//! next quarter of the day, so that as the end moves only the minutes up to the hour are new.
//! How finely the rest is cut is its [`Grain`].

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Segment, TableDef};
use skein_storage::scan::{SegmentTable, TimeRange, known_value};

use super::fragment::Fragment;
use super::program::{input_schema, midnight};
use super::seams::{Pick, Seams};

const HOUR: i64 = 3_600_000_000;
const QUARTER_DAY: i64 = 6 * HOUR;
const QUARTERS_IN_A_DAY: usize = 4;

/// The segments of a day are held in memory together if they are to be one slice.
const MOST_ROWS_IN_A_DAY: u64 = 1 << 24;

/// Where a fragment allows its rows to be divided.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Cut {
    Anywhere,
    BetweenDays,
    /// Holds the table's time column.
    BetweenKeyGroups(ColumnDef),
}

/// How a segment that an end of the range falls in is cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grain {
    /// Not at all, since nothing will be kept.
    Whole,
    /// Once at the hour and once at the quarter day: each slice may repeat every group, and so adds
    /// to every merge.
    Coarse,
    /// At each hour up to the quarter day, and at each quarter after. For states that are divided
    /// by time, where more slices add little to a merge and leave less to compute when an hour turns.
    Fine,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slice {
    /// Not empty, and in the table's order.
    pub(super) parts: Vec<(Arc<Segment>, Pick)>,
    /// Only the bounds that leave out some row of the parts.
    pub(super) range: TimeRange,
}

impl Slice {
    /// Its first segment: the only one, where the fragment may be cut anywhere.
    pub fn segment(&self) -> &Segment {
        &self.parts[0].0
    }

    pub fn map_segments(&self, map: impl Fn(&Segment) -> Arc<Segment>) -> Self {
        let parts = self.parts.iter().map(|(segment, pick)| (map(segment), pick.clone()));
        Self { parts: parts.collect(), range: self.range }
    }

    /// About how many rows it has. The leftovers of clusters are too few to count.
    pub(super) fn rows(&self, table: &TableDef) -> usize {
        let rows = |(segment, pick): &(Arc<Segment>, Pick)| match pick {
            Pick::All | Pick::Enclosed { .. } => self.range.rows_of(segment, table),
            Pick::Remaining { .. } | Pick::Listed(_) => 0,
        };
        self.parts.iter().map(rows).sum()
    }

    /// Whether it would be asked for again after the range has moved.
    pub(super) fn is_aligned(&self) -> bool {
        is_aligned(self.range)
    }
}

impl Fragment {
    pub(super) async fn slices(&self, grain: Grain) -> Result<Vec<Slice>> {
        let extent = |segment: &Segment| TimeRange::of(segment, &self.source.table.def);
        let mut slices = Vec::new();
        match &self.cut {
            Cut::Anywhere => {
                for segment in &self.segments {
                    let slice = |range| Slice { parts: vec![(segment.clone(), Pick::All)], range };
                    let windows = windows(self.filter.range, extent(segment), grain);
                    slices.extend(windows.into_iter().map(slice));
                }
            }
            Cut::BetweenDays => {
                for day in self.segments.chunk_by(|a, b| a.day == b.day) {
                    let extent = day.iter().map(|segment| extent(segment)).reduce(TimeRange::hull);
                    let range = self.filter.range.relative_to(extent.unwrap_or(TimeRange::ALL));
                    slices.push(Slice {
                        parts: day.iter().map(|segment| (segment.clone(), Pick::All)).collect(),
                        range,
                    });
                }
            }
            Cut::BetweenKeyGroups(time) => {
                let seams = Seams::of(&self.source, time, &self.segments).await?;
                let newest = self.segments.iter().map(|segment| extent(segment).end).max();
                for (segment, shared) in self.segments.iter().zip(&seams.shared) {
                    let slice = |pick, range| Slice { parts: vec![(segment.clone(), pick)], range };
                    let (extent, newest) = (extent(segment), newest.unwrap_or(i64::MAX));
                    let range = self.filter.range.relative_to(extent);
                    let settled =
                        if grain == Grain::Whole { range } else { settled(range, extent, newest) };
                    let mut aligned = windows(settled, extent, grain);
                    aligned.retain(|&window| is_aligned(window));
                    slices.extend(aligned.iter().map(|&window| {
                        slice(Pick::Enclosed { shared: shared.within(window) }, window)
                    }));
                    if settled != TimeRange::ALL {
                        let shared = shared.clusters.clone();
                        slices.push(slice(Pick::Remaining { shared, taken: aligned }, range));
                    }
                }
                for seam in
                    seams.seams.iter().filter(|seam| self.filter.range.overlaps(seam.extent))
                {
                    let parts = seam.parts.iter();
                    let parts = parts.map(|(at, clusters)| {
                        (self.segments[*at].clone(), Pick::Listed(clusters.clone()))
                    });
                    slices.push(Slice {
                        parts: parts.collect(),
                        range: self.filter.range.relative_to(seam.extent),
                    });
                }
            }
        }
        Ok(slices)
    }
}

/// The part of `range` whose clusters have likely ended, in a segment that newer rows follow.
/// Each cluster that goes on changes its slice's key, so the last hour or so is kept apart.
fn settled(range: TimeRange, extent: TimeRange, newest: i64) -> TimeRange {
    let end = newest.saturating_sub(HOUR / 2).div_euclid(HOUR).saturating_mul(HOUR);
    let rows = range.intersection(extent);
    match extent.end < newest && rows.start < end && end < rows.end {
        true => TimeRange { end, ..range },
        false => range,
    }
}

/// Divides the part of `extent` that is in `range`.
fn windows(range: TimeRange, extent: TimeRange, grain: Grain) -> Vec<TimeRange> {
    let TimeRange { start, end } = range.relative_to(extent);
    let mut cuts = Vec::new();
    for (edge, inwards) in [(start, 1), (end, -1)] {
        if grain == Grain::Whole || edge == i64::MIN || edge == i64::MAX {
            continue;
        }
        let distance = |step: i64| (-inwards * edge).rem_euclid(step);
        let every = |step: i64| (0..).map(move |n| distance(step) + n * step);
        let most = if grain == Grain::Fine { usize::MAX } else { 1 };
        let hours = every(HOUR).take_while(|&hour| hour < distance(QUARTER_DAY)).take(most);
        let quarters = every(QUARTER_DAY).take(most.min(QUARTERS_IN_A_DAY));
        cuts.extend(hours.chain(quarters).map(|distance| edge + inwards * distance));
    }
    let cuts = cuts
        .into_iter()
        .filter(|&cut| start < cut && cut < end)
        .chain([start, end])
        .sorted()
        .dedup();
    let windows = cuts.tuple_windows().map(|(start, end)| TimeRange { start, end });
    windows
        .filter(|window| window.overlaps(extent))
        .map(|window| window.relative_to(extent))
        .collect()
}

fn is_aligned(range: TimeRange) -> bool {
    (range.start == i64::MIN || range.start % HOUR == 0)
        && (range.end == i64::MAX || range.end % HOUR == 0)
}

/// Whether it pays to slice by days, and `key` is sure to differ between any two of them.
pub(super) fn distinguishes_days(
    key: &Expr,
    source: &SegmentTable,
    segments: &[Arc<Segment>],
) -> bool {
    let days: Vec<_> = segments.chunk_by(|a, b| a.day == b.day).collect();
    let fits = |day: &&[Arc<Segment>]| {
        day.iter().map(|segment| segment.rows).sum::<u64>() <= MOST_ROWS_IN_A_DAY
    };
    // Two days may be the ends of a range with nothing between, and then no slice would come again.
    if days.len() < 3 || !days.iter().all(fits) {
        return false;
    }
    values_by_segment(key, source, segments).is_some_and(|values| {
        let days_and_values = segments.iter().map(|segment| segment.day).zip(values).unique();
        days_and_values.map(|(_, value)| value).all_unique()
    })
}

/// The value of `key` in each segment, if the catalog shows that it has but one in each.
fn values_by_segment(
    key: &Expr,
    source: &SegmentTable,
    segments: &[Arc<Segment>],
) -> Option<Vec<ScalarValue>> {
    let (def, columns) = (&source.table.def, source.columns_of([key]));
    let schema = input_schema(def, &columns);
    let planned = DFSchema::try_from(schema.clone()).ok()?;
    let key =
        create_physical_expr(key, &planned, &ExecutionProps::new(), &Default::default()).ok()?;
    let value = |segment: &Arc<Segment>| {
        let known = columns.iter().map(|column| known_value(segment, column).ok()?);
        let row: Vec<ArrayRef> =
            known.chain([midnight(def, segment).ok()]).collect::<Option<_>>()?;
        let value = key.evaluate(&RecordBatch::try_new(schema.clone(), row).ok()?).ok()?;
        ScalarValue::try_from_array(&value.into_array(1).ok()?, 0).ok()
    };
    segments.iter().map(value).collect()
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
        assert_eq!(windows(hours(9.5, 100.0), DAY, Grain::Coarse), expected);
    }

    #[test]
    fn a_fine_grain_cuts_at_each_hour_and_then_at_each_quarter() {
        let (past, future) = (f64::NEG_INFINITY, f64::INFINITY);
        let between = |cuts: &[f64]| cuts.array_windows().map(|&[a, b]| hours(a, b)).collect_vec();
        let fine = |start, end| windows(hours(start, end), DAY, Grain::Fine);
        assert_eq!(fine(9.5, 100.0), between(&[9.5, 10.0, 11.0, 12.0, 18.0, future]));
        assert_eq!(fine(-50.0, 14.5), between(&[past, 6.0, 12.0, 13.0, 14.0, 14.5]));
    }

    #[test]
    fn a_segment_wholly_in_range_has_no_bounds() {
        assert_eq!(windows(hours(-0.5, 24.5), DAY, Grain::Coarse), [TimeRange::ALL]);
    }

    #[test]
    fn a_range_within_an_hour_is_not_cut() {
        assert_eq!(windows(hours(9.25, 9.75), DAY, Grain::Coarse), [hours(9.25, 9.75)]);
    }
}
