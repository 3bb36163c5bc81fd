//! A task on a worker: one stage's plan, with this worker's share of its leaves.
//!
//! datafusion-distributed sees a task as one opaque leaf. So all of it, with the shuffle at its head,
//! is encoded by skein's `codec` and runs within the worker's limits.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result as PlanResult, internal_datafusion_err, internal_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::metrics::Count;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedTaskContext, NetworkBoundaryExt};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use skein_base::error::{Result, error};
use skein_base::exec::{Leaf, LeafExec};
use skein_storage::scan::SegmentReader;

use super::Plan;
use super::codec::Codec;
use super::lifetime::call_ended;
use super::transport::{TaskError, marked_schema, marker, unmarked};
use super::unread::release_unread_probes;
use crate::metrics::total;
use crate::runtime::{Execution, enforce_limits};

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The metrics that a task sums over its operators, each with the name that it reports.
const SUMMED: [(&str, &str); 6] = [
    ("slices_cached", "slices_cached"),
    ("slices_computed", "slices_computed"),
    ("rows_computed", "rows_computed"),
    ("rows_updated", "rows_updated"),
    ("bytes_transferred", "bytes_shuffled"),
    ("spilled_bytes", "spilled_bytes"),
];

/// The counter of the microseconds from a task's first request to its last row.
pub(super) const MICROSECONDS: &str = "microseconds";

/// An encoded task in a front end's plan. It is never executed.
pub(super) struct OutboundTask(pub(super) Vec<u8>);

impl Leaf for OutboundTask {
    const NAME: &str = "OutboundTaskExec";

    fn schema(&self) -> SchemaRef {
        marked_schema(&datafusion::arrow::datatypes::Schema::empty())
    }

    fn read(self: Arc<Self>, _: usize, _: &TaskContext) -> Batches {
        stream::iter([Err(error!(InternalError, "a task was not sent"))]).boxed()
    }
}

impl fmt::Display for OutboundTask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "bytes={}", self.0.len())
    }
}

struct Task {
    /// `None` once the query has ended.
    plan: Arc<Mutex<Option<Plan>>>,
    partitions: usize,
    schema: SchemaRef,
    config: SessionConfig,
    /// A task that reads another stage never queues. It would hold a slot while it waits for tasks
    /// that need one.
    may_queue: bool,
    /// Held by the partitions that are being read, so that the slot is free once they end.
    execution: Mutex<Weak<Execution>>,
    /// When the first partition was asked for.
    began: Mutex<Option<Instant>>,
    /// One for each of [`SUMMED`], and then the time.
    counts: [Count; SUMMED.len() + 1],
}

impl Task {
    fn start(&self, partition: usize) -> PlanResult<BoxStream<'static, PlanResult<RecordBatch>>> {
        let plan = self.plan.lock().clone();
        let plan =
            plan.ok_or_else(|| error!(SystemError, "its call from the front end has ended"))?;
        self.began.lock().get_or_insert_with(Instant::now);
        let mut shared = self.execution.lock();
        let new = || Execution::new(self.config.clone(), self.may_queue).map(Arc::new);
        let execution = shared.upgrade().map_or_else(new, Ok)?;
        *shared = Arc::downgrade(&execution);
        // Only a task of its own can move to the threads of heavy queries.
        let spawn = |context| Ok(spawn_buffered(plan.execute(partition, context)?, 1));
        let rows = execution.start(spawn)?;
        Ok(rows.inspect(move |_| _ = &execution).boxed())
    }

    fn update_counts(&self) {
        let Some(plan) = self.plan.lock().clone() else { return };
        let began = self.began.lock();
        let time = began.map_or(0, |began| began.elapsed().as_micros() as usize);
        let totals = SUMMED.iter().map(|(name, _)| total(&*plan, name)).chain([time]);
        for (count, total) in self.counts.iter().zip(totals) {
            count.add(total.saturating_sub(count.value()));
        }
    }
}

impl Leaf for Task {
    const NAME: &str = "TaskExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        let names = SUMMED.iter().map(|(_, reported)| *reported).chain([MICROSECONDS]);
        names.zip(self.counts.clone()).collect()
    }

    fn read(self: Arc<Self>, partition: usize, _: &TaskContext) -> Batches {
        let (task, schema) = (self.clone(), self.schema());
        let rows = stream::once(async move { task.start(partition) }).try_flatten();
        let panicked =
            || Err(error!(InternalError, "the work failed unexpectedly; see its log").into());
        let rows = AssertUnwindSafe(rows).catch_unwind().map(move |batch| {
            let batch = batch.unwrap_or_else(|_| panicked());
            batch.and_then(|batch| Ok(unmarked(batch, &schema)?)).map_err(TaskError::encode)
        });
        let end = async move {
            self.update_counts();
            marker(&self.schema)
        };
        rows.chain(stream::once(end)).boxed()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "partitions={}", self.partitions)
    }
}

/// What a worker makes tasks with.
pub(super) struct TaskFactory {
    pub(super) reader: Arc<SegmentReader>,
    /// Its configuration can reach other workers.
    pub(super) state: SessionState,
    pub(super) codec: Codec,
}

impl TaskFactory {
    fn task(&self, bytes: &[u8], context: &TaskContext) -> PlanResult<Plan> {
        let plan = self.codec.decode(bytes, &self.reader, &self.state)?;
        let plan = enforce_limits(release_unread_probes(plan)?)?;
        let position = context.session_config().get_extension::<DistributedTaskContext>();
        let position = position.ok_or_else(|| internal_datafusion_err!("a task has no stage"))?;
        let (execution, began, counts) = Default::default();
        let task = Task {
            partitions: plan.output_partitioning().partition_count(),
            schema: marked_schema(&plan.schema()),
            config: self.state.config().clone().with_extension(position),
            may_queue: !plan.exists(|node| Ok(node.is_network_boundary()))?,
            plan: Arc::new(Mutex::new(Some(plan))),
            execution,
            began,
            counts,
        };
        let ended = call_ended().ok_or_else(|| internal_datafusion_err!("a task has no call"))?;
        let held = task.plan.clone();
        tokio::spawn(async move {
            ended.cancelled().await;
            let _plan = held.lock().take();
        });
        Ok(LeafExec::plan(task))
    }
}

/// The codec that the library is given: it passes an [`OutboundTask`] to a worker's factory.
#[derive(Clone)]
pub(super) struct TaskCodec(pub(super) Option<Arc<TaskFactory>>);

impl PhysicalExtensionCodec for TaskCodec {
    fn try_encode(
        &self,
        node: Plan,
        to: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<()> {
        let outbound = LeafExec::<OutboundTask>::of(&*node);
        to.extend(&outbound.ok_or_else(|| internal_datafusion_err!("only tasks are sent"))?.0);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<Plan> {
        let Some(factory) = &self.0 else { return internal_err!("not a worker") };
        Ok(factory.task(bytes, context).map_err(TaskError::encode)?)
    }
}

impl fmt::Debug for TaskCodec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("TaskCodec")
    }
}
