//! Has datafusion-distributed cut a plan into stages for some workers, and runs it once.
//!
//! The library decides where rows are shuffled and broadcast. It is told how far each leaf can be
//! divided, and where each task runs. A stage has either one task, or one on every worker.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt,
    DistributedLeafExec, NetworkBoundary, NetworkBoundaryExt, NetworkCoalesceExec, RouteTasksEvent,
    RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, Stage, WorkerResolver,
};
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use skein_base::Resources;
use skein_base::admission::cores;
use skein_base::exec::LeafExec;
use skein_catalog::Segment;
use skein_storage::columnar::HashRange;
use url::Url;

use super::Plan;
use super::channel::{Coordinator, with_channels};
use super::codec::Codec;
use super::leaf::{DividedLeaf, Share, TableLeaf};
use super::placement::Placement;
use super::pool::{RemoteWorker, WorkerPool};
use super::prepare::partitions;
use crate::runtime;

/// The partitions of each task. With only one, DataFusion would plan no shuffle.
pub(super) fn target_partitions() -> usize {
    cores().max(2)
}

pub(super) struct StagePlanner {
    pub(super) pool: Arc<WorkerPool>,
    pub(super) codec: Arc<Codec>,
    placement: Arc<Mutex<Placement>>,
    /// Plans the search for seams.
    state: SessionState,
}

/// A plan in stages, for one run.
#[derive(Clone)]
pub(super) struct StagedPlan {
    pub(super) plan: Plan,
    pub(super) workers: Arc<Workers>,
    pub(super) coordinator: Arc<Coordinator>,
    config: SessionConfig,
}

/// The workers of one run, of which there is at least one.
pub(super) struct Workers {
    all: Vec<Arc<RemoteWorker>>,
    codec: Arc<Codec>,
    placement: Arc<Mutex<Placement>>,
}

impl StagePlanner {
    pub(super) fn new(pool: Arc<WorkerPool>, resources: &Resources) -> Self {
        let mut state =
            runtime::state(resources).with_physical_optimizer_rules(PhysicalOptimizer::new().rules);
        state.config().get_or_insert_default().options_mut().execution.target_partitions =
            target_partitions();
        let state = state.build();
        Self {
            pool,
            codec: Arc::new(Codec { context: state.task_ctx() }),
            placement: Arc::default(),
            state,
        }
    }

    /// Reads nothing, and asks no worker.
    pub(super) async fn plan(
        &self,
        plan: Plan,
        all: Vec<Arc<RemoteWorker>>,
    ) -> PlanResult<StagedPlan> {
        let workers =
            Arc::new(Workers { all, codec: self.codec.clone(), placement: self.placement.clone() });
        let coordinator = Coordinator::new(self.codec.clone());
        let (counting, dividing, routing) = (workers.all.len(), workers.clone(), workers.clone());
        let count = move |event: DesiredTaskCountEvent| {
            // What stands above a single partition counts on getting all the rows.
            let is_divisible = partitions(event.plan) > 1;
            let _ = TableLeaf::of(&**event.plan).filter(|_| is_divisible)?;
            Some(Ok(DesiredTaskCountEventResponse::desired(counting)))
        };
        let divide = move |event: ScaleUpLeafNodeEvent| {
            let divided = dividing.divide(event.plan, event.task_count).transpose()?;
            Some(divided.map(ScaleUpLeafNodeEventResponse::new))
        };
        let route = move |event: RouteTasksEvent| {
            let urls =
                routing.of_stage(event.plan, event.task_count).iter().map(|own| own.url.clone());
            Some(Ok(RouteTasksEventResponse::new(urls.collect())))
        };
        let connections = self.pool.connections.clone();
        let config =
            with_channels(self.state.config().clone(), connections, Some(coordinator.clone()))
                .with_distributed_worker_resolver(Urls(workers.clone()))
                .with_distributed_desired_task_count_handler(count)
                .with_distributed_scale_up_leaf_node_handler(divide)
                .with_distributed_route_tasks_handler(route);
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(self.state.runtime_env().clone())
            .with_query_planner(Arc::new(Planned(coalesced(plan))))
            .with_distributed_planner()
            .build();
        let staged =
            state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        let head = match staged.is::<DistributedExec>() {
            true => staged.children()[0].clone(),
            false => workers.with_whole_leaves(staged)?,
        };
        let plan = Arc::new(
            DistributedExec::new(with_head_on_worker(head)?).with_metrics_collection(true),
        );
        Ok(StagedPlan { plan, workers, coordinator, config: state.config().clone() })
    }

    /// Runs the plan to its end, and passes each batch to `sink`.
    pub(super) async fn run(
        &self,
        staged: &StagedPlan,
        context: &TaskContext,
        sink: &mut (dyn FnMut(RecordBatch) -> PlanResult<()> + Send),
    ) -> PlanResult<()> {
        for share in first_shares(&staged.plan) {
            let DividedLeaf { leaf: TableLeaf::Fragment(fragment), slices, .. } = &*share.of else {
                continue;
            };
            let collect = |plan| self.collect(plan, &staged.workers, context);
            let seams = match fragment.key_group_scan() {
                Some(scan) => Some(scan.seams(&collect).await?),
                None => None,
            };
            slices.set(fragment.slices(seams).await?).ok();
        }
        let context = runtime::task_context(staged.config.clone(), context.runtime_env());
        let rows = staged.plan.execute(0, context)?;
        tokio::select! {
            ended = rows.try_for_each(|batch| std::future::ready(sink(batch))) => ended,
            failure = staged.coordinator.failure.wait() => Err(failure.clone().into()),
        }
    }

