//! `GatherExec`: the leaf that yields the rows of a subplan which the workers run.
//!
//! Every row comes exactly once, whichever workers are lost on the way. Rows are held, on disk if need
//! be, until the subplan has ended. If a worker is lost before that, they are dropped and the subplan
//! runs again on the others, whose caches have most of it by then.
//!
//! A subplan that only passes on the rows of a scan may yield a whole table. It runs in *rounds* of a
//! few segments for each worker, so that only one round is held at a time.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use skein_base::Resources;
use skein_base::admission::admit;
use skein_base::error::{Error, error};
use skein_base::exec::{Leaf, LeafExec, SpillTable};
use skein_base::memory::checkpoint;
use skein_storage::scan::Scan;

use super::Plan;
use super::pool::RemoteWorker;
use super::stages::{StagePlanner, StagedPlan};
use super::transport::TaskError;
use crate::metrics::{sum, total};
use crate::runtime::enforce_limits;
use crate::splice::Mode;

type Batches = BoxStream<'static, PlanResult<RecordBatch>>;

/// A round ends when it has so many rows, or so many segments, for each worker.
const ROUND_ROWS: u64 = 8 << 20;
const ROUND_SEGMENTS: usize = 32;

#[derive(Clone)]
pub(super) struct GatherExec {
    /// The subplan, which has one partition.
    input: Plan,
    /// The subplan for each round.
    pub(super) rounds: Vec<Plan>,
    pub(super) planner: Arc<StagePlanner>,
    mode: Mode,
    pub(super) history: Arc<Mutex<History>>,
    metrics: ExecutionPlanMetricsSet,
}

/// What has happened in the latest execution.
#[derive(Default)]
pub(super) struct History {
    /// The rounds that workers have finished.
    pub(super) finished: Vec<StagedPlan>,
    lost: Vec<SocketAddr>,
    ran_here: bool,
}

impl GatherExec {
    pub(super) fn new(input: Plan, planner: Arc<StagePlanner>, mode: Mode) -> PlanResult<Self> {
        let (rounds, metrics) =
            (rounds(&input, planner.pool.live().len())?, ExecutionPlanMetricsSet::new());
        let pruned = MetricBuilder::new(&metrics).with_type(MetricType::Summary);
        pruned.global_counter("slices_pruned").add(total(&*input, "slices_pruned"));
        Ok(Self { input, rounds, planner, mode, history: Arc::default(), metrics })
    }

    /// The live workers that this execution has not lost.
    pub(super) fn workers(&self) -> Vec<Arc<RemoteWorker>> {
        let (mut live, history) = (self.planner.pool.live(), self.history.lock());
        live.retain(|worker| !history.lost.contains(&worker.address));
        live
    }

    /// The rows of one round, from as many runs as it takes.
    async fn round(self, plan: Plan, context: Arc<TaskContext>) -> PlanResult<Batches> {
        let mut loss = error!(SystemError, "skein.distribute is always, and no worker answers");
        while let workers = self.workers()
            && !workers.is_empty()
        {
            let failure = match self.run(plan.clone(), workers, &context).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            let Some(lost) = TaskError::find(&failure).filter(|own| own.is_loss()) else {
                return Err(failure);
            };
            tracing::warn!(loss = %lost, "a query's stages run again without a worker");
            loss = Error::new(lost.error.state, format!("{lost}, and no other worker is left"));
            self.history.lock().lost.push(lost.worker);
        }
        if self.mode == Mode::Always {
            return Err(loss.into());
        }
        self.history.lock().ran_here = true;
        Ok(enforce_limits(reset_plan_states(plan)?)?.execute(0, context)?.boxed())
    }

