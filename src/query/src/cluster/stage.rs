//! Sends one worker task through datafusion-distributed, as a stage of its own, and reads its
//! batches.
//!
//! Each task is a separate query to that library, which gives up on a query when any of its workers
//! is lost. A lost worker, like any failure that the worker did not report itself, is SQLSTATE
//! 58000.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::metrics::Count;
use datafusion_distributed::{
    DistributedExec, DistributedExt, DistributedMetricsFormat, NetworkBoundary,
    NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse, Stage,
    rewrite_distributed_plan_with_metrics,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use skein_base::error::{Error, Result, SqlState, error};
use skein_base::exec::{Leaf, LeafExec};
use skein_storage::scan::SegmentReader;

use super::Plan;
use super::pool::{PEER_TIMEOUT, PoolChannelResolver, RemoteWorker, WorkerPool, root_cause};
use super::task::{TaskPlan, WorkerTask};
use crate::runtime;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// How far a stage may run ahead of its reader.
const MAX_BUFFERED_BYTES: usize = 4 << 20;

/// The counter that a worker sets after its last batch. The library ends a stream without an error
/// if its task on the worker dies, so rows count as complete only once this is set.
const FINISHED: &str = "finished";

/// The library passes an error on as text. A worker's own errors start with this prefix and their
/// SQLSTATE.
const ERROR_PREFIX: &str = "skein:";

/// Bounds an error message, which goes into an HTTP/2 header and may quote a value of any length.
const MAX_MESSAGE_CHARS: usize = 2000;

/// Configures datafusion-distributed in a front end's session.
pub(super) fn with_hooks(
    state: SessionStateBuilder,
    pool: Arc<WorkerPool>,
) -> Result<SessionStateBuilder> {
    let route = |event: RouteTasksEvent| {
        let outbound = LeafExec::<OutboundTask>::of(&**event.plan)?;
        Some(Ok(RouteTasksEventResponse::new(vec![outbound.worker.url.clone()])))
    };
    Ok(state
        .with_distributed_user_codec(TaskCodec::FrontEnd)
        .with_distributed_route_tasks_handler(route)
        .with_distributed_channel_resolver(PoolChannelResolver(pool))
        .with_distributed_worker_connection_buffer_budget_bytes(MAX_BUFFERED_BYTES)?)
}

/// Runs `task` on `worker`. Dropping the stream stops the task.
pub(super) fn run(
    task: &WorkerTask,
    schema: SchemaRef,
    worker: Arc<RemoteWorker>,
    state: &SessionState,
    metrics: Arc<StageMetrics>,
) -> Result<Batches> {
    let (started, task) = (Instant::now(), task.to_bytes()?);
    let bytes_sent = task.len();
    let plan = distributed(LeafExec::plan(OutboundTask { task, schema, worker: worker.clone() }))?;
    let rows = runtime::run(plan.clone(), state)?;
    let confirm = async move {
        let counted =
            rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::Aggregated);
        match tokio::time::timeout(PEER_TIMEOUT, counted).await.ok().transpose()? {
            Some(plan) if counter(&plan, FINISHED) == Some(1) => {
                metrics.record(&plan, bytes_sent, started.elapsed());
                Ok(stream::empty())
            }
            _ => Err(DataFusionError::External("it stopped before the end".into())),
        }
    };
    Ok(rows.chain(confirm.try_flatten_stream()).map_err(move |e| decode_error(e, &worker)).boxed())
}

/// Puts a network boundary above `leaf`. The library's planner would keep a stage of one task
/// local.
fn distributed(leaf: Plan) -> PlanResult<Plan> {
    let boundary = NetworkCoalesceExec::try_new(leaf, 1, 1)?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        (stage.query_id, stage.num) = (uuid::Uuid::new_v4(), 1);
    }
    let plan = DistributedExec::new(boundary.with_input_stage(stage)?);
    Ok(Arc::new(plan.with_metrics_collection(true)))
}

/// The value of the first metric called `name` in `plan` or below it.
fn counter(plan: &Plan, name: &str) -> Option<usize> {
    let node_metrics = plan.metrics().unwrap_or_default();
    let own = node_metrics.iter().map(|metric| metric.value()).find(|value| value.name() == name);
    let below = || plan.children().into_iter().find_map(|child| counter(child, name));
    own.map(|value| value.as_usize()).or_else(below)
}

/// What `EXPLAIN ANALYZE` shows of a stage that has finished.
#[derive(Default)]
pub(super) struct StageMetrics(Mutex<String>);

