//! A segment's zone map: the time range of every [`ZONE_ROWS`] consecutive rows.
//!
//! The index follows from the time column and is built when first needed, which keeps it out of
//! the stored format.

use std::ops::Range;
use std::slice;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{Segment, SegmentId, TableDef};

use super::reader::SegmentReader;
use super::time_range::TimeRange;
use crate::columnar::{Column, Positions};

/// Rows sorted by series pass through the whole day again and again, so an hour is found only in
/// zones much shorter than one series' rows.
const ZONE_ROWS: usize = 128;

impl SegmentReader {
    /// Narrows `chunks`, each of which lists its rows in ascending order, to the live rows in
    /// `range`.
    pub async fn restrict(
        &self,
        table: &TableDef,
        segment: &Segment,
        chunks: Vec<Positions>,
        range: TimeRange,
    ) -> Result<Vec<Positions>> {
        let chunks = without_deleted(segment, chunks);
        let range = range.relative_to(TimeRange::of(segment, table));
        let Some(time) = TimeRange::column(table).filter(|_| range != TimeRange::ALL) else {
            return Ok(chunks);
        };
        let frame = self.frame(segment, slice::from_ref(time)).await?;
        let zones = async {
            let starts = (0..frame.len).step_by(ZONE_ROWS);
            extents(&frame.columns[0], starts.map(|start| start..frame.len.min(start + ZONE_ROWS)))
        };
        let zones = self.cache.get_or_compute(ZonesKey(segment.id), zones).await?;

        let mut kept = Vec::new();
        for mut rows in chunks {
            let span = rows.span();
            let spanned = span.start / ZONE_ROWS..span.end.div_ceil(ZONE_ROWS);
            if !zones[spanned.clone()].iter().all(|&zone| range.encloses(zone)) {
                let touched: Vec<_> =
                    spanned.clone().filter(|&at| range.overlaps(zones[at])).collect();
                if touched.is_empty() {
                    continue;
                }
                if matches!(rows, Positions::Range(_)) && 2 * touched.len() <= spanned.len() {
                    let part = |at: &usize| {
                        Positions::Range(
                            span.start.max(at * ZONE_ROWS)..span.end.min((at + 1) * ZONE_ROWS),
                        )
                    };
                    rows = Positions::concat(&touched.iter().map(part).collect::<Vec<_>>());
                }
                rows = rows.filter(&frame.columns[0].is_between(&rows, range.start, range.end));
            }
            kept.extend(Some(rows).filter(|rows| !rows.is_empty()));
        }
        Ok(kept)
    }
}

pub(super) fn without_deleted(segment: &Segment, mut chunks: Vec<Positions>) -> Vec<Positions> {
    let deleted = segment.deleted.rows();
    if !deleted.is_empty() {
        for rows in &mut chunks {
            let Range { start, end } = rows.span();
            if deleted.range_cardinality(start as u32..end as u32) > 0 {
                *rows =
                    Positions::List(rows.iter().filter(|row| !deleted.contains(*row)).collect());
            }
        }
        chunks.retain(|rows| !rows.is_empty());
    }
    chunks
}

/// The time range of each range of rows. The ranges lie end to end from row 0.
pub(super) fn extents(
    time: &Column,
    ranges: impl Iterator<Item = Range<usize>>,
) -> Result<Vec<TimeRange>> {
    let ranges: Vec<_> = ranges.collect();
    let times = time.take(&Positions::Range(0..ranges.last().map_or(0, |rows| rows.end)))?;
    let times = times.as_primitive::<TimestampMicrosecondType>().values();
    let extent = |rows: &Range<usize>| {
        let extremes = |(first, last): (i64, i64), &time: &i64| (first.min(time), last.max(time));
        let (first, last) = times[rows.clone()].iter().fold((i64::MAX, i64::MIN), extremes);
        TimeRange::spanning(first, last)
    };
    Ok(ranges.iter().map(extent).collect())
}

/// The cache key of a segment's zone map.
#[derive(PartialEq, Eq, Hash)]
struct ZonesKey(SegmentId);

impl CacheKey for ZonesKey {
    type Value = Vec<TimeRange>;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, zones: &Self::Value) -> usize {
        size_of_val(zones.as_slice())
    }
}
