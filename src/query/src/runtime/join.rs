//! A hash join that spills, which DataFusion's does not.
//!
//! The build side's size is found by reading it, so no estimate can be wrong. If it fits in memory,
//! DataFusion joins it as planned. If not, both sides are dealt into `buckets`, and each pair of
//! those is joined in the same way, building on the smaller of the two.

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

use super::buckets::{self, Bucket};
use super::{Plan, Rows};

/// A bucket that is still too large after so many rounds has one key, and no round would part it.
const ROUNDS: u64 = 3;

/// At most what a row costs in the hash table.
const TABLE_BYTES_PER_ROW: usize = 40;

pub(super) fn mend(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(None) };
    Ok(Some(SpillingJoinExec::plan(join.builder().build()?)))
}

struct SpillingJoinExec {
    /// Never run itself. The joins that are run are copies with other inputs, and share its metrics.
    planned: Arc<HashJoinExec>,
    spilled: ExecutionPlanMetricsSet,
    /// The build side, if the partitions have one between them.
    shared: OnceLock<Gathering>,
}

type Gathering = Shared<BoxFuture<'static, Result<Common, Arc<DataFusionError>>>>;

#[derive(Clone)]
enum Common {
    /// The join, with its build side in memory.
    Join(Plan),
    Dealt(Vec<Bucket>),
}