impl StageMetrics {
    fn record(&self, plan: &Plan, bytes_sent: usize, time: Duration) {
        let mut text = format!(", time={:.3} ms", time.as_secs_f64() * 1e3);
        for name in ["slices_cached", "slices_computed"] {
            text.extend(counter(plan, name).map(|count| format!(", {name}={count}")));
        }
        let received = counter(plan, "bytes_transferred").unwrap_or(0);
        *self.0.lock() = format!("{text}, bytes_sent={bytes_sent}, bytes_received={received}");
    }
}

impl fmt::Display for StageMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.lock())
    }
}

/// Puts a worker's error in a form that keeps its SQLSTATE when passed on as text.
fn encode_error(error: Error) -> Error {
    let message: String = error.message.chars().take(MAX_MESSAGE_CHARS).collect();
    Error::new(error.state, format!("{ERROR_PREFIX}{}:{message}", error.state.code()))
}

/// Recovers the error that a worker encoded, or else reports the worker as lost.
fn decode_error(error: DataFusionError, worker: &RemoteWorker) -> Error {
    let text = match error.find_root() {
        DataFusionError::External(cause) if cause.is::<Error>() => return error.into(),
        DataFusionError::External(cause) => root_cause(&**cause),
        other => other.to_string(),
    };
    let own = text.strip_prefix(ERROR_PREFIX).and_then(|text| text.split_once(':'));
    match own.and_then(|(code, message)| Some(Error::new(SqlState::of_code(code)?, message))) {
        // These classes are the machine's fault and not the statement's, so the message names the
        // worker.
        Some(error) if ["53", "58", "XX"].contains(&&error.state.code()[..2]) => error.at(worker),
        Some(error) => error,
        None => error!(SystemError, "{worker} was lost: {text}"),
    }
}

/// A serialized task in a front end's plan. It is only ever encoded, never executed.
struct OutboundTask {
    task: Vec<u8>,
    schema: SchemaRef,
    worker: Arc<RemoteWorker>,
}

impl Leaf for OutboundTask {
    const NAME: &str = "OutboundTaskExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn read(self: Arc<Self>, _: usize) -> Batches {
        stream::iter([Err(error!(InternalError, "a task was not sent"))]).boxed()
    }
}

impl fmt::Display for OutboundTask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.worker.fmt(f)
    }
}

/// A decoded task in a worker's plan.
struct InboundTask {
    task: TaskPlan,
    state: Arc<SessionState>,
    finished: Count,
}

impl Leaf for InboundTask {
    const NAME: &str = "InboundTaskExec";

    fn schema(&self) -> SchemaRef {
        self.task.plan.schema()
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        self.task.counters.iter().cloned().chain([(FINISHED, self.finished.clone())]).collect()
    }

    fn read(self: Arc<Self>, _: usize) -> Batches {
        let finished = self.finished.clone();
        let finish = async move { finished.add(1) }.map(|()| stream::empty()).flatten_stream();
        let start =
            async move { runtime::run(runtime::spawned(self.task.plan.clone()), &self.state) };
        let rows = start.map_ok(TryStreamExt::err_into).try_flatten_stream().chain(finish);
        let panicked = || Err(error!(InternalError, "the work failed unexpectedly; see its log"));
        let rows = AssertUnwindSafe(rows).catch_unwind();
        rows.map(move |batch| batch.unwrap_or_else(|_| panicked()).map_err(encode_error)).boxed()
    }
}

impl fmt::Display for InboundTask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.task.plan.name())
    }
}

#[derive(Clone)]
pub(super) enum TaskCodec {
    FrontEnd,
    Worker { reader: Arc<SegmentReader>, state: Arc<SessionState> },
}

impl PhysicalExtensionCodec for TaskCodec {
    fn try_encode(
        &self,
        node: Plan,
        to: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<()> {
        let outbound = LeafExec::<OutboundTask>::of(&*node);
        to.extend(&outbound.ok_or_else(|| internal_datafusion_err!("only tasks are sent"))?.task);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<Plan> {
        let Self::Worker { reader, state } = self else { return internal_err!("not a worker") };
        let task =
            WorkerTask::from_bytes(bytes).and_then(|task| task.into_plan(reader.clone(), state));
        let (task, state) = (task.map_err(encode_error)?, state.clone());
        Ok(LeafExec::plan(InboundTask { task, state, finished: Count::new() }))
    }
}

impl fmt::Debug for TaskCodec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("TaskCodec")
    }
}
