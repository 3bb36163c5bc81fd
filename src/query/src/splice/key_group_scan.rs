//! Finds seams with a plan, so that workers can find them and the front end reads no segment.
//!
//! ```text
//! Join: semi, on fingerprint                     Join: semi, on fingerprint
//!   Filter: count(*) > 1                           KeyGroupScan: the small segments
//!     Aggregate: by fingerprint                    KeyGroupScan: all segments
//!       KeyGroupScan: the large segments
//!   KeyGroupScan: the large segments
//! ```
//!
//! The first plan shuffles every fingerprint, and its result is cached. While rows arrive only the
//! second runs, which broadcasts the fingerprints of the new segments.

use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, UInt64Array,
};
use datafusion::arrow::datatypes::{
    DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type, UInt64Type,
};
use datafusion::common::JoinType;
use datafusion::error::Result as PlanResult;
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident, lit};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::admission::admit;
use skein_base::error::Result;
use skein_base::exec::{Leaf, LeafExec};
use skein_catalog::{ColumnDef, Segment};
use skein_storage::columnar::CHUNK_ROWS;
use skein_storage::scan::{SegmentTable, TimeRange};

use super::exec::embedded;
use super::seams::{Candidate, Seams, SeamsKey, large_segments};

const FINGERPRINT: &str = "fingerprint";

/// The fields of a [`Candidate`].
static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = [
        ("segment", DataType::UInt64),
        ("key_group", DataType::UInt32),
        (FINGERPRINT, DataType::UInt64),
        ("start", DataType::Int64),
        ("end", DataType::Int64),
    ];
    Arc::new(Schema::new(fields.map(|(name, ty)| Field::new(name, ty, false)).to_vec()))
});

pub(crate) type RunPlan<'a> =
    &'a (dyn Fn(LogicalPlan) -> BoxFuture<'a, PlanResult<Vec<RecordBatch>>> + Sync);

/// The leaf behind `KeyGroupScanExec`: yields a row for each key group of some segments.
#[derive(Clone)]
pub(crate) struct KeyGroupScan {
    pub(crate) source: SegmentTable,
    pub(crate) time: ColumnDef,
    /// All of a fragment's segments, so that each is read by the worker that computes its slices.
    pub(crate) segments: Vec<Arc<Segment>>,
    /// For each of them, the index that its rows carry. Without one it is not read.
    pub(crate) indexes: Vec<Option<usize>>,
}

impl KeyGroupScan {
    /// The seams of all the segments, from the cache or by plans that `run` runs.
    pub(crate) async fn seams(&self, run: RunPlan<'_>) -> PlanResult<Arc<Seams>> {
        let (cache, key) = (&self.source.reader.cache, || SeamsKey::of(&self.segments));
        if let Some(seams) = cache.get(key(), |_| true).await {
            return Ok(seams);
        }
        let large = large_segments(&self.segments);
        let (segments, indexes) = (large.iter().map(|&at| self.segments[at].clone()), 0..);
        let (segments, large_scan) =
            (segments.collect_vec(), self.of(large.iter().copied().zip(indexes))?);
        let among_large = match cache.get(SeamsKey::of(&segments), |_| true).await {
            Some(seams) => seams,
            None => {
                let counts = [count(lit(1_i64)).alias("count")];
                let repeated = large_scan.clone().aggregate([ident(FINGERPRINT)], counts)?;
                let repeated = repeated.filter(ident("count").gt(lit(1_i64)))?;
                let found = candidates(&run(matching(large_scan, repeated)?).await?).collect();
                let seams = seams_of(&segments, found);
                cache.insert(SeamsKey::of(&segments), seams.clone()).await;
                seams
            }
        };
        if large.len() == self.segments.len() {
            return Ok(among_large);
        }

        let all = || (0..self.segments.len()).map(|at| (at, at));
        let small = self.of(all().filter(|(at, _)| large.binary_search(at).is_err()))?;
        let touched = run(matching(self.of(all())?, small)?).await?;
        let known = among_large.shared.iter().zip(large).flat_map(|(own, at)| own.candidates(at));
        let seams = seams_of(&self.segments, known.chain(candidates(&touched)).collect());
        cache.insert(key(), seams.clone()).await;
        Ok(seams)
    }