impl SpillingJoinExec {
    fn plan(planned: HashJoinExec) -> Plan {
        let (spilled, shared) = Default::default();
        Arc::new(Self { planned: Arc::new(planned), spilled, shared })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

enum Gathered {
    Held(Rows),
    Dealt(Vec<Bucket>),
}

/// The work of one partition.
#[derive(Clone)]
struct Joiner {
    planned: Arc<HashJoinExec>,
    partition: usize,
    tasks: Arc<TaskContext>,
    spilled: ExecutionPlanMetricsSet,
}

impl Joiner {
    /// Joins this partition of the left side with the same of the right.
    async fn partitioned(self) -> Result<Rows> {
        let rows = |side: &Plan| side.execute(self.partition, self.tasks.clone());
        let (left, right) = (self.planned.left(), self.planned.right());
        match self.gather(rows(left)?, Side::Left, 0).await? {
            Gathered::Held(held) => {
                let sides =
                    vec![source(held, None)?, source(rows(right)?, right.output_ordering())?];
                self.planned.builder().with_new_children(sides)?.build()?.execute(0, self.tasks)
            }
            Gathered::Dealt(left) => self.spilled(left, rows(right)?).await,
        }
    }

    async fn gather_common(self) -> Result<Common> {
        let left = self.planned.left().execute(0, self.tasks.clone())?;
        Ok(match self.gather(left, Side::Left, 0).await? {
            Gathered::Held(held) => {
                let sides = vec![source(held, None)?, self.planned.right().clone()];
                Common::Join(self.planned.builder().with_new_children(sides)?.build_exec()?)
            }
            Gathered::Dealt(left) => Common::Dealt(left),
        })
    }

    /// Joins all of the left side with this partition of the right.
    async fn with_common(self, left: Common) -> Result<Rows> {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        let left = match left {
            Common::Join(join) => return join.execute(self.partition, self.tasks),
            Common::Dealt(left) => left,
        };
        let (right, tasks) = (self.planned.right(), self.tasks.clone());
        let right = match (self.planned.join_type(), self.partition) {
            // Whether a left row has a match can be told only from all of the right side.
            (Left | LeftSemi | LeftAnti | LeftMark | Full, 0) => {
                execute_stream(right.clone(), tasks)?
            }
            (Left | LeftSemi | LeftAnti | LeftMark | Full, _) => {
                return Ok(Box::pin(EmptyRecordBatchStream::new(self.planned.schema())));
            }
            _ => right.execute(self.partition, tasks)?,
        };
        self.spilled(left, right).await
    }

    /// Joins bucket by bucket, and then gives the rows the order and the limit that were planned.
    async fn spilled(&self, left: Vec<Bucket>, right: Rows) -> Result<Rows> {
        let right = self.deal(right, Side::Right, 0).await?;
        let mut joined = source(self.pairs(left, right, 1), None)?;
        if let Some(order) = self.planned.properties().output_ordering() {
            joined = Arc::new(SortExec::new(order.clone(), joined));
        }
        if let Some(limit) = self.planned.fetch() {
            joined = Arc::new(LocalLimitExec::new(joined, limit));
        }
        joined.execute(0, self.tasks.clone())
    }

    fn pairs(&self, left: Vec<Bucket>, right: Vec<Bucket>, round: u64) -> Rows {
        let joiner = self.clone();
        let joined = stream::iter(left.into_iter().zip(right))
            .then(move |(left, right)| joiner.clone().pair(left, right, round).boxed());
        Box::pin(RecordBatchStreamAdapter::new(self.planned.schema(), joined.try_flatten()))
    }

    async fn pair(self, left: Bucket, right: Bucket, round: u64) -> Result<Rows> {
        let may_swap = self.planned.join_type().supports_swap() && !self.planned.null_aware;
        let swaps = may_swap && right.bytes() < left.bytes();
        let [(build, build_side), (probe, probe_side)] = match swaps {
            true => [(right, Side::Right), (left, Side::Left)],
            false => [(left, Side::Left), (right, Side::Right)],
        };
        let build = match round {
            ROUNDS => Gathered::Held(build.rows()?),
            _ => self.gather(build.rows()?, build_side, round).await?,
        };
        match build {
            Gathered::Held(build) => {
                let (left, right) = in_place(build, probe.rows()?, swaps);
                let mode = PartitionMode::Partitioned;
                let join = self.planned.builder().with_partition_mode(mode).with_fetch(None);
                let join =
                    join.with_new_children(vec![source(left, None)?, source(right, None)?])?;
                let join =
                    if swaps { join.build()?.swap_inputs(mode)? } else { join.build_exec()? };
                join.execute(0, self.tasks)
            }
            Gathered::Dealt(build) => {
                let probe = self.deal(probe.rows()?, probe_side, round).await?;
                let (left, right) = in_place(build, probe, swaps);
                Ok(self.pairs(left, right, round + 1))
            }
        }
    }

    /// Reads a build side into memory or, if it turns out not to fit, into buckets.
    async fn gather(&self, mut rows: Rows, side: Side, round: u64) -> Result<Gathered> {
        let consumer = MemoryConsumer::new("a join").with_can_spill(true);
        let reserved = consumer.register(self.tasks.memory_pool());
        let (schema, mut held) = (rows.schema(), Vec::new());
        let mut counter = RecordBatchMemoryCounter::new();
        while let Some(batch) = rows.try_next().await? {
            // The join copies its batches into one.
            let bytes = 2 * counter.count_batch(&batch) + TABLE_BYTES_PER_ROW * batch.num_rows();
            held.push(batch);
            if reserved.try_grow(bytes).is_err() {
                let all = replay(schema.clone(), held, reserved).chain(rows);
                let all = Box::pin(RecordBatchStreamAdapter::new(schema, all));
                return self.deal(all, side, round).await.map(Gathered::Dealt);
            }
        }
        Ok(Gathered::Held(replay(schema, held, reserved)))
    }

    async fn deal(&self, rows: Rows, side: Side, round: u64) -> Result<Vec<Bucket>> {
        let key =
            |(left, right): &(_, _)| Arc::clone(if side == Side::Left { left } else { right });
        let keys: Vec<PhysicalExprRef> = self.planned.on().iter().map(key).collect();
        let metrics = SpillMetrics::new(&self.spilled, self.partition);
        let spills = SpillManager::new(self.tasks.runtime_env(), metrics, rows.schema());
        let witnessed = self.planned.null_aware && side == Side::Right;
        buckets::deal(rows, &keys, round, witnessed, spills).await
    }
}

/// The left and the right, given the build side and the probe side.
fn in_place<T>(build: T, probe: T, is_swapped: bool) -> (T, T) {
    if is_swapped { (probe, build) } else { (build, probe) }
}

/// Gives up the reservation batch by batch, as whoever reads them makes its own.
fn replay(schema: SchemaRef, held: Vec<RecordBatch>, reserved: MemoryReservation) -> Rows {
    let each = reserved.size().div_ceil(held.len().max(1));
    let release = move |batch| {
        reserved.shrink(each.min(reserved.size()));
        Ok(batch)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(held).map(release)))
}

/// Rows as a plan of one partition, which can be run once.
fn source(rows: Rows, order: Option<&LexOrdering>) -> Result<Plan> {
    let schema = rows.schema();
    let once = Arc::new(Once { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(
        schema,
        vec![once],
        None,
        order.cloned(),
        false,
        None,
    )?))
}

struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<Rows>>,
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> Rows {
        self.rows.lock().take().expect("an operator runs its input once")
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Once")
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

    fn execute(&self, partition: usize, tasks: Arc<TaskContext>) -> Result<Rows> {
        let (planned, spilled) = (self.planned.clone(), self.spilled.clone());
        let joiner = Joiner { planned, partition, tasks, spilled };
        let rows = if *self.planned.partition_mode() == PartitionMode::CollectLeft {
            let gather = || joiner.clone().gather_common().map_err(Arc::new).boxed().shared();
            let left = self.shared.get_or_init(gather).clone().map_err(DataFusionError::Shared);
            left.and_then(|left| joiner.with_common(left)).boxed()
        } else {
            joiner.partitioned().boxed()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.planned.metrics()?;
        self.spilled.clone_inner().iter().for_each(|metric| metrics.push(metric.clone()));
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
