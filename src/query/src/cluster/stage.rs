//! One errand's way through datafusion-distributed: out as a stage of one task, back as batches.
//!
//! Each errand is a query of its own to the library, which gives up on a query when any of its
//! workers is lost. That, and whatever else is not the worker's own answer, comes out as 58000.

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
use super::errand::{Errand, Opened};
use super::members::{Channels, Member, Members, PATIENCE, deepest_cause};
use crate::runtime;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// How far a stage may run ahead of its reader.
const BUFFERED_BYTES: usize = 4 << 20;

/// The library ends a stream without an error if its task on the worker dies. So rows count as
/// complete only once the worker has counted this.
const FINISHED: &str = "finished";

/// The library passes an error on as text. The worker's own start with this and their SQLSTATE.
const MARK: &str = "skein:";

/// An error goes into a header of HTTP/2, and may quote a value of any length.
const MESSAGE_CHARS: usize = 2000;

/// Sets a front end's library up.
pub(super) fn with_hooks(
    state: SessionStateBuilder,
    members: Arc<Members>,
) -> Result<SessionStateBuilder> {
    let route = |task: RouteTasksEvent| {
        let sent = LeafExec::<Sent>::of(&**task.plan)?;
        Some(Ok(RouteTasksEventResponse::new(vec![sent.worker.url.clone()])))
    };
    Ok(state
        .with_distributed_user_codec(Codec::FrontEnd)
        .with_distributed_route_tasks_handler(route)
        .with_distributed_channel_resolver(Channels(members))
        .with_distributed_worker_connection_buffer_budget_bytes(BUFFERED_BYTES)?)
}

/// The errand's rows. Dropping them stops the worker.
pub(super) fn run(
    errand: &Errand,
    schema: SchemaRef,
    worker: Arc<Member>,
    state: &SessionState,
    tally: Arc<Tally>,
) -> Result<Batches> {
    let (began, errand) = (Instant::now(), errand.to_bytes()?);
    let bytes_sent = errand.len();
    let plan = distributed(LeafExec::plan(Sent { errand, schema, worker: worker.clone() }))?;
    let rows = runtime::run(plan.clone(), state)?;
    let confirm = async move {
        let counted =
            rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::Aggregated);
        match tokio::time::timeout(PATIENCE, counted).await.ok().transpose()? {
            Some(plan) if counter(&plan, FINISHED) == Some(1) => {
                tally.note(&plan, bytes_sent, began.elapsed());
                Ok(stream::empty())
            }
            _ => Err(DataFusionError::External("it stopped before the end".into())),
        }
    };
    Ok(rows.chain(confirm.try_flatten_stream()).map_err(move |e| received(e, &worker)).boxed())
}

/// The library's planner would keep a stage of one task local, so the boundary is put in here.
fn distributed(leaf: Plan) -> PlanResult<Plan> {
    let boundary = NetworkCoalesceExec::try_new(leaf, 1, 1)?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        (stage.query_id, stage.num) = (uuid::Uuid::new_v4(), 1);
    }
    let plan = DistributedExec::new(boundary.with_input_stage(stage)?);
    Ok(Arc::new(plan.with_metrics_collection(true)))
}

fn counter(plan: &Plan, name: &str) -> Option<usize> {
    let metrics = plan.metrics().unwrap_or_default();
    let own = metrics.iter().map(|metric| metric.value()).find(|value| value.name() == name);
    let below = || plan.children().into_iter().find_map(|child| counter(child, name));
    own.map(|value| value.as_usize()).or_else(below)
}

/// What `EXPLAIN ANALYZE` shows of a stage that has finished.
#[derive(Default)]
pub(super) struct Tally(Mutex<String>);

impl Tally {
    fn note(&self, plan: &Plan, bytes_sent: usize, time: Duration) {
        let mut text = format!(", time={:.3} ms", time.as_secs_f64() * 1e3);
        for name in ["slices_cached", "slices_computed"] {
            text.extend(counter(plan, name).map(|count| format!(", {name}={count}")));
        }
        let received = counter(plan, "bytes_transferred").unwrap_or(0);
        *self.0.lock() = format!("{text}, bytes_sent={bytes_sent}, bytes_received={received}");
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.lock())
    }
}

fn marked(error: Error) -> Error {
    let message: String = error.message.chars().take(MESSAGE_CHARS).collect();
    Error::new(error.state, format!("{MARK}{}:{message}", error.state.code()))
}

fn received(error: DataFusionError, worker: &Member) -> Error {
    let text = match error.find_root() {
        DataFusionError::External(cause) if cause.is::<Error>() => return error.into(),
        DataFusionError::External(cause) => deepest_cause(&**cause),
        other => other.to_string(),
    };
    let own = text.strip_prefix(MARK).and_then(|text| text.split_once(':'));
    match own.and_then(|(code, message)| Some(Error::new(SqlState::of_code(code)?, message))) {
        // These classes are the machine's trouble, and not the statement's.
        Some(error) if ["53", "58", "XX"].contains(&&error.state.code()[..2]) => error.at(worker),
        Some(error) => error,
        None => error!(SystemError, "{worker} was lost: {text}"),
    }
}

/// An errand on its way out.
struct Sent {
    errand: Vec<u8>,
    schema: SchemaRef,
    worker: Arc<Member>,
}

impl Leaf for Sent {
    const NAME: &str = "SentExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn read(self: Arc<Self>, _: usize) -> Batches {
        stream::iter([Err(error!(InternalError, "an errand was not sent"))]).boxed()
    }
}

impl fmt::Display for Sent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.worker.fmt(f)
    }
}

/// An errand that has arrived.
struct Received {
    errand: Opened,
    state: Arc<SessionState>,
    finished: Count,
}

impl Leaf for Received {
    const NAME: &str = "ReceivedExec";

    fn schema(&self) -> SchemaRef {
        self.errand.plan.schema()
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        self.errand.counters.iter().cloned().chain([(FINISHED, self.finished.clone())]).collect()
    }

    fn read(self: Arc<Self>, _: usize) -> Batches {
        let finished = self.finished.clone();
        let finish = async move { finished.add(1) }.map(|()| stream::empty()).flatten_stream();
        let start =
            async move { runtime::run(runtime::apart(self.errand.plan.clone()), &self.state) };
        let rows = start.map_ok(TryStreamExt::err_into).try_flatten_stream().chain(finish);
        let panicked = || Err(error!(InternalError, "the work failed unexpectedly; see its log"));
        let rows = AssertUnwindSafe(rows).catch_unwind();
        rows.map(move |batch| batch.unwrap_or_else(|_| panicked()).map_err(marked)).boxed()
    }
}

impl fmt::Display for Received {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.errand.plan.name())
    }
}

#[derive(Clone)]
pub(super) enum Codec {
    FrontEnd,
    Worker { reader: Arc<SegmentReader>, state: Arc<SessionState> },
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        to: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<()> {
        let sent = LeafExec::<Sent>::of(&*node);
        to.extend(&sent.ok_or_else(|| internal_datafusion_err!("only errands are sent"))?.errand);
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
        let errand =
            Errand::from_bytes(bytes).and_then(|errand| errand.open(reader.clone(), state));
        let (errand, state) = (errand.map_err(marked)?, state.clone());
        Ok(LeafExec::plan(Received { errand, state, finished: Count::new() }))
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Codec")
    }
}
