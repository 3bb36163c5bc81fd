//! `GatherExec`: the leaf that replaces one whose work the workers do.
//!
//! Every row comes exactly once, whichever workers are lost on the way. A lost worker's task goes
//! to the next worker in hash order. If the retry yields the same rows in the same order, those
//! already delivered are skipped. Otherwise rows are buffered until their task is complete.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;
use parking_lot::Mutex;
use skein_base::error::{Error, Result, SqlState, bail};
use skein_base::exec::{Leaf, LeafExec, SpillTable};
use skein_catalog::{Segment, TableId};

use super::leaf::{DistributableLeaf, TaskBuilder};
use super::pool::{RemoteWorker, owner};
use super::stage::{self, StageMetrics};
use super::{Distribute, Mode, Plan};
use crate::runtime;

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Gather {
    leaf: DistributableLeaf,
    task_builder: TaskBuilder,
    assignments: Vec<Arc<Assignment>>,
    schema: SchemaRef,
    partitions: usize,
    rule: Distribute,
}

/// The segments of one partition that hash to one worker.
struct Assignment {
    partition: usize,
    segments: Vec<Arc<Segment>>,
    /// Every node that has been given these segments, the current one last. `None` is the front
    /// end.
    workers: Mutex<Vec<Option<Arc<RemoteWorker>>>>,
    rows: Count,
    metrics: Arc<StageMetrics>,
}

impl Gather {
    /// Assigns the leaf's segments to the live workers. `None` if `node` has to run on the front
    /// end.
    pub(super) fn new(
        leaf: DistributableLeaf,
        node: &Plan,
        rule: &Distribute,
    ) -> Result<Option<Self>> {
        let live = rule.cluster.pool.live();
        match rule.mode {
            _ if !live.is_empty() => {}
            Mode::Auto => return Ok(None),
            Mode::Always => bail!(SystemError, "skein.distribute is always, and no worker answers"),
        }
        let task_builder = leaf.task_builder(&rule.cluster.state.task_ctx());
        let Ok(task_builder) =
            task_builder.inspect_err(|error| tracing::debug!(%error, "work stays here"))
        else {
            return Ok(None);
        };
        let (table_id, partitions) =
            (table_id(&leaf), node.output_partitioning().partition_count());
        let mut assignments = Vec::new();
        for partition in 0..partitions {
            let mut owned = vec![Vec::new(); live.len()];
            let (segments, keeps_order) = (leaf.segments_of(partition), leaf.keeps_order());
            for segment in &segments {
                let routed_by = if keeps_order { &segments[0] } else { segment };
                if let Some(owner) = owner(&live, table_id, routed_by) {
                    owned[owner].push(segment.clone());
                }
            }
            let owned = live.iter().zip(owned).filter(|(_, segments)| !segments.is_empty());
            assignments.extend(owned.map(|(worker, segments)| {
                let (workers, rows) = (Mutex::new(vec![Some(worker.clone())]), Count::new());
                Arc::new(Assignment { partition, segments, workers, rows, metrics: Arc::default() })
            }));
        }
        let (schema, rule) = (node.schema(), rule.clone());
        Ok(Some(Self { leaf, task_builder, assignments, schema, partitions, rule }))
    }

    /// The assignment's rows, retried on other workers as often as it takes.
    fn fetch(self: Arc<Self>, assignment: Arc<Assignment>) -> Batches {
        let attempt = self.clone().attempt(assignment.clone());
        let fetch = RetryingFetch { gather: self, assignment, attempt, delivered: 0, received: 0 };
        let next = |mut fetch: RetryingFetch| async {
            Ok(fetch.next().await?.map(|batch| (batch, fetch)))
        };
        stream::try_unfold(fetch, next).boxed()
    }

    /// The assignment's rows from its current worker.
    fn attempt(self: Arc<Self>, assignment: Arc<Assignment>) -> Batches {
        let start = async move {
            let (task, state) =
                (self.task_builder.build(&assignment.segments).await?, &self.rule.cluster.state);
            let worker = assignment.workers.lock().last().cloned().flatten();
            let Some(worker) = worker else {
                let planned = task.into_plan(self.leaf.source().reader.clone(), state)?;
                return Ok(runtime::run(planned.plan, state)?.err_into().boxed());
            };
            let rows = stage::run(&task, self.schema(), worker, state, assignment.metrics.clone())?;
            if self.leaf.is_repeatable() {
                return Ok(rows);
            }
            let buffer = SpillTable::new(self.schema(), self.leaf.source().reader.memory());
            rows.try_for_each(|batch| std::future::ready(buffer.push(batch.into_parts().1)))
                .await?;
            Ok(buffer.batches())
        };
        start.try_flatten_stream().boxed()
    }

