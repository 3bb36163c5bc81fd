//! Replaces each hash join with one that spills, which DataFusion's does not.
//!
//! ```text
//! HashJoinExec    =>    SpillingJoinExec, which EXPLAIN shows as the HashJoinExec
//!   left                  left
//!   right                 right
//! ```
//!
//! The build side's size is found by reading it, so no estimate can be wrong. If it fits in memory,
//! DataFusion joins it as planned. If not, both sides are hash-partitioned into spill files, as in
//! a Grace hash join. Each pair of files is joined in the same way, building on the smaller of the
//! two.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, SpillManager, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::spill_partition::{self, SpillPartition};
use super::{BatchStream, Plan};

/// A spill partition that is still too large at this level of recursion has a single key, which no
/// further partitioning would split.
const MAX_LEVEL: u64 = 3;

/// An upper bound on a row's cost in the hash table.
const TABLE_BYTES_PER_ROW: usize = 40;

pub(super) fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(None) };
    Ok(Some(SpillingJoinExec::plan(join.builder().build()?)))
}

struct SpillingJoinExec {
    /// The join as planned, which is never executed. Copies with other inputs are, and share its
    /// metrics.
    planned: Arc<HashJoinExec>,
    spill_metrics: ExecutionPlanMetricsSet,
    /// The build side that all partitions share, in `CollectLeft` mode.
    shared_build: OnceLock<SharedBuildFuture>,
}

type SharedBuildFuture = Shared<BoxFuture<'static, Result<SharedBuild, Arc<DataFusionError>>>>;

/// The left side of a `CollectLeft` join, once it has been read.
#[derive(Clone)]
enum SharedBuild {
    /// The join, with its build side in memory.
    Join(Plan),
    Spilled(Vec<SpillPartition>),
}

