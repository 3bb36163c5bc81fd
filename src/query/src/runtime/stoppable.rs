//! Makes joins stop when their query is dropped, and share the threads until then.
//!
//! DataFusion stops a query when it next yields, and only scans yield. A join can spend hours on one
//! batch of its input, so one that gives rows yields between them. One with a filter may give none
//! for as long; it runs as a task of its own, and its filter looks whether anybody still waits:
//!
//! ```text
//! CrossJoinExec                      =>  CooperativeExec > CrossJoinExec
//! NestedLoopJoinExec: filter=a+b<0   =>  StoppableExec > NestedLoopJoinExec: filter=watched(a+b<0)
//! ```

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

use super::relay::relay;
use super::{Plan, Rows};

/// A join that has not yielded for this long hands its thread's other tasks to another thread.
const TURN: Duration = Duration::from_millis(10);

pub(super) fn mend(node: &Plan) -> Result<Option<Plan>> {
    Ok(match with_watched_filter(node)? {
        Some(join) => Some(relay("StoppableExec", join, on_own_task)),
        None if is_join(node) => Some(Arc::new(CooperativeExec::new(node.clone()))),
        None => None,
    })
}

pub(super) fn is_join(node: &Plan) -> bool {
    node.is::<CrossJoinExec>() || node.is::<HashJoinExec>() || node.is::<NestedLoopJoinExec>()
}

fn with_watched_filter(node: &Plan) -> Result<Option<Plan>> {
    let watched = |filter: &JoinFilter| {
        let expression = Arc::new(Watched(filter.expression().clone()));
        Some(JoinFilter::new(expression, filter.column_indices().into(), filter.schema().clone()))
    };
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        return join.builder().with_filter(watched(filter)).build_exec().map(Some);
    }
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        let join = NestedLoopJoinExecBuilder::from(join).with_filter(watched(filter)).build()?;
        return Ok(Some(Arc::new(join)));
    }
    Ok(None)
}

tokio::task_local! {
    static RUN: Run;
}

/// One partition of a join, as its filter sees it.
struct Run {
    output: Sender<Result<RecordBatch>>,
    resumed: Cell<Instant>,
}

fn on_own_task(mut join: Rows, _: &TaskContext) -> Rows {
    let mut stream = RecordBatchReceiverStream::builder(join.schema(), 1);
    let output = stream.tx();
    let run = Run { output: output.clone(), resumed: Instant::now().into() };
    stream.spawn(RUN.scope(run, async move {
        let mut next = |context: &mut std::task::Context| {
            RUN.with(|run| run.resumed.set(Instant::now()));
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

#[derive(Debug, Eq)]
struct Watched(PhysicalExprRef);

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl std::hash::Hash for Watched {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PhysicalExpr for Watched {
    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        match RUN.try_with(|run| (run.output.is_closed(), run.resumed.get().elapsed() > TURN)) {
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
