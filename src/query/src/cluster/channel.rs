//! The client through which datafusion-distributed sends tasks and reads their rows.
//!
//! It wraps the library's gRPC client, to encode plans with skein's `codec`, to tell which worker an
//! error came from, and to keep what each task reports.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result as PlanResult, internal_err};
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, DistributedConfig, DistributedExt, ExecuteTaskRequest,
    GetWorkerInfoRequest, GetWorkerInfoResponse, MaybeEncoded, ProducerHead, SetPlanRequest,
    TaskKey, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use skein_base::exec::LeafExec;
use tokio::sync::SetOnce;
use tonic::codegen::http::HeaderMap;
use url::Url;

use super::codec::Codec;
use super::connections::{Connections, address_of};
use super::lifetime::name_task;
use super::task::{OutboundTask, TaskCodec};
use super::transport::{TaskError, received};

/// How far a partition may run ahead of its reader, besides HTTP/2's window.
const MAX_BUFFERED_BYTES: usize = 256 << 10;

/// What a front end keeps of one run of a distributed plan.
pub(super) struct Coordinator {
    codec: Arc<Codec>,
    /// By the numbers of the stage and the task.
    pub(super) reports: Mutex<BTreeMap<(usize, usize), TaskReport>>,
    /// The first failure to send a task or to stay in touch with one. The library would tell of it
    /// only when the rows have ended.
    pub(super) failure: SetOnce<TaskError>,
}

#[derive(Default)]
pub(super) struct TaskReport {
    pub(super) bytes_sent: usize,
    /// The metrics of the front end's streams from the task.
    pub(super) received: ExecutionPlanMetricsSet,
    /// The task's own, which come when the plan has ended.
    pub(super) metrics: MetricsSet,
}

impl Coordinator {
    pub(super) fn new(codec: Arc<Codec>) -> Arc<Self> {
        Arc::new(Self { codec, reports: Mutex::default(), failure: SetOnce::new() })
    }

    fn report(&self, task: TaskKey) -> MappedMutexGuard<'_, TaskReport> {
        MutexGuard::map(self.reports.lock(), |all| {
            all.entry((task.stage_id, task.task_number)).or_default()
        })
    }

    fn fail(&self, failure: TaskError) -> DataFusionError {
        self.failure.set(failure.clone()).ok();
        failure.into()
    }
}

/// Lets the plans of `config` reach workers. Only a front end has a `coordinator`.
pub(super) fn with_channels(
    config: SessionConfig,
    connections: Arc<Connections>,
    coordinator: Option<Arc<Coordinator>>,
) -> SessionConfig {
    let mut options = DistributedConfig::default();
    options.worker_connection_buffer_budget_bytes = MAX_BUFFERED_BYTES;
    // It would give each side of a union only some of the workers, and so not those with its caches.
    options.children_isolator_unions = false;
    config
        .with_distributed_option_extension(options)
        .with_distributed_user_codec(TaskCodec(None))
        .with_distributed_channel_resolver(Resolver { connections, coordinator })
}

struct Resolver {
    connections: Arc<Connections>,
    coordinator: Option<Arc<Coordinator>>,
}

#[async_trait]
impl ChannelResolver for Resolver {
    async fn get_worker_client_for_url(&self, url: &Url) -> PlanResult<Box<dyn WorkerChannel>> {
        let (client, coordinator) = (self.connections.client(url)?, self.coordinator.clone());
        Ok(Box::new(Channel { client, worker: address_of(url)?, coordinator }))
    }
}

struct Channel {
    client: Box<dyn WorkerChannel>,
    worker: SocketAddr,
    coordinator: Option<Arc<Coordinator>>,
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> PlanResult<BoxStream<'static, PlanResult<WorkerToCoordinatorMsg>>> {
        let (Some(coordinator), MaybeEncoded::Decoded(plan)) =
            (self.coordinator.clone(), &request.plan)
        else {
            return internal_err!("only a front end sends tasks");
        };
        let (worker, task) = (self.worker, request.task_key);
        let bytes = coordinator.codec.encode(plan);
        let bytes = bytes.map_err(|error| coordinator.fail(TaskError { worker, error }))?;
        name_task(&mut headers, task);
        coordinator.report(task).bytes_sent = bytes.len();
        request.plan = MaybeEncoded::Decoded(LeafExec::plan(OutboundTask(bytes)));

        let failed = coordinator.clone();
        let fail = move |error| failed.fail(TaskError::decode(&error, worker));
        let answers = self.client.coordinator_channel(headers, request, messages, metrics, context);
        let record = move |answer: &WorkerToCoordinatorMsg| {
            if let WorkerToCoordinatorMsg::TaskMetrics(all) = answer {
                coordinator.report(task).metrics =
                    all.pre_order_plan_metrics.first().cloned().unwrap_or_default();
            }
        };
        Ok(answers.await.map_err(&fail)?.map_err(fail).inspect_ok(record).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> PlanResult<Vec<BoxStream<'static, PlanResult<RecordBatch>>>> {
        let (task_key, all) =
            (request.task_key, request.target_partition_start..request.target_partition_end);
        let metrics =
            self.coordinator.as_ref().map_or(metrics, |own| own.report(task_key).received.clone());
        // The partitions of one request would share a buffer. A merge that waits for one of them
        // would wait for ever once another had filled it.
        let mut streams = Vec::new();
        for partition in all {
            let request = ExecuteTaskRequest {
                task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                // The task was sent with its head.
                producer_head: ProducerHead::None,
            };
            let own = self
                .client
                .execute_task(headers.clone(), request, metrics.clone(), context)
                .await?;
            streams.extend(own.into_iter().map(|rows| received(rows, self.worker)));
        }
        Ok(streams)
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> PlanResult<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}