impl SpillingJoinExec {
    fn plan(planned: HashJoinExec) -> Plan {
        let (spill_metrics, shared_build) = Default::default();
        Arc::new(Self { planned: Arc::new(planned), spill_metrics, shared_build })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

enum BuildSide {
    InMemory(BatchStream),
    Spilled(Vec<SpillPartition>),
}

/// Joins one partition of the plan.
#[derive(Clone)]
struct PartitionJoiner {
    planned: Arc<HashJoinExec>,
    partition: usize,
    context: Arc<TaskContext>,
    spill_metrics: ExecutionPlanMetricsSet,
}

impl PartitionJoiner {
    /// Joins this partition of the left side with the same partition of the right.
    async fn join_partitioned(self) -> Result<BatchStream> {
        let rows = |side: &Plan| side.execute(self.partition, self.context.clone());
        let (left, right) = (self.planned.left(), self.planned.right());
        match self.collect_build(rows(left)?, Side::Left, 0).await? {
            BuildSide::InMemory(buffered) => {
                let sides = vec![
                    stream_plan(buffered, None)?,
                    stream_plan(rows(right)?, right.output_ordering())?,
                ];
                self.planned.builder().with_new_children(sides)?.build()?.execute(0, self.context)
            }
            BuildSide::Spilled(left) => self.join_spilled(left, rows(right)?).await,
        }
    }

    async fn collect_shared_build(self) -> Result<SharedBuild> {
        let left = self.planned.left().execute(0, self.context.clone())?;
        Ok(match self.collect_build(left, Side::Left, 0).await? {
            BuildSide::InMemory(buffered) => {
                let sides = vec![stream_plan(buffered, None)?, self.planned.right().clone()];
                SharedBuild::Join(self.planned.builder().with_new_children(sides)?.build_exec()?)
            }
            BuildSide::Spilled(left) => SharedBuild::Spilled(left),
        })
    }

    /// Joins all of the left side with this partition of the right.
    async fn join_shared_build(self, left: SharedBuild) -> Result<BatchStream> {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        let left = match left {
            SharedBuild::Join(join) => return join.execute(self.partition, self.context),
            SharedBuild::Spilled(left) => left,
        };
        let (right, context) = (self.planned.right(), self.context.clone());
        let right = match (self.planned.join_type(), self.partition) {
            // Whether a left row has a match can be told only from all of the right side.
            (Left | LeftSemi | LeftAnti | LeftMark | Full, 0) => {
                execute_stream(right.clone(), context)?
            }
            (Left | LeftSemi | LeftAnti | LeftMark | Full, _) => {
                return Ok(Box::pin(EmptyRecordBatchStream::new(self.planned.schema())));
            }
            _ => right.execute(self.partition, context)?,
        };
        self.join_spilled(left, right).await
    }

    /// Joins the spill partitions pair by pair, and then restores the planned order and limit.
    async fn join_spilled(
        &self,
        left: Vec<SpillPartition>,
        right: BatchStream,
    ) -> Result<BatchStream> {
        let right = self.spill(right, Side::Right, 0).await?;
        let mut joined = stream_plan(self.join_pairs(left, right, 1), None)?;
        if let Some(order) = self.planned.properties().output_ordering() {
            joined = Arc::new(SortExec::new(order.clone(), joined));
        }
        if let Some(limit) = self.planned.fetch() {
            joined = Arc::new(LocalLimitExec::new(joined, limit));
        }
        joined.execute(0, self.context.clone())
    }

    fn join_pairs(
        &self,
        left: Vec<SpillPartition>,
        right: Vec<SpillPartition>,
        level: u64,
    ) -> BatchStream {
        let joiner = self.clone();
        let joined = stream::iter(left.into_iter().zip(right))
            .then(move |(left, right)| joiner.clone().join_pair(left, right, level).boxed());
        Box::pin(RecordBatchStreamAdapter::new(self.planned.schema(), joined.try_flatten()))
    }

    async fn join_pair(
        self,
        left: SpillPartition,
        right: SpillPartition,
        level: u64,
    ) -> Result<BatchStream> {
        let may_swap = self.planned.join_type().supports_swap() && !self.planned.null_aware;
        let swaps = may_swap && right.bytes() < left.bytes();
        let [(build, build_side), (probe, probe_side)] = match swaps {
            true => [(right, Side::Right), (left, Side::Left)],
            false => [(left, Side::Left), (right, Side::Right)],
        };
        let build = match level {
            MAX_LEVEL => BuildSide::InMemory(build.rows()?),
            _ => self.collect_build(build.rows()?, build_side, level).await?,
        };
        match build {
            BuildSide::InMemory(build) => {
                let (left, right) = left_and_right(build, probe.rows()?, swaps);
                let mode = PartitionMode::Partitioned;
                let join = self.planned.builder().with_partition_mode(mode).with_fetch(None);
                let join = join
                    .with_new_children(vec![stream_plan(left, None)?, stream_plan(right, None)?])?;
                let join =
                    if swaps { join.build()?.swap_inputs(mode)? } else { join.build_exec()? };
                join.execute(0, self.context)
            }
            BuildSide::Spilled(build) => {
                let probe = self.spill(probe.rows()?, probe_side, level).await?;
                let (left, right) = left_and_right(build, probe, swaps);
                Ok(self.join_pairs(left, right, level + 1))
            }
        }
    }

    /// Reads a build side into memory or, if it turns out not to fit, into spill partitions.
    async fn collect_build(
        &self,
        mut rows: BatchStream,
        side: Side,
        level: u64,
    ) -> Result<BuildSide> {
        let consumer = MemoryConsumer::new("a join").with_can_spill(true);
        let reservation = consumer.register(self.context.memory_pool());
        let (schema, mut buffered) = (rows.schema(), Vec::new());
        let mut counter = RecordBatchMemoryCounter::new();
        while let Some(batch) = rows.try_next().await? {
            // The join copies its batches into one.
            let bytes = 2 * counter.count_batch(&batch) + TABLE_BYTES_PER_ROW * batch.num_rows();
            buffered.push(batch);
            if reservation.try_grow(bytes).is_err() {
                let all = replay(schema.clone(), buffered, reservation).chain(rows);
                let all = Box::pin(RecordBatchStreamAdapter::new(schema, all));
                return self.spill(all, side, level).await.map(BuildSide::Spilled);
            }
        }
        Ok(BuildSide::InMemory(replay(schema, buffered, reservation)))
    }

    async fn spill(
        &self,
        rows: BatchStream,
        side: Side,
        level: u64,
    ) -> Result<Vec<SpillPartition>> {
        let key =
            |(left, right): &(_, _)| Arc::clone(if side == Side::Left { left } else { right });
        let keys: Vec<PhysicalExprRef> = self.planned.on().iter().map(key).collect();
        let metrics = SpillMetrics::new(&self.spill_metrics, self.partition);
        let spills = SpillManager::new(self.context.runtime_env(), metrics, rows.schema());
        let witnessed = self.planned.null_aware && side == Side::Right;
        spill_partition::partition_to_disk(rows, &keys, level, witnessed, spills).await
    }
}

/// Orders the build side and the probe side as (left, right).
fn left_and_right<T>(build: T, probe: T, is_swapped: bool) -> (T, T) {
    if is_swapped { (probe, build) } else { (build, probe) }
}

/// Streams buffered batches, and releases their reservation batch by batch as the reader makes its
/// own.
fn replay(
    schema: SchemaRef,
    buffered: Vec<RecordBatch>,
    reservation: MemoryReservation,
) -> BatchStream {
    let bytes_per_batch = reservation.size().div_ceil(buffered.len().max(1));
    let release = move |batch| {
        reservation.shrink(bytes_per_batch.min(reservation.size()));
        Ok(batch)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(buffered).map(release)))
}

/// Wraps a stream as a plan of one partition, which can be executed once.
fn stream_plan(rows: BatchStream, order: Option<&LexOrdering>) -> Result<Plan> {
    let schema = rows.schema();
    let once = Arc::new(OneShotStream { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(
        schema,
        vec![once],
        None,
        order.cloned(),
        false,
        None,
    )?))
}

struct OneShotStream {
    schema: SchemaRef,
    rows: Mutex<Option<BatchStream>>,
}

impl PartitionStream for OneShotStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> BatchStream {
        self.rows.lock().take().expect("an operator runs its input once")
    }
}

impl fmt::Debug for OneShotStream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("OneShotStream")
    }
}

impl ExecutionPlan for SpillingJoinExec {
    fn name(&self) -> &str {
        self.planned.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.planned.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.planned.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.planned.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(self.planned.builder().reset_state().with_new_children(children)?.build()?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        let (planned, spill_metrics) = (self.planned.clone(), self.spill_metrics.clone());
        let joiner = PartitionJoiner { planned, partition, context, spill_metrics };
        let rows = if *self.planned.partition_mode() == PartitionMode::CollectLeft {
            let collect_build =
                || joiner.clone().collect_shared_build().map_err(Arc::new).boxed().shared();
            let left = self
                .shared_build
                .get_or_init(collect_build)
                .clone()
                .map_err(DataFusionError::Shared);
            left.and_then(|left| joiner.join_shared_build(left)).boxed()
        } else {
            joiner.join_partitioned().boxed()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.planned.metrics()?;
        self.spill_metrics.clone_inner().iter().for_each(|metric| metrics.push(metric.clone()));
        Some(metrics)
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.planned.fmt_as(format, f)
    }
}

impl fmt::Debug for SpillingJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.planned.fmt(f)
    }
}