    fn collect<'a>(
        &'a self,
        plan: LogicalPlan,
        workers: &'a Workers,
        context: &'a TaskContext,
    ) -> futures::future::BoxFuture<'a, PlanResult<Vec<RecordBatch>>> {
        Box::pin(async move {
            let plan = self.state.query_planner().create_physical_plan(&plan, &self.state).await?;
            let (staged, mut batches) = (self.plan(plan, workers.all.clone()).await?, Vec::new());
            self.run(&staged, context, &mut |batch| {
                batches.push(batch);
                Ok(())
            })
            .await?;
            Ok(batches)
        })
    }
}

impl Workers {
    /// The worker of each of a stage's tasks. A single task goes where its first segment would.
    pub(super) fn of_stage(&self, stage: &Plan, tasks: usize) -> &[Arc<RemoteWorker>] {
        let first = first_shares(stage)
            .into_iter()
            .find_map(|share| share.of.leaf.segments().first().cloned());
        match first {
            Some(first) if tasks == 1 => std::slice::from_ref(&self.all[self.place(&[first])[0]]),
            _ => &self.all[..tasks.min(self.all.len())],
        }
    }

    fn place(&self, segments: &[Arc<Segment>]) -> Vec<usize> {
        let sizes = segments.iter().map(|own| (own.id.0.as_u128(), own.rows)).collect_vec();
        self.placement.lock().place(&sizes, &self.all.iter().map(|own| own.address).collect_vec())
    }

    /// `node` with a share for each task, if it reads a table.
    fn divide(&self, node: &Plan, tasks: usize) -> PlanResult<Option<Plan>> {
        let Some(leaf) = TableLeaf::of(&**node) else { return Ok(None) };
        let (mut owned, segments) = (vec![Vec::new(); tasks], leaf.segments());
        let owners = if tasks == 1 { vec![0; segments.len()] } else { self.place(segments) };
        for (at, owner) in owners.into_iter().enumerate() {
            owned[owner].push(at);
        }
        let template = Arc::new(leaf.template(&self.codec.context)?);
        let of = Arc::new(DividedLeaf { leaf, template, slices: Default::default() });
        let shares = owned.into_iter().zip(HashRange::ALL.split(tasks)).map(|(segments, keys)| {
            LeafExec::plan(Share { of: of.clone(), original: node.clone(), segments, keys })
        });
        Ok(Some(Arc::new(DistributedLeafExec::try_new(node.clone(), shares)?)))
    }

    /// For a plan that the library has left alone, since none of it can be divided.
    fn with_whole_leaves(&self, plan: Plan) -> PlanResult<Plan> {
        let whole =
            |node| Ok(self.divide(&node, 1)?.map_or(Transformed::no(node), Transformed::yes));
        plan.transform_up(whole).data()
    }
}

/// The shares of `node`, one for each task, if it is a divided leaf.
pub(super) fn shares(node: &dyn ExecutionPlan) -> Vec<Arc<Share>> {
    let variants = node.downcast_ref().map(DistributedLeafExec::variants).unwrap_or_default();
    variants.iter().filter_map(|share| LeafExec::of(&**share).cloned()).collect()
}

/// One share of each leaf in `plan`.
fn first_shares(plan: &Plan) -> Vec<Arc<Share>> {
    let below = plan.children().into_iter().flat_map(first_shares);
    shares(&**plan).into_iter().take(1).chain(below).collect()
}

pub(super) fn coalesced(plan: Plan) -> Plan {
    match partitions(&plan) {
        1 => plan,
        _ => Arc::new(CoalescePartitionsExec::new(plan)),
    }
}

/// Whether `node` brings the partitions of its input together, which ends a stage.
pub(super) fn is_merge(node: &Plan) -> bool {
    node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>()
}

/// The library runs the last stage on the front end. If that does more than merge, this makes it a
/// task like the others.
fn with_head_on_worker(head: Plan) -> PlanResult<Plan> {
    if is_merge(&head) && head.children()[0].is_network_boundary() {
        return Ok(head);
    }
    let mut last = 0;
    head.apply(|node| {
        last = last.max(node.as_network_boundary().map_or(0, |own| own.input_stage().num()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let boundary = NetworkCoalesceExec::try_new(head, 1, 1)?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        (stage.query_id, stage.num) = (uuid::Uuid::new_v4(), last + 1);
    }
    Ok(boundary.with_input_stage(stage)?)
}

struct Urls(Arc<Workers>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> PlanResult<Vec<Url>> {
        Ok(self.0.all.iter().map(|worker| worker.url.clone()).collect())
    }
}

/// Gives the library's planner, which wraps another, a plan that is already physical.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> PlanResult<Plan> {
        Ok(self.0.clone())
    }
}