    /// A scan of the segments at some positions, each with the index that its rows are to carry.
    fn of(&self, read: impl Iterator<Item = (usize, usize)>) -> PlanResult<LogicalPlanBuilder> {
        let mut indexes = vec![None; self.segments.len()];
        read.for_each(|(at, index)| indexes[at] = Some(index));
        let scan = LeafExec::plan(Self { indexes, ..self.clone() });
        Ok(embedded(scan, Arc::new(SCHEMA.clone().try_into()?))?.into())
    }

    async fn rows_of(self: Arc<Self>, at: usize, index: usize) -> Result<RecordBatch> {
        let (SegmentTable { reader, table, .. }, segment) = (&self.source, &self.segments[at]);
        admit(segment.rows as usize).await;
        let groups = reader.key_groups(&table.def, &self.time, segment).await?;
        let (count, extents) = (groups.fingerprints.len(), groups.extents.iter());
        let columns: [ArrayRef; 5] = [
            Arc::new(UInt64Array::from_value(index as u64, count)),
            Arc::new(UInt32Array::from_iter_values(0..count as u32)),
            Arc::new(UInt64Array::from(groups.fingerprints.clone())),
            Arc::new(Int64Array::from_iter_values(extents.clone().map(|extent| extent.start))),
            Arc::new(Int64Array::from_iter_values(extents.map(|extent| extent.end))),
        ];
        Ok(RecordBatch::try_new(SCHEMA.clone(), columns.into())?)
    }
}

/// The `rows` whose fingerprint is among the `wanted`. No leaf has an estimate, so those are broadcast.
fn matching(rows: LogicalPlanBuilder, wanted: LogicalPlanBuilder) -> PlanResult<LogicalPlan> {
    let wanted = wanted.project([ident(FINGERPRINT).alias("wanted")])?;
    let on = (vec!["wanted"], vec![FINGERPRINT]);
    wanted.join(rows.build()?, JoinType::RightSemi, on, None)?.build()
}

fn candidates(batches: &[RecordBatch]) -> impl Iterator<Item = Candidate> {
    batches.iter().flat_map(|batch| {
        let unsigned = |at| batch.column(at).as_primitive::<UInt64Type>();
        let time = |at| batch.column(at).as_primitive::<Int64Type>();
        let (segments, fingerprints, starts, ends) = (unsigned(0), unsigned(2), time(3), time(4));
        let key_groups = batch.column(1).as_primitive::<UInt32Type>();
        (0..batch.num_rows()).map(move |row| Candidate {
            segment: segments.value(row) as usize,
            key_group: key_groups.value(row),
            fingerprint: fingerprints.value(row),
            extent: TimeRange { start: starts.value(row), end: ends.value(row) },
        })
    })
}

fn seams_of(segments: &[Arc<Segment>], mut candidates: Vec<Candidate>) -> Arc<Seams> {
    candidates.sort_unstable_by_key(|own| (own.segment, own.key_group));
    candidates.dedup_by_key(|own| (own.segment, own.key_group));
    Arc::new(Seams::among(segments, &candidates))
}

impl Leaf for KeyGroupScan {
    const NAME: &str = "KeyGroupScanExec";

    fn schema(&self) -> SchemaRef {
        SCHEMA.clone()
    }

    /// More than one, so that DataFusion plans to bring the workers' rows together.
    fn partitions(&self) -> usize {
        2
    }

    fn read(
        self: Arc<Self>,
        partition: usize,
        _: &TaskContext,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let read = self.indexes.iter().enumerate().filter_map(|(at, index)| Some((at, (*index)?)));
        let read = read.skip(partition).step_by(self.partitions()).collect_vec();
        let chunks = |rows: RecordBatch| {
            let chunk = |start| Ok(rows.slice(start, CHUNK_ROWS.min(rows.num_rows() - start)));
            stream::iter((0..rows.num_rows()).step_by(CHUNK_ROWS).map(chunk).collect_vec())
        };
        let rows = stream::iter(read).then(move |(at, index)| self.clone().rows_of(at, index));
        rows.map_ok(chunks).try_flatten().boxed()
    }
}

impl fmt::Display for KeyGroupScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}", self.source.table.def.name.name)
    }
}
