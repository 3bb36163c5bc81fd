//! Makes joins stop when their query is dropped, and share their threads until then.
//!
//! ```text
//! CrossJoinExec                       =>  CooperativeExec
//!                                           CrossJoinExec
//!
//! NestedLoopJoinExec: filter=a+b<0    =>  CancellableExec
//!                                           NestedLoopJoinExec: filter=cancellable(a+b<0)
//! ```
//!
//! DataFusion stops a query when it next yields, and only scans yield. A join can spend hours on
//! one batch of its input, so `CooperativeExec` makes it yield between output batches. A join with
//! a filter may produce no output for just as long. It runs as a task of its own, and its filter
//! checks whether the output still has a reader.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::StreamExt;
use skein_base::error::bail;
use tokio::sync::mpsc::Sender;

use super::passthrough::passthrough;
use super::{BatchStream, Plan};

/// A join that has not yielded for this long hands its thread's other tasks to another thread.
const MAX_POLL_TIME: Duration = Duration::from_millis(10);

pub(super) fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    Ok(match with_cancellable_filter(node)? {
        Some(join) => Some(passthrough("CancellableExec", join, on_own_task)),
        None if is_join(node) => Some(Arc::new(CooperativeExec::new(node.clone()))),
        None => None,
    })
}

pub(crate) fn is_join(node: &Plan) -> bool {
    node.is::<CrossJoinExec>() || node.is::<HashJoinExec>() || node.is::<NestedLoopJoinExec>()
}

fn with_cancellable_filter(node: &Plan) -> Result<Option<Plan>> {
    let cancellable = |filter: &JoinFilter| {
        let expression = Arc::new(CancellableFilter(filter.expression().clone()));
        Some(JoinFilter::new(expression, filter.column_indices().into(), filter.schema().clone()))
    };
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        return join.builder().with_filter(cancellable(filter)).build_exec().map(Some);
    }
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        let join =
            NestedLoopJoinExecBuilder::from(join).with_filter(cancellable(filter)).build()?;
        return Ok(Some(Arc::new(join)));
    }
    Ok(None)
}

tokio::task_local! {
    static JOIN_TASK: JoinTask;
}

/// The task that runs one partition of a join, as the filter sees it.
struct JoinTask {
    output: Sender<Result<RecordBatch>>,
    /// When the join was last polled.
    resumed: Cell<Instant>,
}

fn on_own_task(mut join: BatchStream, _: &TaskContext) -> BatchStream {
    let mut stream = RecordBatchReceiverStream::builder(join.schema(), 1);
    let output = stream.tx();
    let join_task = JoinTask { output: output.clone(), resumed: Instant::now().into() };
    stream.spawn(JOIN_TASK.scope(join_task, async move {
        let mut next = |context: &mut std::task::Context| {
            JOIN_TASK.with(|join_task| join_task.resumed.set(Instant::now()));
            join.poll_next_unpin(context)
        };
        while let Some(batch) = poll_fn(&mut next).await {
            let has_failed = batch.is_err();
            if output.send(batch).await.is_err() || has_failed {
                break;
            }
        }
        Ok(())
    }));
    stream.build()
}

/// A join filter that fails once the output has no reader, and that lets other tasks leave its
/// thread after [`MAX_POLL_TIME`].
#[derive(Debug, Eq)]
struct CancellableFilter(PhysicalExprRef);

impl PartialEq for CancellableFilter {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl std::hash::Hash for CancellableFilter {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for CancellableFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PhysicalExpr for CancellableFilter {
    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        match JOIN_TASK.try_with(|join_task| {
            (join_task.output.is_closed(), join_task.resumed.get().elapsed() > MAX_POLL_TIME)
        }) {
            Ok((true, _)) => bail!(QueryCanceled, "nobody waits for this join"),
            Ok((_, true)) => tokio::task::block_in_place(|| self.0.evaluate(pairs)),
            _ => self.0.evaluate(pairs),
        }
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.0.return_field(schema)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}