    /// Gives the assignment to the next worker or, in `Auto` mode, at last to the front end. Fails
    /// with `loss` if no node is left.
    fn reassign(&self, assignment: &Assignment, loss: Error) -> Result<()> {
        let (mut tried, mut live) = (assignment.workers.lock(), self.rule.cluster.pool.live());
        if tried.iter().any(Option::is_none) {
            return Err(loss);
        }
        live.retain(|worker| tried.iter().flatten().all(|tried| tried.address != worker.address));
        let next = owner(&live, table_id(&self.leaf), &assignment.segments[0])
            .map(|index| live[index].clone());
        if next.is_none() && self.rule.mode == Mode::Always {
            return Err(Error::new(loss.state, format!("{loss}, and no other worker is left")));
        }
        tracing::warn!(%loss, "a stage runs again elsewhere");
        tried.push(next);
        Ok(())
    }
}

fn table_id(leaf: &DistributableLeaf) -> TableId {
    leaf.source().table.def.id
}

/// Reads one assignment across its attempts.
struct RetryingFetch {
    gather: Arc<Gather>,
    assignment: Arc<Assignment>,
    attempt: Batches,
    /// The rows passed on so far, over all attempts.
    delivered: usize,
    /// The rows received in the current attempt.
    received: usize,
}

impl RetryingFetch {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self.attempt.try_next().await {
                Ok(Some(batch)) => {
                    self.received += batch.num_rows();
                    if let new @ 1.. = self.received.saturating_sub(self.delivered) {
                        self.delivered += new;
                        self.assignment.rows.add(new);
                        return Ok(Some(batch.slice(batch.num_rows() - new, new)));
                    }
                }
                // A store that one worker cannot read may be in reach of the next.
                Err(loss) if matches!(loss.state, SqlState::SystemError | SqlState::IoError) => {
                    self.gather.reassign(&self.assignment, loss)?;
                    self.attempt = self.gather.clone().attempt(self.assignment.clone());
                    self.received = 0;
                }
                ended => return ended,
            }
        }
    }
}

impl Leaf for Gather {
    const NAME: &str = "GatherExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn rows(&self) -> usize {
        self.leaf.rows()
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        let (source, _, segments) = self.leaf.input();
        vec![source.pruned(segments.len())]
    }

    fn read(self: Arc<Self>, partition: usize) -> Batches {
        let assignments =
            self.assignments.iter().filter(|assignment| assignment.partition == partition);
        let fetches =
            assignments.map(|assignment| self.clone().fetch(assignment.clone())).collect_vec();
        if self.leaf.is_repeatable() {
            return stream::select_all(fetches).boxed();
        }
        // Start all tasks at once but read them in a fixed order, so that floats are summed the
        // same way each time.
        let started = fetches.into_iter().map(|rows| {
            rows.into_future().map(|(first, rest)| stream::iter(first).chain(rest)).boxed()
        });
        started.collect::<stream::FuturesOrdered<_>>().flatten().boxed()
    }
}

impl fmt::Display for Gather {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.leaf.fmt(f)
    }
}

/// For `EXPLAIN`: a line for each stage that `node` gathers, and what it counted if it has run.
pub fn stages(node: &dyn ExecutionPlan) -> Vec<(String, String)> {
    let Some(gather) = LeafExec::<Gather>::of(node) else { return Vec::new() };
    let describe = |(assignment, number): (&Arc<Assignment>, usize)| {
        let name = |worker: &Option<Arc<RemoteWorker>>| {
            worker.as_ref().map_or("the front end".into(), |worker| worker.to_string())
        };
        let workers = assignment.workers.lock().iter().map(name).join(", then on ");
        let (leaf, segments) = (gather.leaf.name(), assignment.segments.len());
        let counts = format!("rows={}{}", assignment.rows, assignment.metrics);
        (format!("Stage {number}: {leaf} on {workers}, segments={segments}"), counts)
    };
    gather.assignments.iter().zip(1..).map(describe).collect()
}
