//! The leaf that stands in for one whose work the workers do.
//!
//! Every row comes exactly once, whichever workers are lost on the way. A lost worker's errand goes
//! to the next in line. Rows that would come again in the same order are skipped then; any others
//! are held back until their errand is complete.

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

use super::members::{Member, owner};
use super::stage::{self, Tally};
use super::work::{Errands, Work};
use super::{Distribute, Mode, Plan};
use crate::runtime;

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Gather {
    work: Work,
    errands: Errands,
    shares: Vec<Arc<Share>>,
    schema: SchemaRef,
    partitions: usize,
    how: Distribute,
}

/// The segments of one partition that hash to one worker.
struct Share {
    partition: usize,
    segments: Vec<Arc<Segment>>,
    /// Each that it was given to. `None` is the front end.
    workers: Mutex<Vec<Option<Arc<Member>>>>,
    rows: Count,
    tally: Arc<Tally>,
}

impl Gather {
    /// `None` if `node` is to do its work here after all.
    pub(super) fn new(work: Work, node: &Plan, how: &Distribute) -> Result<Option<Self>> {
        let live = how.cluster.members.live();
        match how.mode {
            _ if !live.is_empty() => {}
            Mode::Auto => return Ok(None),
            Mode::Always => bail!(SystemError, "skein.distribute is always, and no worker answers"),
        }
        let errands = work.errands(&how.cluster.state.task_ctx());
        let Ok(errands) = errands.inspect_err(|error| tracing::debug!(%error, "work stays here"))
        else {
            return Ok(None);
        };
        let (table, partitions) = (table(&work), node.output_partitioning().partition_count());
        let mut shares = Vec::new();
        for partition in 0..partitions {
            let mut owned = vec![Vec::new(); live.len()];
            let (segments, keeps_order) = (work.segments_of(partition), work.keeps_order());
            for segment in &segments {
                let decisive = if keeps_order { &segments[0] } else { segment };
                if let Some(owner) = owner(&live, table, decisive) {
                    owned[owner].push(segment.clone());
                }
            }
            let owned = live.iter().zip(owned).filter(|(_, segments)| !segments.is_empty());
            shares.extend(owned.map(|(worker, segments)| {
                let (workers, rows) = (Mutex::new(vec![Some(worker.clone())]), Count::new());
                Arc::new(Share { partition, segments, workers, rows, tally: Arc::default() })
            }));
        }
        let (schema, how) = (node.schema(), how.clone());
        Ok(Some(Self { work, errands, shares, schema, partitions, how }))
    }

    /// The share's rows, from as many workers as it takes.
    fn fetch(self: Arc<Self>, share: Arc<Share>) -> Batches {
        let attempt = self.clone().attempt(share.clone());
        let fetch = Fetch { gather: self, share, attempt, delivered: 0, received: 0 };
        let next = |mut fetch: Fetch| async { Ok(fetch.next().await?.map(|batch| (batch, fetch))) };
        stream::try_unfold(fetch, next).boxed()
    }

    /// The share's rows from the last of its workers.
    fn attempt(self: Arc<Self>, share: Arc<Share>) -> Batches {
        let start = async move {
            let (errand, state) =
                (self.errands.of(&share.segments).await?, &self.how.cluster.state);
            let worker = share.workers.lock().last().cloned().flatten();
            let Some(worker) = worker else {
                let opened = errand.open(self.work.input().0.reader.clone(), state)?;
                return Ok(runtime::run(opened.plan, state)?.err_into().boxed());
            };
            let rows = stage::run(&errand, self.schema(), worker, state, share.tally.clone())?;
            if self.work.is_repeatable() {
                return Ok(rows);
            }
            let held = SpillTable::new(self.schema(), self.work.input().0.reader.memory());
            rows.try_for_each(|batch| std::future::ready(held.push(batch.into_parts().1))).await?;
            Ok(held.batches())
        };
        start.try_flatten_stream().boxed()
    }

    /// Gives the share to the next in line, or fails with the `loss` of the last.
    fn reassign(&self, share: &Share, loss: Error) -> Result<()> {
        let (mut tried, mut live) = (share.workers.lock(), self.how.cluster.members.live());
        if tried.iter().any(Option::is_none) {
            return Err(loss);
        }
        live.retain(|worker| tried.iter().flatten().all(|tried| tried.address != worker.address));
        let next = owner(&live, table(&self.work), &share.segments[0]).map(|at| live[at].clone());
        if next.is_none() && self.how.mode == Mode::Always {
            return Err(Error::new(loss.state, format!("{loss}, and no other worker is left")));
        }
        tracing::warn!(%loss, "a stage runs again elsewhere");
        tried.push(next);
        Ok(())
    }
}

fn table(work: &Work) -> TableId {
    work.input().0.table.def.id
}

struct Fetch {
    gather: Arc<Gather>,
    share: Arc<Share>,
    attempt: Batches,
    delivered: usize,
    /// In this attempt.
    received: usize,
}

impl Fetch {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self.attempt.try_next().await {
                Ok(Some(batch)) => {
                    self.received += batch.num_rows();
                    if let new @ 1.. = self.received.saturating_sub(self.delivered) {
                        self.delivered += new;
                        self.share.rows.add(new);
                        return Ok(Some(batch.slice(batch.num_rows() - new, new)));
                    }
                }
                // A store that one worker cannot read may be in reach of the next.
                Err(loss) if matches!(loss.state, SqlState::SystemError | SqlState::IoError) => {
                    self.gather.reassign(&self.share, loss)?;
                    self.attempt = self.gather.clone().attempt(self.share.clone());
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
        self.work.rows()
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        let (source, _, segments) = self.work.input();
        vec![source.pruned(segments.len())]
    }

    fn read(self: Arc<Self>, partition: usize) -> Batches {
        let shares = self.shares.iter().filter(|share| share.partition == partition);
        let fetches = shares.map(|share| self.clone().fetch(share.clone())).collect_vec();
        if self.work.is_repeatable() {
            return stream::select_all(fetches).boxed();
        }
        // All at once, but in one order, so that floats are summed the same way each time.
        let begun = fetches.into_iter().map(|rows| {
            rows.into_future().map(|(first, rest)| stream::iter(first).chain(rest)).boxed()
        });
        begun.collect::<stream::FuturesOrdered<_>>().flatten().boxed()
    }
}

impl fmt::Display for Gather {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.work.fmt(f)
    }
}

/// For `EXPLAIN`: a line for each stage that `node` gathers, and what it counted if it has run.
pub fn stages(node: &dyn ExecutionPlan) -> Vec<(String, String)> {
    let Some(gather) = LeafExec::<Gather>::of(node) else { return Vec::new() };
    let describe = |(share, number): (&Arc<Share>, usize)| {
        let name = |worker: &Option<Arc<Member>>| {
            worker.as_ref().map_or("the front end".into(), |worker| worker.to_string())
        };
        let workers = share.workers.lock().iter().map(name).join(", then on ");
        let (work, segments) = (gather.work.name(), share.segments.len());
        let counts = format!("rows={}{}", share.rows, share.tally);
        (format!("Stage {number}: {work} on {workers}, segments={segments}"), counts)
    };
    gather.shares.iter().zip(1..).map(describe).collect()
}
