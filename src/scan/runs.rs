//! Where in a segment the times and the clusters lie.
//!
//! Both indexes follow from the stored columns and know nothing of any query. They are built when
//! first needed, which keeps them out of the stored format.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{binary, col, lit};
use skein_catalog::{ColumnDef, Segment, SegmentId, TableDef};

use super::reader::Reader;
use super::time_range::TimeRange;
use crate::cache::{Key, Kind};
use crate::columnar::{Column, Predicate, Rows, run_starts};
use crate::error::Result;

/// Rows sorted by series pass through the whole day again and again, so an hour is found only in
/// zones much shorter than one series' run.
const ZONE_ROWS: usize = 128;

/// The runs of rows that share a cluster key, in stored order.
pub(crate) struct Clusters {
    /// The first row of each, and then the number of rows.
    starts: Vec<u32>,
    pub(crate) extents: Vec<TimeRange>,
    /// Equal for equal keys, in any segment. Different keys rarely share one.
    pub(crate) fingerprints: Vec<u64>,
}

impl Clusters {
    pub(crate) fn rows(&self, clusters: Range<usize>) -> Range<usize> {
        self.starts[clusters.start] as usize..self.starts[clusters.end] as usize
    }
}

impl Reader {
    /// Narrows `chunks`, each of which lists its rows upwards, to the rows in `range`.
    pub(crate) async fn restrict(
        &self,
        table: &TableDef,
        segment: &Segment,
        chunks: Vec<Rows>,
        range: TimeRange,
    ) -> Result<Vec<Rows>> {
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

        let instant =
            |micros| ScalarValue::Int64(Some(micros)).cast_to(frame.columns[0].data_type());
        let bound = |op, micros| {
            binary(col(&time.name, &frame.schema)?, op, lit(instant(micros)?), &frame.schema)
        };
        let (start, end) = (bound(Operator::GtEq, range.start)?, bound(Operator::Lt, range.end)?);
        let within =
            Predicate::new(&binary(start, Operator::And, end, &frame.schema)?, &frame, frame.len)?;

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
                if matches!(rows, Rows::Range(_)) && 2 * touched.len() <= spanned.len() {
                    let part = |at: &usize| {
                        Rows::Range(
                            span.start.max(at * ZONE_ROWS)..span.end.min((at + 1) * ZONE_ROWS),
                        )
                    };
                    rows = Rows::concat(&touched.iter().map(part).collect::<Vec<_>>());
                }
                within.retain(&mut rows)?;
            }
            kept.extend(Some(rows).filter(|rows| !rows.is_empty()));
        }
        Ok(kept)
    }

    /// The clusters of a segment whose table has a cluster key, and `time` as its partition column.
    pub(crate) async fn clusters(
        &self,
        table: &TableDef,
        time: &ColumnDef,
        segment: &Segment,
    ) -> Result<Arc<Clusters>> {
        let build = async {
            let key = table.columns.iter().filter(|column| table.cluster_by.contains(&column.id));
            let key = self.frame(segment, &key.cloned().collect::<Vec<_>>()).await?;
            let times = self.frame(segment, slice::from_ref(time)).await?;

            let starts =
                run_starts(&key.columns.iter().collect::<Vec<_>>(), &Rows::Range(0..key.len))?;
            let mut starts: Vec<u32> = starts.set_indices_u32().collect();
            let mut fingerprints = vec![0; starts.len()];
            let first_rows = Rows::List(starts.clone());
            let values = key.columns.iter().map(|column| column.take(&first_rows));
            create_hashes(
                values.collect::<Result<Vec<_>>>()?,
                &RandomState::with_seed(0),
                &mut fingerprints,
            )?;

            starts.push(key.len as u32);
            let runs = starts.windows(2).map(|run| run[0] as usize..run[1] as usize);
            Ok(Clusters { extents: extents(&times.columns[0], runs)?, starts, fingerprints })
        };
        self.cache.get_or_compute(ClustersKey(segment.id), build).await
    }
}

/// The times that each run holds. The runs lie end to end from row 0.
fn extents(time: &Column, runs: impl Iterator<Item = Range<usize>>) -> Result<Vec<TimeRange>> {
    let runs: Vec<_> = runs.collect();
    let times = time.take(&Rows::Range(0..runs.last().map_or(0, |run| run.end)))?;
    let times = times.as_primitive::<TimestampMicrosecondType>().values();
    let extent = |run: &Range<usize>| {
        let extremes = |(first, last): (i64, i64), &time: &i64| (first.min(time), last.max(time));
        let (first, last) = times[run.clone()].iter().fold((i64::MAX, i64::MIN), extremes);
        TimeRange::spanning(first, last)
    };
    Ok(runs.iter().map(extent).collect())
}

/// The times in each [`ZONE_ROWS`] rows.
#[derive(PartialEq, Eq, Hash)]
struct ZonesKey(SegmentId);

impl Key for ZonesKey {
    type Value = Vec<TimeRange>;
    const KIND: Kind = Kind::Index;

    fn bytes(&self, zones: &Self::Value) -> usize {
        size_of_val(zones.as_slice())
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ClustersKey(SegmentId);

impl Key for ClustersKey {
    type Value = Clusters;
    const KIND: Kind = Kind::Index;

    fn bytes(&self, clusters: &Clusters) -> usize {
        clusters.starts.len() * (size_of::<u32>() + size_of::<TimeRange>() + size_of::<u64>())
    }
}