    async fn run(
        &self,
        plan: Plan,
        workers: Vec<Arc<RemoteWorker>>,
        context: &TaskContext,
    ) -> PlanResult<Batches> {
        let resources = context.session_config().get_extension::<Resources>();
        let resources =
            resources.ok_or_else(|| error!(InternalError, "a plan has no resources"))?;
        let (staged, schema) = (self.planner.plan(plan, workers).await?, self.schema());
        let held = SpillTable::new(schema.clone(), &resources.memory);
        // What workers send lacks the fields' PostgreSQL types.
        let mut hold = |batch: RecordBatch| {
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let batch =
                RecordBatch::try_new_with_options(schema.clone(), batch.into_parts().1, &options);
            Ok(held.push_batch(batch?)?)
        };
        self.planner.run(&staged, context, &mut hold).await?;
        for name in ["slices_cached", "slices_computed"] {
            let reports = staged.coordinator.reports.lock();
            let count = reports.values().map(|report| sum(&report.metrics, name)).sum();
            MetricBuilder::new(&self.metrics).global_counter(name).add(count);
        }
        self.history.lock().finished.push(staged);
        Ok(held.batches().inspect(move |_| _ = &held).err_into().boxed())
    }
}

/// `plan` for each round of segments.
fn rounds(plan: &Plan, workers: usize) -> PlanResult<Vec<Plan>> {
    let Some(scan) = only_scanned(plan).filter(|scan| scan.partitions() > 1) else {
        return Ok(vec![plan.clone()]);
    };
    let (mut rounds, mut rows) = (vec![Vec::new()], 0);
    for segment in &scan.segments {
        let taken = rounds.last().map_or(0, Vec::len);
        if taken > 0 && (rows >= ROUND_ROWS * workers as u64 || taken >= ROUND_SEGMENTS * workers) {
            rounds.push(Vec::new());
            rows = 0;
        }
        rounds.last_mut().into_iter().for_each(|round| round.push(segment.clone()));
        rows += segment.rows;
    }
    let empty = Scan::clone(scan).with_segments(Vec::new());
    let of_segments = |segments| {
        let scan = LeafExec::plan(empty.clone().with_segments(segments));
        let replace = |node: Plan| {
            Ok(if node.children().is_empty() {
                Transformed::yes(scan.clone())
            } else {
                Transformed::no(node)
            })
        };
        plan.clone().transform_up(replace).data()
    };
    rounds.into_iter().map(of_segments).collect()
}

/// The scan of which `plan` takes each row by itself, if it does no more.
fn only_scanned(plan: &Plan) -> Option<&Arc<Scan>> {
    let is_by_row = plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<CoalescePartitionsExec>();
    match is_by_row && plan.fetch().is_none() {
        true => only_scanned(plan.children()[0]),
        false => LeafExec::of(&**plan),
    }
}

/// The rows that the plan's scans read. No cache spares those, unlike a fragment's.
fn scanned_rows(plan: &Plan) -> usize {
    let own = LeafExec::<Scan>::of(&**plan).map_or(0, |scan| scan.rows());
    own + plan.children().into_iter().map(scanned_rows).sum::<usize>()
}

impl ExecutionPlan for GatherExec {
    fn name(&self) -> &str {
        "GatherExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> PlanResult<Plan> {
        Ok(self)
    }

    fn execute(
        &self,
        _: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        // A recursive query executes a plan any number of times.
        self.history.lock().finished.clear();
        let (gather, count) = (self.clone(), MetricBuilder::new(&self.metrics).output_rows(0));
        let rounds = stream::iter(self.rounds.clone());
        let rows = rounds
            .then(move |plan| gather.clone().round(plan, context.clone()).boxed())
            .try_flatten();
        let rows = admit(scanned_rows(&self.input)).map(|()| rows).flatten_stream();
        let rows = rows.inspect_ok(move |batch| count.add(batch.num_rows()));
        let rows = rows.and_then(|batch| checkpoint().map(|()| Ok(batch)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> PlanResult<Arc<Statistics>> {
        StatisticsContext::new().compute(&*self.input, args)
    }
}

impl DisplayAs for GatherExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for GatherExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let history = self.history.lock();
        let rounds = (self.rounds.len() > 1).then(|| format!("rounds={}", self.rounds.len()));
        let lost = history.lost.iter().map(|worker| format!("lost worker {worker}"));
        let here = history.ran_here.then(|| "finished on the front end".to_owned());
        let notes = rounds.into_iter().chain(lost).chain(here).join(", ");
        write!(f, "{}{}{notes}", self.name(), if notes.is_empty() { "" } else { ": " })
    }
}
